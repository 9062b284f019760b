"""Seventeen people's armbands, with every setting at its default."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import fedweave

pytestmark = pytest.mark.slow


def test_rounds_beat_the_start_and_personal_models_beat_both(public_data, tmp_path):
    zipfile.ZipFile(public_data / "myo.zip").extractall(tmp_path)
    rows = []
    for path in sorted(tmp_path.rglob("classe_*.dat")):
        person, session = path.parts[-3:-1]
        np.save(emg := path.with_suffix(".npy"), np.fromfile(path, "<i2").reshape(-1, 8))
        split, label = "train" if session == "training0" else "test", int(path.stem[7:]) % 7
        rows.append({"label": label, "device": person, "split": split, "emg": emg})
    pd.DataFrame(rows).to_csv(tmp_path / "myo.csv", index=False)
    modalities = {"emg": {"kind": "signal", "rate": 200, "window": 52}}

    summary = fedweave.run(
        data=tmp_path / "myo.csv", modalities=modalities, out=tmp_path / "run"
    ).summary
    personal = summary["own_data"]["personal"]
    print(
        summary["accuracy"],
        {kind: summary["own_data"][kind] for kind in ("shared", "alone", "personal")},
    )
    assert summary["best_round"] > 0 and summary["accuracy"] >= 0.925
    assert personal["mean_accuracy"] >= 0.975 and personal["worst_accuracy"] >= 0.93
    assert summary["worst_accuracy"] < 0.85  # one person's, and not the pooled score
