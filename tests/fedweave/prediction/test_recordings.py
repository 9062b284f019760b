"""Timelines, and files that come without a manifest."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedweave
from fedweave.cli import app
from fedweave.prediction.answers import NO_CLASS, Answers
from fedweave.prediction.inputs import read_inputs
from fedweave.prediction.loose_files import is_manifest, rows_of_files
from fedweave.prediction.timeline import steadiest_labels, stretches
from fedweave_core.errors import DataError, SettingsError
from fedweave_core.modality import Modality
from tests import wearable

RATE, HERTZ = 20, {"slow": 1, "fast": 6}


def write_recording(path, *parts, seed=0):
    """`parts` are pairs of a class and its seconds."""
    hertz = np.concatenate([np.full(seconds * RATE, HERTZ[label]) for label, seconds in parts])
    time, rng = np.arange(len(hertz)) / RATE, np.random.default_rng(seed)
    values = np.sin(2 * np.pi * hertz * time)[:, None] + rng.normal(0, 0.2, (len(time), 2))
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame({"time": time, "x": values[:, 0], "y": values[:, 1]}).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    rows = [
        {"label": label, "wrist": write_recording(folder / f"{n}.csv", (label, 20), seed=n)}
        for n, label in enumerate([*HERTZ] * 6)
    ]
    pd.DataFrame(rows).to_csv(folder / "all.csv", index=False)
    modalities = {"wrist": {"kind": "signal", "window": "2s"}}
    settings = {"data": folder / "all.csv", "modalities": modalities, "devices": 2, "rounds": 0}
    return fedweave.run(**settings, out=folder / "run").folder


def test_the_labels_are_the_best_of_all():
    rng = np.random.default_rng(0)
    for _ in range(50):
        probabilities, cost = rng.dirichlet([0.3] * 3, 6), rng.random()

        def worth(labels, probabilities=probabilities, cost=cost):
            return probabilities[range(6), labels].sum() - cost * np.count_nonzero(np.diff(labels))

        best = max(map(worth, itertools.product(range(3), repeat=6)))
        assert worth(steadiest_labels(probabilities, cost)) == pytest.approx(best)


def test_a_stray_window_is_overruled_and_a_gap_ends_a_stretch():
    starts = np.array([0, 2, 4, 6, 8, 10, 12, 20, 22.0])
    probabilities = np.eye(2)[[0, 0, 1, 0, 0, 1, 1, 1, 1]]
    found = stretches(np.c_[starts, starts + 2], answers(probabilities))
    assert [own[:4] for own in found] == [(0, 10, 0, 0.8), (10, 14, 1, 1), (20, 24, 1, 1)]


def test_windows_without_a_class_make_a_stretch_of_their_own():
    probabilities = np.array([[1, 0], [np.nan] * 2])[[0, 1, 0, 0, 1, 1]]
    starts = np.arange(6.0)
    known, unknown = stretches(np.c_[starts, starts + 1], answers(probabilities))
    assert known == (0, 4, 0, 0.75, 0.5, "dead (in 1 of 4 windows)")
    assert (unknown.start, unknown.label, unknown.reason) == (4, NO_CLASS, "dead")


def answers(probabilities):
    count, reasons = len(probabilities), ["dead" * int(np.isnan(p[0])) for p in probabilities]
    return Answers(probabilities, np.full(count, 0.5), reasons, np.ones(count, bool))


def test_a_session_becomes_its_stretches(run, tmp_path):
    session = write_recording(tmp_path / "day.csv", ("slow", 10), ("fast", 8), ("slow", 6))
    printed = CliRunner().invoke(app, ["predict", str(run), str(session), "--timeline"]).stdout
    table = pd.read_csv(io.StringIO(printed))
    assert table.iloc[:, :3].to_numpy().tolist() == [
        [0, 10, "slow"],
        [10, 18, "fast"],
        [18, 24, "slow"],
    ]
    model = fedweave.load(run)
    assert len(model.timeline(session, smooth=False)) == 12
    assert len(model.timeline(session, smooth=False, stride="1s")) == 23
    assert model.timeline(session, stride="1s")["prediction"].tolist() == ["slow", "fast", "slow"]


def test_a_model_without_recordings_has_no_timeline(train, manifest):
    with pytest.raises(SettingsError, match="signals, sound or video"):
        fedweave.load(train(rounds=0).folder).timeline(manifest)


def test_a_folder_gives_a_row_for_each_file(run, tmp_path):
    for name, label in {"b": "slow", "sub/a": "fast", ".hidden/c": "slow"}.items():
        write_recording(tmp_path / f"{name}.csv", (label, 4))
    (tmp_path / "list.csv").write_text("wrist\nb.csv\n")
    (tmp_path / "notes.pdf").touch()
    rows = fedweave.load(run).predict(tmp_path)
    assert rows[["file", "prediction"]].to_numpy().tolist() == [
        [str(tmp_path / "b.csv"), "slow"],
        [str(tmp_path / "sub/a.csv"), "fast"],
    ]


def test_sensors_with_the_same_channels_are_told_by_the_headings_prefix(tmp_path):
    (file := tmp_path / "1.csv").write_text("t,gyro_x,gyro_y,Acc X (g),Acc Y (g)\n0,1,2,3,4\n")
    table, _ = read_inputs(file, signals(acc="xy", gyro="xy"))
    assert [table.cells[name][0].tolist() for name in ("acc", "gyro")] == [[[3, 4]], [[1, 2]]]


def test_a_file_without_a_header_is_not_given_to_two_sensors(tmp_path):
    (file := tmp_path / "1.csv").write_text("1.5,2\n3,1\n")
    with pytest.raises(DataError, match="could be from acc or gyro"):
        read_inputs(file, signals(acc="xy", gyro="uv"))


def signals(**channels):
    return {name: Modality(kind="signal", channels=list(own)) for name, own in channels.items()}


def test_a_files_sensor_is_told_by_its_channels_or_its_name_or_asked_for(tmp_path):
    def sensors(name, modalities, sensor=None):
        path = write_recording(tmp_path / name, ("slow", 1))
        return list(rows_of_files(path, modalities, sensor)[0][path])

    assert sensors("1.csv", signals(acc="xy", gyro="uv")) == ["acc"]
    assert sensors("1.csv", signals(acc="x", gyro="y")) == ["acc", "gyro"]
    alike = signals(acc="xy", gyro="xy")
    assert sensors("gyro_1.csv", alike) == ["gyro"]
    assert sensors("1.csv", alike, "acc") == ["acc"]
    with pytest.raises(DataError, match=r"could be from acc or gyro\. Say which with `--sensor`"):
        sensors("1.csv", alike)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("emg\n1\n2\n3\n", False),
        ("emg\na.csv\n", True),
        ("Week 1\nEMG;label\nlog-7.raw;x\n", True),
        ("emk;label\na.npy;x\nb.npy;y\n", True),
        ("emg,note\n,hello\n", True),
        ("# from log.csv\nt,emg\n0,1\n1,2\n", False),
    ],
)
def test_a_manifest_is_told_from_a_recording(tmp_path, text, expected):
    (tmp_path / "x.csv").write_text(text)
    modalities = signals(emg=["emg"]) | {"note": Modality(kind="text")}
    assert is_manifest(tmp_path / "x.csv", modalities) == expected


def test_sensors_that_shared_a_file_in_training_may_come_alone(wrist, tmp_path):
    log = wearable.recording(("fast", 6))
    log.to_csv(both := tmp_path / "both.csv", index=False)
    log[wearable.HEADINGS[:3]].to_csv(alone := tmp_path / "alone.csv", index=False)
    steps = log.to_numpy()[:, 1:3]
    answers = pd.concat(
        [
            wrist.predict(alone),
            wrist.predict(both, sensor="acc"),
            wrist.predict({"acc": steps}),
            wrist.predict(steps, sensor="acc"),
            wrist.predict(log, sensor="acc"),
        ]
    )
    assert set(answers["prediction"]) == {"fast"} and np.ptp(answers["familiarity"]) < 1e-5
    assert abs(wrist.predict(both)["familiarity"][0] - answers["familiarity"].iloc[0]) > 1e-4


def test_a_stray_file_in_a_folder_gets_no_class(wrist, tmp_path):
    for name in "abc":
        wearable.recording(("fast", 4)).to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "d.csv").touch()
    assert list(wrist.predict(tmp_path)["prediction"]) == ["fast"] * 3 + [""]


def test_a_sensors_longer_name_is_refused(wrist):
    steps = wearable.recording(("fast", 4)).to_numpy()
    with pytest.raises(DataError, match=r"no sensor 'gyroscope'\. Did you mean 'gyro'"):
        wrist.predict({"acc": steps[:, 1:3], "gyroscope": steps[:, 3:]})
    assert wrist.predict({"gyro": steps[:, 3:], "account": "7"})["prediction"][0] == "fast"


def test_a_data_frame_of_channels_is_one_recording(wrist):
    log = wearable.recording(("slow", 6), ("fast", 6))
    assert wrist.timeline(log)["prediction"].tolist() == ["slow", "fast"]
    assert wrist.predict(log.iloc[:100, :3])["prediction"].tolist() == ["slow"]
    with pytest.raises(DataError, match="could be from acc or gyro"):
        read_inputs(pd.DataFrame({"x": [1.0, 2.0]}), signals(acc="x", gyro="x"))
