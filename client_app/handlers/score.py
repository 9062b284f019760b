"""Score the chosen model on this node's test samples."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from client_app.data.arrays import align, rows_by_owner
from client_app.learning.evaluation import Evaluator
from client_app.workbench import Workbench
from fedweave_core import metrics
from fedweave_core.intervals import moments_by_owner
from fedweave_core.modality import set_members, set_name
from fedweave_core.protocol.messages.score import (
    COMMON,
    CONFUSION,
    EVERYTHING,
    OWN,
    Scored,
    ScoreModel,
    gain_of,
    with_sensor,
    with_set,
)


class _Measured(NamedTuple):
    """One measure, on the test samples that it applies to."""

    name: str
    rows: np.ndarray
    values: np.ndarray  # hits, or differences between hits
    predictions: np.ndarray | None = None


def score(request: ScoreModel, bench: Workbench) -> Scored:
    spec, classes = bench.spec, len(request.classes)
    test = align(bench.data.splits["test"], spec.model_copy(update={"classes": request.classes}), 1)
    numbers, places = np.unique(test.owners, return_inverse=True)
    devices = {bench.data.numbers[device.name]: device for device in bench.data.declaration.devices}
    owners = [devices.get(number) for number in numbers.tolist()]
    owned = np.array([np.isin(spec.modalities, (d or spec).modalities) for d in owners], bool)
    usable = test.present & owned.reshape(-1, len(spec.modalities))[places]

    veils = {with_set(name): veil for name, veil in request.sets.items()}
    asked, vectors, moments, macro_f1 = set(bench.slots(request)), {}, {}, {}
    evaluator = Evaluator(bench.classifier(request.start), {"test": test})
    for name, rows, values, predictions in _measure(request, evaluator, usable):
        moments[name] = moments_by_owner(values, test.groups[rows], places[rows], len(owners))
        macro_f1[name], labels = np.zeros(len(owners)), test.labels[rows]
        if predictions is None:
            continue
        for place, own in rows_by_owner(places[rows]).items():
            counts = metrics.tally(labels[own], predictions[own], classes)
            macro_f1[name][place] = metrics.score(counts).macro_f1
        if name == EVERYTHING and CONFUSION in asked:
            cells = metrics.confusion(labels, predictions, classes, bench.weights(test)[rows])
            vectors[CONFUSION] = _whole_numbers(cells.ravel(), len(labels))
        elif name in asked:
            weights = bench.weights(test, veils[name])[rows]
            vectors[name] = metrics.tally(labels, predictions, classes, weights).ravel()
    return Scored(
        addends=bench.contribute(request, vectors),
        owners=[device.name if device else COMMON for device in owners],
        moments=np.stack([moments[name] for name in request.measures], 1),
        macro_f1=np.stack([macro_f1[name] for name in request.measures], 1),
        unscored=test.unknown,
    )


def _whole_numbers(weighted: np.ndarray, samples: int) -> np.ndarray:
    """In the same proportions, and adding up to `samples`."""
    return np.diff(np.rint(np.cumsum(weighted) * samples / (weighted.sum() or 1)), prepend=0)


def _measure(request: ScoreModel, evaluator: Evaluator, usable: np.ndarray) -> Iterator[_Measured]:
    """`usable` is what each sample has of its device's modalities."""
    test, modalities = evaluator.splits["test"], request.spec.modalities

    def predict(keep: np.ndarray | None) -> np.ndarray:
        predictions = np.zeros(len(test.labels), int)
        rows, _, predictions[rows] = evaluator.predict(request.models, "test", keep)
        return predictions

    def hits(name: str, rows: np.ndarray, predictions: np.ndarray) -> _Measured:
        return _Measured(name, rows, 1.0 * (predictions == test.labels)[rows], predictions[rows])

    full = predict(None)
    yield hits(EVERYTHING, test.present.sum(1) > 0, full)
    yield hits(OWN, usable.sum(1) > 0, full if (usable == test.present).all() else predict(usable))
    lacking = {set_name(set(modalities) - {name}): name for name in modalities}
    for name in request.sets:
        keep = np.isin(modalities, list(set_members(name)))
        predictions = full if keep.all() else predict(keep)
        yield hits(with_set(name), (test.present & keep).sum(1) == keep.sum(), predictions)
        if sensor := lacking.get(name):
            rows = test.present[:, modalities.index(sensor)] & test.present[:, keep].any(1)
            having, without = (hits("", rows, own).values for own in (full, predictions))
            yield _Measured(with_sensor(sensor), rows, having)
            yield _Measured(gain_of(sensor), rows, having - without)
