"""Data pushed as it arrives, on a clock that the tests move."""

import shutil
import tracemalloc

import numpy as np
import pytest

import fedweave
from fedweave.prediction.live.stream import Stream
from fedweave.prediction.timeline import SteadyLabel
from fedweave_core.errors import DataError
from tests import wearable
from tests.wearable import RATE, recording

SESSION = ("slow", 10), ("fast", 8), ("slow", 6)
NOON = 1.8e9


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def sensors(rows):
    return {"acc": rows[:, 1:3], "gyro": rows[:, 3:]}


def pushed(stream, rows, sizes=(7,), *, timed=True):
    cuts = np.cumsum(np.resize(sizes, len(rows)))
    parts = np.split(rows, cuts[cuts < len(rows)])
    answers = [a for p in parts for a in stream.push(sensors(p), p[:, 0] if timed else None)]
    return answers + stream.close()


@pytest.mark.parametrize("seed", range(12))
def test_any_batches_of_any_clock_give_the_windows_of_the_whole_file(wrist, seed):
    rng = np.random.default_rng(seed)
    rate = [RATE, RATE, 50, 15][seed % 4]
    log = recording(*SESSION, rate=rate)
    log["time"] += NOON * (seed % 2) + rng.uniform(-0.2, 0.2, len(log)) / rate * (seed % 3 > 0)
    if seed >= 4:  # a pause, and a sensor that is blank for a while
        log = log.drop(range(7 * rate, 10 * rate))
        log.loc[15 * rate : 19 * rate, wearable.HEADINGS[3:]] = np.nan
    whole = wrist.timeline({"log": log}, smooth=False, stride="0.5s")
    live = pushed(wrist.stream(stride="0.5s"), log.to_numpy(), rng.integers(1, 60, 50))
    assert [(a.start, a.end, a.prediction) for a in live] == list(
        whole.iloc[:, :3].itertuples(False)
    )
    # Until its first gap, a stream takes jitter for none, as a whole file without gaps does.
    close = 1e-3 if seed < 4 else 0.1
    np.testing.assert_allclose([a.familiarity for a in live], whole["familiarity"], atol=close)
    assert live[0].time == (pytest.approx(NOON + 2, abs=0.02) if seed % 2 else None)


def test_an_answer_comes_with_the_windows_last_row(wrist):
    stream, rows = wrist.stream(), recording(("fast", 2)).to_numpy()
    assert not stream.push(sensors(rows[:-1]))
    (answer,) = stream.push(sensors(rows[-1:]))
    assert answer[:3] == (0, 2, "fast") and answer.sensors == ["acc", "gyro"]


def test_sensors_are_aligned_by_their_clocks(wrist):
    stream, rows = wrist.stream(), recording(*SESSION).to_numpy()
    late = rows[4 * RATE :]
    stream.windows.expect(["acc", "gyro"])
    assert not stream.push({"gyro": late[:, 3:]}, NOON + late[:, 0])
    answers = stream.push({"acc": rows[:, 1:3]}, NOON + rows[:, 0])
    assert [len(a.sensors) for a in answers] == [1, 1] + [2] * 10
    assert [a.prediction for a in answers] == ["slow"] * 5 + ["fast"] * 4 + ["slow"] * 3
    assert not any(a.reason for a in answers)


@pytest.mark.parametrize("timed", [True, False])
def test_a_silent_sensor_counts_as_missing_and_rejoins_at_the_present(wrist, timed):
    stream, answers = Stream(wrist, clock=(clock := Clock())), []
    for rows in np.split(recording(("slow", 20), ("fast", 20)).to_numpy(), 80):
        clock.now += 0.5
        data = {n: own for n, own in sensors(rows).items() if n == "acc" or not 6 < clock.now <= 24}
        answers += [
            (clock.now - a.end, a) for a in stream.push(data, rows[:, 0] if timed else None)
        ]
    delays, answers = zip(*answers, strict=True)
    assert [len(a.sensors) for a in answers] == [2] * 3 + [1] * 9 + [2] * 8
    assert [a.prediction for a in answers] == ["slow"] * 10 + ["fast"] * 10
    assert max(delays) <= 2 and delays[-1] == 0


def test_a_sensor_that_runs_slow_does_not_hold_the_others_back(wrist):
    stream = Stream(wrist, clock=(clock := Clock()))
    for rows in np.split(recording(("slow", 300)).to_numpy(), 300):
        clock.now += 1
        answers = stream.push({"acc": rows[:, 1:3]}) + stream.push({"gyro": rows[1:, 3:]})
        assert all(clock.now - answer.end <= 3 for answer in answers)
    assert stream.windows.number >= 148


@pytest.mark.parametrize(("jump", "after"), [(-10, 12), (NOON, NOON + 10)])
def test_a_clock_that_begins_again_or_is_set_stops_nothing(wrist, jump, after):
    rows = recording(("slow", 10), ("fast", 10)).to_numpy(copy=True)
    rows[10 * RATE :, 0] += jump
    answers = pushed(wrist.stream(), rows)
    assert [a.prediction for a in answers] == ["slow"] * 5 + ["fast"] * 5
    assert answers[5].start == after


def test_one_damaged_time_costs_only_its_row(wrist):
    rows = recording(*SESSION).to_numpy(copy=True)
    rows[:, 0] += 1000
    expected = [a[:3] for a in pushed(wrist.stream(), rows)]
    rows[[69, 100], 0] = 9e7, 3
    assert [a[:3] for a in pushed(wrist.stream(), rows)] == expected


def test_memory_stays_flat(wrist):
    stream, rows, sizes = wrist.stream(window="2s", stride="60s"), recording(("slow", 600)), []
    tracemalloc.start()
    for _ in range(40):
        stream.push(sensors(rows.to_numpy()))
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[5] < 100_000  # the rows are 19 MB


def test_a_new_model_takes_over_and_a_damaged_one_does_not(wrist_run, tmp_path, log):
    other = wearable.train(tmp_path / "other", names={"slow": "stroll"})
    shutil.copy(wrist_run / "model.safetensors", held := tmp_path / "model.safetensors")
    stream = Stream(fedweave.load(tmp_path), clock=(clock := Clock()))
    seen = []
    for content in (None, b"cut short", (other / "model.safetensors").read_bytes()):
        if content:
            held.write_bytes(content)
        clock.now += 2
        seen += stream.push(sensors(recording(("slow", 2)).to_numpy()))
    assert [a[:3] for a in seen] == [(0, 2, "slow"), (2, 4, "slow"), (4, 6, "stroll")]
    assert seen[0].model == seen[1].model != seen[2].model and "damaged" in log.text


def test_the_steady_label_overrules_one_window_but_not_two():
    steady = SteadyLabel(window=2, stride=2)
    labels = [steady.after(shares) for shares in np.eye(3)[[0, 0, 1, 0, 1, 1, 2, 1, 2, 2]]]
    assert labels == [0, 0, 0, 0, 0, 1, 1, 1, 1, -1]


@pytest.mark.parametrize(
    ("data", "times", "message"),
    [
        ({"gyr": np.ones((3, 2))}, None, "Did you mean 'gyro'"),
        ({"acc": np.ones((3, 5))}, None, "channels ax, ay"),
        (np.ones((3, 2)), None, "by sensor"),
        ({"acc": np.ones((3, 2))}, [1, 2], "a time for each row"),
    ],
)
def test_bad_rows_are_refused(wrist, data, times, message):
    with pytest.raises(DataError, match=message):
        wrist.stream().push(data, times)


def live_for(wrist, parts, clocks):
    """`clocks` turn a sensor's true times into its own."""
    stream, answers = Stream(wrist, clock=(clock := Clock())), []
    stream.windows.expect(clocks)
    for rows in np.split(log := recording(*parts).to_numpy(), len(log) // 5):
        clock.now += 5 / RATE
        for name, own in clocks.items():
            clock.now += 0.012 * (1 if name == "acc" else -1)
            answers += stream.push({name: sensors(rows)[name]}, own and own(rows[:, 0]))
    return answers


@pytest.mark.parametrize("other", [None, lambda t: t, lambda t: t + NOON])
def test_a_clock_that_is_set_leaves_no_other_sensor_behind(wrist, other):
    begin = other(0) if other else 0
    clocks = {"acc": other, "gyro": lambda t: t + begin + 1e8 * (t >= 10)}
    answers = live_for(wrist, [("slow", 10), ("fast", 20)], clocks)
    assert [(a.prediction, a.sensors, a.reason) for a in answers[-8:]] == [
        ("fast", ["acc", "gyro"], "")
    ] * 8


@pytest.mark.parametrize("before", [0, NOON + 3600])
def test_the_time_is_that_of_a_clock_that_was_set(wrist, before):
    clocks = {"acc": lambda t: t + np.where(t < 10, before, NOON)}
    assert live_for(wrist, [("slow", 30)], clocks)[-1].time == pytest.approx(NOON + 29, abs=1.1)


def test_a_clock_that_stands_still_holds_nothing_back_and_fills_no_memory(wrist, log):
    answers = live_for(wrist, [("slow", 20)], {"acc": lambda t: t, "gyro": lambda t: t.clip(0, 5)})
    assert [len(a.sensors) for a in answers] == [2] * 2 + [1] * 8
    assert "times of 'gyro' stand still" in log.text

    stream, rows = wrist.stream(), np.ones((1000, 2))
    tracemalloc.start()
    for _ in range(200):
        stream.push({"acc": rows}, np.zeros(len(rows)))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 500_000  # the rows are 4.8 MB


def test_a_new_model_may_lack_a_sensor_but_not_all_that_are_there(wrist_run, acc_run, tmp_path):
    shutil.copy(wrist_run / "model.safetensors", tmp_path)
    clock, data = Clock(), sensors(recording(("slow", 2)).to_numpy())
    both, gyro = (Stream(fedweave.load(tmp_path), clock=clock) for _ in range(2))
    (first,), _ = both.push(data), gyro.push({"gyro": data["gyro"]})
    shutil.copy(acc_run / "model.safetensors", tmp_path)
    clock.now += 2
    (new,), (old,) = both.push(data), gyro.push({"gyro": data["gyro"]})
    assert new.sensors == ["acc"] and new.model != first.model == old.model


def test_times_may_be_dates_and_an_infinite_value_is_a_blank(wrist):
    rows = recording(("fast", 4)).to_numpy(copy=True)
    rows[30, 1] = np.inf
    dates = np.datetime64(int(NOON), "s") + (1000 * rows[:, 0]).round().astype("m8[ms]")
    answers = wrist.stream().push(sensors(rows), dates)
    assert [(a.prediction, a.time) for a in answers] == [("fast", NOON + 2), ("fast", NOON + 4)]
    assert answers[0].familiarity != wrist.stream().push({"gyro": rows[:, 3:]})[0].familiarity
