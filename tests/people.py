"""People who each make the same gestures in their own way."""

import numpy as np
import pandas as pd

from tests.toy import CLASSES

WIDTHS = {"wrist": 12, "ankle": 8}
MODALITIES = dict.fromkeys(WIDTHS, "vector")


def class_means(person, modality):
    """What all people share, plus this one's habits."""
    shape = len(CLASSES), WIDTHS[modality]
    common = np.random.default_rng(shape).normal(size=shape)
    return common + 2 * np.random.default_rng([person, *shape]).normal(size=shape)


def person_rows(person, rows=120, seed=0, classes=CLASSES, modalities=WIDTHS):
    rng = np.random.default_rng([person, seed])
    labels = [classes[row % len(classes)] for row in range(rows)]
    table = {"label": labels, "device": f"p{person}"}
    table["split"] = [["train", "train", "train", "val", "test"][row % 5] for row in range(rows)]
    for name in modalities:
        values = class_means(person, name)[[CLASSES.index(label) for label in labels]]
        values = 100 + 5 * (values + rng.normal(size=values.shape))
        table[name] = [" ".join(f"{value:.6g}" for value in row) for row in values]
    return pd.DataFrame(table)


def accuracy(model, rows):
    return (model.predict(rows)["prediction"].to_numpy() == rows["label"].to_numpy()).mean()
