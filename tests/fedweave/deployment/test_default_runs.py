"""What real SuperNodes get, and what it costs them, with every setting at its default."""

import zipfile

import pandas as pd
import pytest

import fedweave
from benchmarks.local_fleet import SENSORS, LocalFleet, write_watch_manifests
from fedweave.deployment.runs import delivered, read_summary
from fedweave.deployment.server import find_nginx

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_nginx(), reason="needs nginx")]

# People, whether they have a depth camera, and their exercises.
CLINICS = {
    "a": ((1, 2), True, "1234567"),
    "b": ((3, 4), True, "12345"),
    "c": ((5, 6), False, "123567"),
    "d": ((7,), True, "34567"),
}
MEX = {
    "thigh": {"kind": "signal", "rate": 100, "window": "5s", "stride": "2s"},
    "depth": {"kind": "signal", "rate": 1},
}


def run_to_the_end(folder, manifests, modalities):
    fleet = LocalFleet(folder, {"modalities": modalities}, manifests=manifests)
    with fleet.running():
        fleet.wait_until(lambda: delivered(fleet.run) == set(manifests), 1800)
    summary = read_summary(fleet.run)
    print({key: summary[key] for key in ("macro_f1", "rounds", "best_round", "traffic")})
    return summary


def recordings(folder, people, depth, exercises, split):
    for person in people:
        for thigh in sorted(folder.glob(f"MEx/act/{person:02}/*.csv")):
            picture = folder / str(thigh.relative_to(folder)).replace("act", "dc_0.05_0.05")
            if (label := thigh.stem.split("_")[3][1]) in exercises:
                yield {
                    "label": label,
                    "split": split,
                    "thigh": thigh,
                    "depth": (depth and picture) or None,
                }


def test_four_uneven_clinics_get_what_their_simulation_gets(public_data, tmp_path):
    zipfile.ZipFile(public_data / "mex.zip").extractall(tmp_path)
    test, tables = list(recordings(tmp_path, (9, 10), True, "1234567", "test")), {}
    for index, (name, clinic) in enumerate(CLINICS.items()):
        rows = [*test[index :: len(CLINICS)], *recordings(tmp_path, *clinic, "train")]
        tables[name] = pd.DataFrame(rows).assign(device=name)
        tables[name].to_csv(tmp_path / f"{name}.csv", index=False)
    pd.concat(tables.values()).to_csv(tmp_path / "all.csv", index=False)

    simulated = fedweave.run(data=tmp_path / "all.csv", modalities=MEX, out=tmp_path / "simulated")
    real = run_to_the_end(tmp_path, {name: tmp_path / f"{name}.csv" for name in tables}, MEX)
    assert 0.88 <= real["macro_f1"] == pytest.approx(simulated.summary["macro_f1"], abs=0.005)


def test_the_demos_data(tmp_path):
    manifests = write_watch_manifests(tmp_path / "data", dict.fromkeys(SENSORS, ("acc", "gyro")))
    sensors = {name: {"kind": "signal", "rate": 50} for name in ("acc", "gyro")}
    summary = run_to_the_end(tmp_path, manifests, sensors)
    traffic = summary["traffic"]
    assert summary["macro_f1"] >= 0.88 and traffic["round_trips"] <= 50
    assert max(traffic["bytes_up"], traffic["bytes_down"]) <= 30e6
