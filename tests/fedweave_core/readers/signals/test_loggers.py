"""The layouts of real loggers. Those in `loggers/` are synthetic files of the same structure."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.workbooks import write_workbook

LOGGERS = Path(__file__).with_name("loggers")
STEPS = np.random.default_rng(1).normal(size=(120, 3)).round(3)
XYZ, NUMBERS, START = "x,y,z", "1,2,3", 1_709_632_800


@pytest.mark.parametrize(
    ("name", "above", "columns", "rate", "origin"),
    [
        ("actigraph-day-first/over-midnight.csv", 11, [1, 2, 3], 32, "2024-12-11 23:59:55"),
        ("actigraph-day-first/same-day.csv", 11, [1, 2, 3], 32, "2024-12-11 17:41:40"),
        ("arduino-monitor/monitor.txt", 1, [1, 2, 3], 50, "1970-01-01 10:00:00.1"),
        ("arduino-monitor/monitor-no-header.txt", 0, [1, 2, 3], 50, "1970-01-01 10:00:00.1"),
        ("empatica-e4/ACC.csv", 2, [0, 1, 2], 32, "2024-03-05 10:00"),
        ("empatica-e4/EDA.csv", 2, [0], 4, "2024-03-05 10:00"),
        ("geneactiv/export.csv", 100, [1, 2, 3, 4, 5, 6], 100, "2024-03-05 10:00"),
        ("metawear/acc.csv", 1, [3, 4, 5], 12.5, "2024-03-05 11:00"),
        ("phyphox-gps/Location.csv", 1, [1, 2], 1, "1970-01-01"),
        ("power-cut-half-row/log.csv", 1, [1, 2, 3], 50, "2024-03-05 10:00"),
        ("wisdm-semicolon/raw.txt", 0, [3, 4, 5], 20, "1970-01-01 11:06:40"),
    ],
)
def test_a_loggers_file_reads_with_no_setting(learn, name, above, columns, rate, origin):
    lines = (LOGGERS / name).read_text().replace(" -> ", ",").replace(";", "").splitlines()
    rows = [line.split(",") for line in lines[above:] if line != "170963"]
    modality, track = learn(LOGGERS / name)
    np.testing.assert_array_equal(track.steps, np.array(rows)[:, columns].astype(np.float32))
    assert modality.rate == rate
    assert track.origin == pytest.approx(pd.Timestamp(origin).timestamp(), abs=1e-3)
    assert np.array_equal(learn(LOGGERS / name, model=modality)[1].steps, track.steps)


def test_rows_that_are_stamped_in_bursts_have_their_mean_rate(learn):
    modality, track = learn(LOGGERS / "bursty-clock/eeg.csv")
    assert track.recorded_rate == pytest.approx(1200 / 4.7, 0.005)
    assert modality.rate == 256 and len(track.steps) == pytest.approx(1200, abs=5)


@pytest.mark.parametrize(
    ("settings", "columns"),
    [
        ({}, [2, 3, 4, 5, 6]),
        ({"channels": [4, 5, 6]}, [4, 5, 6]),
        ({"channels": [5, 6, 7]}, [4, 5, 6]),
        ({"channels": [4, 5, 6], "time": 1}, [3, 4, 5]),
        ({"channels": [1, 2]}, [1, 2]),
        ({"header": ["time", "activity", "hr", "temp", "x", "y", "z"]}, [2, 3, 4, 5, 6]),
        ({"header": ["t", "a", "hr", "temp", "x", "y", "z"], "channels": ["z", "x"]}, [6, 4]),
    ],
)
def test_columns_without_a_header_are_picked_by_number(learn, settings, columns):
    path = LOGGERS / "pamap2/subject.dat"
    modality, track = learn(path, **settings)
    written = np.loadtxt(path, np.float32)[:, columns]
    np.testing.assert_array_equal(track.steps[~np.isnan(written)], written[~np.isnan(written)])
    assert modality.rate == 100 and not np.isnan(track.steps).any()
    assert np.array_equal(learn(path, model=modality)[1].steps, track.steps)


def written(head, row, end=""):
    """`row` is a format of the step `n`, its time `t`, `ms`, `unix` and `date`, and x, y, z."""
    lines = [
        row.format(
            n=n,
            one=n + 1,
            byte=(n + 200) % 256,
            t=n / 50,
            ms=20 * n,
            unix=START + n / 50,
            unix_ms=START * 1000 + 20 * n,
            date=datetime.fromtimestamp(START + n / 50, UTC),
            midnight=datetime.fromtimestamp(START + 14 * 3600 - 1 + n / 50, UTC),
            serial=45356.5 + n / 50 / 86_400,
            wrapping=(65_000 + 20 * n) % 65_536,
            **dict(zip("xyz", step, strict=True)),
        )
        for n, step in enumerate(STEPS.tolist())
    ]
    return head + "\n".join(lines) + "\n" + end


LAYOUTS = {
    "Sensor Logger": (
        written("time,seconds_elapsed,x,y,z\n", "{unix_ms}000000,{t},{x},{y},{z}"),
        XYZ,
        50,
    ),
    "phyphox in German": (
        written(
            '"Zeit (s)";"X (m/s^2)";"Y (m/s^2)";"Z (m/s^2)"\n', "{t:E};{x:E};{y:E};{z:E}"
        ).replace(".", ","),
        XYZ,
        50,
    ),
    "Xsens": (
        written(
            "// Start Time: Unknown\n// Update Rate: 50.0Hz\n// Firmware Version: 4.3.1\n"
            "PacketCounter\tSampleTimeFine\tYear\tMonth\tAcc_X\tAcc_Y\tAcc_Z\n",
            "{byte:05}\t{ms}0\t\t\t{x}\t{y}\t{z}",
        ),
        "acc_x,acc_y,acc_z",
        None,
    ),
    "Shimmer": (
        written(
            '"sep=\t"\nS_Timestamp_Unix_CAL\tS_Accel_X_CAL\tS_Accel_Y_CAL\tS_Accel_Z_CAL\t\n'
            "ms\tm/(s^2)\tm/(s^2)\tm/(s^2)\t\n",
            "{unix_ms:.12E}\t{x}\t{y}\t{z}\t",
        ),
        "s_accel_x_cal,s_accel_y_cal,s_accel_z_cal",
        50,
    ),
    "OpenBCI": (
        written(
            "%OpenBCI Raw EEG Data\n%Number of channels = 3\n%Sample Rate = 50 Hz\nSample Index, "
            "EXG Channel 0, EXG Channel 1, EXG Channel 2, Timestamp, Marker Channel, "
            "Timestamp (Formatted)\n",
            "{byte}.0, {x}, {y}, {z}, {unix:.12E}, 0.0, {date:%Y-%m-%d %H:%M:%S.%f}",
        ),
        "exg channel 0,exg channel 1,exg channel 2",
        50,
    ),
    "OpenBCI without a header": (
        written(
            "%OpenBCI Raw EEG Data\n%First Column = SampleIndex\n",
            "{byte}, {x}, {y}, {z}, {date:%H:%M:%S.%f}, {unix_ms}",
        ),
        NUMBERS,
        50,
    ),
    "Axivity": (written("", "{date:%Y-%m-%d %H:%M:%S.%f},{x},{y},{z}"), NUMBERS, 50),
    "LabVIEW": (
        written(
            "LabVIEW Measurement\t\nWriter_Version\t2\nSeparator\tTab\nDate\t2024/03/05\n"
            "Time\t10:00:00.123\n***End_of_Header***\t\n\t\nChannels\t3\t\t\t\n"
            "Samples\t120\t120\t120\t\nDate\t2024/03/05\t2024/03/05\t2024/03/05\t\n"
            "Y_Unit_Label\tg\tg\tg\t\nX_Dimension\tTime\tTime\tTime\t\nX0\t0.0E+0\t0.0E+0\t0.0E+0\t\n"
            "Delta_X\t0.02\t0.02\t0.02\t\n***End_of_Header***\t\t\t\t\nX_Value\tx\ty\tz\tComment\n",
            "{t:f}\t{x}\t{y}\t{z}",
        ),
        XYZ,
        50,
    ),
    "Tektronix": (
        written(
            "Model,MSO54\nRecord Length,120\nSample Interval,0.02\nVertical Units,V,V,V\n"
            "Vertical Scale,0.5,0.5,1\nProbe Attenuation,1,1,1\n\nTIME,CH1,CH2,CH3\n",
            "{t:e},{x},{y},{z}",
        ),
        "ch1,ch2,ch3",
        50,
    ),
    "Tektronix with its settings beside the rows": (
        written("", ",,,{t:e},{x},{y},{z},")
        .replace(",,,", "Record Length,120,,", 1)
        .replace(",,,", "Source,CH1,,", 1),
        NUMBERS,
        50,
    ),
    "PhysioNet": (
        written(
            "'Elapsed time',x,y,z\n'hh:mm:ss.mmm','mV','mV','mV'\n", "'0:{t:06.3f}',{x},{y},{z}"
        ),
        XYZ,
        50,
    ),
    "Keysight": (
        written("x-axis,1,2,3\nsecond,Volt,Volt,Volt\n", "{t:+E},{x:+E},{y:+E},{z:+E}"),
        NUMBERS,
        50,
    ),
    "Rigol": (
        written(
            "X,CH1,CH2,CH3,Start,Increment,\nSequence,Volt,Volt,Volt,-6.0e-03,1.0e-05\n",
            "{n},{x},{y},{z},",
        ),
        "ch1,ch2,ch3",
        None,
    ),
    "Campbell": (
        written(
            '"TOA5","site","CR1000","1234","Std.32","CPU:a.CR1","567","Fast"\n'
            '"TIMESTAMP","RECORD","x","y","z"\n"TS","RN","mV","mV","mV"\n"","","Smp","Smp","Smp"\n',
            '"{date:%Y-%m-%d %H:%M:%S.%f}",{n},{x},{y},{z}',
        ),
        XYZ,
        50,
    ),
    "x16 logger": (
        written(
            ";Title, X16\n;SampleRate, 50,Hz\n;Start, 2024-03-05, 10:00:00\n;Time, x, y, z\n",
            "{t}, {x}, {y}, {z}",
            ";shutdown: switched off\n",
        ),
        XYZ,
        50,
    ),
    "R write.csv": (written('"","x","y","z"\n', '"{one}",{x},{y},{z}'), XYZ, None),
    "R write.csv2": (
        written('"";"t";"x";"y";"z"\n', '"{one}";{t};{x};{y};{z}').replace(".", ","),
        XYZ,
        50,
    ),
    "R write.table": (written('"time" "x" "y" "z"\n', '"{one}" {t} {x} {y} {z}'), XYZ, 50),
    "pandas twice": (written(",Unnamed: 0,x,y,z\n", "{n},{n},{x},{y},{z}"), XYZ, None),
    "pandas with a zone": (written(",x,y,z\n", "{date},{x},{y},{z}"), XYZ, 50),
    "pandas time deltas": (written("t,x,y,z\n", "0 days 00:00:{t:09.6f},{x},{y},{z}"), XYZ, 50),
    "numpy": (written("# t, x, y, z\n", "{t:.18e} {x:.18e} {y:.18e} {z:.18e}"), XYZ, 50),
    "aligned": (
        written(
            "Time (s)   X (g)   Y (g)   Z (g)\n-------- ------- ------- -------\n",
            "{t:8.2f}{x:8.3f}{y:8.3f}{z:8.3f}",
        ),
        XYZ,
        50,
    ),
    "Excel dates": (
        written("Time,x,y,z,,\n", "{serial:.11f},{x},{y},{z},,", ",,,,,\n" * 30),
        XYZ,
        50,
    ),
    "Excel with totals": (
        written("Report,,\n,,\nx,y,z\n", "{x},{y},{z}", "Total,1.5,2.5\n"),
        XYZ,
        None,
    ),
    "quoted commas": (written("x,y,z\n", '"{x}","{y}","{z}"').replace(".", ","), XYZ, None),
    "date and time apart": (
        written("Date;Time;x;y;z\n", "{midnight:%d/%m/%Y;%H:%M:%S.%f};{x};{y};{z}"),
        XYZ,
        50,
    ),
    "apart by spaces": (
        written("date time x y z\n", "{midnight:%Y-%m-%d %H:%M:%S.%f} {x} {y} {z}"),
        XYZ,
        50,
    ),
    "twelve hours": (
        written("when,x,y,z\n", "{midnight:%m/%d/%y %I:%M:%S.%f %p},{x},{y},{z}"),
        XYZ,
        50,
    ),
    "month names": (written("when,x,y,z\n", "{date:%d-%b-%Y %H:%M:%S.%f},{x},{y},{z}"), XYZ, 50),
    "ISO with Z": (written("utc,x,y,z\n", "{date:%Y-%m-%dT%H:%M:%S.%fZ},{x},{y},{z}"), XYZ, 50),
    "named zone": (written("time,x,y,z\n", "{date:%Y-%m-%d %H:%M:%S.%f} CET,{x},{y},{z}"), XYZ, 50),
    "past midnight": (written("time,x,y,z\n", "{midnight:%H:%M:%S.%f},{x},{y},{z}"), XYZ, 50),
    "16 bits of millis": (written("millis,x,y,z\n", "{wrapping},{x},{y},{z}"), XYZ, 50),
    "time last": (written("", "{x},{y},{z},{unix:.2f}"), NUMBERS, 50),
    "counter, then time": (written("", "{n},{t},{x},{y},{z}"), NUMBERS, 50),
    "Japanese": (written("時間,x,y,z\n", "{t},{x},{y},{z}"), XYZ, 50),
    "serial plotter": (written("", "x:{x},y:{y},z:{z}"), XYZ, None),
    "named with units": (written("", "X = {x} g\tY = {y} g\tZ = {z} g"), XYZ, None),
    "monitor with tabs": (
        written("10:00:00.000 -> Started\n", "{date:%H:%M:%S.%f} -> {x}\t{y}\t{z}"),
        NUMBERS,
        50,
    ),
    "monitor without a heading": (
        written("x,y,z\n", "[{date:%H:%M:%S.%f}] {x}, {y}, {z}"),
        XYZ,
        50,
    ),
    "logging": (written("", "{date:%Y-%m-%d %H:%M:%S.%f} {x},{y},{z}"), NUMBERS, 50),
    "tuples": (written("", "({x}, {y}, {z})"), NUMBERS, None),
    "JSON lines": (written("", '{{"time": {t}, "x": {x}, "y": {y}, "z": {z}}}'), XYZ, 50),
    "comma and tab": (written("x,\ty,\tz\n", "{x},\t{y},\t{z}"), XYZ, None),
    "numbers in the preamble": (written("120\n50,3\nx,y,z\n", "{x},{y},{z}"), XYZ, None),
    "a row in the preamble": (
        written("rate,gain,offset\n50,2,0\n\nx,y,z\n", "{x},{y},{z}"),
        XYZ,
        None,
    ),
    "long preamble": (
        written("".join(f"key{n},{n}\n" for n in range(250)) + "x,y,z\n", "{x},{y},{z}"),
        XYZ,
        None,
    ),
    "old Mac": (written("x,y,z\n", "{x},{y},{z}").replace("\n", "\r"), XYZ, None),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_other_layouts_give_the_same_steps(learn, name):
    text, channels, rate = LAYOUTS[name]
    modality, track = learn(text)
    assert (modality.channels, modality.rate) == (channels.split(","), rate), track
    np.testing.assert_array_equal(track.steps, STEPS.astype(np.float32))
    np.testing.assert_array_equal(learn(text, model=modality)[1].steps, track.steps)


def test_a_model_reads_any_layout_with_its_channels(learn):
    layouts = [text for text, channels, rate in LAYOUTS.values() if channels in (XYZ, NUMBERS)]
    layouts = [
        text for text in layouts if "m/s^2" not in text and "mV" not in text and "Volt" not in text
    ]
    for trained_on in ("Sensor Logger", "counter, then time", "tuples", "date and time apart"):
        model = learn(LAYOUTS[trained_on][0])[0]
        for text in [*layouts, STEPS, pd.DataFrame(STEPS, columns=list("xyz"))]:
            track = learn(text, model=model)[1]
            assert np.array_equal(getattr(track, "steps", 0), STEPS.astype(np.float32)), text[:200]


def test_a_spreadsheets_dates_are_dates(learn):
    assert learn(LAYOUTS["Excel dates"][0])[1].origin == START + 2 * 3600


def test_a_workbook_is_read_from_its_sheet_of_numbers(learn, tmp_path):
    rows = [["Run 7"], [], ["Time (s)", "x", "y", "z"]]
    rows += [[n / 50, *step] for n, step in enumerate(STEPS.tolist())]
    path = write_workbook(tmp_path / "a.xlsx", {"Notes": [["by ann"]], "Data": rows})
    modality, track = learn(path)
    assert modality.rate == 50 and np.array_equal(track.steps, STEPS.astype(np.float32))
    write_workbook(path, {"Acc": rows, "Gyro": rows[:23]})
    assert "has the sheets Acc, Gyro. Name one as `sheet`" in learn(path)[1].reason
    assert len(learn(path, sheet="gyro")[1].steps) == 20


def test_a_data_frame_may_hold_dates_and_words(learn):
    index = pd.date_range("2024-03-05", periods=len(STEPS), freq="20ms")
    modality, track = learn(pd.DataFrame(STEPS, index, list("xyz")).assign(doing="walk"))
    assert modality.rate == 50 and np.array_equal(track.steps, STEPS.astype(np.float32))
