import json

import filelock
import numpy as np
import pytest

import fedweave
from fedweave.sweeps.plan import plan_sweep
from fedweave_core.errors import FedweaveError, RunError
from server_app.run_folder import LOCK

BASE = "experiment: base.yaml\n"
# The process dies in the first run with this head, as if memory had run out.
CRASHING_HEAD = """
import os, pathlib
from models.heads.baselines import Concat

class head(Concat):
    def __init__(self, shape, ops):
        crashed = pathlib.Path(__file__).with_name("crashed")
        if not crashed.exists():
            crashed.touch()
            os._exit(9)
        super().__init__(shape, ops)
"""


@pytest.fixture
def sweep_file(tmp_path):
    rng = np.random.default_rng(0)
    rows = (f"{n % 2},{rng.normal(n % 2):.3f} {rng.normal():.3f}\n" for n in range(120))
    (tmp_path / "data.csv").write_text("label,v\n" + "".join(rows))
    base = "data: data.csv\nmodalities: {v: vector}\ndevices: 3\nrounds: 2\nstart: random\n"
    (tmp_path / "base.yaml").write_text(base)

    def write(text):
        (tmp_path / "sweep.yaml").write_text(text)
        return tmp_path / "sweep.yaml"

    return write


def test_variants_grid_and_seeds_multiply(sweep_file, tmp_path):
    text = (
        "settings: {rounds: 5, width: 8}\nvariants: {a: , 2: {head: concat, width: 16}}\n"
        "grid: {Learning_Rate: [1e-2, 0.1], data: [other.csv]}\nseeds: 2\n"
    )
    plan = plan_sweep(sweep_file(BASE + text), {"rounds": 7})
    runs = [settings for entry in plan for settings in entry.runs.values()]
    assert [(s.width, s.learning_rate, s.seed) for s in runs] == [
        (width, rate, seed) for width in (8, 16) for rate in (0.01, 0.1) for seed in (0, 1)
    ]
    assert {(s.rounds, s.data) for s in runs} == {(7, tmp_path / "other.csv")}
    assert len({name for entry in plan for name in entry.runs}) == 8


def test_a_changed_manifest_or_setting_reuses_no_run(sweep_file, tmp_path):
    before = plan_sweep(sweep_file(BASE), {})[0].runs.keys()
    assert plan_sweep(sweep_file(BASE + "variants: {same: }"), {})[0].runs.keys() == before
    assert plan_sweep(sweep_file(BASE), {"rounds": 3})[0].runs.keys() != before
    (tmp_path / "data.csv").write_text("label,v\n")
    assert plan_sweep(sweep_file(BASE), {})[0].runs.keys() != before


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("grid: {strategy: [fedavg, fedmak]}", {}, "strategy=fedmak.*Did you mean 'fedmac'"),
        ("grid: {head: [fsm, concatt]}", {}, "Did you mean 'concat'"),
        ("grid: {data: [data.csv, gone.csv]}", {}, r"gone\.csv does not exist"),
        ("grid: {devices: [3, 5000]}", {}, "devices=5000"),
        ("grid: {rounds: 5}", {}, "grid.rounds.*list"),
        ("gird: {rounds: [5]}", {}, "Did you mean 'grid'"),
        ("grid: {seed: [1, 2]}", {}, "as `seeds`"),
        ("grid: {rounds: [1, 2]}", {"rounds": 3}, "both `grid` and --set"),
        ("grid: {width: [8]}\nvariants: {a: {width: 4}}", {}, "both `grid` and `variants`"),
        ("grid: {width: [4, 8]}\nseeds: 6000", {}, "12,000 runs"),
    ],
)
def test_a_bad_sweep_stops_before_its_first_run(sweep_file, tmp_path, text, overrides, message):
    with pytest.raises(FedweaveError, match=message):
        fedweave.sweep(sweep_file(BASE + text), out=tmp_path / "out", **overrides)
    assert not (tmp_path / "out").exists()


def test_a_sweep_leaves_other_folders_alone(sweep_file, tmp_path):
    with pytest.raises(RunError, match="holds other files"):
        fedweave.sweep(sweep_file(BASE), out=tmp_path)


def test_two_sweeps_do_not_share_a_folder(sweep_file, tmp_path):
    (out := tmp_path / "out").mkdir()
    with filelock.FileLock(out / LOCK), pytest.raises(RunError, match="Another sweep"):
        fedweave.sweep(sweep_file(BASE), out=out)
    assert not (out / "sweep.json").exists()


def test_a_crash_costs_one_run_and_the_sweep_resumes(sweep_file, tmp_path):
    (tmp_path / "mine.py").write_text(CRASHING_HEAD)
    file, out = sweep_file(BASE + "grid: {head: [fsm, 'mine.py:head']}\nseeds: 2"), tmp_path / "out"
    with pytest.raises(RunError, match=r"(?s)1 of 4 runs failed.*status 9"):
        fedweave.sweep(file, out=out, jobs=1)
    assert "1 of 2" in (out / "results.md").read_text("utf-8")
    finished = {path: path.stat().st_mtime_ns for path in out.glob("runs/*/summary.json")}
    assert len(finished) == 3

    rows = fedweave.sweep(file, out=out, jobs=2).rows
    assert [row["seeds"] for row in rows] == [2, 2]
    assert rows[0]["val_macro_f1"] >= rows[1]["val_macro_f1"]
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())

    name = json.loads((out / "sweep.json").read_text())["combinations"][0]["runs"]["1"]
    alone = fedweave.run(tmp_path / "base.yaml", out=tmp_path / "alone", seed=1)
    in_sweep = json.loads((out / "runs" / name / "summary.json").read_text())
    assert in_sweep["confusion"] == alone.summary["confusion"]
