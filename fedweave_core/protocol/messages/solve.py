"""Ask a sensor's only owner to solve the start for it, and to send just the classifiers."""

from typing import Any

from fedweave_core.modality import set_members
from fedweave_core.protocol.messages.base import DataRequest
from fedweave_core.protocol.record import NdArray, Record, checked_array
from fedweave_core.samples import Split

_LARGEST = 1e30


class OwnClassifier(Record):
    """logits = (features - centre) @ weights + bias."""

    weights: NdArray
    bias: NdArray


class Solved(Record):
    """A modality with too few samples has no classifier."""

    singles: dict[str, OwnClassifier]  # by modality, without a class prior
    sets: dict[str, OwnClassifier]  # by modality set, with it


class SolveAlone(DataRequest[Solved]):
    """A device solves together all the modalities that it is asked for."""

    owners: dict[str, list[str]]  # devices, and their modalities
    centre: NdArray
    splits: list[Split]  # to solve from. The choices are always made without validation samples.

    def read(self, reply: Any) -> Solved:
        solved, classes = Solved.model_validate(reply), len(self.spec.classes)
        asked = {name for modalities in self.owners.values() for name in modalities}
        if not solved.singles.keys() <= asked:
            raise ValueError("it solved for a modality that it was not asked for")
        for name, own in (*solved.singles.items(), *solved.sets.items()):
            if not (members := set_members(name)) <= solved.singles.keys():
                raise ValueError("it solved for a set, but not for its modalities")
            shape, within = (len(self.spec.columns_of(members)), classes), (-_LARGEST, _LARGEST)
            checked_array(own.weights, "weights", shape, dtype="float32", within=within)
            checked_array(own.bias, "biases", (classes,), dtype="float32", within=within)
        return solved
