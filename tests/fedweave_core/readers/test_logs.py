import numpy as np
import pytest

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.experiment import load_settings
from fedweave_core.readers import read_samples

WRIST = {"wrist": {"kind": "signal", "channels": ["x", "stretch"], "window": "1s", "stride": 5}}
CODES = {"sit": 1, "walk": 2}


def write_log(path, labels=("sit", "walk") * 6, start=0.0, seed=0, group=None, rows=40):
    """At 10 Hz. `x` tells the label, and `stretch` which stretch of which log a row is in."""
    lines, noise = ["time,x,stretch,doing" + ",group" * bool(group)], np.random.default_rng(seed)
    for number, label in enumerate(labels):
        for _ in range(3 if label == "blip" else rows):
            x, stretch = np.array([CODES.get(label, 9), 100 * seed + number]) + noise.random(2) / 9
            cells = f"{start + len(lines) / 10:.1f},{x:.4f},{stretch:.4f},{label}"
            lines.append(cells + (f",{group(len(lines) - 1)}" if group else ""))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path


def read_logs(path, **settings):
    given = {"data": path, "label": "doing", "modalities": WRIST, **settings}
    return read_samples(load_settings(None, given))


def sides_by(table, per=1):
    found = {}
    for steps, side in zip(table.cells["wrist"], table.splits, strict=True):
        found.setdefault(int(steps[0, 1]) // per, set()).add(side)
    return found


@pytest.mark.parametrize("start", [0, -4.1, 1.7e9])
def test_windows_lie_within_one_label_and_stretches_on_one_side(tmp_path, log, start):
    labels = ["sit", "walk", "blip", "", *["sit", "walk"] * 5]
    table = read_logs(write_log(tmp_path / "log.csv", labels, start))
    assert len(table) == 12 * 7 and set(table.splits) == {"train", "val", "test"}
    for steps, label in zip(table.cells["wrist"], table.labels, strict=True):
        assert steps.shape == (10, 2) and set(steps[:, 0].astype(int)) == {CODES[label]}
    assert all(len(sides) == 1 for sides in sides_by(table).values())
    assert "left out 1 stretches that are shorter" in log.text


def test_with_one_stretch_a_class_no_two_sides_share_a_step(tmp_path):
    table = read_logs(write_log(tmp_path / "log.csv", ["sit", "walk"], rows=300))
    steps = {side: set() for side in ("train", "val", "test")}
    for window, side in zip(table.cells["wrist"], table.splits, strict=True):
        steps[side] |= set(map(tuple, window.tolist()))
    assert all(steps.values()) and sum(map(len, steps.values())) == len(set.union(*steps.values()))


def test_the_logs_of_a_folder_stay_whole(tmp_path, log):
    for seed in range(10):
        write_log(tmp_path / f"{seed}.csv", ["sit", "walk"], seed=seed)
    (tmp_path / "readme.txt").write_text("Ten people.")
    table = read_logs(tmp_path)
    assert [len(sides) for sides in sides_by(table, 100).values()] == [1] * 10
    assert table.held_out["test"] == "recordings" and "readme.txt" in log.text


def test_folders_above_logs_give_the_split_and_the_group(tmp_path):
    for seed, folder in enumerate(["train/ann", "train/bob", "train/cy", "test/di"]):
        log = write_log(tmp_path / folder / "log.csv", seed=seed)
        log.write_text(log.read_text().replace("doing", "Label"))
    table = read_logs(tmp_path, label=None)
    assert set(table.labels) == {"sit", "walk"} and set(table.groups) == {"ann", "bob", "cy", "di"}
    assert sides_by(table, 100)[3] == {"test"}


def test_a_logs_own_groups_cut_its_stretches(tmp_path):
    table = read_logs(write_log(tmp_path / "log.csv", group=lambda row: f"p{row // 100}"))
    assert len(set(zip(table.groups, table.splits, strict=True))) == 5
    assert len(table) == 10 * 7 + 4 * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": None}, "no column 'label'.*the setting `label`"),
        ({"label": "x", "modalities": {"a": {"kind": "signal", "window": 10}}}, "classifies"),
        ({"sheet": "Day 2"}, "belongs to its modality"),
        ({"modalities": {"a": "signal", "b": "signal"}}, "give each its `channels`"),
    ],
)
def test_a_log_that_cannot_be_cut_says_why(tmp_path, settings, message):
    with pytest.raises((DataError, SettingsError), match=message):
        read_logs(write_log(tmp_path / "log.csv"), **settings)


def test_a_manifest_with_a_misspelt_heading_is_no_log(read):
    with pytest.raises(DataError, match="Did you mean 'wirst'"):
        read("label,wirst\na,1.csv\nb,2.csv\n", WRIST)


def test_a_label_with_a_sensors_name_is_no_channel(tmp_path):
    log = write_log(tmp_path / "log.csv", ["0.5", "1.5"] * 6)
    log.write_text(log.read_text().replace("doing", "speed"))
    table = read_logs(log, label="speed", modalities={"wrist": {"kind": "signal", "window": 10}})
    assert table.modalities["wrist"].channels[0] == "x"
    assert "speed" not in table.modalities["wrist"].channels
