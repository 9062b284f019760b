"""`fedweave listen` on real pipes, ports and files."""

import json
import os
import pty
import shutil
import subprocess
import sys
import threading
import time
import tty
import wave
from itertools import islice

import numpy as np
import pandas as pd
import pytest

import fedweave
from fedweave_core.errors import DataError, SettingsError
from tests.wearable import HEADINGS, RATE, recording

SESSION = ("slow", 10), ("fast", 8), ("slow", 6)
CLASSES = ["slow"] * 5 + ["fast"] * 4 + ["slow"] * 3

# Fails on any import of torch, and on any file that is opened for writing.
STRICTLY = """
import os, sys
def guard(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.mkdir", "sqlite3.connect"):
        os._exit(sys.stderr.write(f"{event} {arguments}") and 3)
sys.addaudithook(guard)
sys.modules["torch"] = None
from fedweave.cli import main
main()
"""


def command(*words, stdin=""):
    done = subprocess.run(
        [sys.executable, "-B", "-c", STRICTLY, *map(str, words)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def text(frame, **options):
    return frame.to_csv(index=False, **options)


def piped(tmp_path, name, *parts, pause=0.0):
    """A named pipe that a thread writes the parts to."""
    os.mkfifo(path := tmp_path / name)

    def write():
        with path.open("w") as pipe:
            for part in parts:
                print(part, end="", file=pipe, flush=True)
                time.sleep(pause)

    threading.Thread(target=write, daemon=True).start()
    return path


def test_stdin_gives_the_windows_of_predict_without_torch_and_writes_nothing(wrist_run, tmp_path):
    (file := tmp_path / "day.csv").write_text(session := text(recording(*SESSION)))
    lines = command("listen", wrist_run, "--stride", "1s", stdin=session).splitlines()
    file.with_name("out.csv").write_text(
        command("predict", wrist_run, file, "--windows", "--stride", "1s")
    )
    live, whole = pd.DataFrame(map(json.loads, lines)), pd.read_csv(file.with_name("out.csv"))
    assert len(live) == 23
    columns = ["start", "end", "prediction", "probability", "familiarity"]
    pd.testing.assert_frame_equal(
        live[columns].replace("", np.nan), whole[columns], check_dtype=False, atol=1e-4
    )


@pytest.mark.parametrize("head", ["fsm", "hypergraph"])
def test_a_trained_network_needs_no_torch(train, manifest, head):
    result = train(head=head, start="random")
    printed = command("predict", result.folder, manifest).splitlines()[1:]
    hits = [line.split(",")[0] == line.split(",")[5] for line in printed]
    assert np.mean(hits) > 0.6


def test_each_sensor_may_have_its_own_pipe_layout_and_unit(wrist, tmp_path):
    log = recording(*SESSION)
    acc = log[HEADINGS[:3]].set_axis(["time (ms)", "ax (m/s²)", "ay (m/s²)"], axis=1)
    acc = text(acc * [1000, 9.80665, 9.80665], sep=";", decimal=",")
    gyro = text(log[HEADINGS[3:]], header=False)
    sources = piped(tmp_path, "a", "Logger 2\n", acc[:301], acc[301:]), piped(tmp_path, "b", gyro)
    answers = list(wrist.listen(sources[0], f"gyro={sources[1]}"))
    assert [a.prediction for a in answers] == CLASSES
    assert all(a.sensors == ["acc", "gyro"] and not a.reason for a in answers)


def test_a_pipe_that_says_nothing_is_not_waited_for(wrist, tmp_path):
    os.mkfifo(mute := tmp_path / "mute")
    acc = piped(tmp_path, "a", text(recording(*SESSION)[HEADINGS[:3]]))
    answers = list(islice(wrist.listen(acc, f"gyro={mute}", patience=0.3), 12))
    assert [(a.prediction, a.sensors) for a in answers] == [(label, ["acc"]) for label in CLASSES]


def test_a_file_is_followed_as_it_grows_and_is_rotated(wrist, tmp_path):
    lines = text(recording(*SESSION)).splitlines(keepends=True)
    (file := tmp_path / "log.csv").write_text("".join(lines[:201]) + lines[201][:7])
    answers = wrist.listen(file)
    seen = list(islice(answers, 5))
    with file.open("a") as growing:
        growing.write(lines[201][7:] + "".join(lines[202:361]))
    seen += islice(answers, 4)
    file.rename(tmp_path / "log.1")
    file.write_text("".join(lines[361:]))
    assert [a.prediction for a in (*seen, *islice(answers, 3))] == CLASSES


@pytest.mark.parametrize("prefix", ["", "gyro="])
def test_a_source_waits_while_the_model_lacks_its_sensor(
    wrist_run, acc_run, tmp_path, monkeypatch, prefix
):
    monkeypatch.setattr("fedweave.prediction.live.delivery.LOOK_SECONDS", 0)
    log, (a, b), seen = recording(("slow", 6)), (tmp_path / "a", tmp_path / "b"), []
    a.touch(), b.touch(), shutil.copy(wrist_run / "model.safetensors", tmp_path)
    answers = fedweave.load(tmp_path).listen(a, f"{prefix}{b}")

    def grow(rows, header):
        for file, headings in ((b, ["time", *HEADINGS[3:]]), (a, HEADINGS[:3])):
            time.sleep(0.3)  # for the other file's rows to be read first
            with file.open("a") as growing:
                growing.write(text(rows[headings], header=header))

    for part, run in enumerate((acc_run, wrist_run, wrist_run)):
        (later := threading.Timer(0, grow, [log[40 * part :][:40], part == 0])).start()
        seen.append(next(answers).sensors)
        later.join(), shutil.copy(run / "model.safetensors", tmp_path)
    assert seen == [["acc", "gyro"], ["acc"], ["acc", "gyro"]]


def test_a_logger_is_not_blocked_while_another_sensor_is_waited_for(wrist, tmp_path):
    os.mkfifo(mute := tmp_path / "mute"), os.mkfifo(path := tmp_path / "acc")
    lines, took = text(recording(("slow", 300))[HEADINGS[:3]]).splitlines(keepends=True), []

    def write():
        with path.open("w", buffering=1) as pipe:
            for first in range(0, len(lines), 10):
                pipe.write("".join(lines[first : first + 10]))
                time.sleep(0.001)
        took.append(time.monotonic() - began)

    began = time.monotonic()
    threading.Thread(target=write, daemon=True).start()
    assert next(wrist.listen(path, f"gyro={mute}", patience=2.5)).sensors == ["acc"]
    assert took and took[0] < 2.4


def test_another_header_in_mid_stream_is_followed(wrist, tmp_path):
    log = recording(*SESSION)
    other = log[200:][["time", *HEADINGS[:0:-1]]].rename(columns={"ax (g)": "ax (mg)"})
    other["ax (mg)"] *= 1000
    answers = wrist.listen(piped(tmp_path, "a", text(log[:200]), text(other), pause=0.2))
    assert [(a.prediction, a.reason) for a in answers] == [(label, "") for label in CLASSES]


def test_a_sensor_that_is_blank_at_first_joins_later(wrist, tmp_path):
    log = recording(*SESSION)
    log.loc[:79, HEADINGS[3:]] = np.nan
    pipe = piped(tmp_path, "a", text(log[:60]), text(log[60:], header=False), pause=0.2)
    assert [len(a.sensors) for a in wrist.listen(pipe)] == [1, 1] + [2] * 10


def test_from_the_end_of_a_file(wrist, tmp_path):
    lines = text(recording(("slow", 200), ("fast", 4))).splitlines(keepends=True)
    (file := tmp_path / "log.csv").write_text("".join(lines[:-80]))
    with file.open("a", buffering=1) as growing:
        threading.Timer(1, growing.write, ["".join(lines[-80:])]).start()
        assert next(wrist.listen(file, from_end=True))[:3] == (0, 2, "fast")


def test_a_serial_port_joined_in_the_middle_of_a_line(wrist):
    sender, port = pty.openpty()
    tty.setraw(port)
    log = recording(("fast", 5))
    log["time"] = (log["time"] * 1000 + 864_000).round().astype(int)
    os.write(sender, text(log, header=False, lineterminator="\r\n")[4:].encode())
    answers = wrist.listen(os.ttyname(port), baud=115_200, header=["time_ms", *HEADINGS[1:]])
    assert [a[:3] for a in islice(answers, 2)] == [(0, 2, "fast"), (2, 4, "fast")]


def test_a_slow_reader_gets_fewer_windows_and_not_late_ones(wrist, tmp_path):
    lines = text(recording(("slow", 10))).splitlines(keepends=True)
    seconds = ["".join(lines[first : first + RATE]) for first in range(0, len(lines), RATE)]

    def ends(name, max_lag):
        found = []
        for answer in wrist.listen(piped(tmp_path, name, *seconds), stride=1, max_lag=max_lag):
            found.append(answer.end)
            time.sleep(1 if len(found) == 2 else 0)
        return found

    assert len(ends("patient", 60)) == 161
    hasty = ends("hasty", 0.2)
    assert np.diff(hasty).max() > 0.6 and hasty[-1] == 10


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        ("1,2\n3,1\n" * 30, SettingsError, "could be from acc or gyro. Say which"),
        ("time,u,v,w\n" + "".join(f"{n},1.5,2,{n % 3}\n" for n in range(30)), DataError, "not g"),
        ("x" * 1_200_000, DataError, "line of over 1 MiB"),
        (text(recording(("slow", 1.5))), DataError, "no whole window of 2 s"),
    ],
    ids=["ambiguous", "other channels", "endless line", "short"],
)
def test_a_source_that_does_not_fit_is_refused(wrist, tmp_path, content, error, message):
    with pytest.raises(error, match=message):
        list(wrist.listen(piped(tmp_path, "pipe", content)))


def test_a_misspelt_sensor_or_path_is_refused(wrist):
    with pytest.raises(SettingsError, match="Did you mean 'gyro'"):
        list(wrist.listen("gyr=-"))
    with pytest.raises(DataError, match="no file, pipe or serial port"):
        list(wrist.listen("/absent/log.csv"))


def tone(path, *parts, seed=0):
    hertz = np.concatenate([np.full(8000 * seconds, pitch) for pitch, seconds in parts])
    noise = np.random.default_rng(seed).normal(0, 0.05, len(hertz))
    sound = 0.5 * np.sin(2 * np.pi * hertz * np.arange(len(hertz)) / 8000) + noise
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes((sound * 32767).astype("<i2").tobytes())
    return sound


def test_sound_from_a_pipe_a_raw_format_and_python(tmp_path):
    rows = [{"label": f"{(300, 900)[n % 2]} Hz", "mic": tmp_path / f"{n}.wav"} for n in range(20)]
    for seed, row in enumerate(rows):
        tone(row["mic"], (int(row["label"][:3]), 6), seed=seed)
    pd.DataFrame(rows).to_csv(tmp_path / "all.csv", index=False)
    settings = {"modalities": {"mic": {"kind": "audio", "window": 1}}, "devices": 2, "rounds": 0}
    run = fedweave.run(data=tmp_path / "all.csv", out=tmp_path / "run", partition="iid", **settings)
    model, sound = fedweave.load(run.folder), tone(file := tmp_path / "x.wav", (300, 2), (900, 3))
    expected = list(model.timeline(file, smooth=False).iloc[:, :3].itertuples(False))
    assert [own.prediction for own in expected] == ["300 Hz"] * 2 + ["900 Hz"] * 3

    lines = command("listen", run.folder, stdin=file.read_bytes()).splitlines()
    assert [tuple(json.loads(line).values())[:3] for line in lines] == expected
    (raw := tmp_path / "x.raw").write_bytes(file.read_bytes()[44:])
    assert [
        a[:3] for a in model.listen(f"s16le:{raw}", options={"sample_rate": "8000"})
    ] == expected
    stream = model.stream()
    blocks = np.array_split(sound, 13)
    assert [a[:3] for own in blocks for a in stream.push({"mic": (own, 8000)})] == expected
