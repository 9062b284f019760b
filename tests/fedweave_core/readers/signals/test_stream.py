from pathlib import Path

import numpy as np
import pytest

from fedweave_core.errors import DataError
from fedweave_core.modality import Modality
from fedweave_core.readers.signals.resampling import reach, resample
from fedweave_core.readers.signals.stream import LineReader

LOGGERS = Path(__file__).with_name("loggers")
XYZ = Modality(kind="signal", rate=50, channels=["x", "y", "z"], units="g")


@pytest.mark.parametrize(
    ("name", "above"),
    [
        ("actigraph-day-first/over-midnight.csv", 11),
        ("arduino-monitor/monitor.txt", 1),
        ("arduino-monitor/monitor-no-header.txt", 0),
        ("empatica-e4/ACC.csv", 2),
        ("geneactiv/export.csv", 100),
        ("metawear/acc.csv", 1),
        ("wisdm-semicolon/raw.txt", 0),
    ],
)
def test_lines_in_batches_are_the_rows_of_the_whole_file(learn, name, above):
    modality, track = learn(LOGGERS / name)
    lines = (LOGGERS / name).read_bytes().splitlines(keepends=True)
    reader = LineReader("log", b"".join(lines[: above + 10]), modality)
    batches = [reader.read(b"".join(lines[n : n + 7])) for n in range(0, len(lines), 7)]
    assert reader.rows_seen == 10
    np.testing.assert_allclose(np.vstack([b.values for b in batches]), track.steps, rtol=1e-6)
    grid = track.origin + np.arange(len(track.steps)) / modality.rate
    np.testing.assert_allclose(np.hstack([b.times for b in batches]), grid, atol=1e-3, rtol=0)


def test_bad_lines_are_named_and_units_converted():
    head = "time,z (mg),y (mg),x (mg)\n" + "".join(
        f"23:59:59.{80 + 2 * n},3,2,1\n" for n in range(10)
    )
    reader = LineReader("port", head, XYZ)
    reader.read(head)
    times, values, losses = reader.read("00:00:00.00,30,20,10\nrestart\n00:00:00.02,ERR,20,10\n")
    assert times.tolist() == pytest.approx([86_400, 86_400.02], abs=1e-6)
    np.testing.assert_allclose(values, [[0.01, 0.02, 0.03], [0.01, 0.02, np.nan]])
    assert losses[0].startswith("port, line 13: fewer cells")
    assert losses[1].startswith("port, line 14: 'ERR' is no number")
    assert reader.read("00:00:00.04,1,1,1\n").times[0] == pytest.approx(86_400.04, abs=1e-6)
    assert reader.read("").values.shape == (0, 3)


def test_first_lines_without_the_channels_are_refused():
    with pytest.raises(DataError, match="port: has the channels a, b, not x, y, z"):
        LineReader("port", "a,b\n" + "0.5,1.5\n" * 10, XYZ)
    with pytest.raises(DataError, match="port: it holds no rows"):
        LineReader("port", "booting\n", XYZ)


@pytest.mark.parametrize("rate", [20, 100, 150])
def test_recent_rows_give_the_steps_of_all_rows(rate):
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.uniform(0.005, 0.015, 2000)) + 3 * (np.arange(2000) > 900)
    values, step = rng.normal(size=(2000, 2)), 1 / rate
    whole = resample(times, values, range(20 * rate), step, row_step=0.01)
    assert np.isnan(whole[10 * rate]).all()
    for steps in (range(n * rate, (n + 2) * rate) for n in range(18)):
        margin = reach(step, 0.01)
        first, last = np.searchsorted(times, [steps[0] * step - margin, steps[-1] * step + margin])
        near = slice(max(0, first - 1), last + 1)
        found = resample(times[near], values[near], steps, step, row_step=0.01)
        np.testing.assert_allclose(found, whole[steps], atol=1e-6)
