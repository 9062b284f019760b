import numpy as np
import pytest

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.modality import Modality
from fedweave_core.readers.signals.labels import label_stretches

SIGNAL = Modality(kind="signal")
VALUES = np.random.default_rng(0).normal(size=30).round(3)


def log(header, labels, start=None):
    clock = ["" if start is None else f"{start + n / 10:.1f}," for n in range(30)]
    return header + "".join(f"{clock[n]}{VALUES[n]},{labels[n // 10]}\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "column", "stretches"),
    [
        (log("t,x,Doing\n", ["sit", "", "run"], 5), "doing", [(5, 6, "sit"), (7, 8, "run")]),
        (log("", ["0", "2.0", "run"], 0), 3, [(0, 1, "0"), (1, 2, "2"), (2, 3, "run")]),
        (log("x,y\n", "112"), "y", [(0, 20, "1"), (20, 30, "2")]),
    ],
)
def test_stretches_are_in_the_files_own_time(tmp_path, text, column, stretches):
    (tmp_path / "log.csv").write_text(text)
    found = label_stretches(tmp_path / "log.csv", SIGNAL, column).runs
    assert [(round(start, 6), round(end, 6), label) for start, end, label in found] == stretches


def test_an_array_counts_seconds_by_the_rate(tmp_path):
    np.save(path := tmp_path / "log.npy", np.column_stack([VALUES, np.arange(30) // 20]))
    assert label_stretches(path, Modality(kind="signal", rate=10), 2).runs == [
        (0, 2, "0"),
        (2, pytest.approx(3), "1"),
    ]
    with pytest.raises(DataError, match="no column 'doing' of labels"):
        label_stretches(path, SIGNAL, "doing")


def test_the_label_column_is_no_channel_whatever_its_name(learn):
    text = log("x,y\n", "112")
    assert learn(text)[0].channels == ["x", "y"]
    assert learn(text, label_column="y")[0].channels == ["x"]
    with pytest.raises(SettingsError, match="cannot be one of the `channels`"):
        learn(text, label_column="y", channels=["x", "y"])


def test_labels_keep_the_uneven_clock_that_their_channels_have(tmp_path):
    rng = np.random.default_rng(0)
    times = 5 + rng.exponential(0.02, 200).cumsum()
    np.savetxt(path := tmp_path / "a.txt", np.c_[times, rng.random(200), np.arange(200) // 100])
    runs = label_stretches(path, Modality(kind="signal", channels=["1"]), 3).runs
    assert [run.start for run in runs] == pytest.approx(times[[0, 100]], abs=0.2)
