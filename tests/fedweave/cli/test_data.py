import re

import pytest
from PIL import Image
from typer.testing import CliRunner

from fedweave.cli import app
from fedweave_core.errors import DataError


@pytest.fixture
def experiment(tmp_path):
    rows = [f"{['[red]cat', 'dog'][n % 2]},{n} 0.5,{n}.jpg\n" for n in range(20)]
    (tmp_path / "s.csv").write_text("label,v,photo\n" + "".join(rows) + "dog,gone.npy,\n")
    (tmp_path / "e.yaml").write_text("data: s.csv\nmodalities: {v: vector}\n")
    return str(tmp_path / "e.yaml")


def test_inspect_counts_and_names_what_is_unreadable(experiment):
    result = CliRunner().invoke(app, ["inspect", experiment])
    assert result.exit_code == 0
    assert re.search(r"v +20 +0 +1 +vector, 2 numbers", result.stdout)
    assert "gone.npy: no such file" in result.stdout and "[red]cat" in result.stdout


def test_inspect_says_what_is_held_out(tmp_path):
    rows = [f"{'ab'[n % 2]},{n} 0.5," + f"{n} 1" * (n < 12) for n in range(16)]
    rows = [f"{row},p{n // 4},{'train' if n < 12 else 'test'}\n" for n, row in enumerate(rows)]
    (tmp_path / "s.csv").write_text("label,v,w,group,split\n" + "".join(rows))
    (tmp_path / "e.yaml").write_text("data: s.csv\nmodalities: {v: vector, w: vector}\n")
    output = CliRunner().invoke(app, ["inspect", str(tmp_path / "e.yaml"), "--quick"]).stdout
    assert "test: as given, whole groups: p3. It has no w." in output
    assert re.search(r"val: held out by fedweave, whole groups: p[012]\.", output)


def test_inspect_fails_where_a_run_would(experiment):
    arguments = ["inspect", experiment, "--quick", "--set", "modalities.photo=image"]
    result = CliRunner().invoke(app, arguments)
    assert isinstance(result.exception, DataError)
    assert "19.jpg: no such file" in result.stdout


def test_a_second_extraction_finds_everything_cached(experiment, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDWEAVE_CACHE", str(tmp_path / "cache"))
    assert "Extracted 20 new" in CliRunner().invoke(app, ["extract", experiment]).stdout
    assert "Extracted 0 new" in CliRunner().invoke(app, ["extract", experiment]).stdout


def test_pretraining_stops_if_most_recordings_are_unreadable(tmp_path):
    (tmp_path / "good.csv").write_text("x\n" + "1\n2\n" * 50)
    for name in ("a.npy", "b.npy"):
        (tmp_path / name).write_text("not an array")
    arguments = ["pretrain", str(tmp_path), "--out", str(tmp_path / "lstm.safetensors")]
    result = CliRunner().invoke(app, [*arguments, "--rate", "50", "--steps", "1"])
    assert isinstance(result.exception, DataError)
    assert re.match(r"(?s)2 of 3 .*a\.npy", str(result.exception))


@pytest.fixture
def logs(tmp_path):
    rows = ["label,wrist,note,photo"]
    for n in range(12):
        lines = [f"{k / 50};{k % 5 - n};{k % 3}.5;{n % 2}\n".replace(".", ",") for k in range(40)]
        lines[7] = "ERR\n" if n == 3 else lines[7]
        (tmp_path / f"{n}.csv").write_text("Logger\nt;X (g);<i>Y;gesture\n" + "".join(lines))
        Image.new("RGB", (20, 10), (n, 0, 0)).save(tmp_path / f"{n}.png")
        rows.append(f"{['<b>up', 'down'][n % 2]},{n}.csv,<script>{n},{n}.png")
    (tmp_path / "s.csv").write_text("\n".join(rows))
    kinds = "{wrist: signal, note: text, photo: image}"
    (tmp_path / "e.yaml").write_text(f"data: s.csv\nmodalities: {kinds}\n")
    return ["inspect", str(tmp_path / "e.yaml"), "--quick"]


def test_inspect_shows_how_signals_were_read(logs):
    output = CliRunner().invoke(app, logs).stdout
    assert re.search(r"\nx +g +-11 +-3.5 +4\n", output)
    assert "0.csv and 11 more: a header, rows from line 3, separated by ';', decimal comm" in output
    assert "time: column 1 't', at 50 Hz" in output
    assert "left out: column 4 'gesture': its name and whole numbers" in output
    assert "3.csv, line 10: fewer cells" in output


def test_inspect_draws_samples_and_keeps_text_text(logs, tmp_path):
    result = CliRunner().invoke(app, [*logs, "--picture", str(tmp_path / "samples.html")])
    page = (tmp_path / "samples.html").read_text()
    assert result.exit_code == 0
    assert (page.count("<svg"), page.count("<path"), page.count("data:image/jpeg")) == (8, 16, 8)
    assert not re.search("<b>|<i>|<script", page) and "&lt;b&gt;up" in page and "&lt;script" in page
    for name, problem in (("samples.png", "samples.html"), ("gone/samples.html", "Cannot write")):
        result = CliRunner().invoke(app, [*logs, "--picture", str(tmp_path / name)])
        assert problem in str(result.exception)
