import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedweave
from fedweave.cli import app
from fedweave_core.errors import DataError, SettingsError
from tests.toy import MODALITIES, write_manifest


def train(folder, table, **options):
    table.to_csv(folder / "data.csv", index=False)
    options = {"modalities": MODALITIES, "rounds": 0, "devices": 3, "personal": False, **options}
    return fedweave.run(data=folder / "data.csv", out=folder / "run", **options)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    table = pd.read_csv(write_manifest(tmp_path_factory.mktemp("toy") / "toy.csv"))
    table.loc[::7, "label"] = "sit"  # so that no score is perfect
    return table.assign(site=["north", "South", "north", "south "] * 75)


@pytest.fixture(scope="module")
def result(tmp_path_factory, table):
    return train(tmp_path_factory.mktemp("evaluate"), table)


def test_it_agrees_with_the_run_for_each_set_of_modalities(result, table):
    model, summary = fedweave.load(result.folder), result.summary
    scores = model.evaluate(table)
    assert (scores["split"], scores["samples"]) == ("test", 60) and scores["accuracy"] < 1
    for key in ("accuracy", "macro_f1", "confusion", "intervals"):
        assert scores[key] == summary[key]
    scores = model.evaluate(table[["label", "split", "chest"]])
    assert scores["modalities"] == {"chest": 60}
    assert scores["macro_f1"] == pytest.approx(summary["by_modalities"]["chest"]["macro_f1"])
    assert model.evaluate(table, split="all")["samples"] == 300


def test_the_rows_that_were_trained_on_are_known_without_a_split_column(tmp_path, table):
    result = train(tmp_path, table.drop(columns="split"))
    model = fedweave.load(result.folder)
    for source in (tmp_path / "data.csv", result.folder / "settings.yaml"):
        scores = model.evaluate(source, by="site")
        assert scores["confusion"] == result.summary["confusion"] and scores["samples"] < 100
        assert sum(part["samples"] for part in scores["by"].values()) == scores["samples"]


def test_a_model_of_folds_has_no_test_rows_in_its_own_data(tmp_path, table):
    model = fedweave.load(train(tmp_path, table, folds=2).folder)
    with pytest.raises(DataError, match="trained on all of"):
        model.evaluate(tmp_path / "data.csv")
    assert model.evaluate(tmp_path / "data.csv", split="all")["samples"] == 300


def test_strange_labels_are_errors_and_empty_rows_are_counted(result, table):
    model, rows = fedweave.load(result.folder), table[["label", *MODALITIES]].copy()
    rows = rows[(model.predict(rows)["prediction"] == rows["label"]) & (rows["label"] != "walk")]
    rows = rows[:10].reset_index(drop=True)
    rows["label"] = [" " + label.upper() for label in rows["label"][:8]] + ["fly", "Fly"]
    rows.loc[:1, list(MODALITIES)] = None
    scores = model.evaluate(rows)
    assert (scores["samples"], scores["unusable_rows"], scores["accuracy"]) == (8, 2, 0.75)
    assert scores["unknown_classes"] == {"fly": 2} and scores["untested_classes"] == ["walk"]


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        (lambda t: t.drop(columns="label"), {}, DataError, "no column 'label'"),
        (lambda t: t.assign(label="x"), {}, DataError, "No label in The input is a class"),
        (lambda t: t.assign(label=t["label"].where(t.index != 4)), {}, DataError, "row 5 has no"),
        (lambda t: t.assign(split="train"), {}, DataError, "no row whose `split` is test"),
        (lambda t: t[["label"]].assign(chest=None), {}, DataError, "nothing usable"),
        (lambda t: t, {"by": "sight"}, DataError, "no column 'sight'"),
        (lambda t: t, {"split": "tests"}, SettingsError, "must be one of"),
    ],
)
def test_bad_input_is_named(result, table, change, options, error, message):
    with pytest.raises(error, match=message):
        fedweave.load(result.folder).evaluate(change(table), **options)


def test_the_command_prints_a_table_or_json(result, table, tmp_path):
    table.drop(columns="split").to_csv(tmp_path / "new.csv", index=False)
    command = ["evaluate", str(result.folder), str(tmp_path / "new.csv"), "--by", "Site"]
    scores = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert scores == fedweave.load(result.folder).evaluate(tmp_path / "new.csv", by="site")
    assert [part["samples"] for part in scores["by"].values()] == [150, 150]
    text = " ".join(CliRunner().invoke(app, command).stdout.split())
    assert f"north 150 {scores['by']['north']['accuracy']:.2f} (" in text
    assert "Scores on 300 rows" in text and "There is no `split` column" in text


def test_an_experiment_with_other_windows_than_the_model_s_is_named(tmp_path, log):
    rng = np.random.default_rng(0)
    for number in range(12):
        np.save(tmp_path / f"{number}.npy", rng.normal(number % 2, size=(200, 2)))
    rows = "label,acc\n" + "".join(f"{'ab'[n % 2]},{n}.npy\n" for n in range(12))
    for name, window in (("trained", 20), ("other", 50)):
        (tmp_path / f"{name}.csv").write_text(rows)
        modalities = f"{{acc: {{kind: signal, window: {window}}}}}"
        (tmp_path / f"{name}.yaml").write_text(f"data: {name}.csv\nmodalities: {modalities}")
    model = fedweave.load(fedweave.run(tmp_path / "trained.yaml", out=tmp_path / "run").folder)
    model.evaluate(tmp_path / "trained.yaml")
    assert "`window`" not in log.text
    model.evaluate(tmp_path / "other.yaml")
    assert "is 50, but the model was trained with 20" in log.text


def test_an_experiment_in_another_unit_is_converted_to_the_models(tmp_path):
    for unit, size in (("g", 1), ("mg", 1000)):
        (folder := tmp_path / unit).mkdir()
        for n in range(40):
            steps = np.random.default_rng(n).normal(size=40) * size * (1 + 4 * (n % 2))
            pd.DataFrame({f"x ({unit})": steps}).to_csv(folder / f"{n}.csv", index=False)
        rows = pd.DataFrame(
            {"label": ["calm", "wild"] * 20, "acc": [f"{n}.csv" for n in range(40)]}
        )
        rows.to_csv(folder / "data.csv", index=False)
    run = train(tmp_path / "g", rows, modalities={"acc": "signal"})
    (experiment := tmp_path / "mg/e.yaml").write_text("data: data.csv\nmodalities: {acc: signal}")
    assert fedweave.load(run.folder).evaluate(experiment, split="all")["accuracy"] == 1
