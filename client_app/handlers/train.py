"""Validate the round's models, and train."""

from contextlib import nullcontext

import numpy as np
from scipy.special import log_softmax

from client_app.learning.evaluation import Evaluator
from client_app.learning.training import STACK_SIZE, Job, Trainer
from client_app.workbench import Workbench
from fedweave_core.metrics import tally
from fedweave_core.protocol.messages.train import Train, Trained
from fedweave_core.protocol.scores import reported
from models.threads import one_thread


def train(request: Train, bench: Workbench) -> Trained:
    evaluator, own = bench.evaluator(request.start), bench.splits["train"]
    jobs = [
        Job(device, own.rows_of[bench.data.numbers[device]], model)
        for device, model in request.jobs.items()
        if bench.data.numbers[device] in own.rows_of
    ]
    weights, losses, validation = None, np.zeros(0), None
    with one_thread() if 0 < len(request.jobs) <= STACK_SIZE else nullcontext():
        if request.validation:
            validation = reported([_validate(request, evaluator)], request.policy)
        if request.probe:
            logits = evaluator.classifier.logits(request.models, evaluator.encoded("train"))
            by_row = -log_softmax(logits, axis=1)[np.arange(len(logits)), own.labels]
            losses = np.array([by_row[job.rows].mean() for job in jobs])
        elif jobs:
            samples = evaluator.encoded("train")
            trainer = Trainer(evaluator.classifier, samples, own.labels, own.trust, bench.settings)
            jobs, weights, losses = trainer.train(
                jobs, request.models, request.round, request.config
            )
    return Trained(
        round=request.round,
        devices=[job.device for job in jobs],
        samples=[len(job.rows) for job in jobs],
        losses=losses,
        weights=weights,
        validation=validation,
    )


def _validate(request: Train, evaluator: Evaluator) -> np.ndarray:
    """Sensors that the start leaves out are also scored alone, or it could win untrained."""
    views = [None, ~request.start.covered] if request.start.closed_form else [None]
    outcomes = [evaluator.predict(request.models, "val", view) for view in views]
    return np.sum([tally(*outcome, len(request.spec.classes)) for outcome in outcomes], axis=0)
