"""`--resume` on a finished run whose files were damaged since."""

import shutil

import pytest

import fedweave
from fedweave_core.errors import RunError
from tests.noisy import PRIVATE

RESULTS = ("model.safetensors", "summary.json", "metrics.jsonl")


def contents(folder):
    return [(folder / name).read_bytes() for name in RESULTS]


def damage(path, change=lambda content: content[: len(content) // 2]):
    path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize("settings", [{}, {"rounds": None}, {"start": "random", "folds": 2}])
def test_damaged_results_are_made_again_as_they_were(train, log, settings):
    folder = train(**settings).folder
    before = contents(folder)
    changes = [
        ("model.safetensors", lambda content: content[:-100]),
        ("model.safetensors", lambda content: content[:-9] + b"x" * 9),
        ("summary.json", lambda content: content[:100]),
        ("summary.json", lambda content: content.replace(b'"best_round": ', b'"best_round": 1')),
    ]
    for name, change in changes[:: 3 if settings else 1]:
        log.clear()
        damage(folder / name, change)
        fedweave.run(out=folder, resume=True)
        assert contents(folder) == before
        assert f"{name} is damaged" in log.text


@pytest.mark.parametrize("name", RESULTS[:2])
def test_without_checkpoints_the_damage_is_an_error(train, name):
    folder = train().folder
    shutil.rmtree(folder / "checkpoints")
    damage(folder / name, lambda content: b"{}")
    with pytest.raises(RunError, match=f"{name} is damaged.*no checkpoint"):
        fedweave.run(out=folder, resume=True)
    (folder / name).unlink()
    assert fedweave.run(out=folder, resume=True).summary["rounds"] == 4


def test_another_model_does_not_pass_for_the_mended_one(train):
    folder = train(**PRIVATE).folder
    (folder / "checkpoints/noisy-classes.safetensors").unlink()  # so it gets other noise
    damage(folder / "model.safetensors")
    with pytest.raises(RunError, match="give another model"):
        fedweave.run(out=folder, resume=True)
    (folder / "model.safetensors").unlink()
    assert fedweave.run(out=folder, resume=True).summary["rounds"] == 0
