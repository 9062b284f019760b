"""Make each device's personal model, and score it beside the shared one and the device alone."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any

import numpy as np

from client_app.data.arrays import SampleArrays, align
from client_app.data.common_split import whole_test_split
from client_app.personal.choice import choose_personal
from client_app.personal.discriminant import predict_alone
from client_app.state.shelf import Shelf
from client_app.workbench import Workbench
from fedweave_core.metrics import score, tally
from fedweave_core.progress import log
from fedweave_core.protocol.messages.personalise import COMPARED, Personalise, Personalised
from fedweave_core.seeds import generator
from fedweave_core.stored.model_file import StoredModel
from models.classifier import Classifier
from models.personal import personal_logits

MOST_COMMON_SAMPLES = 4096  # since every device is scored on all of them
ROWS_AT_ONCE = 256  # encoding takes several copies of them

# From a device's number and which modalities it has: its test samples, and their shared logits.
TestOf = Callable[[int, tuple[bool, ...]], tuple[SampleArrays, np.ndarray]]


def personalise(request: Personalise, bench: Workbench) -> Personalised:
    bench.end_rounds()
    spec, classifier = bench.spec, Classifier(bench.spec, request.start)
    classes = list(dict.fromkeys(spec.classes + request.left_out))
    test_of, scores = _tests(request, bench, classifier, classes), {}
    for name in request.devices:
        number = bench.data.numbers[name]
        training, validation = (_of(bench.splits[split], number) for split in ("train", "val"))
        samples = _joined(training, validation)
        has, real = samples.present.sum(0) > 0, samples.trust == 1
        samples = replace(samples, trust=samples.trust * real).select(real.any(1))
        if not len(samples.labels):
            continue
        shared, of_start = _logits(classifier, request, samples)
        stand_in = of_start if request.start.closed_form else None
        choice = choose_personal(samples, spec, shared, stand_in, request.familiar)
        if request.keep:
            model = StoredModel(spec, request.start, request.models)
            Shelf(bench.config).keep_personal(choice.personal, model)
            log.info("This device's model is %.0f%% personal.", 100 * choice.personal.share)

        test, shared = test_of(number, tuple(has))
        personal = personal_logits(choice.personal, spec, shared, test.raw, test.present)
        predictions = shared.argmax(1), predict_alone(choice.alone, spec, test), personal.argmax(1)
        scores[name] = np.array([score(tally(test.labels, p, len(classes))) for p in predictions])
    if bench.settings.hides_counts:
        scores = dict.fromkeys(request.devices, np.zeros((len(COMPARED), 3)))
    return Personalised(scores=scores)


def _tests(
    request: Personalise, bench: Workbench, classifier: Classifier, classes: list[str]
) -> TestOf:
    held = bench.data.splits["test"]
    if request.test == "common":
        held = whole_test_split(bench.data, bench.settings, bench.config)
    test = align(held, bench.spec.model_copy(update={"classes": classes}), 1)

    def with_logits(samples: SampleArrays) -> tuple[SampleArrays, np.ndarray]:
        if not len(samples.labels):
            return samples, np.zeros((0, len(bench.spec.classes)), np.float32)
        return samples, _logits(classifier, request, samples)[0]

    if request.test != "common":
        return lambda number, has: with_logits(_of(test, number))
    order = generator(bench.settings.seed, "common test").permutation(len(test.labels))
    drawn = test.select(order < MOST_COMMON_SAMPLES)

    @lru_cache(maxsize=16)
    def common(has: tuple[bool, ...]) -> tuple[SampleArrays, np.ndarray]:
        kept = replace(drawn, trust=drawn.trust * has)
        return with_logits(kept.select(kept.present.sum(1) > 0))

    return lambda number, has: common(has)


def _logits(
    classifier: Classifier, request: Personalise, samples: SampleArrays
) -> tuple[np.ndarray, np.ndarray]:
    """The shared model's, and those of its start."""
    whole, start = [], []
    for first in range(0, len(samples.raw), ROWS_AT_ONCE):
        rows = slice(first, first + ROWS_AT_ONCE)
        encoded = classifier.encode(samples.raw[rows], samples.present[rows])
        whole.append(classifier.logits(request.models, encoded))
        start.append(classifier.start_logits(encoded))
    return np.concatenate(whole), np.concatenate(start)


def _of(samples: SampleArrays, number: int) -> SampleArrays:
    return samples.select(samples.owners == number)


def _joined(first: SampleArrays, second: SampleArrays) -> SampleArrays:
    columns: dict[str, Any] = {
        field.name: np.concatenate([column, getattr(second, field.name)])
        for field in fields(first)
        if isinstance(column := getattr(first, field.name), np.ndarray)
    }
    return replace(first, **columns)
