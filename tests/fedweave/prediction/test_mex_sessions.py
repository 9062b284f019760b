"""Timelines of sessions that are joined from new people's exercises."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import fedweave
from tests.fedweave.deployment.test_default_runs import MEX, recordings

pytestmark = pytest.mark.slow

RATE = MEX["thigh"]["rate"]


def session(folder, person, seed):
    """10 to 39 s of each of a person's recordings, shuffled; and the label of each step."""
    own, rng = (
        list(recordings(folder, [person], False, "1234567", "")),
        np.random.default_rng([person, seed]),
    )
    parts, labels = [], []
    for index in rng.permutation(len(own)):
        time, *channels = pd.read_csv(own[index]["thigh"], header=None).to_numpy().T
        even = np.arange(time[0], time[-1], 1000 / RATE)[: rng.integers(10, 40) * RATE]
        parts.append(np.column_stack([np.interp(even, time, channel) for channel in channels]))
        labels += [own[index]["label"]] * len(even)
    return {"thigh": np.vstack(parts)}, np.array(labels)


def test_smoothing_is_right_as_often_as_single_windows_in_few_stretches(public_data, tmp_path):
    zipfile.ZipFile(public_data / "mex.zip").extractall(tmp_path)
    rows = [
        {"label": row["label"], "thigh": row["thigh"], "device": person}
        for person in range(1, 9)
        for row in recordings(tmp_path, [person], False, "1234567", "")
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "all.csv", index=False)
    settings = {"data": tmp_path / "all.csv", "modalities": {"thigh": MEX["thigh"]}, "rounds": 0}
    model = fedweave.load(fedweave.run(**settings, out=tmp_path / "run").folder)

    found = []
    for signal, labels in (session(tmp_path, p, seed) for p in (9, 10) for seed in range(5)):
        windows, smooth = model.timeline(signal, smooth=False), model.timeline(signal)
        live = model.stream().push(signal)
        assert [own[:3] for own in live] == list(windows.iloc[:, :3].itertuples(False))
        time, centres = np.arange(len(labels)) / RATE, (windows["start"] + windows["end"]) / 2
        nearest = windows["prediction"].to_numpy()[
            abs(time[:, None] - centres.to_numpy()).argmin(1)
        ]
        within = smooth["prediction"].to_numpy()[np.searchsorted(smooth["end"][:-1], time)]
        true = 1 + (labels[1:] != labels[:-1]).sum()
        found.append([(nearest == labels).mean(), (within == labels).mean(), len(smooth) / true])
    single, smoothed, ratios = np.transpose(found)
    print(single.mean(), smoothed.mean(), (smoothed < single).sum(), ratios.mean(), ratios.max())
    assert smoothed.mean() >= single.mean() and ratios.max() <= 2
