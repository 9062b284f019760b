import json
import re
import socket
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import fedweave
from fedweave.cli import app
from fedweave.completion.pairs import read_pairs
from fedweave_core.errors import DataError, SettingsError
from fedweave_core.experiment import load_settings

NO_PHOTOS = {"missing-rate": 1.0, "missing-modalities": ["photo"]}


def photo_score(summary):
    return summary["by_modalities"]["photo"]["macro_f1"]


def test_one_command_learns_photos_from_completions_and_stops_its_service(experiment, tmp_path):
    options = [f"{key}={value}" for key, value in NO_PHOTOS.items()]
    options += ["completion.method=diffusion", "completion.pairs=pairs.csv"]
    command = [sys.executable, "-m", "fedweave", "run", experiment, "--out", tmp_path / "run"]
    command += [word for option in options for word in ("--set", option)]
    done = subprocess.run(command, cwd=experiment.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"Completed (\d+) of \1 missing images", done.stderr)
    assert photo_score(json.loads((tmp_path / "run/summary.json").read_text())) > 0.8
    port = int(re.search(r"127\.0\.0\.1:(\d+)", done.stderr)[1])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))

    # The saved settings name the service that is gone.
    again = fedweave.run(tmp_path / "run/settings.yaml", out=tmp_path / "again", seed=1)
    assert photo_score(again.summary) > 0.8


@pytest.mark.parametrize("trust", [0.5, 1.0])
def test_held_out_pairs_feed_the_linear_fill(experiment, tmp_path, trust):
    completion = {"method": "linear", "hold-out": 0.4, "trust": trust}
    result = fedweave.run(experiment, out=tmp_path / "run", completion=completion, **NO_PHOTOS)
    assert photo_score(result.summary) > 0.8


def test_a_fill_without_pairs_names_the_settings(experiment, tmp_path):
    with pytest.raises(SettingsError, match=r"completion\.pairs"):
        fedweave.run(experiment, out=tmp_path / "run", completion={"method": "linear"})


def test_pairs_never_hold_the_federation_s_own_images(experiment):
    def count(name):
        return len(read_pairs(load_settings(experiment, {"completion.pairs": name})))

    assert count(experiment.parent / "pairs.csv") == 100
    assert count(experiment.parent / "samples.csv") == 0


def test_fit_needs_both_columns(experiment, tmp_path):
    (tmp_path / "pairs.csv").write_text("note\nzero by hand\n")
    arguments = [experiment, "--pairs", tmp_path / "pairs.csv", "--out", tmp_path / "model"]
    result = CliRunner().invoke(app, ["completion", "fit", *map(str, arguments)])
    assert isinstance(result.exception, DataError)
    assert "'photo'" in str(result.exception)
