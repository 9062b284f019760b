"""One round's request to the devices, and the totals that come of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from flwr.app import Message, MetricRecord, RecordDict

from fedweave_core.metrics import Score, score
from fedweave_core.protocol.messages.probe import Probe
from fedweave_core.protocol.messages.train import HARM, HIT_FIELDS, HITS, LOSS, TALLIES, Team, Train
from fedweave_core.protocol.start import ADDED, Blend
from fedweave_core.stored.model_file import StoredModel
from models.blending import BLENDS
from server_app.light import Vetoes
from server_app.nodes.fleet import Fleet, device_id
from server_app.nodes.traffic import array_bytes
from server_app.selection import Candidate, Validated
from server_app.sums.disclosures import ROUND_TOPIC
from server_app.sums.summation import Summation, Summed, Wanted
from server_app.teams import Pooling, form_teams
from strategies.records import SAMPLES, WEIGHTS
from strategies.totals import Total

MIN_FOR_SQUARES = 3  # devices; a sum and a sum of squares of two numbers give both away


@dataclass(frozen=True)
class RoundResult:
    """What a round brought."""

    totals: list[Total]
    loss: float | None
    validated: list[Validated]  # the round's model, and then the best so far; none if that failed
    blend: Blend  # that suits the round's model best, and is in its score
    vetoed: bool  # whether a light device would lose by the round's model, even in that blend
    best_vetoed: bool

    @property
    def devices(self) -> int:
        return len({device for total in self.totals for device in total.samples})


@dataclass(frozen=True)
class Training:
    """Validation of a round's models rides on its training request."""

    summation: Summation
    layout: Mapping[str, slice]
    pooling: Pooling
    limit: float  # of an update's length
    least: int  # devices in a sum of updates
    alone: bool  # whether the network trains by itself, to be blended with the start
    vetoes: Vetoes | None  # None where light devices have no say

    def run(
        self,
        number: int,
        model: StoredModel,
        messages: Sequence[Message],
        *,
        validate: bool,
        average: dict[str, np.ndarray],
        best: Candidate | None,
    ) -> RoundResult:
        """Do what a strategy's `messages` ask. With `validate`, score `model` and `best` too."""
        fleet = self.summation.fleet
        origins = sorted(_origins(messages, model.models).items())
        jobs = {fleet.names[device]: origin for device, origin in origins}
        cohort, size = {n: fleet.devices[n] for n in jobs}, len(next(iter(model.models.values())))
        plan = form_teams(
            cohort, self.layout, size, self.pooling, self.least if self.summation.hides else 1
        )
        configs = messages[0].content.config_records.values() if messages else []
        request = Train(
            **fleet.data_fields,
            round=number,
            start=model.start,
            models=model.models,
            average=average if validate else {},
            blends=BLENDS if self.alone and number > 1 else [ADDED],
            best=best.model.models if best and validate else {},
            best_blend=best.blend if best else ADDED,
            alone=self.alone,
            jobs=jobs if plan.teams else {},
            teams=plan.teams,
            frozen=plan.frozen,
            limit=self.limit,
            config={key: value for config in configs for key, value in config.items()},
        )
        wanted = [Wanted(LOSS, frozenset(request.jobs), least=1, of_training=True)]
        for team in plan.teams:
            slots = {request.changes(team): self.least}
            if self.pooling.squares:
                slots[team.squares] = MIN_FOR_SQUARES
            topic = f"{ROUND_TOPIC}{number}/{team.section[0]}" if self.least > 1 else ""
            owners = plan.owners[team.name]
            wanted += [
                Wanted(slot, frozenset(team.shares), topic, least, owners, of_training=True)
                for slot, least in slots.items()
            ]
        if validate:
            hits, tallies = request.validation_slots()
            wanted += [
                Wanted(hits, fleet.validators, least=1),
                Wanted(tallies, fleet.validators, "val"),
            ]
            if self.vetoes:
                wanted.append(Wanted(request.harm_slot(), fleet.light, least=1))

        voters = {device.node for device in cohort.values()}
        quorum = 1 if fleet.light and not cohort else None  # the last chance for a veto
        outcome = self.summation.take(request, wanted, quorum=quorum, voters=voters)
        for reply in outcome.replies.values():
            for device in sorted(reply.dropped.keys() & jobs.keys()):
                fleet.requests.drop(device, reply.dropped[device][:200])
        sums = outcome.totals
        samples, loss = sums[LOSS.name].values if LOSS.name in sums else (0, 0)
        validated, tried = _validated(sums, len(request.validated)), len(request.blends)
        vetoed = [False] * len(request.validated)
        if self.vetoes and validate:
            vetoed = self.vetoes.of(sums.get(HARM), request.blends, len(vetoed))
        chosen = min(
            range(tried), key=lambda i: (vetoed[i], validated[i].brier if validated else 0)
        )
        return RoundResult(
            totals=[_total(team, request, sums, fleet) for team in plan.teams if team.name in sums],
            loss=float(loss / samples) if samples else None,
            validated=validated and [validated[chosen], *validated[tried:]],
            blend=request.blends[chosen],
            vetoed=vetoed[chosen],
            best_vetoed=any(vetoed[tried:]),
        )


def probe(
    fleet: Fleet, model: StoredModel, alone: bool, messages: Sequence[Message]
) -> list[Message]:
    """Answer a strategy's own messages with each device's training loss."""
    request = Probe(**fleet.data_fields, start=model.start, models=model.models, alone=alone)
    losses: dict[str, float] = {}
    light = fleet.light
    nodes = [node for node, hosted in fleet.hosted.items() if hosted - light]
    for node, reply in fleet.requests.ask(dict.fromkeys(nodes, request)).items():
        losses |= {name: reply.losses[name] for name in fleet.hosted[node] & reply.losses.keys()}
    fleet.traffic.imagine(losses, down=array_bytes(request))
    replies = []
    for message in messages:
        if (name := fleet.names[message.metadata.dst_node_id]) in losses:
            metrics = MetricRecord(
                {SAMPLES: fleet.devices[name].declared.samples, "loss": losses[name]}
            )
            replies.append(Message(RecordDict({"metrics": metrics}), reply_to=message))
    return replies


def _origins(messages: Sequence[Message], models: Mapping[str, np.ndarray]) -> dict[int, str]:
    """The name of the model that the strategy gave each device."""
    arrays = {
        message.metadata.dst_node_id: next(iter(message.content.array_records.values()))[WEIGHTS]
        for message in messages
    }
    given = {key: array.numpy() for key, array in {id(a): a for a in arrays.values()}.items()}
    names = {
        key: next(name for name in models if np.array_equal(models[name], weights, equal_nan=True))
        for key, weights in given.items()
    }
    return {device: names[id(array)] for device, array in arrays.items()}


def _total(team: Team, request: Train, sums: Mapping[str, Summed], fleet: Fleet) -> Total:
    """The mean weights of the team's devices that are in the sum, and their variance."""
    changes, by_origin = sums[team.name], dict.fromkeys(request.models, 0.0)
    devices = [name for name in team.shares if name in changes.devices]
    whole = sum(team.shares[name] for name in devices)
    for name in devices:
        by_origin[request.jobs[name]] += team.shares[name] / whole
    change, variance = (changes.values / whole).astype(np.float32), None
    mean = change + sum(s * request.models[n][team.where] for n, s in by_origin.items() if s)
    if (squares := sums.get(team.squares.name)) and len(devices) > 1:
        variance = np.maximum((squares.values / whole).astype(np.float32) - change**2, 0)
    samples = {device_id(name): fleet.devices[name].declared.samples for name in devices}
    return Total(team.where, mean, variance, samples)


def _validated(sums: Mapping[str, Summed], count: int) -> list[Validated]:
    """Without counts by class, macro-F1 is known only where one device has all the samples."""
    if not (hits := sums.get(HITS)) or not hits.values[0]:
        return []
    rows = hits.values.reshape(count, HIT_FIELDS).tolist()
    if TALLIES in sums and sums[TALLIES].values.any():
        scores = list(map(score, sums[TALLIES].values.reshape(count, 3, -1)))
    else:
        sole = len(hits.devices) == 1
        scores = [
            Score(round(n), round(right) / n, f1 / n if sole else None) for n, right, f1, *_ in rows
        ]
    # The sums' rounding must not break a tie.
    return [
        Validated(own, round(brier, 3), squares**0.5 / n, round(lone_start - lone) / n)
        for own, (n, *_, lone, lone_start, brier, squares) in zip(scores, rows, strict=True)
    ]
