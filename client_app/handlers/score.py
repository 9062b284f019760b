"""Score the chosen model on this node's test samples."""

import numpy as np

from client_app.data.arrays import align
from client_app.learning.evaluation import Evaluator
from client_app.learning.veil import class_weights
from client_app.workbench import Workbench
from fedweave_core import metrics
from fedweave_core.modality import set_members
from fedweave_core.protocol.messages.score import CONFUSION, Scored, ScoreModel


def score(request: ScoreModel, bench: Workbench) -> Scored:
    spec, classes = bench.spec, len(request.classes)
    test = align(bench.data.splits["test"], spec.model_copy(update={"classes": request.classes}), 1)
    evaluator = Evaluator(spec, request.start, {"test": test})
    _, labels, predictions = evaluator.predict(request.models, "test")
    scores = [metrics.score(metrics.tally(labels, predictions, classes))]
    vectors = {CONFUSION: metrics.confusion(labels, predictions, classes).ravel()}
    for name, veil in request.sets.items():
        keep = np.isin(bench.spec.modalities, list(set_members(name)))
        owned = (test.owners < 0).any() or test.present[:, keep].any(0).all()
        rows, labels, predictions = evaluator.predict(request.models, "test", keep & owned)
        scores.append(metrics.score(metrics.tally(labels, predictions, classes)))
        counts = metrics.tally(labels, predictions, classes, class_weights(test, veil)[rows])
        vectors[request.set_slot(name).name] = counts.ravel()
    return Scored(
        addends=bench.contribute(request, {slot: vectors[slot] for slot in bench.slots(request)}),
        scores=np.array(scores, float),
        unscored=test.unknown,
    )
