"""Score the chosen model on test samples."""

from typing import Any

from fedweave_core.protocol.declaration import MAX_SAMPLES
from fedweave_core.protocol.messages.base import DataRequest
from fedweave_core.protocol.record import NdArray, Record, checked_array
from fedweave_core.protocol.scores import check_scores
from fedweave_core.protocol.start import Start


class Scored(Record):
    """With all that each sample has, and then with each modality set."""

    scores: NdArray
    confusion: NdArray | None = None


class ScoreModel(DataRequest[Scored]):
    """The last request before delivery."""

    start: Start
    models: dict[str, NdArray]
    sets: list[str]

    def read(self, reply: Any) -> Scored:
        scored, classes = Scored.model_validate(reply), len(self.spec.classes)
        check_scores(scored.scores, 1 + len(self.sets), classes, self.policy)
        if self.policy.shows_class_counts:
            shape = (classes, classes)
            checked_array(scored.confusion, "counts", shape, within=(0, MAX_SAMPLES))
        return scored
