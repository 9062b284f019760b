"""A simulation and a real fleet with the same rows end with the same model."""

import numpy as np
import pandas as pd
import pytest

import fedweave
from fedweave_core.stored.model_file import StoredModel
from tests.toy import MODALITIES, WIDTHS, RealFleet, final_state, metrics

pytestmark = pytest.mark.usefixtures("impatient")
STRATEGIES = ["fedmac", "msa", "fedavg", "fedopt", "fedprox", "fedrs"]


def random_fleet(folder, count):
    """Skewed classes, uneven sensors and some gaps. Returns the fleet, and its rows in one file."""
    rng, names = np.random.default_rng(count), ["run", "sit", "walk", "hop", "lie", "row"]
    devices = {
        f"pi-{number:02}": {
            "rows": int(rng.integers(30, 90)),
            "classes": rng.choice(names, rng.choice([2, 3, 4]), replace=False).tolist(),
            "modalities": ["wrist"] * (number == 0) + [m for m in WIDTHS if rng.random() < 0.6][:3],
        }
        for number in range(count)
    }
    for options in devices.values():
        options["modalities"] = list(dict.fromkeys(options["modalities"])) or ["ankle"]
    fleet, tables = RealFleet(folder, devices), []
    for name, options in devices.items():
        table = pd.read_csv(folder / f"{name}.csv")
        if len(options["modalities"]) > 1 and rng.random() < 0.4:
            table.loc[rng.random(len(table)) < 0.3, options["modalities"][-1]] = None
        table.to_csv(folder / f"{name}.csv", index=False)
        tables.append(table.assign(device=name))
    pd.concat(tables).reindex(columns=["label", "split", "device", *WIDTHS]).to_csv(
        folder / "all.csv", index=False
    )
    return fleet, folder / "all.csv"


@pytest.mark.parametrize("count", range(1, 13))
def test_real_and_simulated_runs_agree(tmp_path, count):
    fleet, rows = random_fleet(tmp_path, count)
    options = {"rounds": 3, "strategy": STRATEGIES[count % 6], "seed": count}
    options["start"] = "random" if count % 4 == 3 else "closed-form"
    real = fleet.run(**options)
    simulated = fedweave.run(data=rows, modalities=MODALITIES, out=tmp_path / "sim", **options)

    ours, theirs = final_state(tmp_path / "run"), final_state(simulated.folder)
    assert ours.keys() == theirs.keys()
    for name, array in ours.items():
        scale = np.abs(array[np.isfinite(array)].astype(float)).max(initial=0)
        if "familiar" in name and name.endswith(("directions", "axes", "places")):
            continue  # their signs are arbitrary; the judgements are compared below
        if "foundation" in name or "familiar" in name:
            np.testing.assert_allclose(array, theirs[name], atol=2e-3 * scale + 1e-4, err_msg=name)
        else:  # equalised steps magnify a sum's rounding in a few weights
            assert np.linalg.norm(array - theirs[name]) <= 0.01 * np.linalg.norm(array) + 1e-4, name
    np.testing.assert_allclose(
        *(
            fedweave.load(f).predict(rows)["familiarity"]
            for f in (tmp_path / "run", simulated.folder)
        ),
        atol=0.01,
    )
    for key in ("classes", "confusion", "best_round", "start", "left_out_classes"):
        assert real[key] == simulated.summary[key]
    for key in ("accuracy", "macro_f1", "val_accuracy", "val_macro_f1"):
        assert real[key] == pytest.approx(simulated.summary[key])
    assert [m["devices"] for m in metrics(tmp_path / "run")] == [min(count, 10)] * 3
    assert real["traffic"]["round_trips"] == pytest.approx(
        simulated.summary["traffic"]["round_trips"], abs=3
    )
    if options["start"] == "closed-form":
        assert StoredModel.read(tmp_path / "run").start.covered.all() and real["accuracy"] > 0.6


def test_a_simulation_knows_the_traffic_of_real_devices(tmp_path):
    fleet, rows = random_fleet(tmp_path, 5)
    real = fleet.run()["traffic"]
    simulated = fedweave.run(data=rows, modalities=MODALITIES, rounds=3, out=tmp_path / "sim")
    assert simulated.summary["traffic"]["bytes_up"] == pytest.approx(real["bytes_up"], rel=0.1)
    assert real["bytes_up"] == pytest.approx(
        max(
            sum(len(answer.to_bytes()) for name, _, answer in fleet.traffic if name == device)
            for device in fleet.kept
        ),
        rel=0.001,
    )


def test_validation_is_thinned_to_the_same_samples(tmp_path, monkeypatch):
    monkeypatch.setattr("server_app.nodes.fleet.VALIDATION_PANEL", 20)
    fleet, rows = random_fleet(tmp_path, 6)
    fleet.run(rounds=0)
    fedweave.run(data=rows, modalities=MODALITIES, rounds=0, out=tmp_path / "sim")
    real, simulated = (StoredModel.read(tmp_path / name).start for name in ("run", "sim"))
    assert 0.2 < min(getattr(request, "panel", 1) for _, request, _ in fleet.traffic) < 0.5
    np.testing.assert_allclose(real.biases, simulated.biases, atol=0.01)
