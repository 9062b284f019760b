"""From samples to answers, for files and live data alike. It needs neither torch nor pandas."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from client_app.data.extraction import extract_features, make_extractors
from fedweave.prediction.answers import NO_CLASS, Answers, explain
from fedweave.prediction.fitness import unfit_cells
from fedweave_core.features import Features
from fedweave_core.samples import SampleTable
from fedweave_core.stored.model_file import StoredModel
from fedweave_core.stored.personal_file import Personal
from models.classifier import Classifier, side_by_side
from models.extractors import Extractor
from models.familiarity import judge, with_limits
from models.fusion import is_silent
from models.heads.ops import softmax
from models.personal import personal_logits

SAMPLES_AT_ONCE = 2048
WORTH_CACHING = 64  # samples; and only of kinds that are slow to extract


class Predictor:
    """Without `declines`, every sample that can be read gets a class from all its sensors."""

    def __init__(
        self,
        stored: StoredModel,
        models_dir: Path | None = None,
        *,
        personal: Personal | None = None,
        declines: bool = True,
    ) -> None:
        self.stored, self.models_dir = stored, models_dir
        self.personal, self.declines = personal, declines
        self.classes, self.modalities = stored.spec.classes, stored.spec.modalities
        self.sensors = {name: own.modality for name, own in stored.spec.sensors.items()}
        self._classifier = Classifier(stored.spec, stored.start)
        self._has_network = not all(is_silent(stored.spec, w) for w in stored.models.values())
        self._familiar = with_limits(stored.familiar, personal.limits if personal else {})

    @cached_property
    def extractors(self) -> dict[str, Extractor]:
        return make_extractors(self.sensors, self.models_dir)

    def extract(self, table: SampleTable, *, strict: bool = True) -> Features:
        slow = any(own.kind not in ("signal", "vector") for own in self.sensors.values())
        cached = slow and len(table) > WORTH_CACHING
        return extract_features(table, extractors=self.extractors, cached=cached, strict=strict)

    def answers(self, table: SampleTable, *, strict: bool = True) -> Answers:
        """`strict` stops at a column that is mostly unreadable."""
        spec = self.stored.spec
        raw, present = side_by_side(self.extract(table, strict=strict), spec)
        usable, unfit = (
            present.sum(1) > 0,
            unfit_cells(table, spec.sensors) if self.declines else {},
        )
        for row, faults in unfit.items():
            present[row, spec.places_of(faults)] = False
        parts = []
        for first in range(0, len(raw), SAMPLES_AT_ONCE):
            rows = slice(first, first + SAMPLES_AT_ONCE)
            own = {r - first: [*f.values()] for r, f in unfit.items() if first <= r < rows.stop}
            parts.append(self._answers(raw[rows], present[rows], own))
        return replace(Answers.joined(parts), usable=usable)

    def names_of(self, labels: Iterable[int]) -> list[str]:
        return ["" if label == NO_CLASS else self.classes[label] for label in labels]

    def probabilities(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """Class probabilities per sample, none declined, and which samples have any modality."""
        raw, present = side_by_side(features, self.stored.spec)
        return softmax(self.logits(raw, present)), present.sum(1) > 0

    def logits(self, raw: np.ndarray, present: np.ndarray) -> np.ndarray:
        """From features side by side in the model's order, and which modalities a sample has."""
        logits = np.zeros((len(raw), len(self.classes)), np.float32)
        for first in range(0, len(raw), SAMPLES_AT_ONCE):
            rows = slice(first, first + SAMPLES_AT_ONCE)
            if self._has_network:
                encoded = self._classifier.encode(raw[rows], present[rows])
                logits[rows] = self._classifier.logits(self.stored.models, encoded)
            else:
                start = self._classifier.start
                logits[rows] = start.logits(start.opinions(raw[rows], present[rows]), present[rows])
            if self.personal:
                logits[rows] = personal_logits(
                    self.personal, self.stored.spec, logits[rows], raw[rows], present[rows]
                )
        return logits

    def _answers(
        self, raw: np.ndarray, present: np.ndarray, unfit: dict[int, list[str]]
    ) -> Answers:
        judgement = judge(self._familiar, self.stored.spec, raw, present)
        if not self.declines:
            judgement = judgement.overruled()
        sound = present & ~judgement.faulty
        answered = sound.any(1) & ~judgement.far
        probabilities = softmax(self.logits(raw, sound).astype(np.float64))
        probabilities[~answered] = np.nan
        judgement.familiarity[[row for row in unfit if not present[row].any()]] = 0
        reasons = explain(self.modalities, judgement, unfit, answered)
        return Answers(probabilities, judgement.familiarity, reasons, answered)
