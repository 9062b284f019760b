import wave

import numpy as np
import pytest

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.samples import Unreadable

STEPS = np.round(np.random.default_rng(0).normal(size=(40, 3)), 3)


def log(header="", clock=None, separator=",", steps=STEPS, suffix=""):
    lines = [
        separator.join([*([clock(n)] if clock else []), *map(str, row)]) + suffix
        for n, row in enumerate(steps.tolist())
    ]
    return header + "\n" + "\n".join(lines) + "\n"


@pytest.fixture
def signal(read, tmp_path):
    def signal(text, manifest="label,wrist\na,log.csv\n", **modality):
        (tmp_path / "log.csv").write_text(text)
        return read(manifest, {"wrist": {"kind": "signal", **modality}}, own_device=True)

    return signal


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        (log(), None),
        (log("x,y,z"), None),
        (log("0,1,2"), None),
        (log(",0,1,2", str), None),
        (log(",x,y,z", str), None),
        (log("x,y,z,", suffix=","), None),
        (log("x y z", separator="  "), None),
        (log("x,y,z\ng,g,g"), None),
        (log("x,y,z,activity,label", suffix=",walk,3"), None),
        (log("Logger 3000,,\n# serial: 17\nrate,50\n\nx,y,z"), None),
        (log("time,x,y,z", lambda n: str(20 * n)), None),
        (log("", lambda n: f"{n / 50}"), 50),
        (log("Time (s);X (g);Y (g);Z (g)", lambda n: f"{n / 50}", ";").replace(".", ","), 50),
        (log("time_ms\tx\ty\tz", lambda n: str(20 * n + n % 3), "\t"), 50),
        (log("timestamp,x,y,z", lambda n: str(1_700_000_000_000 + 20 * n)), 50),
        (log("when,x,y,z", lambda n: f"2024-05-31 14:00:{n / 50:06.3f}"), 50),
        (log("time,x,y,z\n,(g),(g),(g)", lambda n: f"31.05.2024 14:00:{n:02}"), 1),
        (log("time,x,y,z", lambda n: f"5/3/2024 12:{n:02} PM"), 0.0167),
        (log("time,x,y,z", lambda n: f"{n / 50}" if n else "n/a"), 50),
        (log("time,x,y,z", lambda n: f"14:00:{n // 8:02}"), 8),
        (log("t,x,y,z", lambda n: f"{(39 - n) / 128}", steps=STEPS[::-1]), 128),
    ],
)
def test_a_log_reads_alike_however_it_is_written(signal, text, rate):
    table = signal(text)
    np.testing.assert_array_equal(table.cells["wrist"][0], STEPS.astype(np.float32))
    assert table.modalities["wrist"].rate == rate


def test_channels_are_matched_by_name(read, tmp_path):
    (tmp_path / "a.csv").write_text(log("x,y,z"))
    (tmp_path / "b.csv").write_text(log("Z [g],Y [g],X [g]", steps=STEPS[:, ::-1]))
    (tmp_path / "c.csv").write_text(log("u,v,z"))
    np.save(tmp_path / "d.npy", STEPS)
    text = "label,wrist\na,a.csv\na,a.csv\na,b.csv\na,d.npy\na,c.csv\n"
    modality = {"kind": "signal", "channels": ["x", "y", "z"]}
    *good, other = read(text, {"wrist": modality}, own_device=True).cells["wrist"]
    assert all(np.allclose(cell, STEPS) for cell in good)
    assert "c.csv: has the channels u, v, z, not x, y, z" in other.reason


def test_short_gaps_are_filled_and_rates_are_matched(signal):
    text = "time (s),x\n0,0\n0.1,1\n0.2,\n0.3,3\n0.5,5\n0.6,6\n"
    assert signal(text, rate=10).cells["wrist"][0].ravel() == pytest.approx(range(7))
    assert signal(text, rate=5).cells["wrist"][0].ravel() == pytest.approx([0, 2, 4, 6])


def test_a_damaged_first_row_is_not_taken_for_the_header(signal):
    table = signal("x,y\nn/a,0.5\n1.5,0.5\n2.5,0.5\n")
    assert table.modalities["wrist"].channels == ["x", "y"]
    assert table.cells["wrist"][0][:, 0].tolist() == [1.5, 1.5, 2.5]


def test_no_window_is_invented_across_a_pause(signal):
    text = log("time (s),x,y,z", lambda n: f"{n / 10 + 60 * (n >= 20):.1f}")
    windows = signal(text, window=10).cells["wrist"]
    np.testing.assert_allclose(np.concatenate(windows), STEPS, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "no rows of numbers"),
        ("x,y,z\n", "no rows of numbers"),
        (log("x,y,z") + "1,2,3,4\n1,2\n" * 10, "20 lines do not fit"),
        ("time (s),x\n0,1\n0.01,1\n0.02,1\n90000,1\n", "rows span"),
        ("PK\0\0", "not a text file"),
    ],
)
def test_a_bad_log_is_unreadable_and_named(signal, text, reason):
    (cell,) = signal(text).cells["wrist"]
    assert isinstance(cell, Unreadable)
    assert "log.csv" in cell.reason and reason in cell.reason


@pytest.mark.parametrize(
    ("header", "clock", "start", "end"),
    [
        ("x,y,z", None, "10", "20"),
        ("time,x,y,z", lambda n: f"{n / 10}", "1", "0:02"),
        ("time,x,y,z", lambda n: f"{100 + n / 10}", "101", "102"),
        ("time,x,y,z", lambda n: f"{1_717_164_000 + n / 10}", "1", "2s"),
        (
            "time,x,y,z",
            lambda n: f"{1_717_164_000 + n / 10}",
            "2024-05-31 14:00:01",
            "1717164002000",
        ),
    ],
)
def test_start_and_end_cut_a_stretch(signal, header, clock, start, end):
    table = signal(log(header, clock), f"label,wrist,start,end\na,log.csv,{start},{end}\n")
    np.testing.assert_allclose(table.cells["wrist"][0], STEPS[10:20], atol=1e-6)


def test_a_cut_in_the_wrong_unit_is_not_guessed_at(signal):
    manifest = "label,wrist,start,end\na,log.csv,0,20\n"
    assert "outside its 4 seconds" in signal(log(), manifest, rate=10).cells["wrist"][0].reason
    with pytest.raises(SettingsError, match="Give the `rate`"):
        signal(log("time,x,y,z", lambda n: str(20 * n)), manifest)
    with pytest.raises(SettingsError, match="Give the `rate`"):
        signal(log(), window="2s")
    with pytest.raises(DataError, match="line 2: cannot cut"):
        signal(log(), manifest.replace("0,20", "20,10"))


def test_signals_of_different_rates_and_sound_share_their_windows(read, tmp_path):
    for name, rate, first in (("fast", 20, 0), ("slow", 5, 1)):
        times = np.arange(first * rate, 4 * rate) / rate
        rows = "".join(f"{1000 + time},{time}\n" for time in times)
        (tmp_path / f"{name}.csv").write_text("time,value\n" + rows)
    with wave.open(str(tmp_path / "a.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(2 * 8000 * 3))
    modalities = {
        "fast": {"kind": "signal", "window": 40, "stride": "1s"},
        "slow": "signal",
        "voice": "audio",
        "note": "text",
    }
    text = "label,fast,slow,voice,note,split\na,fast.csv,slow.csv,a.wav,hi,test\n"
    cells = read(text, modalities, own_device=True).cells
    assert [(len(w), w[0, 0]) for w in cells["fast"]] == [(40, 0), (40, 1), (40, 2)]
    assert [w if w is None else (len(w), w[0, 0]) for w in cells["slow"]] == [
        None,
        (10, 1),
        (10, 2),
    ]
    assert [w and (w.start, w.end) for w in cells["voice"]] == [(0, 2), (1, 3), None]
    assert cells["note"] == ["hi"] * 3


def test_signals_of_unknown_rates_are_cut_together_only_if_equally_long(read, tmp_path):
    np.save(tmp_path / "long.npy", STEPS)
    np.save(tmp_path / "short.npy", STEPS[:20])
    text = "label,a,b,split\nx,long.npy,short.npy,test\n"
    lead = {"kind": "signal", "window": 10}
    with pytest.raises(SettingsError, match=r"short\.npy"):
        read(text, {"a": lead, "b": "signal"}, own_device=True)
    table = read(text, {"a": lead, "b": lead | {"window": 5}}, own_device=True)
    assert [len(window) for window in table.cells["b"]] == [5] * 4


def test_a_recording_shorter_than_the_window_stays_whole(signal):
    assert [len(window) for window in signal(log(), window=100).cells["wrist"]] == [40]


def test_too_many_windows_are_refused_before_any_is_cut(signal, monkeypatch):
    monkeypatch.setattr("fedweave_core.readers.manifest.windows.MAX_SAMPLES", 7)
    assert len(signal(log(), window=10).cells["wrist"]) == 4
    monkeypatch.delattr("fedweave_core.readers.manifest.windows.Cutter.cut")
    with pytest.raises(DataError, match="over 7 windows"):
        signal(log(), "label,wrist\na,log.csv\nb,log.csv\n", window=10)


def test_dates_that_could_be_either_are_not_aligned_by_a_guess(read, tmp_path):
    (tmp_path / "a.csv").write_text(log("time,x,y,z", lambda n: f"05/03/2024 14:00:{n:02}"))
    (tmp_path / "b.csv").write_text(log("time,x,y,z", lambda n: f"2024-03-05 14:00:{n + 10}"))
    text, lead = "label,a,b,split\nx,a.csv,b.csv,test\n", {"kind": "signal", "window": 10}
    with pytest.raises(SettingsError, match=r"a\.csv may give the day or the month first"):
        read(text, {"a": lead, "b": "signal"}, own_device=True)
    table = read(text, {"a": lead | {"date-order": "day-first"}, "b": "signal"}, own_device=True)
    assert [window is None for window in table.cells["b"]] == [True, False, False, False, False]


def test_start_and_end_give_day_and_month_in_the_order_of_the_file(signal):
    text = log("time,x,y,z", lambda n: f"05/03/2024 14:00:{n:02}")
    manifest = "label,wrist,start,end\na,log.csv,{} 14:00:10,{} 14:00:20\n".format
    for date in ("05/03/2024", "2024-03-05"):
        table = signal(text, manifest(date, date), date_order="day-first")
        np.testing.assert_allclose(table.cells["wrist"][0], STEPS[10:20], atol=1e-6)
    (cell,) = signal(text, manifest("2024-03-05", "2024-03-05")).cells["wrist"]
    assert "set `date-order: day-first`" in cell.reason
