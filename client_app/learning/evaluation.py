"""Predict a node's own samples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from client_app.data.arrays import SampleArrays
from client_app.learning.contests import brier_scores
from fedweave_core.metrics import score, tally
from fedweave_core.protocol.start import Blend
from fedweave_core.samples import Split
from models.classifier import Classifier, Encoded


class Evaluator:
    """Puts each split through the start once, since only the network changes between rounds."""

    def __init__(self, classifier: Classifier, splits: Mapping[Split, SampleArrays]) -> None:
        self.classifier, self.splits = classifier, splits
        self._encoded: dict[Split, Encoded] = {}
        self._validated: list[tuple[Mapping[str, np.ndarray], list[np.ndarray]]] = []

    def encoded(self, split: Split) -> Encoded:
        if split not in self._encoded:
            samples = self.splits[split]
            self._encoded[split] = self.classifier.encode(samples.raw, samples.present)
        return self._encoded[split]

    def validate(
        self, candidates: Sequence[tuple[Mapping[str, np.ndarray], Blend]], weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each, a tally in which samples count by `weights`, and the fields of `HITS`.

        The best network so far was one of the last call's, and costs nothing.
        """
        samples, own = self.encoded("val"), self.splits["val"]
        labels = own.labels
        start, classes = self.classifier.start_logits(samples), len(self.classifier.spec.classes)
        cells = np.unique(np.c_[own.owners, own.groups, labels], axis=0, return_inverse=True)[1]
        start_hits = (start.argmax(1) == labels).astype(float)
        lone = replace(samples, present=_one_modality_each(samples.present, own.digests))
        views = [samples] if (lone.present == samples.present).all() else [samples, lone]
        lone_start = self.classifier.start_logits(lone)
        known, self._validated, tallies, hits = self._validated, [], [], []
        for models, (of_start, of_network) in candidates:
            network = next((z for m, z in self._validated + known if _equal(m, models)), None)
            if network is None:
                network = [
                    self.classifier.network_logits(models, view) if len(labels) else start
                    for view in views
                ]
            self._validated.append((models, network))
            logits = of_start * start + of_network * network[0]
            predictions = logits.argmax(1)
            tallies.append(tally(labels, predictions, classes, weights))
            count, accuracy, macro_f1 = score(tally(labels, predictions, classes))
            lone_logits = of_start * lone_start + of_network * network[-1]
            lone_hits = [(z.argmax(1) == labels).sum() for z in (lone_logits, lone_start)]
            gains = np.bincount(cells, (predictions == labels) - start_hits)
            brier = brier_scores(logits.T[None], labels).sum(dtype=float)
            hits.append(
                (
                    count,
                    count * accuracy,
                    count * (macro_f1 or 0),
                    *lone_hits,
                    brier / 2,
                    gains @ gains,
                )
            )
        return np.array(tallies), np.array(hits)

    def predict(
        self, models: Mapping[str, np.ndarray], split: Split, keep: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which samples have any of the modalities in `keep`, and their labels and predictions."""
        samples = self.splits[split]
        rows = (samples.present if keep is None else samples.present & keep).sum(1) > 0
        if not rows.any():
            return rows, samples.labels[rows], samples.labels[rows]
        predictions = self.classifier.logits(models, self.encoded(split), keep).argmax(1)
        return rows, samples.labels[rows], predictions[rows]


def _one_modality_each(present: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """A sample's content picks which of its modalities it keeps."""
    ranks = digests % np.maximum(present.sum(1), 1).astype(np.uint64)
    return present & (present.cumsum(1) == ranks[:, None].astype(int) + 1)


def _equal(first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]) -> bool:
    return first is second or (
        list(first) == list(second) and all(np.array_equal(first[n], second[n]) for n in first)
    )
