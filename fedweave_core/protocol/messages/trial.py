"""Try the candidates for the closed-form start on validation samples."""

from typing import Any

import numpy as np

from fedweave_core.protocol.declaration import MAX_SAMPLES
from fedweave_core.protocol.messages.base import DataRequest
from fedweave_core.protocol.record import NdArray, Record, checked_array
from fedweave_core.protocol.scores import check_scores

TEMPERATURES = 2.0 ** np.arange(-6, 5.5, 0.5, dtype=np.float32)


class Candidates(Record):
    """Linear classifiers of the same columns, for the samples that have all their modalities."""

    modalities: list[str]
    columns: NdArray
    weights: NdArray  # columns by candidates by classes
    biases: NdArray  # candidates by classes


class Tried(Record):
    """A row for each candidate, contest after contest."""

    scores: NdArray
    errors: NdArray  # the mean Brier score at each temperature
    weights: NdArray  # per contest, of the samples behind those means


class Trial(DataRequest[Tried]):
    """Logits are (features - centre) @ weights + biases + prior."""

    centre: NdArray
    prior: NdArray
    contests: list[Candidates]

    def read(self, reply: Any) -> Tried:
        tried, count = Tried.model_validate(reply), sum(len(c.biases) for c in self.contests)
        check_scores(tried.scores, count, len(self.prior), self.policy)
        checked_array(tried.errors, "errors", (count, len(TEMPERATURES)), within=(0, 2.001))
        checked_array(tried.weights, "weights", (len(self.contests),), within=(0, MAX_SAMPLES))
        return tried
