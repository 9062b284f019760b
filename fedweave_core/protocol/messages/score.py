"""Score the chosen model on test samples."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fedweave_core.protocol.declaration import MAX_SAMPLES, Count
from fedweave_core.protocol.messages.base import Contribution, SumRequest
from fedweave_core.protocol.messages.train import check_tallies
from fedweave_core.protocol.record import NdArray, checked_array
from fedweave_core.protocol.secure_sum.ring import Slot
from fedweave_core.protocol.start import Start

CONFUSION = "confusion"


class Scored(Contribution):
    """What is counted by class is in the addends. A node's own scores name no class."""

    scores: NdArray  # a `Score` with all that each sample has, and then with each modality set
    unscored: Count  # test samples of classes that the run has never heard of


class ScoreModel(SumRequest[Scored]):
    """A slot for the confusion matrix, and one for the tally of each modality set."""

    reply_type = Scored

    start: Start
    models: dict[str, NdArray]
    sets: dict[str, str]  # each with its veil; "" for none
    left_out: list[str]  # classes that the model lacks. Their test samples count as errors.

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(self.spec.classes + self.left_out))

    def confusion_slot(self) -> Slot:
        return Slot(name=CONFUSION, length=len(self.classes) ** 2, bound=2.0**30, bits=32)

    def set_slot(self, name: str) -> Slot:
        return Slot(name=f"set/{name}", length=3 * len(self.classes), bound=2.0**32)

    def lasting(self) -> Iterable[np.ndarray]:
        return *dict(self.start).values(), *self.models.values()

    def read(self, reply: Any) -> Scored:
        scored = super().read(reply)
        checked_array(scored.scores, "scores", (1 + len(self.sets), 3), within=(0, MAX_SAMPLES))
        if (scored.scores[:, 1:] > 1).any():
            raise ValueError("its scores are above 1")
        return scored

    def check_total(self, name: str, total: np.ndarray) -> None:
        super().check_total(name, total)
        if name != CONFUSION:
            check_tallies(total.reshape(3, -1))
