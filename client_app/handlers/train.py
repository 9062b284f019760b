"""Validate the round's models, train, and add the clipped changes to the teams' sums.

A light device comes here to validate, so torch is imported only for a job.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, cast

import numpy as np

from client_app.learning.harm import harmful
from client_app.workbench import Workbench
from fedweave_core.protocol.messages.base import Contribution
from fedweave_core.protocol.messages.train import (
    HARM,
    HITS,
    LOSS,
    MAX_LOSS,
    MAX_SQUARE,
    TALLIES,
    Train,
)

if TYPE_CHECKING:
    from models.network import TorchClassifier

Vectors = dict[str, np.ndarray]


def train(request: Train, bench: Workbench) -> Contribution:
    asked, rows_of = set(bench.slots(request)), bench.splits["train"].rows_of
    numbers = {
        name: bench.data.numbers[name] for name in request.jobs if name in bench.data.numbers
    }
    jobs = {name: rows_of[number] for name, number in numbers.items() if number in rows_of}
    reason = "it has no samples of the run's classes and modalities"
    if bench.config.light:  # since the server last heard from it
        jobs, reason = {}, "it has become a light device"
    dropped = {name: reason for name in numbers if name not in jobs}
    vectors: Vectors = {}
    with _threads_for(len(jobs)):
        if HITS in asked:
            vectors |= _validate(request, bench)
        if HARM in asked:
            vectors[HARM] = harmful(request.validated, bench.evaluator(request.start))
        if jobs:
            trained, failed = _train(request, bench, jobs, asked)
            vectors |= trained
            dropped |= dict.fromkeys(failed, "its weights hold NaN or overflow")
    vectors = {slot: vector for slot, vector in vectors.items() if slot in asked}
    return Contribution(addends=bench.contribute(request, vectors), dropped=dropped)


def _threads_for(jobs: int) -> AbstractContextManager[None]:
    if not jobs:
        return nullcontext()
    from client_app.learning.training import STACK_SIZE
    from models.threads import one_thread

    return one_thread() if jobs <= STACK_SIZE else nullcontext()


def _validate(request: Train, bench: Workbench) -> Vectors:
    weights = bench.weights(bench.splits["val"])
    tallies, hits = bench.evaluator(request.start).validate(request.validated, weights)
    return {HITS: hits.ravel(), TALLIES: tallies.ravel()}


def _train(
    request: Train, bench: Workbench, rows_of: dict[str, np.ndarray], asked: set[str]
) -> tuple[Vectors, list[str]]:
    """The sums of training, and the devices that are not in them."""
    from client_app.learning.training import Job, Trainer

    jobs = [Job(name, rows, request.jobs[name]) for name, rows in rows_of.items()]
    evaluator, own = bench.evaluator(request.start), bench.splits["train"]
    samples, settings = evaluator.encoded("train"), bench.settings
    trainer = Trainer(
        cast("TorchClassifier", evaluator.classifier),
        samples,
        own.labels,
        own.trust,
        settings,
        request.frozen,
        request.alone,
    )
    jobs, changes, losses = trainer.train(jobs, request.models, request.round, request.config)
    sound = np.isfinite(losses)
    for row, job in enumerate(jobs):
        changes[row] -= request.models[job.model]
        sound[row] &= clip_length(changes[row], request.limit)
    changes[~sound] = 0

    vectors = {}
    for team in request.teams:
        shares = np.array([team.shares.get(job.device, 0) for job in jobs], np.float32) * sound
        if len(rows := np.flatnonzero(shares)):
            section = changes[slice(None) if len(rows) == len(jobs) else rows, team.where]
            # Not a matrix product, whose threads would fight with torch's.
            vectors[team.name] = np.einsum("d,dw->w", shares[rows], section)
            if team.squares.name in asked:
                squares = np.einsum("d,dw,dw->w", shares[rows], section, section)
                vectors[team.squares.name] = np.minimum(squares, MAX_SQUARE * shares.sum())
    if sound.any():
        sizes = np.array([len(job.rows) for job in jobs])[sound]
        vectors[LOSS.name] = np.array([sizes.sum(), sizes @ losses[sound].clip(0, MAX_LOSS)])
    return vectors, [job.device for job, ok in zip(jobs, sound, strict=True) if not ok]


def clip_length(change: np.ndarray, limit: float) -> bool:
    """Shorten `change` in place to at most `limit`. False if it has no finite length."""
    with np.errstate(over="ignore", invalid="ignore"):
        length = float(np.sqrt(np.square(change).sum()))
    if limit < length < np.inf:
        change *= np.float32(limit / length)
    return bool(np.isfinite(length))
