"""Each way in trains, predicts, evaluates and adapts, in a simulation and on real devices."""

import shutil
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fedweave
from client_app.node import Node
from fedweave.flower.round_feed import RoundFeed
from fedweave_core.errors import DataError, RunError, SettingsError
from fedweave_core.experiment import load_settings
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.messages.greet import Greet
from fedweave_core.stored.model_file import StoredModel
from tests.toy import RealFleet, metrics

QUICK = {"devices": 3, "rounds": 0, "personal": False}
WIDE = {"size": {"kind": "vector", "columns": "*"}}


def plants(count=300, seed=0, gaps=0.1):
    """Far from zero, so that a zero in a gap would show."""
    rng, kind = np.random.default_rng(seed), np.arange(count) % 2
    values = 1000 + rng.normal(size=(count, 6)) + 3 * kind[:, None]
    values[rng.random(values.shape) < gaps] = np.nan
    frame = pd.DataFrame(values, columns=list("fedcba"))
    return frame.assign(species=np.array(["ash", "elm"])[kind])


def waves(count=90, seed=0):
    kind, noise = np.arange(count) % 2, np.random.default_rng(seed).normal(0, 0.3, (count, 40, 2))
    return np.sin((0.4 + kind)[:, None, None] * np.arange(40)[:, None]) + noise, kind


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_a_gap_counts_as_the_training_mean_wherever_the_model_is_used(tmp_path, gaps):
    plants(gaps=gaps).to_csv(tmp_path / "a.csv", index=False)
    (new := plants(100, seed=1)).to_csv(tmp_path / "new.csv", index=False)
    settings = {"label": "species", "modalities": WIDE, **QUICK, "rounds": 1}
    run = fedweave.run(data=tmp_path / "a.csv", out=tmp_path / "run", **settings)
    assert run.summary["accuracy"] > 0.95
    model = fedweave.load(run.folder)
    usual = model.stored.spec.sensors["size"].usual
    np.testing.assert_allclose(usual, 1001.5, atol=1.2)
    filled = new.fillna(dict(zip("abcdef", usual, strict=True)))
    np.testing.assert_allclose(
        model.predict(tmp_path / "new.csv")["probability_elm"],
        model.predict(filled)["probability_elm"],
    )
    scores = model.evaluate(tmp_path / "new.csv")
    assert scores["samples"] == 100 and scores["accuracy"] > 0.95
    assert model.adapt(tmp_path / "new.csv").before.samples == 100
    with pytest.raises(DataError, match=r"needs all its columns.*no column 'c'"):
        model.predict(new.drop(columns="c"))
    with pytest.raises(DataError, match="needs all its columns"):  # their order is unknown
        model.evaluate((new.iloc[:, :6].to_numpy(), new["species"]))


def holed(seed=0):
    """No row is whole."""
    table = plants(seed=seed, gaps=0)
    return table.mask(np.eye(6, 7, dtype=bool)[np.arange(len(table)) // 2 % 6])


def test_under_a_privacy_budget_gaps_take_noisy_means_and_no_row_is_lost(tmp_path, seeded_noise):
    private = {"privacy_epsilon": 200, "privacy_unit": "sample", "classes": ["ash", "elm"]}
    modalities = {"size": {"kind": "vector", "columns": "f..a"}}
    fedweave.run(
        data=holed(), label="species", modalities=modalities, out=tmp_path, **QUICK | private
    )
    scores = fedweave.load(tmp_path).evaluate(holed(1))
    assert scores["samples"] == 300 and scores["accuracy"] > 0.9


def test_a_simulation_of_one_device_keeps_its_means(tmp_path):
    run = fedweave.run(data=holed(), label="species", out=tmp_path, **QUICK | {"devices": 1})
    model = fedweave.load(run.folder)
    assert run.summary["accuracy"] > 0.95
    assert model.predict(holed(1)[1:2])["prediction"].tolist() == ["elm"]


def test_a_lone_real_device_fills_its_gaps_and_tells_no_mean(tmp_path, log):
    fleet = RealFleet(tmp_path, {"a": {}})
    holed().to_csv(tmp_path / "a.csv", index=False)
    assert fleet.run(label="species", modalities=WIDE, rounds=1)["accuracy"] > 0.95
    model = fedweave.load(tmp_path / "a" / "model")
    assert model.stored.spec.sensors["size"].usual is None
    assert model.evaluate(holed(1))["accuracy"] > 0.95
    assert "this input's own means" in log.text


def test_the_census_gives_away_no_column_of_one_or_two_cells(tmp_path):
    fleet = RealFleet(tmp_path, {name: {} for name in "ab"})
    for seed, name in enumerate("ab"):
        table = plants(seed=seed).assign(a=np.nan, split="train")
        table.loc[200:, "split"] = ["val", "val", "test", "test"] * 25
        table.loc[0, "a"] = 4711 if seed else np.nan
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    fleet.run(label="species", modalities=WIDE, rounds=0)
    assert StoredModel.read(tmp_path / "run").spec.sensors["size"].usual[0] == 0


def test_real_devices_agree_on_columns_means_and_spellings(tmp_path):
    fleet = RealFleet(tmp_path, {name: {} for name in "abc"})
    tables = [plants(seed=seed) for seed in range(3)]
    tables[0] = tables[0].assign(f=np.nan).replace("ash", "ash.")
    tables[1] = tables[1].iloc[:, ::-1]
    for name, table in zip("abc", tables, strict=True):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    assert fleet.run(label="species", modalities=WIDE, rounds=1)["accuracy"] > 0.95
    spec = StoredModel.read(tmp_path / "run").spec
    assert spec.classes == ["ash", "elm"]
    np.testing.assert_allclose(spec.sensors["size"].usual, 1001.5, atol=1.2)
    assert (tmp_path / "a" / "model" / "model.safetensors").exists()


def test_the_means_of_one_devices_own_columns_stay_with_it(tmp_path):
    fleet = RealFleet(tmp_path, {name: {} for name in "abc"})
    for seed, name in enumerate("abc"):
        table = plants(seed=seed).drop(columns=["a", "b"] if seed else [])
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    modalities = {"lab": {"kind": "vector", "columns": ["a", "b"]}, **WIDE}
    assert fleet.run(label="species", modalities=modalities, rounds=1)["accuracy"] > 0.95
    sensors = StoredModel.read(tmp_path / "run").spec.sensors
    assert sensors["lab"].usual is None and len(sensors["size"].usual) == 4


def test_a_device_takes_up_new_files_in_its_folder_during_a_run(tmp_path):
    config = NodeConfig(name="pi", data=write_class_folders(tmp_path))
    node = Node("run", load_settings(None, {"data": tmp_path}), config, None)

    def samples():
        declared = node.answer(Greet()).declaration.devices[0]
        return sum(sum(own.values()) for own in declared.rows.values())

    assert samples() == 90
    (tmp_path / "slow" / "0.csv").unlink()
    deadline = time.monotonic() + 30
    while samples() == 90 and time.monotonic() < deadline:
        time.sleep(0.02)
    assert samples() == 89


def test_a_model_with_two_spellings_as_classes_keeps_them_apart(tmp_path):
    run = fedweave.run(data=plants(), label="species", out=tmp_path, **QUICK)
    stored = StoredModel.read(run.folder)
    spec = stored.spec.model_copy(update={"classes": ["sit down", "sit_down"]})
    new = plants(seed=1).replace({"ash": "Sit down", "elm": "sit_down"})
    assert fedweave.Model(replace(stored, spec=spec)).evaluate(new)["accuracy"] > 0.95


def write_class_folders(folder, seed=0):
    for number, (steps, kind) in enumerate(zip(*waves(seed=seed), strict=True)):
        (own := folder / ["slow", "fast"][kind]).mkdir(parents=True, exist_ok=True)
        np.savetxt(own / f"{number}.csv", steps, delimiter=",", header="x,y", comments="")
    return folder


def test_a_folder_of_classes_serves_as_a_manifest_does(tmp_path):
    data, new = write_class_folders(tmp_path / "a"), write_class_folders(tmp_path / "b", 1)
    run = fedweave.run(data=data, out=tmp_path / "run", **QUICK)
    model = fedweave.load(run.folder)
    assert model.evaluate(data)["samples"] == run.summary["test_samples"]
    assert model.evaluate(new)["accuracy"] > 0.95
    assert model.adapt(new).before.samples == 90


def test_real_devices_may_hold_folders_of_classes(tmp_path):
    fleet = RealFleet(tmp_path, {name: {} for name in "ab"})
    for seed, context in enumerate(fleet.contexts.values()):
        context.node_config["data"] = str(write_class_folders(tmp_path / f"data{seed}", seed))
    assert fleet.run(modalities={"wrist": "signal"}, rounds=0)["accuracy"] > 0.95


def ragged():
    steps, kind = waves()
    return [own[: 30 + n % 10] for n, own in enumerate(steps)], list(kind)


@pytest.mark.parametrize(
    ("make", "kinds"),
    [
        (lambda: plants().rename(columns={"species": "label"}), {"features": "vector"}),
        (lambda: (plants().iloc[:, :6], plants()["species"]), {"features": "vector"}),
        (
            lambda: (plants().to_numpy()[:, :6].astype(float), plants()["species"]),
            {"features": "vector"},
        ),
        (waves, {"features": "signal"}),
        (ragged, {"features": "signal"}),
        (
            lambda: {"acc": waves()[0], "size": waves()[0][:, 3], "label": waves()[1]},
            {"acc": "signal", "size": "vector"},
        ),
    ],
)
def test_values_from_python_train_and_are_known_again(tmp_path, make, kinds):
    run = fedweave.run(data=make(), out=tmp_path, **QUICK)
    model = fedweave.load(tmp_path)
    assert {n: s.modality.kind for n, s in model.stored.spec.sensors.items()} == kinds
    scores = model.evaluate(make())
    assert scores["accuracy"] == run.summary["accuracy"] > 0.9
    assert scores["samples"] == run.summary["test_samples"]


def test_a_run_from_python_resumes_and_reports_each_round_once(tmp_path):
    seen, settings = [], {"label": "species", "out": tmp_path, "devices": 3}
    fedweave.run(data=plants(), rounds=2, on_round=seen.append, **settings)
    assert seen == metrics(tmp_path) and "val_accuracy" in seen[0]
    fedweave.run(out=tmp_path, resume=True, rounds=3)
    shutil.rmtree(load_settings(tmp_path / "settings.yaml").data.parent)
    with pytest.raises(DataError, match="Pass the same `data` again"):
        fedweave.run(out=tmp_path, resume=True, rounds=4)
    with pytest.raises(RunError, match="other settings: data"):
        fedweave.run(data=plants(seed=1), rounds=4, resume=True, **settings)
    fedweave.run(data=plants(), rounds=4, resume=True, on_round=seen.append, **settings)
    assert seen[-1] == metrics(tmp_path)[3]


def test_a_fold_names_itself_to_the_callback_in_this_process_or_another(tmp_path):
    direct, followed = [], []
    feed = RoundFeed(tmp_path, followed.append)
    settings = {"label": "species", "folds": 2, **QUICK, "rounds": 1}
    fedweave.run(data=plants(), out=tmp_path, on_round=direct.append, **settings)
    feed.catch_up()
    feed.catch_up()
    assert [line.get("fold") for line in direct] == [None, 0, 1] and followed == direct


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((np.ones((9, 2)), np.ones(8)), "'label' has 8 entries, but 'features' has 9"),
        ((np.ones((9, 2)), np.eye(9)), "argmax"),
        ((np.ones((9, 3, 128)), np.ones(9)), "swapaxes"),
        ((np.ones((9, 8, 8, 3)), np.ones(9)), "pictures and videos as paths"),
        ((plants(), plants()["species"]), "'species', which is the answer"),
        (plants(), "no column 'label'.*The setting `label`"),
        (plants().assign(label=1), "get_dummies"),
        (np.ones((9, 2)), "samples and their labels"),
    ],
)
def test_values_that_could_be_misread_are_refused(data, message):
    with pytest.raises((DataError, SettingsError), match=message):
        load_settings(None, {"data": data})


def test_another_machine_gets_no_values_from_python():
    with pytest.raises(SettingsError, match="on another machine"):
        fedweave.run(data=waves(), on="lab")


def test_values_from_python_say_where_their_copy_cannot_go(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FEDWEAVE_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(DataError, match="FEDWEAVE_CACHE"):
        load_settings(None, {"data": waves()})


def continuous(seed=0):
    steps, kind = waves(24, seed)
    frame = pd.DataFrame(steps.reshape(-1, 2), columns=["x", "y"])
    return frame.assign(
        time=frame.index / 20, doing=np.repeat(np.array(["slow", "fast"])[kind], 40)
    )


@pytest.mark.parametrize("as_file", [True, False])
def test_a_continuous_log_serves_as_a_manifest_does(tmp_path, as_file):
    data, new = continuous(), continuous(1)
    if as_file:
        data.to_csv(data := tmp_path / "a.csv", index=False)
        new.to_csv(new := tmp_path / "b.csv", index=False)
    modalities = {"wrist": {"kind": "signal", "window": "1s", "stride": "250ms"}}
    run = fedweave.run(data=data, label="doing", modalities=modalities, out=tmp_path / "r", **QUICK)
    model = fedweave.load(run.folder)
    assert model.stored.spec.sensors["wrist"].modality.channels == ["x", "y"]
    assert model.evaluate(data)["samples"] == run.summary["test_samples"]
    scores = model.evaluate(new)
    assert scores["accuracy"] > 0.95 and scores["samples"] == model.adapt(new).before.samples == 120
    if as_file:
        assert set(model.timeline(new)["prediction"]) - {""} == {"slow", "fast"}


def test_a_log_is_not_taken_for_a_table_of_samples():
    with pytest.raises(SettingsError, match="looks like a continuous log"):
        load_settings(None, {"data": continuous(), "label": "doing"})


def test_real_devices_may_hold_logs(tmp_path, log):
    fleet = RealFleet(tmp_path, {name: {} for name in "ab"})
    for seed, name in enumerate("ab"):
        continuous(seed).to_csv(tmp_path / f"{name}.csv", index=False)
    modalities = {"wrist": {"kind": "signal", "window": 20, "stride": 5}}
    assert fleet.run(label="doing", modalities=modalities, rounds=0)["accuracy"] > 0.95
    assert "cannot be tried" not in log.text


def test_scoring_a_log_from_python_leaves_no_copy(tmp_path, monkeypatch):
    continuous().to_csv(data := tmp_path / "a.csv", index=False)
    modalities = {"wrist": {"kind": "signal", "window": "1s"}}
    run = fedweave.run(data=data, label="doing", modalities=modalities, out=tmp_path / "r", **QUICK)
    monkeypatch.setenv("FEDWEAVE_CACHE", str(tmp_path / "cache"))
    assert fedweave.load(run.folder).evaluate(continuous(1))["samples"] == 48
    assert not list(tmp_path.glob("cache/data/*"))
