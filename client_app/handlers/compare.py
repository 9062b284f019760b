"""Score two models on this device's test rows that neither has learned from."""

import json
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from client_app.data.extraction import extract_features
from client_app.data.hosting import held_samples
from client_app.state.run_notes import content_digests, read_notes
from fedweave_core.errors import FedweaveError, without_data
from fedweave_core.features import Features
from fedweave_core.metrics import score, tally
from fedweave_core.node_config import NodeConfig
from fedweave_core.progress import log
from fedweave_core.protocol.messages.compare import Compare, Compared, Entrant, Result
from fedweave_core.protocol.split_choice import Instruction
from fedweave_core.readers.names import class_key
from fedweave_core.settings import Settings
from models.classifier import Classifier, side_by_side


@dataclass(frozen=True)
class _Test:
    """The test samples, as one model's settings cut and extract them."""

    features: Features
    labels: np.ndarray
    rows: np.ndarray  # of the manifest, which are the same whatever the settings
    groups: np.ndarray


def compare(request: Compare, config: NodeConfig) -> Compared:
    entrants, split = (request.current, request.candidate), request.candidate.origin.split
    instruction = split.for_device(config.node_name) if split else None
    read = cache(lambda settings: _read_test(settings, instruction, config))
    try:
        tests = [(entrant, read(entrant.origin.settings)) for entrant in entrants]
        rows = reduce(np.intersect1d, (_unseen_rows(*own, config) for own in tests))
        current, candidate = (_result(*own, rows) for own in tests)
    except (FedweaveError, OSError) as error:
        log.warning("This device cannot compare the two models: %s", error)
        return Compared(name=config.node_name, problem=without_data(error)[:1000])
    return Compared(name=config.node_name, current=current, candidate=candidate, rows=len(rows))


def _read_test(settings: str, instruction: Instruction | None, config: NodeConfig) -> _Test:
    # An earlier list of classes must not refuse today's labels.
    held = held_samples(
        Settings.parse(json.loads(settings) | {"classes": None}), config, instruction
    )
    table = held.table
    test = np.flatnonzero(np.array(table.splits) == "test")
    return _Test(
        extract_features(table, test.tolist(), models_dir=config.models_dir, strict=False),
        np.array(table.labels)[test],
        np.array(table.source_rows or range(len(table)))[test],
        held.groups[test],
    )


def _unseen_rows(entrant: Entrant, test: _Test, config: NodeConfig) -> np.ndarray:
    """A model that has learned from one sample of a person or a recording knows the others."""
    if not (notes := read_notes(config, entrant.origin.run)):
        return test.rows
    digests = content_digests(test.features.digests, entrant.origin.spec.sensors)
    return test.rows[~np.isin(test.groups, test.groups[np.isin(digests, notes.learned)])]


def _result(entrant: Entrant, test: _Test, rows: np.ndarray) -> Result:
    spec, chosen = entrant.origin.spec, np.isin(test.rows, rows)
    raw, present = (own[chosen] for own in side_by_side(test.features, spec))
    predictions = np.full(len(raw), "", object)
    if (usable := present.any(1)).any():
        classifier = Classifier(spec, entrant.start)
        logits = classifier.logits(entrant.models, classifier.encode(raw[usable], present[usable]))
        predictions[usable] = np.array(spec.classes, object)[logits.argmax(1)]
    keys = list(map(cache(class_key(spec.classes)), (*test.labels[chosen].tolist(), *predictions)))
    names, numbers = np.unique(keys, return_inverse=True)
    counts = tally(numbers[: len(raw)], numbers[len(raw) :], len(names))
    return Result(**score(counts)._asdict())
