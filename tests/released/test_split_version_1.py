"""A run of commit 0197f9b resumes on the split that it began with. That commit gave the numbers."""

import shutil
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedweave
from fedweave_core.experiment import load_settings
from fedweave_core.readers import read_samples

STORED = Path(__file__).with_name("format-1")


def split_digest(settings):
    return zlib.crc32(" ".join(read_samples(load_settings(None, settings)).splits).encode())


def recordings(folder, count, groups):
    for number in range(count):
        np.save(folder / f"{number}.npy", np.arange(400) + 1000 * number)
    table = pd.DataFrame({"label": ["a", "b"] * (count // 2)})
    table["wrist"] = [f"{number}.npy" for number in range(count)]
    table["group"] = [f"g{number // 2 % groups}" if groups else "" for number in range(count)]
    table.to_csv(folder / "samples.csv", index=False)
    wrist = {"kind": "signal", "window": 20, "stride": 5}
    return {"data": folder / "samples.csv", "modalities": {"wrist": wrist}}


def test_a_run_with_an_automatic_split_resumes(tmp_path):
    run = shutil.copytree(STORED / "unsplit", tmp_path / "run")
    settings = (run / "settings.yaml").read_text().replace("/srv/example", str(tmp_path))
    (run / "settings.yaml").write_text(settings)
    rows = pd.read_csv(STORED / "samples.csv").drop(columns="split")
    rows.to_csv(tmp_path / "unsplit.csv", index=False)
    summary = fedweave.run(out=run, resume=True).summary
    assert (summary["test_samples"], summary["macro_f1"]) == (17, pytest.approx(0.126984127))
    for rounds in (4, 5):  # the first of these writes the settings anew
        assert fedweave.run(out=run, resume=True, rounds=rounds).summary["rounds"] == rounds


def test_the_demo_is_split_as_it_was():
    assert split_digest({"split-version": 1}) == 3059024351


@pytest.mark.parametrize(
    ("count", "groups", "digest"),
    [
        (2, 0, 3422147721),
        (4, 0, 2154421625),
        (24, 0, 775811477),
        (4, 2, 1672130069),
        (24, 6, 40084621),
    ],
)
def test_recordings_are_split_as_they_were(tmp_path, count, groups, digest):
    assert split_digest(recordings(tmp_path, count, groups) | {"split-version": 1}) == digest
