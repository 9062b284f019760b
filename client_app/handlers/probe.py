"""Report each device's training loss."""

import numpy as np

from client_app.workbench import Workbench
from fedweave_core.protocol.messages.probe import Probe, Probed
from fedweave_core.protocol.messages.train import MAX_LOSS


def probe(request: Probe, bench: Workbench) -> Probed:
    evaluator, own = bench.evaluator(request.start), bench.splits["train"]
    judge = evaluator.classifier.network_logits if request.alone else evaluator.classifier.logits
    logits = judge(request.models, evaluator.encoded("train"))
    surprise = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(logits)), own.labels]
    by_row = np.fmin(surprise, MAX_LOSS)
    names = {number: name for name, number in bench.data.numbers.items()}
    return Probed(losses={names[n]: float(by_row[rows].mean()) for n, rows in own.rows_of.items()})
