"""Apply a personal model. It needs no torch; the ONNX export traces this code with `xp=torch`."""

from collections.abc import Iterable
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.policy import CLIP_DEVIATIONS
from fedweave_core.stored.personal_file import OwnDiscriminant, Personal

# In usual distances from the device's samples: where the personal part begins to fade, and is gone.
FADE_FROM, FADE_TO = 1.5, 3.0
_FAR = 1e30


class OwnOpinion:
    """What an `OwnDiscriminant` makes of some samples."""

    def __init__(
        self, own: OwnDiscriminant, spec: ModelSpec, raw: Any, present: Any, xp: ModuleType = np
    ) -> None:
        if xp is not np:
            own = own.model_copy(update={name: xp.tensor(array) for name, array in own})
        self.own, self.xp, self.present = own, xp, present
        self.scaled = []  # each modality's columns and features
        for columns in spec.columns.values():
            scaled = raw[:, columns] - own.mean[columns]
            scaled *= own.factor[columns]
            self.scaled.append((columns, xp.clip(scaled, -CLIP_DEVIATIONS, CLIP_DEVIATIONS)))

    @cached_property
    def logits(self) -> Any:
        return self._over_present(
            scaled @ self.own.weights[columns] + biases
            for (columns, scaled), biases in zip(self.scaled, self.own.biases, strict=True)
        )

    @cached_property
    def known(self) -> Any:
        """For each sample, the classes that the device has seen with all of its modalities."""
        return ~(self.present[:, :, None] & (self.own.counts == 0)).any(1)

    @cached_property
    def distance(self) -> Any:
        """The mean squared distance to the nearest known class mean, in a class's variances."""

        def squares(columns: slice, scaled: Any) -> Any:
            means, precision = self.own.class_means[columns], self.own.precision[columns][None]
            weighted = scaled * precision
            lengths = (weighted * scaled).sum(1)[:, None] + precision @ (means * means)
            return lengths - 2 * weighted @ means

        total = self._over_present(squares(*modality) for modality in self.scaled)
        width = self._over_present(self.xp.ones_like(total) * s.shape[1] for _, s in self.scaled)
        return self.xp.amin(
            self.xp.where(self.known, total / self.xp.clip(width, 1.0, None), _FAR), 1
        )

    def _over_present(self, by_modality: Iterable[Any]) -> Any:
        """An absent modality may hold anything."""
        return sum(
            self.xp.where(self.present[:, index : index + 1], values, 0)
            for index, values in enumerate(by_modality)
        )


def blended(shared: Any, own: Any, known: Any, share: Any, xp: ModuleType = np) -> Any:
    """Reorder the `known` classes, and keep the best logit among them as it was.

    So any other class is predicted exactly when the shared model predicts it.
    """
    mixed = shared + share * (own - shared)
    before, after = (xp.amax(xp.where(known, logits, -_FAR), 1) for logits in (shared, mixed))
    return xp.where(known, mixed + (before - after)[:, None], shared)


def personal_logits(
    personal: Personal, spec: ModelSpec, shared: Any, raw: Any, present: Any, xp: ModuleType = np
) -> Any:
    """Samples unlike the device's own, such as another person's, are left to the shared model."""
    if not personal.share:
        return shared
    opinion = OwnOpinion(personal.own, spec, raw, present, xp)
    share = personal.share * familiarity(opinion.distance, personal.usual_distance, xp)
    return blended(shared, personal.gain * opinion.logits, opinion.known, share, xp)


def familiarity(distance: Any, usual: float, xp: ModuleType = np) -> Any:
    """A column of numbers from 1, near the device's samples, to 0."""
    ratio = xp.clip(distance, 0.0, FADE_TO * usual) / usual
    return xp.clip((FADE_TO - ratio) / (FADE_TO - FADE_FROM), 0.0, 1.0)[:, None]
