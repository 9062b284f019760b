"""What a node does for each kind of request, once its features are ready."""

from contextlib import nullcontext

import numpy as np

from client_app.data.arrays import Aligned, align
from client_app.data.local_data import Holdings
from client_app.learning.evaluation import report_scores, try_candidates
from client_app.learning.local_sums import local_statistics
from client_app.learning.losses import cross_entropy
from client_app.learning.training import STACK_SIZE, Job, Trainer
from fedweave_core.errors import RunError
from fedweave_core.metrics import confusion, tally
from fedweave_core.modality import set_members
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import Plan
from fedweave_core.protocol.packet import Packet
from fedweave_core.protocol.secure_sum import Participant
from fedweave_core.samples import Split
from fedweave_core.settings import Settings
from models.classifier import Classifier, Encoded
from models.threads import one_thread


class Tasks:
    """Answers from the request alone. What follows from it is kept while it stays the same."""

    def __init__(self, holdings: Holdings, settings: Settings, config: NodeConfig) -> None:
        self.holdings, self.settings = holdings, settings
        self.simulated = config.data is None
        self._numbers = {name: number for number, name in enumerate(holdings.names)}
        self._participant = Participant()
        self._blueprint_text = ""
        self._foundation: dict[str, np.ndarray] = {}
        self._encoded: dict[Split, Encoded] = {}

    def perform(self, request: Packet) -> Packet:
        if request.header["blueprint"] != self._blueprint_text:
            self.spec = ModelSpec.model_validate_json(request.header["blueprint"])
            self.splits: dict[Split, Aligned] = {
                split: align(samples, self.spec, self.settings.completion.trust)
                for split, samples in self.holdings.splits.items()
            }
            self._blueprint_text, self._foundation = request.header["blueprint"], {}
        if foundation := request.under("foundation"):
            self._build_on(foundation)
        tasks = {
            "statistics": self._statistics,
            "try": self._try,
            "train": self._train,
            "probe": self._probe,
            "test": self._test,
        }
        small = 0 < len(request.header.get("jobs", ())) <= STACK_SIZE
        with one_thread() if small else nullcontext():
            return tasks[request.header["kind"]](request)

    def _build_on(self, foundation: dict[str, np.ndarray]) -> None:
        known = self._foundation
        if not known or not all(np.array_equal(known[k], foundation[k]) for k in foundation):
            self.classifier = Classifier(self.spec, foundation)
            self._foundation, self._encoded = foundation, {}

    def _encode(self, split: Split) -> Encoded:
        if split not in self._encoded:
            samples = self.splits[split]
            self._encoded[split] = self.classifier.encode(samples.raw, samples.present)
        return self._encoded[split]

    def _statistics(self, request: Packet) -> Packet:
        if request.header["planned_for"] != self.holdings.declaration.revision:
            return Packet({"error": "its data changed while the sums were taken"})
        plan = Plan.model_validate_json(request.header["plan"])

        def sums() -> np.ndarray:
            return local_statistics(plan, self.splits["train"], self.spec.modalities)

        if request.header["step"]:
            reply = self._participant.respond(Packet(request.header["step"], request.arrays), sums)
            return Packet({"step": reply.header}, reply.arrays)
        if self.settings.secure_sum and not self.simulated:
            raise RunError("The server asked for plain statistics, but `secure-sum` is on.")
        return Packet({}, {"sums": sums()})

    def _try(self, request: Packet) -> Packet:
        tallies, arrays = try_candidates(request, self.splits["val"], self.spec)
        return Packet({}, arrays | report_scores(tallies, simulated=self.simulated))

    def _jobs(self, request: Packet) -> list[Job]:
        rows_of = self.splits["train"].rows_of
        return [
            Job(device, rows_of[self._numbers[device]], model)
            for device, model in request.header["jobs"]
            if self._numbers[device] in rows_of
        ]

    def _train(self, request: Packet) -> Packet:
        models, number = request.under("models"), request.header["round"]
        arrays, devices = {}, []
        if names := request.header["validate"]:
            counts = self._validate({name: models[name] for name in names})
            arrays = report_scores([counts], simulated=self.simulated)
        if jobs := self._jobs(request):
            own = self.splits["train"]
            trainer = Trainer(
                self.classifier, self._encode("train"), own.labels, own.trust, self.settings
            )
            jobs, arrays["weights"], losses = trainer.train(
                jobs, models, number, request.header["config"]
            )
            devices = [
                (j.device, len(j.rows), x) for j, x in zip(jobs, losses.tolist(), strict=True)
            ]
        return Packet({"round": number, "devices": devices}, arrays)

    def _validate(self, models: dict[str, np.ndarray]) -> np.ndarray:
        """Sensors that the start leaves out are also scored alone, or it could win untrained."""
        covered = self._foundation["covered"]
        views = [None, ~covered] if covered.any() else [None]
        classes = len(self.spec.classes)
        return np.sum([tally(*self._predict(models, "val", v), classes) for v in views], axis=0)

    def _probe(self, request: Packet) -> Packet:
        """Each device's training loss under the one model that was sent."""
        logits = self.classifier.logits(request.under("models"), self._encode("train"))
        targets = np.eye(logits.shape[1], dtype=np.float32)[self.splits["train"].labels]
        losses = cross_entropy(logits, self.classifier.tensor(targets)).cpu().numpy()
        devices = [
            (j.device, len(j.rows), float(losses[j.rows].mean())) for j in self._jobs(request)
        ]
        return Packet({"round": request.header["round"], "devices": devices})

    def _test(self, request: Packet) -> Packet:
        models = {name: request.arrays[f"models/{name}"] for name in request.header["models"]}
        classes, names = len(self.spec.classes), np.array(self.spec.modalities)
        outcome = self._predict(models, "test")
        tallies = [tally(*outcome, classes)]
        for name in request.header["sets"]:
            keep = np.isin(names, list(set_members(name)))
            owned = self.simulated or self.splits["test"].present[:, keep].any(0).all()
            tallies.append(tally(*self._predict(models, "test", keep & owned), classes))
        arrays = report_scores(tallies, simulated=self.simulated)
        if self.simulated:
            arrays["confusion"] = confusion(*outcome, classes)
        return Packet({}, arrays)

    def _predict(
        self, models: dict[str, np.ndarray], split: Split, keep: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Labels and predictions for the samples that have any of the modalities in `keep`."""
        samples = self.splits[split]
        rows = (samples.present if keep is None else samples.present & keep).any(1)
        if not rows.any():
            return samples.labels[rows], samples.labels[rows]
        predictions = self.classifier.logits(models, self._encode(split), keep).argmax(1)
        return samples.labels[rows], predictions.cpu().numpy()[rows]
