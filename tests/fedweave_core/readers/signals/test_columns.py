"""Which columns are channels, and in which unit."""

import numpy as np
import pandas as pd
import pytest

from fedweave_core.errors import SettingsError
from fedweave_core.modality import Modality
from fedweave_core.readers.signals.units import conversion

ROWS = np.arange(200)
LABELS = ["abc"[n % 3] for n in range(12)]


def noise(file, columns=2):
    return np.random.default_rng(file).normal(size=(len(ROWS), columns)).round(3)


def files(name, column):
    """x, y and one more column, which `column(file, rng)` gives. No header without a `name`."""
    frames = (
        pd.DataFrame(noise(n), columns=["x", "y"]).assign(last=column(n, np.random.default_rng(n)))
        for n in range(len(LABELS))
    )
    return [frame.to_csv(index=False, header=bool(name) and ["x", "y", name]) for frame in frames]


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("activity_label", lambda n, rng: n % 3),
        ("gesture", lambda n, rng: rng.integers(0, 5, 200)),
        ("state", lambda n, rng: ROWS // 50),
        ("SubjectID", lambda n, rng: 100 + n // 2),
        ("speed_class", lambda n, rng: n % 3),
        ("began", lambda n, rng: 1.7e9 + 0.5 + n * 100),
        ("Klasse", lambda n, rng: n % 3),
        ("label(N)", lambda n, rng: n % 2),
        ("loggingSample(N)", lambda n, rng: ROWS + 200 * n),
        ("k", lambda n, rng: np.where(ROWS > 40, n % 3, 255)),
        ("", lambda n, rng: n % 3 * 10),
        ("", lambda n, rng: (n % 3 + 1) * (ROWS > 30)),
        ("pkt", lambda n, rng: (ROWS + 100 * n) % 256),
        ("", lambda n, rng: ROWS + 7),
        ("tms", lambda n, rng: 5000 * n + 20 * ROWS + rng.integers(0, 3, 200)),
        ("received", lambda n, rng: 1.7e9 + n * 100 + ROWS // 10),
        ("uptime", lambda n, rng: n + ROWS / 50),
        ("", lambda n, rng: n + ROWS / 50),
    ],
)
def test_labels_ids_counters_and_clocks_are_no_channels(learn, name, column):
    modality, *tracks = learn(*files(name, column), labels=LABELS)
    assert len(modality.channels) == 2
    np.testing.assert_allclose(tracks[1].steps, noise(1), atol=1e-6)
    np.testing.assert_array_equal(
        learn(files(name, column)[1], model=modality)[1].steps, tracks[1].steps
    )


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("temperature", lambda n, rng: 20 + n % 4),
        ("battery", lambda n, rng: 90 - n),
        ("foo (kPa)", lambda n, rng: 99 + n % 4),
        ("Fz (N)", lambda n, rng: 99 + n % 4),
        ("pir", lambda n, rng: (n % 3 == 0) * (ROWS // 50 % 2)),
        ("step_length", lambda n, rng: rng.integers(65, 75, 200)),
        ("gain", lambda n, rng: 4),
        ("", lambda n, rng: 0),
        ("", lambda n, rng: 24.5 + n),
        ("", lambda n, rng: 20 + n + ROWS // 70),
        ("", lambda n, rng: (ROWS // 40 + n) % 2),
        ("", lambda n, rng: rng.integers(0, 4, 200)),
        ("activity", lambda n, rng: rng.random(200)),
        ("user_acc_z", lambda n, rng: rng.integers(-9, 9, 200)),
        ("button_state", lambda n, rng: (ROWS // 40 + n) % 2),
        ("activity", lambda n, rng: rng.integers(0, 90, 200)),
        ("odometer", lambda n, rng: ROWS * 3),
        ("steps", lambda n, rng: ROWS // 25),
        ("altitude", lambda n, rng: ROWS * 0.5),
        ("Weg", lambda n, rng: ROWS * (0.5 + n / 10)),
        ("", lambda n, rng: rng.integers(8 + n, 12 + n, 200).cumsum()),
        ("", lambda n, rng: rng.random(200).cumsum()),
        ("T", lambda n, rng: 20 + ROWS // 30 / 10),
        ("rr (ms)", lambda n, rng: rng.integers(700, 900, 200)),
        ("reaction_time", lambda n, rng: rng.random(200)),
    ],
)
def test_slow_rounded_constant_and_rising_sensors_stay(learn, name, column):
    modality, track, *_ = learn(*files(name, column), labels=LABELS)
    assert len(modality.channels) == 3 and modality.rate is None
    expected = np.broadcast_to(column(0, np.random.default_rng(0)), 200)
    np.testing.assert_allclose(track.steps[:, 2], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "column", "remedy"),
    [
        ("foo", lambda n, rng: n // 4, r"`channels: \[x, y\]` to leave it out, or add foo"),
        ("foo", lambda n, rng: ROWS * 20 + rng.integers(0, 3, 200), "or add foo"),
        ("aika", lambda n, rng: 100 * n + ROWS / 50, "or add aika"),
        ("lsl", lambda n, rng: 100 * n + ROWS / 50 + rng.random(200) / 500, "or add lsl"),
        ("sek", lambda n, rng: 100 * n + ROWS // 25, "or add sek"),
        ("", lambda n, rng: rng.integers(8, 12, 200).cumsum(), "or add 3"),
        ("NO", lambda n, rng: rng.integers(10, 90, 200), "or add NO"),
        ("dose", lambda n, rng: n % 3 + 0.5, "or add dose"),
        ("position", lambda n, rng: n % 3, "or add position"),
        ("load (kg)", lambda n, rng: n % 3 * 5, "or add load"),
        ("walks", lambda n, rng: (n % 3 == 0) * (ROWS // 50 % 2), "or add walks"),
        ("", lambda n, rng: ROWS // 50 * 3 % 7, r"`channels: \[1, 2\]` to leave it out, or add 3"),
        ("foo", lambda n, rng: [f"{a:.2f}/{a:.1f}" for a in rng.random(200)], "check `separator`"),
    ],
)
def test_a_column_that_could_be_either_stops_with_its_setting(learn, name, column, remedy):
    with pytest.raises(SettingsError, match=rf"whether column 3 .*0\.csv is a channel.*{remedy}"):
        learn(*files(name, column), labels=LABELS)
    track = learn(*files(name, column), labels=LABELS, channels=["x", "y"] if name else [1, 2])[1]
    np.testing.assert_allclose(track.steps, noise(0), atol=1e-6)


def test_a_device_with_one_class_does_not_take_its_label_for_a_constant_sensor(learn):
    with pytest.raises(SettingsError, match="or add Klasse"):
        learn(*files("Klasse", lambda n, rng: 2), labels="a" * 12)


def test_all_doubtful_columns_are_named_at_once(learn):
    frames = [pd.DataFrame({"x": noise(n)[:, 0], "foo": n // 2, "bar": n // 4}) for n in range(12)]
    with pytest.raises(SettingsError, match=r"or add foo to keep it\. The same goes for bar"):
        learn(*frames)


def test_a_label_that_creeps_like_a_sensor_is_found_by_the_labels_of_its_file(learn, tmp_path):
    np.save(path := tmp_path / "log.npy", np.column_stack([noise(0), 5 + ROWS // 70]))
    assert len(learn(path, path, path, labels="aaa")[0].channels) == 3
    with pytest.raises(SettingsError, match="for long stretches, like a label"):
        learn(path, path, path, labels="abc")


def test_what_may_be_a_sensor_is_not_left_out_in_silence(learn, caplog):
    frame = pd.DataFrame(
        {"時間": ROWS / 50, "x": noise(0)[:, 0], "state": 1, "button": "on", "id": 1}
    )
    learn(frame.to_csv(index=False))
    assert [message.split(": ")[1][:34] for message in caplog.messages] == [
        "column 3 'state' is left out, beca",
        "column 4 'button' is left out, bec",
        "column 1 '時間' is taken for the tim",
    ]


def test_one_rising_first_channel_is_no_clock(learn):
    arrays = [noise(n, 3) for n in range(5)]
    arrays[0][:, 0] = ROWS / 100
    modality, *tracks = learn(*arrays)
    assert modality.rate is None and [track.steps.shape for track in tracks] == [(200, 3)] * 5
    assert learn(arrays[0], model=modality)[1].steps.shape == (200, 3)


def test_an_unevenly_rising_first_column_needs_the_setting(learn):
    array = np.column_stack([np.random.default_rng(0).exponential(0.02, 200).cumsum(), noise(0)])
    with pytest.raises(SettingsError, match="Set `time: 1` if it is the time, or `time: none`"):
        learn(array)
    assert learn(array, time="none")[1].steps.shape == (200, 3)
    for settings in ({"time": 1}, {"channels": ["a", "b"]}):
        modality, track = learn(array, **settings)
        assert len(modality.channels) == 2 and len(track.steps) / modality.rate == pytest.approx(
            array[-1, 0], 0.02
        )
        assert np.array_equal(learn(array, model=modality)[1].steps, track.steps)


def test_a_model_is_not_fed_a_clock_or_some_of_too_many_channels(learn):
    timed = np.column_stack([ROWS / 50, noise(0, 3)])
    model = learn(timed)[0]
    assert "has the channels 1, 2, not 1, 2, 3" in learn(timed[:, :3], model=model)[1].reason
    headed = pd.DataFrame(timed[:, :3], columns=["time", "x", "y"])
    assert "channels x, y, not 1, 2, 3" in learn(headed, model=learn(noise(0, 3))[0])[1].reason
    assert "not 1, 2, 3" in learn(noise(0, 6), model=model)[1].reason
    assert "not 1, 2, 3" in learn(noise(0, 4), model=model)[1].reason


def test_settings_for_one_layout_spoil_no_other(learn):
    odd = (
        "1 2 3\n" * 3
        + "x;uhr;y\n"
        + "".join(f"{x};{20 * n};{y}\n" for n, (x, y) in enumerate(noise(0)))
    )
    settings = {"skip": 3, "separator": ";", "decimal": ",", "time": "uhr", "time-unit": "ms"}
    model, track = learn(odd.replace(".", ","), **settings)
    plain = pd.DataFrame({"y": noise(0)[:, 1], "x": noise(0)[:, 0], "time": ROWS / 50})
    assert model.rate == 50
    other = learn(plain.to_csv(index=False), model=model)[1]
    assert np.array_equal(other.steps, track.steps[2:])
    assert "lines 2, 3: above the table" in other.losses[0]
    assert "no times in a column 'uhrr'. Did you mean 'uhr'?" in learn(odd, time="uhrr")[1].reason


@pytest.mark.parametrize(
    ("name", "tags"), [("sensor", ["ACC", "GYRO"]), ("foot", ["left", "right"]), ("type", "14")]
)
def test_rows_of_several_sensors_in_turn_are_refused(learn, name, tags):
    rows = (f"{n // 2 / 50},{tags[n % 2]},{x},{y}\n" for n, (x, y) in enumerate(noise(0)))
    track = learn(f"time,{name},x,y\n" + "".join(rows))[1]
    assert f"take turns ({', '.join(tags)})" in track.reason


@pytest.mark.parametrize(
    ("source", "target", "value", "expected"),
    [
        ("m/s²", "g", 19.6133, 2),
        ("mg", "m/s^2", 1000, 9.80665),
        ("G", "m/(s^2)", 1, 9.80665),
        ("rad/s", "dps", np.pi, 180),
        ("°/s", "deg/s", 3, 3),
        ("G", "µT", 0.5, 50),
        ("mT", "gauss", 1, 10),
        ("°F", "°C", 212, 100),
        ("K", "°F", 273.15, 32),
        ("kPa", "hPa", 101.3, 1013),
        ("μV", "mV", 1500, 1.5),
        ("counts", "g", 7, 7),
    ],
)
def test_units_convert(source, target, value, expected):
    factor, offset = conversion(source, target)
    assert value * factor + offset == pytest.approx(expected)


def test_files_are_brought_to_the_unit_of_most(learn):
    def log(header, factor=1.0):
        return header + "\n" + "".join(f"{x * factor},{y * factor}\n" for x, y in noise(0))

    model, *tracks = learn(
        log("acc_x (g),acc_y (g)"), log("accX[mg],accY[mg]", 1000), log("acc_x,acc_y\ng,g")
    )
    assert model.units == ["g", "g"] and learn(log("a,b"), units="g")[0].units == ["g", "g"]
    tracks += learn(log("acc_x_ms2,acc_y_ms2", 9.80665), log("acc_x,acc_y"), model=model)[1:]
    for track in tracks:
        np.testing.assert_allclose(track.steps, noise(0), atol=1e-6)
    other = learn(log("acc_x (rad/s),acc_y (rad/s)"), model=model)[1]
    assert "column 1 'acc_x (rad/s)' is in rad/s, which cannot be converted to g" in other.reason
    with pytest.raises(SettingsError, match="`units` has 3 entries for the 2 channels"):
        learn(log("a,b"), units=["g", "g", "g"])


def test_a_file_tells_its_own_rate(learn):
    model = Modality(kind="signal", rate=50, channels=["1", "2"])
    arrays = [np.column_stack([clock, noise(0)]) for clock in (ROWS / 10, ROWS * 100, ROWS)]
    tracks = learn(*arrays, noise(0), model=model)[1:]
    assert [t.recorded_rate and round(t.recorded_rate) for t in tracks] == [10, 10, None, None]
