"""Faulty sensors, new people and unknown classes in three public data sets."""

import zipfile

import numpy as np
import pytest
from scipy.io import loadmat
from sklearn.metrics import roc_auc_score

import fedweave
from fedweave_core.readers import read_samples
from fedweave_core.settings import Settings

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
# From a window, and all of that sensor's steps.
FAULTS = {
    "constant": lambda x, usual: 0 * x + x[0],
    "saturated": lambda x, usual: np.sign(x) * np.abs(usual).max(),
    "noise": lambda x, usual: RNG.normal(usual.mean(0), usual.std(0), x.shape),
    "ten times": lambda x, usual: 10 * x,
}


def built_in(**settings):
    table = read_samples(Settings(**settings))
    rows = [
        {"label": table.labels[n], "group": table.groups[n], "device": table.devices[n]}
        | {"split": "test" if table.splits[n] == "test" else "train"}
        | {name: table.cells[name][n] for name in table.modalities}
        for n in range(len(table))
    ]
    return rows, dict.fromkeys(table.modalities, 50)


def utd_mhad(archive, folder):
    zipfile.ZipFile(archive).extractall(folder)
    rows = []
    for path in sorted(folder.rglob("*_inertial.mat")):
        action, person, _ = (int(part[1:]) for part in path.stem.split("_")[:3])
        skeleton = loadmat(next(folder.rglob(path.name.replace("inertial", "skeleton"))))["d_skel"]
        rows.append(
            {"label": str(action), "group": person, "device": person if person % 2 else ""}
            | {"split": "train" if person % 2 else "test"}
            | {"inertial": loadmat(path)["d_iner"], "skeleton": skeleton.reshape(60, -1).T}
        )
    return rows, {"inertial": 50, "skeleton": 30}


def measured(rows, rates, folder):
    modalities = {name: {"kind": "signal", "rate": rate} for name, rate in rates.items()}

    def model_without(label):
        data, out = [row for row in rows if row["label"] != label], folder / f"without {label}"
        settings = {"modalities": modalities, "rounds": 0, "personal": False}
        return fedweave.load(fedweave.run(data=data, out=out, **settings).folder)

    test = [{name: row[name] for name in rates} for row in rows if row["split"] == "test"]
    labels = np.array([row["label"] for row in rows if row["split"] == "test"])
    model, some = model_without(None), test[:: len(test) // 200]
    ordinary = model.predict(test)
    found = {"declined": (ordinary["prediction"] == "").mean()}
    found["with a reason"] = (ordinary["reason"] != "").mean()
    usual = {name: np.concatenate([row[name] for row in some]) for name in rates}
    for name, fault in FAULTS.items():
        answers = model.predict([{n: fault(own, usual[n]) for n, own in r.items()} for r in some])
        found[name] = (answers["prediction"] == "").mean()
        found[f"{name}, with a reason"] = (answers["reason"] != "").mean()
    found["auroc"] = np.mean(
        [
            roc_auc_score(labels != label, model_without(label).predict(test)["familiarity"])
            for label in np.unique(labels)
        ]
    )
    print(folder.name, {name: round(100 * float(own), 1) for name, own in found.items()})
    return found


def test_faults_are_declined_new_people_are_not_and_unknown_classes_stand_out(
    public_data, tmp_path
):
    sets = {
        "demo": built_in(dataset="watch"),
        "uci-har": built_in(dataset="uci-har", data=public_data / "uci-har.zip"),
        "utd-mhad": utd_mhad(public_data / "utd-mhad.zip", tmp_path / "utd"),
    }
    found = [measured(*own, tmp_path / name) for name, own in sets.items()]
    assert max(own["declined"] for own in found) <= 0.02
    assert np.mean([own[name] for own in found for name in FAULTS]) >= 0.95
    assert np.mean([own["auroc"] for own in found]) >= 0.85
