"""Score the chosen model on test samples."""

import numpy as np

from client_app.workbench import Workbench
from fedweave_core.metrics import confusion, tally
from fedweave_core.modality import set_members
from fedweave_core.protocol.messages.score import Scored, ScoreModel
from fedweave_core.protocol.scores import reported


def score(request: ScoreModel, bench: Workbench) -> Scored:
    evaluator, classes = bench.evaluator(request.start), len(bench.spec.classes)
    outcome = evaluator.predict(request.models, "test")
    tallies = [tally(*outcome, classes)]
    for name in request.sets:
        keep = np.isin(bench.spec.modalities, list(set_members(name)))
        owned = bench.data.common_test or bench.splits["test"].present[:, keep].any(0).all()
        tallies.append(tally(*evaluator.predict(request.models, "test", keep & owned), classes))
    return Scored(
        scores=reported(tallies, request.policy),
        confusion=confusion(*outcome, classes) if request.policy.shows_class_counts else None,
    )
