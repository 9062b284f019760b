"""The one round loop, for every way of running."""

import math
import time
import zlib
from dataclasses import asdict, replace
from typing import Any

from flwr.app import Array, ConfigRecord

from fedweave_core.errors import RunError
from fedweave_core.modality_sets import SHARED
from fedweave_core.progress import log, progress
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.seeds import generator
from fedweave_core.stored.model_file import StoredModel
from models.network import initial_network
from server_app.checkpoints import Progress
from server_app.nodes.device_grid import WEIGHTS, DeviceGrid
from server_app.nodes.requests import Fleet
from server_app.privacy import Budget
from server_app.run_folder import RunFolder
from server_app.selection import Candidate, better, overall
from server_app.start.builder import Groundwork
from server_app.strategy import cohort_size, make_strategy
from strategies import FedCor
from strategies.msa import SEPARATOR, join_models, split_models
from strategies.records import Resumable

CHECKPOINT_SECONDS = 1.0  # faster rounds are simulated, and repeat exactly after a crash
DEFAULT_VALIDATE_EVERY = 5
FULL_DISK_SECONDS = 10.0
MAX_EMPTY_ROUNDS = 10


class Rounds:
    """Owns what `Strategy.start` lacks: seeded sampling, round numbers and checkpoints."""

    def __init__(self, fleet: Fleet, folder: RunFolder) -> None:
        self.fleet, self.folder, self.settings = fleet, folder, fleet.settings
        saved = folder.checkpoints.load()
        self.groundwork = Groundwork(fleet, folder.checkpoints)
        earlier = saved.model if saved else self.groundwork.statistics
        spec = fleet.assemble(earlier.spec if earlier else None)
        self.grid = DeviceGrid(fleet)
        self.grid.update_roster()
        layout = initial_network(spec, 0, residual=False).layout
        self.strategy = make_strategy(self.settings, layout, self.grid)
        log.info(
            "%d devices, %d classes, modalities: %s.",
            len(self.grid.available),
            len(spec.classes),
            ", ".join(spec.modalities),
        )
        self.state = self._resume(saved) if saved else self._begin(spec)
        privacy = self.state.notes["privacy"]
        self.budget = Budget(**privacy) if privacy else None
        self._last_saved = time.monotonic()
        self._empty_rounds = 0

    def train(self) -> Candidate:
        """Run the remaining rounds, and return the one that validated best."""
        with progress("Training", self.settings.rounds, self.state.round) as advance:
            while self.state.round < self.settings.rounds:
                self._train_round()
                last = self.state.round == self.settings.rounds
                if last or time.monotonic() - self._last_saved >= CHECKPOINT_SECONDS:
                    # Ending now would fail on the same disk, and lose a fleet's unsaved rounds.
                    while not self._save() and last and not self.fleet.simulated:
                        time.sleep(FULL_DISK_SECONDS)
                advance(1)
        # This comes after the last checkpoint, so that a run made longer equals a long run.
        self._refresh_fleet()
        self.grid.begin_round(
            self.state.round + 1, self.state.model.foundation, self.state.model.models
        )
        self.grid.send_and_receive([])
        self._close_record(validated=True)
        self.folder.flush_metrics()
        assert self.state.best
        return self.state.best

    def _begin(self, spec: ModelSpec) -> Progress:
        budget, devices = None, len(self.grid.available)
        if self.settings.privacy_epsilon:
            budget = Budget.calibrate(self.settings, devices, cohort_size(self.settings, devices))
        foundation = self.groundwork.lay(budget)
        closed_form = bool(foundation["covered"].any())
        network = initial_network(spec, self.settings.seed, residual=closed_form)
        model = StoredModel(spec, foundation, {SHARED: network.flatten()})
        notes = {
            "start": "closed-form" if closed_form else "random",
            "data": self._data_digest(),
            "privacy": budget and asdict(budget),
        }
        return Progress(0, model, {}, None, {}, notes)

    def _resume(self, saved: Progress) -> Progress:
        (devices, magnitude), (now, magnitude_now) = saved.notes["data"], self._data_digest()
        if devices != now or not math.isclose(magnitude, magnitude_now, rel_tol=1e-5):
            raise RunError(
                f"The data has changed since the run in {self.folder.path} began. "
                "Restore it, or start a new run with another --out."
            )
        log.info("Resuming after round %d.", saved.round)
        if isinstance(self.strategy, Resumable):
            self.strategy.state = saved.strategy
        self.folder.rewind_metrics(max(saved.round - 1, 0))
        return saved

    def _data_digest(self) -> tuple[int, float]:
        """What a simulation's devices hold. A real fleet's data may change."""
        devices = sorted(self.grid.devices.items()) if self.fleet.simulated else []
        checksum = zlib.crc32(repr([device.model_dump() for _, device in devices]).encode())
        return checksum, sum(node.magnitude for node in self.fleet.declarations.values())

    def _refresh_fleet(self) -> None:
        self.fleet.wait_for_nodes()
        self.grid.update_roster()

    def _train_round(self) -> None:
        state, link, began = self.state, self.fleet.link, time.perf_counter()
        number, traffic = state.round + 1, (link.bytes_sent, link.bytes_received)
        self._refresh_fleet()
        foundation = self.groundwork.renew(state.model.foundation)
        renewed = foundation is not state.model.foundation
        state.model = replace(state.model, foundation=foundation)
        self.grid.update_roster()
        self.grid.visible = self._cohort(number)
        validate = renewed or state.round <= 1 or state.round % self._validate_every() == 0
        self.grid.begin_round(number, foundation, state.model.models if validate else None)

        arrays = join_models({n: {WEIGHTS: Array(w)} for n, w in state.model.models.items()})
        messages = self.strategy.configure_train(number, arrays, ConfigRecord(), self.grid)
        replies = self.grid.send_and_receive(messages)
        self._close_record(validated=validate)
        merged = (
            [self.budget.merge(state.model.models[SHARED], replies)] if self.budget else replies
        )
        updated, metrics = self.strategy.aggregate_train(number, merged)
        if updated is not None:
            models = {name: model[WEIGHTS].numpy() for name, model in split_models(updated).items()}
            state.model = replace(state.model, models=models)
        self._note_msa_weights({k: v for k, v in (metrics or {}).items() if SEPARATOR in k})

        state.round = number
        state.record = {
            "round": number,
            "devices": len(replies),
            "loss": None if math.isnan(self.grid.loss) else self.grid.loss,
            "seconds": round(time.perf_counter() - began, 4),
            "bytes_down": link.bytes_sent - traffic[0],
            "bytes_up": link.bytes_received - traffic[1],
            "dropped": self.fleet.dropped,
        }
        self.fleet.dropped = []
        self._empty_rounds = 0 if replies or not self.grid.visible else self._empty_rounds + 1
        if self._empty_rounds >= min(MAX_EMPTY_ROUNDS, self.settings.rounds):
            raise RunError(
                f"No device gave a usable update in {self._empty_rounds} rounds; the warnings "
                "above say why. If the weights hold NaN, lower `learning-rate`."
            )

    def _cohort(self, number: int) -> list[int]:
        available = self.grid.available
        size = cohort_size(self.settings, len(available))
        if isinstance(self.strategy, FedCor):  # it chooses for itself
            self.strategy.cohort = size
            return available
        if self.budget:
            return self.budget.sample(available)
        chosen = generator(self.settings.seed, "cohort", number).choice(len(available), size, False)
        return [available[index] for index in chosen]

    def _validate_every(self) -> int:
        """Validation is free on a real fleet whose devices all train, so it happens every round."""
        everyone = len(self.grid.visible) == len(self.grid.available) and not self.fleet.simulated
        return self.settings.validate_every or (1 if everyone else DEFAULT_VALIDATE_EVERY)

    def _close_record(self, *, validated: bool) -> None:
        """Finish the previous round's line, now that its model has been out for validation."""
        state, record = self.state, dict(self.state.record)
        if validated:
            challenger = Candidate(state.round, state.model, self.grid.validation)
            closed_form = state.notes["start"] == "closed-form"
            # Choosing a round by its validation score would spend privacy.
            state.best = better(
                None if self.budget else state.best, challenger, closed_form=closed_form
            )
            if (score := overall(challenger.validation)).samples:
                record |= {"val_accuracy": score.accuracy, "val_macro_f1": score.macro_f1}
        if state.round:
            self.folder.add_metrics(record)
        else:
            state.notes["start_val_macro_f1"] = record.get("val_macro_f1")

    def _note_msa_weights(self, weights: dict[str, Any]) -> None:
        for key, weight in weights.items():
            model, source = key.split(SEPARATOR)
            totals = self.state.notes.setdefault("msa_weights", {}).setdefault(model, {})
            totals[source] = totals.get(source, 0.0) + weight

    def _save(self) -> bool:
        if isinstance(self.strategy, Resumable):
            self.state.strategy = self.strategy.state
        try:
            self.folder.flush_metrics()
            self.folder.checkpoints.save(self.state)
        except OSError as error:
            log.warning(
                "Round %d is not saved in %s: %s. The run goes on, and tries again.",
                self.state.round,
                self.folder.path,
                error.strerror,
            )
            return False
        finally:
            self._last_saved = time.monotonic()
        return True
