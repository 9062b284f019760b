"""A few easy samples with a photo, a note and a signal."""

import numpy as np
import pandas as pd
from PIL import Image

CLASSES = {
    "cooking": ((210, 60, 20), "frying onions in a hot pan", 0.4),
    "sleeping": ((20, 30, 160), "asleep in bed all night", 1.6),
}


def write_samples(folder, modalities, count, seed):
    """Fill `folder`, and return its manifest."""
    folder.mkdir(parents=True)
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        label = list(CLASSES)[number % 2]
        colour, words, pitch = CLASSES[label]
        pixels = random.normal(colour, 20, (32, 32, 3)).clip(0, 255).astype("uint8")
        Image.fromarray(pixels).save(folder / f"{number}.png")
        wave = np.sin(pitch * np.arange(64))[:, None] + random.normal(0, 0.2, (64, 3))
        np.save(folder / f"{number}.npy", wave)
        note = f"{words}, for {random.integers(2, 1000)} minutes"
        rows.append(
            {"label": label, "photo": f"{number}.png", "note": note, "wrist": f"{number}.npy"}
        )
    pd.DataFrame(rows)[["label", *modalities]].to_csv(folder / "samples.csv", index=False)
    return folder / "samples.csv"
