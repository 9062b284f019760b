import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedweave
from fedweave.cli import app
from fedweave_core.errors import DataError, RunError
from tests.people import MODALITIES, WIDTHS, accuracy, person_rows

NEWCOMER = 20


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    pd.concat(map(person_rows, range(4))).to_csv(folder / "all.csv", index=False)
    fedweave.run(data=folder / "all.csv", modalities=MODALITIES, rounds=0, out=folder / "run")
    return folder / "run"


@pytest.fixture
def adapted(shared, tmp_path):
    fedweave.adapt(shared, person_rows(NEWCOMER, 45), tmp_path / "mine")
    return tmp_path / "mine"


def test_the_command_adapts_to_a_new_person_and_overwrites_nothing(shared, tmp_path):
    rows, out = person_rows(NEWCOMER, 45), tmp_path / "mine"
    rows.assign(label=rows["label"].str.upper()).to_csv(tmp_path / "me.csv", index=False)
    command = ["adapt", str(shared), str(tmp_path / "me.csv"), "--out", str(out)]
    output = CliRunner().invoke(app, command, catch_exceptions=False).output
    assert "% personal" in output and "on 36 samples" in output  # not its 9 test rows
    later = person_rows(NEWCOMER, seed=1)
    assert accuracy(fedweave.load(shared), later) < 0.9 < accuracy(fedweave.load(out), later)
    with pytest.raises(RunError, match="exists already"):
        CliRunner().invoke(app, command, catch_exceptions=False)


def test_a_label_that_the_model_lacks_is_named_and_nothing_is_written(shared, tmp_path):
    rows = person_rows(NEWCOMER, 30)
    rows.loc[2, "label"] = "wallk"
    with pytest.raises(DataError, match=r"no class 'wallk'.*walk"):
        fedweave.load(shared).adapt(rows, tmp_path / "mine")
    assert not (tmp_path / "mine").exists()


def test_a_personal_model_of_another_shared_one_or_a_damaged_one_is_not_used(adapted, train, log):
    other = train(rounds=0).folder
    shutil.copy(adapted / "personal.safetensors", other)
    assert fedweave.load(adapted).personal and not fedweave.load(other).personal
    (adapted / "personal.safetensors").write_bytes(b"cut short")
    assert not fedweave.load(adapted).personal
    assert "another shared model" in log.text and "damaged" in log.text


def test_the_export_includes_the_personal_model(adapted):
    rows = person_rows(NEWCOMER, 12, seed=1)
    inputs = {f"features_{n}": np.float32([cell.split() for cell in rows[n]]) for n in WIDTHS}
    inputs["features_ankle"][:] = np.nan
    inputs["present"] = np.tile([True, False], (len(rows), 1))
    (exported,) = onnxruntime.InferenceSession(fedweave.export(adapted)).run(None, inputs)
    personal, shared = (
        fedweave.load(path).predict(rows[["wrist"]]).filter(like="probability_")
        for path in (adapted, adapted / "model.safetensors")
    )
    np.testing.assert_allclose(exported, personal, atol=1e-4)
    assert np.abs(exported - shared.to_numpy()).max() > 0.1
    assert (adapted / "model.onnx").stat().st_mode & 0o077 == 0


def test_an_export_goes_into_a_folder_only_if_that_exists(shared, tmp_path):
    with pytest.raises(RunError, match=r"There is no folder .*lost\."):
        fedweave.export(shared, tmp_path / "lost" / "model.onnx")
    assert fedweave.export(shared, tmp_path) == tmp_path / "model.onnx"


def test_samples_of_stuck_sensors_leave_the_model_as_it_is(shared):
    stuck = {name: "0 " * width for name, width in WIDTHS.items()}
    assert not fedweave.adapt(shared, person_rows(NEWCOMER, 45).assign(**stuck)).share


def test_a_sensor_that_the_samples_lack_is_named(shared):
    whole = fedweave.adapt(shared, person_rows(NEWCOMER, 45))
    partial = fedweave.adapt(shared, person_rows(NEWCOMER, 45, modalities=["wrist"]))
    assert "ankle" not in str(whole) and "has ankle gets the shared model's" in str(partial)
