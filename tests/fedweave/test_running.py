import json
import signal
import subprocess
import sys
import time
import typing

import filelock
import numpy as np
import pytest

import fedweave
from client_app.data import local_data
from fedweave_core.errors import RunError, SettingsError
from fedweave_core.settings import StrategyName
from models.heads import HEADS
from tests.toy import MODALITIES, WIDTHS, final_state, metrics, weights, write_manifest

STRATEGIES = typing.get_args(StrategyName)
SKEWED = {"start": "random", "participation": 0.5, "existence_rate": 0.6, "missing_rate": 0.2}


def without_times(folder):
    volatile = ("seconds", "bytes_down", "bytes_up")
    return [{k: v for k, v in line.items() if k not in volatile} for line in metrics(folder)]


def assert_same_run(first, second):
    np.testing.assert_equal(final_state(first), final_state(second))
    np.testing.assert_equal(weights(first), weights(second))
    assert without_times(first) == without_times(second)
    assert (first / "summary.json").read_text() == (second / "summary.json").read_text()


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("head", HEADS)
def test_every_head_learns_with_every_strategy(train, head, strategy):
    result = train(
        head=head, strategy=strategy, start="random", partition="iid", rounds=6, existence_rate=0.8
    )
    assert result.summary["macro_f1"] > 0.8


def test_the_run_folder(train):
    result = train(existence_rate=0.5)
    names = {"settings.yaml", "metrics.jsonl", "model.safetensors", "checkpoints", "report.html"}
    assert names <= {path.name for path in result.folder.iterdir()}
    summary = json.loads((result.folder / "summary.json").read_text())
    assert summary == result.summary and summary["format_version"] == 1
    assert [line["round"] for line in metrics(result.folder)] == [1, 2, 3, 4]
    assert np.trace(summary["confusion"]) / 60 == summary["accuracy"] > 0.9
    own = [summary["by_modalities"]["+".join(sorted(d["modalities"]))] for d in summary["devices"]]
    assert summary["worst_macro_f1"] == min(scores["macro_f1"] for scores in own)
    assert summary["mean_macro_f1"] == pytest.approx(np.mean([s["macro_f1"] for s in own]))


def test_the_seed_decides_the_model(train):
    first, again, other = (train(seed=seed, **SKEWED).folder for seed in (1, 1, 2))
    assert (first / "model.safetensors").read_bytes() == (again / "model.safetensors").read_bytes()
    assert not np.allclose(weights(first)["*"], weights(other)["*"])


def test_how_often_rounds_are_validated_changes_no_weight(train):
    options = {"strategy": "msa", "distillation": 0.5, "rounds": 6, **SKEWED}
    often, seldom = (final_state(train(validate_every=n, **options).folder) for n in (1, 5))
    models = [name for name in often if name.startswith("model/models/")]
    assert len(models) > 2
    for name in models:
        np.testing.assert_array_equal(often[name], seldom[name])


def test_renaming_the_modalities_changes_no_weight(train, tmp_path):
    names = ["b", "c", "a"]
    renamed = {
        "data": write_manifest(tmp_path / "r.csv", names=names),
        "modalities": dict.fromkeys(names, "vector"),
    }
    first, second = (train(strategy="msa", **SKEWED, **data).folder for data in ({}, renamed))
    np.testing.assert_equal(list(weights(first).values()), list(weights(second).values()))


@pytest.mark.parametrize(
    ("strategy", "rounds"),
    [("fedmac", 6), ("msa", 6), ("fedopt", 6), ("autofed", 6), ("fedcor", 24)],
)
def test_a_run_made_longer_equals_a_long_run(train, strategy, rounds):
    whole = train(strategy=strategy, rounds=rounds, **SKEWED).folder
    split = train(strategy=strategy, rounds=rounds - 3, **SKEWED).folder
    fedweave.run(out=split, resume=True, rounds=rounds)
    assert_same_run(whole, split)


def test_a_run_killed_and_resumed_equals_an_uninterrupted_one(train, manifest, tmp_path):
    killed = tmp_path / "killed"
    options = {
        "data": manifest,
        "modalities": json.dumps(MODALITIES),
        "devices": 6,
        "rounds": 100_000,
        **SKEWED,
    }
    command = [sys.executable, "-m", "fedweave", "run", "--out", killed]
    with subprocess.Popen(command + [f"--set={k}={v}" for k, v in options.items()]) as process:
        while process.poll() is None and not list(killed.glob("checkpoints/round-*")):
            time.sleep(0.05)
        time.sleep(0.1)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    rounds = int(max(killed.glob("checkpoints/round-*")).stem.removeprefix("round-")) + 7
    fedweave.run(out=killed, resume=True, rounds=rounds)
    assert_same_run(killed, train(rounds=rounds, **SKEWED).folder)


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:-9] + b"overwrite"])
def test_a_damaged_checkpoint_is_passed_over(train, damage, monkeypatch):
    monkeypatch.setattr("server_app.rounds.CHECKPOINT_SECONDS", 0)
    folder = train(**SKEWED).folder
    newest = max(folder.glob("checkpoints/round-*"))
    newest.write_bytes(damage(newest.read_bytes()))
    fedweave.run(out=folder, resume=True, rounds=6)
    assert_same_run(folder, train(rounds=6, **SKEWED).folder)


def test_a_run_never_overwrites_another_folder(train, tmp_path):
    folder = train().folder
    before = {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}
    with pytest.raises(RunError, match="already holds a run"):
        train(out=folder)
    with pytest.raises(RunError, match="seed was 0, is now 1"):
        train(out=folder, resume=True, seed=1)
    with pytest.raises(RunError, match="has 4 rounds already"):
        train(out=folder, resume=True, rounds=2)
    with filelock.FileLock(folder / ".lock"), pytest.raises(RunError, match="Another run"):
        train(out=folder, resume=True)
    with pytest.raises(RunError, match="holds other files"):
        train(out=tmp_path, resume=True)
    assert before == {path: path.read_bytes() for path in before}


def test_changed_data_is_not_resumed(train, tmp_path):
    data = write_manifest(tmp_path / "own.csv")
    folder = train(data=data).folder
    write_manifest(data, seed=1)
    with pytest.raises(RunError, match="data has changed"):
        fedweave.run(out=folder, resume=True, rounds=6)


def test_a_run_that_cannot_start_leaves_no_folder(train, tmp_path):
    with pytest.raises(SettingsError, match="Did you mean 'hypergraph'"):
        train(head="hypergrph", out=tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_resuming_nothing_is_an_error(tmp_path):
    with pytest.raises(SettingsError, match="no run in"):
        fedweave.run(out=tmp_path / "typo", resume=True)


def test_a_long_extraction_does_not_time_a_simulation_out(train, monkeypatch):
    extract = local_data.extract_features
    monkeypatch.setattr("client_app.node.PATIENCE_SECONDS", 0.02)
    monkeypatch.setattr(
        local_data, "extract_features", lambda *a, **k: time.sleep(0.5) or extract(*a, **k)
    )
    assert train(join_timeout=0.1).summary["macro_f1"] > 0.9


def test_a_run_whose_updates_are_all_dropped_fails(train):
    with pytest.raises(RunError, match="lower `learning-rate`"):
        train(learning_rate=1e38, start="random")


def test_a_plug_in_head_of_plain_torch_layers(train, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from torch import nn\n"
        "from models.heads import Head\n"
        "class Summed(Head):\n"
        "    def __init__(self, shape):\n"
        "        super().__init__(shape)\n"
        "        self.mix = nn.Linear(self.fused_width, self.fused_width)\n"
        "    def forward(self, tokens, present):\n"
        "        return self.mix(tokens.sum(1).flatten(1)), None\n"
    )
    result = train(head=f"{tmp_path}/mine.py:Summed", start="random", partition="iid", rounds=8)
    assert result.summary["macro_f1"] > 0.8
    assert fedweave.load(result.folder).modalities == list(WIDTHS)


def test_the_demo(tmp_path):
    summary = fedweave.run(out=tmp_path, rounds=2).summary
    assert summary["macro_f1"] >= 0.89 and len(summary["devices"]) == 7


def test_uci_har(public_data, tmp_path):
    experiment = fedweave.__path__[0] + "/../experiments/uci-har.yaml"
    summary = fedweave.run(
        experiment, out=tmp_path, data=public_data / "uci-har.zip", rounds=1
    ).summary
    assert summary["macro_f1"] >= 0.96 and len(summary["devices"]) == 105


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("fedweave.cli", "torch flwr pandas pydantic"),
        ("client_app.app", "torch ray pandas"),
        ("client_app.node", "ray diffusers"),
    ],
)
def test_light_imports(module, heavy):
    code = (
        f"import sys, {module}; sys.exit(str(set({heavy.split()}) & set(sys.modules) or '') or 0)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
