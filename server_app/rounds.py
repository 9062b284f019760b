"""The one round loop, for every way of running."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from flwr.app import Array, ArrayRecord, ConfigRecord, Message

from fedweave_core.errors import RunError
from fedweave_core.modality_sets import SHARED
from fedweave_core.progress import log, progress
from fedweave_core.protocol.policy import UPDATE_LIMIT
from fedweave_core.protocol.start import ADDED
from fedweave_core.seeds import generator
from fedweave_core.stored.model_file import StoredModel
from models.blending import blended, running_average
from models.network import initial_network
from server_app.light import Trainers, Vetoes
from server_app.nodes.device_grid import DeviceGrid
from server_app.opening import Run
from server_app.run_folder import OnRound
from server_app.selection import UNSCORED, Candidate, better, is_hopeless
from server_app.start.familiar import familiar_sensors
from server_app.strategy import as_reply, averaged, cohort_size, make_strategy, pooling_for
from server_app.training import RoundResult, Training, probe
from strategies import FedCor, FedMAC
from strategies.records import SEPARATOR, WEIGHTS, Resumable, join_models, split_models
from strategies.totals import Total

CHECKPOINT_SECONDS = 1.0  # faster rounds are simulated, and repeat exactly after a crash
DEFAULT_VALIDATE_EVERY = 5
FULL_DISK_SECONDS = 10.0
MAX_EMPTY_ROUNDS = 10


class Rounds:
    """Owns what `Strategy.start` lacks: seeded sampling, round numbers and checkpoints."""

    def __init__(self, run: Run, on_round: OnRound | None = None) -> None:
        self._on_round = on_round
        self.run, self.fleet, self.state = run, run.summation.fleet, run.state
        self.settings, self.budget = self.fleet.settings, run.state.notes.privacy
        layout = initial_network(self.fleet.spec, 0, residual=False).layout
        notes = self.state.notes
        if self.state.round == 0:  # only validation can weigh a network against the start
            validates = bool(self.fleet.validators) and not self.budget
            notes.network_alone = self.state.model.start.closed_form and validates
        self.strategy = make_strategy(self.fleet, layout, alone=notes.network_alone)
        if isinstance(self.strategy, Resumable):
            self.strategy.state = self.state.strategy
        # Under differential privacy, no device may decide whether another's update counts.
        limit, least = (self.budget.clip, 1) if self.budget else (UPDATE_LIMIT, 2)
        vetoes = Vetoes() if self.state.model.start.closed_form and not self.budget else None
        pooling, alone = pooling_for(self.settings), notes.network_alone
        self.training = Training(run.summation, layout, pooling, limit, least, alone, vetoes)
        self.trainers = Trainers(run.summation)
        self._last_saved = time.monotonic()
        self._empty_rounds = 0

    def train(self) -> Candidate:
        """Run the remaining rounds, and return the one that validated best."""
        state = self.state
        if not self._has_had_enough():
            self.trainers.wait_for_return()
        if self.fleet.light and not state.model.start.closed_form:
            log.warning("Without a closed-form start, the model learns nothing from light devices.")
        with progress("Training", self.settings.most_rounds, state.round) as advance:
            while not self._finished():
                self._train_round()
                last = self._finished()
                if last or time.monotonic() - self._last_saved >= CHECKPOINT_SECONDS:
                    # Ending now would fail on the same disk, and lose a fleet's unsaved rounds.
                    while not self._save() and last and not self.fleet.hosting.dependable:
                        time.sleep(FULL_DISK_SECONDS)
                advance(1)
        if not self._has_had_enough():
            self._forgo_rounds()
        if self.fleet.light:  # one on a slow link has missed the rounds, and still has its veto
            self.fleet.requests.idle_nodes()
        # This comes after the last checkpoint, so that a run made longer equals a long run.
        self.fleet.refresh()
        self._renew_start()
        self._close_record(self._ask([], validate=True))
        self.run.folder.flush_metrics()
        assert state.best
        if state.best.blend == ADDED:
            return state.best
        return replace(state.best, model=blended(state.best.model, state.best.blend), blend=ADDED)

    def _forgo_rounds(self) -> None:
        state, reason = self.state, self.trainers.shortage
        if not state.round and not state.model.start.closed_form:
            raise RunError(
                f"{reason}, so nothing can train a model with `start: random`. Leave `start` out, "
                "or add devices that are not light."
            )
        outcome = "The best model so far stands" if state.round else "The start is the model"
        log.info("%s. %s.", reason, outcome)

    def _finished(self) -> bool:
        return self._has_had_enough() or bool(self.trainers.shortage)

    def _has_had_enough(self) -> bool:
        state, summation = self.state, self.run.summation
        if state.round >= self.settings.most_rounds:
            return True
        if not self.settings.stops_early:
            return False
        exposed = summation.alone and self.fleet.policy.hides_devices
        if state.model.start.closed_form and (exposed or not self.fleet.validators):
            return True
        return bool(state.best and is_hopeless(state.best, state.notes.idle_validations))

    def _train_round(self) -> None:
        state, link, began = self.state, self.fleet.requests.transport, time.perf_counter()
        number, traffic = state.round + 1, (link.bytes_sent, link.bytes_received)
        self.fleet.refresh(least=2 if self.run.summation.hides else 1)
        self.trainers.wait_for_quorum()
        if self.trainers.shortage:
            return
        renewed = self._renew_start()
        cohort = self._cohort(number)
        validate = renewed or state.round <= 1 or state.round % self._interval(cohort) == 0

        grid = DeviceGrid(cohort, partial(probe, self.fleet, self._tried, self.training.alone))
        arrays = join_models({n: {WEIGHTS: Array(w)} for n, w in state.model.models.items()})
        messages = list(self.strategy.configure_train(number, arrays, ConfigRecord(), grid))
        result = self._ask(messages, validate=validate)
        self._close_record(result if validate else None)
        if result.totals or self.budget:
            self._aggregate(number, result.totals)

        state.round = number
        state.record = {
            "round": number,
            "devices": result.devices,
            "loss": result.loss,
            "seconds": round(time.perf_counter() - began, 4),
            "bytes_down": link.bytes_sent - traffic[0],
            "bytes_up": link.bytes_received - traffic[1],
            "dropped": self.fleet.requests.take_dropped(),
        }
        self._empty_rounds = 0 if result.totals or not cohort else self._empty_rounds + 1
        if self._empty_rounds >= min(MAX_EMPTY_ROUNDS, self.settings.most_rounds):
            if state.model.start.closed_form:
                log.warning(
                    "No usable update came in round %d. The best model so far stands.", number
                )
                return
            raise RunError(
                f"No usable update came in {self._empty_rounds} rounds; the warnings above say "
                "why. If the weights hold NaN, lower `learning-rate`."
            )

    def _ask(self, messages: Sequence[Message], *, validate: bool) -> RoundResult:
        state = self.state
        best = None if self.budget else state.best
        return self.training.run(
            state.round + 1,
            self._tried,
            messages,
            validate=validate,
            average=state.average,
            best=best,
        )

    @property
    def _tried(self) -> StoredModel:
        """The round's model, on a start that has not seen the validation samples."""
        model = self.state.model
        return replace(model, start=self.run.builder.trial_start or model.start)

    def _aggregate(self, number: int, totals: list[Total]) -> None:
        state = self.state
        if isinstance(self.strategy, FedMAC) and not self.budget:
            updated, metrics = self.strategy.aggregate_totals(totals)
            for key in (key for key in metrics if SEPARATOR in key):
                model, source = key.split(SEPARATOR)
                weights = state.notes.msa_weights.setdefault(model, {})
                weights[source] = weights.get(source, 0.0) + metrics[key]  # type: ignore[operator]
        else:
            shared = state.model.models[SHARED]
            if self.budget:  # whatever a strategy makes of the noisy mean stays private
                replies = [as_reply(self.budget.noisy_mean(shared, totals), 1)]
            elif self.training.pooling.singly:
                replies = [as_reply(t.mean, n, d) for t in totals for d, n in t.samples.items()]
            else:
                replies = averaged(shared, totals)
            updated = self.strategy.aggregate_train(number, replies)[0] or ArrayRecord()
        if updated:
            models = {name: model[WEIGHTS].numpy() for name, model in split_models(updated).items()}
            state.model = replace(state.model, models=models)
            if self.training.alone:
                state.average = running_average(state.average, models, number)

    def _renew_start(self) -> bool:
        """Solve the start again if there are totals that it lacks, also after a crash."""
        state, statistics, builder = self.state, self.run.statistics, self.run.builder
        if statistics is None:
            return False
        builder.sum_newcomers(statistics, state.model.start)
        if len(statistics.sums) <= state.notes.sums_in_start:
            return False
        start = builder.renewed(statistics, state.model.start)
        familiar = state.model.familiar | familiar_sensors(self.run.summation, statistics, start)
        renew = partial(replace, start=start, familiar=familiar)
        state.model, state.notes.sums_in_start = renew(state.model), len(statistics.sums)
        if state.best:
            state.best = replace(state.best, model=renew(state.best.model), score=UNSCORED)
        self.fleet.refresh()
        return True

    def _cohort(self, number: int) -> list[int]:
        available = self.fleet.trainers
        size = cohort_size(self.settings, len(available))
        if isinstance(self.strategy, FedCor):  # it chooses for itself
            self.strategy.cohort = size
            return available
        if self.budget:
            return self.budget.sample(available)
        chosen = generator(self.settings.seed, "cohort", number).choice(len(available), size, False)
        return [available[index] for index in chosen]

    def _interval(self, cohort: list[int]) -> int:
        """Validation costs no further trip when all devices train, so then it is every round."""
        everyone = len(cohort) == len(self.fleet.trainers) and not isinstance(self.strategy, FedCor)
        return self.settings.validate_every or (1 if everyone else DEFAULT_VALIDATE_EVERY)

    def _close_record(self, result: RoundResult | None) -> None:
        """Finish the previous round's line, now that its model has been out for validation."""
        state, record = self.state, dict(self.state.record)
        validated = result.validated if result else []
        model = replace(state.model, models=state.average or state.model.models)
        challenger = Candidate(state.round, model)
        if result and validated:
            challenger = replace(challenger, score=validated[0].score, blend=result.blend)
        # Choosing a round by its validation score would spend privacy.
        vetoed = bool(result and result.vetoed)
        if state.best and result and result.best_vetoed:  # by a device that was away before
            state.best, vetoed = state.best.start_only(), vetoed or bool(validated)
        if state.best is None or self.budget or not (self.fleet.validators or vetoed):
            state.best = challenger
        elif result:
            gain = False
            if validated and not vetoed:
                state.best, gain = better(state.best, challenger, *validated)
            state.notes.idle_validations = 0 if gain else state.notes.idle_validations + 1
        if validated:
            record |= {
                "val_accuracy": challenger.score.accuracy,
                "val_macro_f1": challenger.score.macro_f1,
            }
        if state.round:
            self.run.folder.add_metrics(record)
            if self._on_round:
                self._on_round(record)
        else:
            state.notes.start_val_macro_f1 = record.get("val_macro_f1")

    def _save(self) -> bool:
        if isinstance(self.strategy, Resumable):
            self.state.strategy = self.strategy.state
        try:
            self.run.save()
        except OSError as error:
            log.warning(
                "Round %d is not saved in %s: %s. The run goes on, and tries again.",
                self.state.round,
                self.run.folder.path,
                error.strerror,
            )
            return False
        finally:
            self._last_saved = time.monotonic()
        return True
