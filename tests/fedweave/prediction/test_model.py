import csv
import io
import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedweave
from fedweave.cli import app
from fedweave_core.errors import DataError, RunError
from fedweave_core.spreadsheet import write_csv
from tests.toy import CLASSES, WIDTHS

MSA = {"strategy": "msa", "head": "hypergraph", "existence_rate": 0.5, "start": "random"}


@pytest.mark.parametrize("options", [{}, MSA])
def test_predictions_give_the_summarys_scores_for_any_subset(train, manifest, options):
    result, rows = train(**options), pd.read_csv(manifest).query("split == 'test'")
    model = fedweave.load(result.folder, declines=False)
    for name, scores in result.summary["by_modalities"].items():
        predicted = model.predict(rows[name.split("+")])
        assert (predicted["prediction"].to_numpy() == rows["label"].to_numpy()).mean() == scores[
            "accuracy"
        ]
        assert predicted.filter(like="probability_").sum(axis=1).to_numpy() == pytest.approx(1)


def test_predict_prints_a_row_per_input_row(train, manifest, tmp_path):
    wrist = pd.read_csv(manifest)["wrist"][0]
    (tmp_path / "new.csv").write_text(f"note,wrist\n=1+1,{wrist}\nnothing,\n")
    command = [sys.executable, "-m", "fedweave", "predict", train().folder, tmp_path / "new.csv"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    first, second = csv.DictReader(io.StringIO(output))
    assert (first["note"], first["prediction"] in CLASSES) == ("'=1+1", True)
    assert (second["prediction"], second["probability_run"]) == ("", "")


def test_spreadsheet_cells_stay_text_and_numbers_stay_numbers():
    file = io.StringIO()
    write_csv([["@x", " =a", "-1.5", "-1+2", "a-b", 0.5]], file)
    assert file.getvalue() == "'@x,' =a,-1.5,'-1+2,a-b,0.5\n"


def test_other_features_and_broken_models_are_refused(train, tmp_path):
    folder = train().folder
    with pytest.raises(DataError, match="wrist"):
        fedweave.load(folder).predict({"wrist": np.ones(5)})
    with pytest.raises(RunError, match="finished run"):
        fedweave.load(tmp_path)
    (tmp_path / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-4])
    with pytest.raises(RunError, match="damaged"):
        fedweave.load(tmp_path)


@pytest.mark.parametrize("options", [{}, MSA])
def test_the_onnx_model_predicts_as_torch_does(train, manifest, options):
    folder, row = train(**options).folder, pd.read_csv(manifest).iloc[1]
    session = onnxruntime.InferenceSession(fedweave.export(folder))
    inputs = {f"features_{name}": np.float32([row[name].split()]) for name in WIDTHS}
    inputs["features_ankle"][:] = np.nan
    (probabilities,) = session.run(None, inputs | {"present": np.array([[True, False, True]])})
    expected = fedweave.load(folder).predict({name: row[name] for name in ("wrist", "chest")})
    np.testing.assert_allclose(probabilities, expected.filter(like="probability_"), atol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == CLASSES


def test_a_shuffled_frame_gets_its_own_index_back(train, manifest):
    model, rows = fedweave.load(train(rounds=0).folder), pd.read_csv(manifest)
    shuffled = rows.sample(frac=1, random_state=0)
    shuffled["prediction"] = model.predict(shuffled)["prediction"]
    assert shuffled.sort_index()["prediction"].equals(model.predict(rows)["prediction"])


def test_a_misspelt_sensor_is_refused_and_other_keys_pass(train, manifest):
    model = fedweave.load(train(rounds=0).folder)
    good = pd.read_csv(manifest)[["wrist", "ankle"]].iloc[0].to_dict()
    bad = {"wrist": good["wrist"], "ankel": good["ankle"]}
    for samples in (bad, [good, bad], pd.DataFrame([bad])):
        with pytest.raises(DataError, match=r"no sensor 'ankel'\. Did you mean 'ankle'"):
            model.predict(samples)
    assert model.predict(good | {"id": 7, "ankles": 2})["id"][0] == "7"


def test_features_are_what_the_exported_model_takes(train, manifest, tmp_path):
    model = fedweave.load(folder := train(rounds=0).folder)
    session = onnxruntime.InferenceSession(fedweave.export(folder))
    for samples in (pd.read_csv(manifest)[["ankle"]], manifest):
        expected = model.predict(samples).filter(like="probability_")
        np.testing.assert_allclose(
            session.run(None, model.features(samples))[0], expected, atol=1e-3
        )

    out = tmp_path / "features.npz"
    CliRunner().invoke(app, ["extract", str(folder / "settings.yaml"), "--out", str(out)])
    stored = np.load(out)
    inputs = {own.name: stored[own.name] for own in session.get_inputs()}
    np.testing.assert_allclose(
        session.run(None, inputs)[0], expected.iloc[stored["row"]], atol=1e-3
    )
