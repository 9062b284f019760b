"""The first, small sum: which classes the fleet has, and how its features are scaled."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from fedweave_core.errors import DataError, RunError
from fedweave_core.modality import set_name
from fedweave_core.protocol.messages.census import CLASSES, Census, Selection, read_scale
from fedweave_core.protocol.model_spec import MAX_CLASSES, ModelSpec
from fedweave_core.protocol.moments import mean_and_scale
from fedweave_core.protocol.name_table import read_table
from fedweave_core.protocol.planning import completed, incomplete, joinable
from fedweave_core.protocol.policy import MIN_CLASS_SAMPLES, MIN_SUMMED_SAMPLES, Policy
from fedweave_core.readers.names import Key, label_key
from fedweave_core.settings import Settings
from models.linear_start import Scaling
from server_app.sums.coverage import SamplesBySet
from server_app.sums.summation import Summation, Wanted

ALL, TRAINING = "all", "training"
SCALE_SAMPLES = 5  # a device with fewer cannot tell a fault from its usual values


@dataclass(frozen=True)
class Summable:
    """The sums that enough devices can add to, in one split."""

    held: SamplesBySet
    shared: list[str]  # modalities
    joint: list[str]  # those with real samples, if they can be summed together too

    @classmethod
    def of(cls, held: SamplesBySet, modalities: Sequence[str], spec: ModelSpec) -> Self:
        shared = [
            name
            for name in modalities
            if held.has_enough_real(name) or held.can_be_summed(held.real_or_completed(name))
        ]
        joint = joinable(list(filter(held.has_enough_real, shared)), spec)
        return cls(held, shared, joint if held.can_be_summed(held.having(joint).rows) else [])

    def selections(self) -> dict[str, Selection]:
        """What the census must count. A count over one device would list its classes."""
        held, select = self.held, partial(Selection, splits=[self.held.split])
        selections = {set_name(self.joint): select(having=self.joint)} if self.joint else {}
        for name in self.shared:
            if not held.has_enough_real(name):  # so the completed ones must cover for those
                selections[completed(name)] = select(having=[name], kind="any")
                continue
            selections[name] = select(having=[name])
            if self.joint and held.can_be_summed(held.short_of(self.joint, name)):
                selections[incomplete(name)] = select(having=[name], short_of=self.joint)
            if held.can_be_summed(held.completed[name]):
                selections[completed(name)] = select(having=[name], kind="completed")
        return selections

    def key(self, selection: str) -> str:
        return f"{self.held.split}/{selection}"


@dataclass(frozen=True)
class CensusResult:
    """What the census found. Its counts are exact only while they are small."""

    counts: Mapping[str, Mapping[str, float]]  # by class, then by selection
    scaling: Scaling
    key: Key  # equal for the spellings of a class

    def classes_in(
        self, sums: Summable, classes: Sequence[str], policy: Policy
    ) -> dict[str, list[int]]:
        """By selection, the numbers of the classes that have enough samples for a sum."""
        found = {self.key(name): counts for name, counts in self.counts.items()}
        least = MIN_SUMMED_SAMPLES if policy.hides_devices else 1
        admitted = {
            number: own
            for number, name in enumerate(classes)
            if (own := found.get(self.key(name))) and policy.admits_class(own[ALL], own[TRAINING])
        }
        return {
            name: [number for number, own in admitted.items() if own[sums.key(name)] >= least]
            for name in sums.selections()
        }


def take_census(summation: Summation, sums: Sequence[Summable], *, measure: bool) -> CensusResult:
    """Count the classes for all `sums`, and `measure` the shared modalities of the first."""
    fleet, held = summation.fleet, sums[0].held
    rows = {name: held.real_or_completed(name) for name in sums[0].shared if measure}
    least = {name: _least_samples(own, held) for name, own in rows.items()}
    selections = {
        ALL: Selection(splits=["train", "val", "test"]),
        TRAINING: Selection(splits=[own.held.split for own in sums]),
        **{own.key(name): rule for own in sums for name, rule in own.selections().items()},
    }
    request = Census(**fleet.data_fields, selections=selections, scales=least)
    counted = frozenset(device for own in sums for device in own.held.everything)
    wanted = [Wanted(request.class_slot(), counted, topic=CLASSES)]
    for name, count in least.items():
        devices = frozenset(device for device, own in rows[name].items() if own >= count)
        wanted.append(Wanted(slot := request.scale_slot(name), devices, topic=slot.name))
    totals = summation.insist(request, wanted).totals
    if CLASSES not in totals:
        raise RunError(
            "The fleet's classes could not be summed; the warnings above say why. Resume the run "
            "once two or more devices answer."
        )

    scaling = Scaling.without_data(fleet.spec)
    for name in least:
        if total := totals.get(request.scale_slot(name).name):
            scaling = scaling.standardising(
                fleet.spec,
                name,
                *mean_and_scale(*read_scale(total.values, request.weights_of(name))),
            )
    key = label_key(fleet.settings, fleet.spec.classes)
    by_class = _by_class(totals[CLASSES].values, key)
    counts = {n: dict(zip(selections, c.tolist(), strict=True)) for n, c in by_class.items()}
    return CensusResult(counts, scaling, key)


def choose_classes(census: CensusResult, settings: Settings) -> tuple[list[str], list[str]]:
    """The model's classes, and those that have too few samples to be in the start."""
    policy = Policy.of(settings)
    enough = sorted(
        n for n, own in census.counts.items() if policy.admits_class(own[ALL], own[TRAINING])
    )
    keys = set(map(census.key, enough))
    rare = [n for n in settings.classes or sorted(census.counts) if census.key(n) not in keys]
    if len(enough) < 2 and not settings.classes:
        problem = f"Training needs two or more classes, and the data has {enough or 'none'}"
        if policy.hides_devices and rare:
            problem += f" with {MIN_CLASS_SAMPLES} samples or more. "
            problem += "Add samples, or set `secure-sum: false`"
        raise DataError(f"{problem}.")
    return settings.classes or enough, rare


def with_usual_values(spec: ModelSpec, scaling: Scaling) -> ModelSpec:
    """`spec` with the measured means of its wide tables, which then fill their empty cells."""
    sensors = {
        name: sensor.model_copy(update={"usual": scaling.mean[spec.columns[name]].tolist()})
        for (name, sensor), measured in zip(spec.sensors.items(), scaling.scaled, strict=True)
        if measured and sensor.modality.columns
    }
    return spec.model_copy(update={"sensors": spec.sensors | sensors})


def _least_samples(rows: Mapping[str, int], held: SamplesBySet) -> int:
    """Tiny devices are measured only where the fleet mostly consists of them."""
    larger = {device: count for device, count in rows.items() if count >= SCALE_SAMPLES}
    enough = 2 * sum(larger.values()) >= sum(rows.values()) and held.can_be_summed(larger)
    return SCALE_SAMPLES if enough else 1


def _by_class(total: np.ndarray, key: Key) -> dict[str, np.ndarray]:
    """Spellings of one class are joined, as they are within a manifest."""
    try:
        by_spelling = read_table(total)
    except ValueError:
        by_spelling = None
    spellings: dict[str, list[str]] = defaultdict(list)
    for name in sorted(by_spelling or ()):
        spellings[key(name)].append(name)
    if by_spelling is None or len(spellings) > MAX_CLASSES:
        raise DataError(
            f"The devices have over {MAX_CLASSES:,} different labels between them, or one of them "
            "sent a false sum. Check that `label` holds class names."
        )
    return {
        names[0]: np.sum([by_spelling[n] for n in names], axis=0) for names in spellings.values()
    }
