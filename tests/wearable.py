"""Two sensors on a wrist that moves slowly or fast, and a model of them."""

import numpy as np
import pandas as pd

import fedweave

RATE, HERTZ = 20, {"slow": 1, "fast": 4}
HEADINGS = ["time", "ax (g)", "ay (g)", "gx (rad/s)", "gy (rad/s)"]
MODALITIES = {
    "acc": {"kind": "signal", "column": "log", "channels": ["ax", "ay"], "window": "2s"},
    "gyro": {"kind": "signal", "column": "log", "channels": ["gx", "gy"]},
}


def recording(*parts, seed=0, rate=RATE):
    """`parts` are pairs of a class and its seconds."""
    hertz = np.concatenate(
        [np.full(round(seconds * rate), HERTZ[label]) for label, seconds in parts]
    )
    time, rng = np.arange(len(hertz)) / rate, np.random.default_rng(seed)
    waves = np.sin(2 * np.pi * (hertz * time)[:, None] + rng.uniform(0, 7) + np.arange(4))
    values = waves + np.eye(4)[0] + rng.normal(0, 0.1, waves.shape)
    return pd.DataFrame(np.c_[time, values].round(5), columns=HEADINGS)


def train(folder, names=None, **settings):
    folder.mkdir(exist_ok=True)
    rows = []
    for seed, label in enumerate([*HERTZ] * 12):
        recording((label, 20), seed=seed).to_csv(log := folder / f"{seed}.csv", index=False)
        rows.append({"label": (names or {}).get(label, label), "log": log})
    pd.DataFrame(rows).to_csv(folder / "all.csv", index=False)
    settings = {"modalities": MODALITIES, "devices": 3, "partition": "iid", "rounds": 0} | settings
    return fedweave.run(data=folder / "all.csv", out=folder / "run", **settings).folder
