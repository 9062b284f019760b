"""What a node derives from its data for one model, and keeps between requests."""

from client_app.data.arrays import SampleArrays, align
from client_app.data.local_data import LocalData
from client_app.learning.evaluation import Evaluator
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.secure_sum import Participant
from fedweave_core.protocol.start import Start
from fedweave_core.samples import Split
from fedweave_core.settings import Settings


class Workbench:
    """A node's samples in the model's terms."""

    def __init__(self, data: LocalData, spec: ModelSpec, settings: Settings) -> None:
        self.data, self.spec, self.settings = data, spec, settings
        self.splits: dict[Split, SampleArrays] = {
            split: align(samples, spec, settings.completion.trust)
            for split, samples in data.splits.items()
        }
        self.participant = Participant()
        self._evaluator: Evaluator | None = None

    def evaluator(self, start: Start) -> Evaluator:
        if not self._evaluator or not start.same_as(self._evaluator.start):
            self._evaluator = Evaluator(self.spec, start, self.splits)
        return self._evaluator
