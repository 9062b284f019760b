"""What a node derives from its data for one model, and keeps between requests."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from client_app.abilities import classifier_type
from client_app.data.arrays import SampleArrays, align
from client_app.data.local_data import LocalData
from client_app.learning.evaluation import Evaluator
from client_app.learning.veil import RowWeights, class_weights
from fedweave_core.node_config import NodeConfig
from fedweave_core.progress import log
from fedweave_core.protocol.messages.base import DataRequest, SumRequest
from fedweave_core.protocol.policy import Policy
from fedweave_core.protocol.secure_sum.participant import Participant
from fedweave_core.protocol.secure_sum.terms import Addend
from fedweave_core.protocol.start import Start
from fedweave_core.samples import Split
from fedweave_core.settings import Settings
from models.classifier import Classifier


class Workbench:
    """A node's samples in the terms of the model that a request names."""

    def __init__(
        self,
        data: LocalData,
        request: DataRequest[Any],
        settings: Settings,
        config: NodeConfig,
        summer: Participant,
        row_weights: RowWeights,
    ) -> None:
        self.data, self.spec, self.panel = data, request.spec, request.panel
        self.settings, self.config, self.policy = settings, config, Policy.of(settings)
        self._summer, self.row_weights = summer, row_weights
        self._evaluator: Evaluator | None = None

    def serves(self, data: LocalData, request: DataRequest[Any]) -> bool:
        return data is self.data and (request.spec, request.panel) == (self.spec, self.panel)

    @cached_property
    def splits(self) -> dict[Split, SampleArrays]:
        trust = self.settings.completion.trust
        splits = {name: align(own, self.spec, trust) for name, own in self.data.splits.items()}
        if self.panel < 1:
            splits["val"] = splits["val"].select(splits["val"].digests < self.panel * 2.0**64)
        if unknown := splits["train"].unknown:
            log.warning("%d training samples here are of classes that the model lacks.", unknown)
        return splits

    def evaluator(self, start: Start) -> Evaluator:
        if not self._evaluator or not start.same_as(self._evaluator.classifier.start.start):
            self._evaluator = Evaluator(self.classifier(start), self.splits)
        return self._evaluator

    def end_rounds(self) -> None:
        """Free the samples' encoded copies."""
        self._evaluator = None

    def classifier(self, start: Start) -> Classifier:
        return classifier_type(self.config)(self.spec, start)

    def weights(self, samples: SampleArrays, veil: str = "") -> np.ndarray:
        """What each sample counts for in a sum by class."""
        return class_weights(samples, veil) * self.row_weights(samples.digests)

    def slots(self, request: SumRequest[Any]) -> list[str]:
        """The sums that this node is asked to add to."""
        return request.terms.slots_of(self._summer.name)

    def contribute(
        self, request: SumRequest[Any], vectors: Mapping[str, np.ndarray]
    ) -> dict[str, Addend]:
        """Devices with nothing that the model can use add nothing: zeros would hide nobody."""
        if self.settings.is_private:  # but there, noise does, and silence would tell
            return self._summer.contribute(request.terms, vectors)
        devices = self.data.declaration.devices
        needed: list[Split] = (
            ["train"] if all(d.samples for d in devices) else list(self.data.splits)
        )
        idle = self.spec.classes and devices and not any(len(self.splits[s].raw) for s in needed)
        return self._summer.contribute(request.terms, {} if idle else vectors)
