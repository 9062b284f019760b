"""Take each of a private run's sums once, and keep it."""

import secrets
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedweave_core.errors import RunError
from fedweave_core.protocol.messages.noisy import NOISY, NoisySum, SumHits
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.packet import Packet
from fedweave_core.protocol.privacy.noise import LEVELS, Noise
from fedweave_core.score_text import named
from server_app.checkpoints import Checkpoints
from server_app.privacy.budget import STEPS, Plan, check_fleet_size, fewest_arrivals, shares_of
from server_app.sums.summation import ATTEMPTS, Summation, Summed, Wanted

_ABANDONED = "noisy-abandoned"
_FIRST = next(iter(STEPS))


@dataclass(frozen=True)
class NoisyTotal:
    """By modality, the pieces that its request lists."""

    pieces: list[list[np.ndarray]]
    deviation: float  # of each entry's noise
    devices: frozenset[str]


def stored_spec(checkpoints: Checkpoints) -> ModelSpec | None:
    """Of a run that has taken a sum."""
    stored = checkpoints.load_part(f"noisy-{_FIRST}")
    return ModelSpec.model_validate(stored.header["blueprint"]) if stored else None


class NoisySums:
    """A resumed run reads the totals that it has, since asking again would spend them again."""

    def __init__(self, summation: Summation, checkpoints: Checkpoints, plan: Plan) -> None:
        self.summation, self.fleet = summation, summation.fleet
        self.checkpoints, self.plan = checkpoints, plan
        stored = checkpoints.load_part(_ABANDONED)
        self._abandoned: list[str] = stored.header["attempts"] if stored else []
        self._failures: Counter[int] = Counter()

    def total(self, step: str, kind: type[NoisySum], **fields: Any) -> NoisyTotal:
        request = kind(
            **self.fleet.data_fields,
            **fields,
            noise=Noise(rho=self.plan.cost(step), shares=1),
            remaining=self.plan.remaining(step),
            attempt="",
            abandoned=[],
        )
        if not (stored := self.checkpoints.load_part(f"noisy-{step}")):
            self.checkpoints.save_part(f"noisy-{step}", stored := self._insist(step, request))
        pieces, header = request.pieces(stored.arrays["total"]), stored.header
        return NoisyTotal(pieces, header["deviation"], frozenset(header["devices"]))

    def _insist(self, step: str, request: NoisySum) -> Packet:
        """A node is left out of the run's sums once it has failed twice."""
        fleet, topic = self.fleet, f"noisy/{step}"
        for _ in range(ATTEMPTS):
            self._check_unspent(topic)
            fleet.requests.idle_nodes()
            fleet.settle()
            self.summation.disclosures.note_devices(fleet.devices)
            without = {node for node, count in self._failures.items() if count > 1}
            nodes = fleet.requests.ready.keys() - without
            devices = frozenset(name for node in nodes for name in fleet.hosted.get(node, ()))
            if len(devices) < max(fleet.settings.quorum * len(fleet.devices), 1 + self._masks):
                break
            if step == _FIRST:
                check_fleet_size(self.plan, fleet.settings, fleet.spec, len(devices))
            noise = Noise(rho=self.plan.cost(step), shares=shares_of(len(devices)))
            request = request.model_copy(update={"noise": noise})
            if total := self._attempt(request, topic, devices, without):
                summed = sorted(total.devices or devices)
                header = {
                    "blueprint": fleet.spec.model_dump(mode="json"),
                    "deviation": noise.deviation(len(total.values), len(summed)),
                    "devices": summed,
                }
                return Packet(header, {"total": total.values / LEVELS})
        raise RunError(
            "Too few devices added their share of the noise, so the sum stays masked. Resume the "
            f"run once more of them answer.{self._problems()}"
        )

    def _problems(self) -> str:
        requests, names = self.fleet.requests, defaultdict(list)
        for node in self._failures:
            names[requests.problem_of(node)].append(requests.roster.name_of(node))
        return "".join(f"\n{named(sorted(own))}: {problem}" for problem, own in names.items())

    @property
    def _masks(self) -> bool:
        return not self.summation.alone

    def _attempt(
        self, request: NoisySum, topic: str, devices: frozenset[str], without: set[int]
    ) -> Summed | None:
        disclosures, attempt = self.summation.disclosures, secrets.token_hex(8)
        request = request.model_copy(update={"attempt": attempt, "abandoned": self._abandoned})
        if not self._masks:  # even a reply that seems lost may have arrived
            disclosures.record(topic, devices)
            disclosures.save()
        # A simulation's node may host no device, and still hold test samples.
        everywhere = isinstance(request, SumHits) and self.fleet.hosting.dependable
        wanted = Wanted(
            request.slot(), None if everywhere else devices, topic, fewest_arrivals(len(devices))
        )
        outcome = self.summation.take(request, [wanted], quorum=1, without=without)
        self._failures.update(outcome.silent)
        if NOISY in outcome.totals:
            return outcome.totals[NOISY]
        self._check_unspent(topic)
        self._abandoned = [*self._abandoned, attempt]
        self.checkpoints.save_part(_ABANDONED, Packet({"attempts": self._abandoned}))
        return None

    def _check_unspent(self, topic: str) -> None:
        if self.summation.disclosures.has(topic):
            raise RunError(
                "A sum broke off after its unmasking had begun, or its total is lost. It counts "
                "as spent, and taking it again would pass `privacy-epsilon`. Start a new run, "
                f"with another --out or with `fedweave deploy refresh`.{self._problems()}"
            )
