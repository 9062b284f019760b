"""The one round loop, for every way of running."""

import time
from dataclasses import replace
from typing import Any

from flwr.app import Array, ConfigRecord

from fedweave_core.errors import RunError
from fedweave_core.modality_sets import SHARED
from fedweave_core.progress import log, progress
from fedweave_core.seeds import generator
from models.network import initial_network
from server_app.checkpoints import Progress
from server_app.nodes.device_grid import DeviceGrid
from server_app.nodes.fleet import Fleet
from server_app.run_folder import RunFolder
from server_app.selection import Candidate, Validation, better, overall
from server_app.start.builder import StartBuilder
from server_app.strategy import cohort_size, make_strategy
from server_app.training import Training
from strategies import FedCor
from strategies.msa import SEPARATOR, join_models, split_models
from strategies.records import WEIGHTS, Resumable

CHECKPOINT_SECONDS = 1.0  # faster rounds are simulated, and repeat exactly after a crash
DEFAULT_VALIDATE_EVERY = 5
FULL_DISK_SECONDS = 10.0
MAX_EMPTY_ROUNDS = 10


class Rounds:
    """Owns what `Strategy.start` lacks: seeded sampling, round numbers and checkpoints."""

    def __init__(
        self, fleet: Fleet, folder: RunFolder, builder: StartBuilder, state: Progress
    ) -> None:
        self.fleet, self.folder, self.builder, self.state = fleet, folder, builder, state
        self.settings, self.budget = fleet.settings, state.notes.privacy
        self.training = Training(fleet)
        self.strategy = make_strategy(fleet, initial_network(fleet.spec, 0, residual=False).layout)
        if isinstance(self.strategy, Resumable):
            self.strategy.state = state.strategy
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
                    while not self._save() and last and not self.fleet.hosting.dependable:
                        time.sleep(FULL_DISK_SECONDS)
                advance(1)
        # This comes after the last checkpoint, so that a run made longer equals a long run.
        self.fleet.refresh()
        last_look = self.training.run(self.state.round + 1, self.state.model, [], validate=True)
        self._close_record(last_look.validation)
        self.folder.flush_metrics()
        assert self.state.best
        return self.state.best

    def _train_round(self) -> None:
        state, link, began = self.state, self.fleet.requests.transport, time.perf_counter()
        number, traffic = state.round + 1, (link.bytes_sent, link.bytes_received)
        self.fleet.refresh()
        if renewed := self.builder.renewed(state.model.start):
            state.model = replace(state.model, start=renewed)
            self.fleet.refresh()
        cohort = self._cohort(number)
        validate = bool(renewed) or state.round <= 1 or state.round % self._interval(cohort) == 0

        grid = DeviceGrid(
            cohort,
            lambda probes: self.training.run(number, state.model, probes, probe=True).replies,
        )
        arrays = join_models({n: {WEIGHTS: Array(w)} for n, w in state.model.models.items()})
        messages = list(self.strategy.configure_train(number, arrays, ConfigRecord(), grid))
        result = self.training.run(number, state.model, messages, validate=validate)
        replies = result.replies
        self._close_record(result.validation if validate else None)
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
            "loss": result.loss,
            "seconds": round(time.perf_counter() - began, 4),
            "bytes_down": link.bytes_sent - traffic[0],
            "bytes_up": link.bytes_received - traffic[1],
            "dropped": self.fleet.requests.take_dropped(),
        }
        self._empty_rounds = 0 if replies or not cohort else self._empty_rounds + 1
        if self._empty_rounds >= min(MAX_EMPTY_ROUNDS, self.settings.rounds):
            raise RunError(
                f"No device gave a usable update in {self._empty_rounds} rounds; the warnings "
                "above say why. If the weights hold NaN, lower `learning-rate`."
            )

    def _cohort(self, number: int) -> list[int]:
        available = self.fleet.available
        size = cohort_size(self.settings, len(available))
        if isinstance(self.strategy, FedCor):  # it chooses for itself
            self.strategy.cohort = size
            return available
        if self.budget:
            return self.budget.sample(available)
        chosen = generator(self.settings.seed, "cohort", number).choice(len(available), size, False)
        return [available[index] for index in chosen]

    def _interval(self, cohort: list[int]) -> int:
        """Validation is free on a real fleet whose devices all train, so it happens every round."""
        everyone = (
            len(cohort) == len(self.fleet.available) and self.fleet.policy.validates_full_rounds
        )
        return self.settings.validate_every or (1 if everyone else DEFAULT_VALIDATE_EVERY)

    def _close_record(self, validation: Validation | None) -> None:
        """Finish the previous round's line, now that its model has been out for validation."""
        state, record = self.state, dict(self.state.record)
        if validation is not None:
            challenger = Candidate(state.round, state.model, validation)
            closed_form = state.notes.start == "closed-form"
            # Choosing a round by its validation score would spend privacy.
            state.best = better(
                None if self.budget else state.best, challenger, closed_form=closed_form
            )
            if (score := overall(challenger.validation)).samples:
                record |= {"val_accuracy": score.accuracy, "val_macro_f1": score.macro_f1}
        if state.round:
            self.folder.add_metrics(record)
        else:
            state.notes.start_val_macro_f1 = record.get("val_macro_f1")

    def _note_msa_weights(self, weights: dict[str, Any]) -> None:
        for key, weight in weights.items():
            model, source = key.split(SEPARATOR)
            totals = self.state.notes.msa_weights.setdefault(model, {})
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
