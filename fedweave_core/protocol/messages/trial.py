"""Try the candidates for the closed-form start on validation samples."""

from dataclasses import dataclass

import numpy as np

from fedweave_core.metrics import score
from fedweave_core.protocol.messages.base import Contribution, SumRequest
from fedweave_core.protocol.record import NdArray, Record
from fedweave_core.protocol.secure_sum.ring import Slot

TEMPERATURES = 2.0 ** np.arange(-6, 5.5, 0.5, dtype=np.float32)


@dataclass(frozen=True)
class Verdict:
    """How a contest's candidates did."""

    samples: float  # their weight
    errors: np.ndarray  # by candidate: 1 - macro-F1, or the mean Brier score at each temperature


class Contest(Record):
    """Linear classifiers of the same columns, for the samples that have all their modalities."""

    modalities: list[str]
    columns: NdArray
    weights: NdArray  # columns by classifiers by classes
    biases: NdArray  # classifiers by classes
    mixes: NdArray  # candidates by classifiers: each candidate's logits are a weighted sum
    by_macro_f1: bool
    lone: bool = False  # one device judges, so it sends nothing that tells classes apart

    @property
    def shape(self) -> tuple[int, ...]:
        """Of what is summed, besides the samples' weight: tallies, or errors."""
        count, classes = len(self.mixes), self.biases.shape[1]
        if not self.by_macro_f1:
            return count, len(TEMPERATURES)
        return (count,) if self.lone else (count, 3, classes)

    def verdict(self, total: np.ndarray) -> Verdict | None:
        """None if no sample was tried."""
        samples, sums = float(total[0]), total[1:].reshape(self.shape)
        if not samples:
            return None
        if self.by_macro_f1 and not self.lone:
            return Verdict(
                samples, 1 - np.array([score(counts).macro_f1 for counts in sums], float)
            )
        return Verdict(samples, sums / samples)


class Trial(SumRequest[Contribution]):
    """A slot for each contest. Logits are (features - centre) @ weights + biases + prior."""

    centre: NdArray
    reach: NdArray  # of each feature around its centre
    prior: NdArray
    contests: list[Contest]
    veils: list[str]  # for each contest; "" for none

    def slot(self, index: int) -> Slot:
        length = 1 + int(np.prod(self.contests[index].shape))
        return Slot(name=str(index), length=length, bound=2.0**36)

    def check_total(self, name: str, total: np.ndarray) -> None:
        super().check_total(name, total)
        if total[1:].max() > 2.001 * total[0]:
            raise ValueError("its samples cannot make such errors")
