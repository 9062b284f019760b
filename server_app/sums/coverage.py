"""Whose samples a sum would rest on, going by what the devices have declared."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from fedweave_core.modality import set_members
from fedweave_core.protocol.policy import MIN_CLASS_SAMPLES
from fedweave_core.samples import Split
from server_app.nodes.fleet import Fleet


@dataclass(frozen=True)
class Coverage:
    """Some of a split's samples."""

    rows: Mapping[str, int]  # by device
    # Sums by class over different samples could be subtracted. So in all but one of them, devices
    # weigh their classes secretly. This names the weights, and is "" for that one.
    veil: str
    topic: str

    @property
    def devices(self) -> frozenset[str]:
        return frozenset(self.rows)


class SamplesBySet:
    """The samples of one split on some devices, by the set of modalities that they have."""

    def __init__(self, fleet: Fleet, split: Split, devices: Iterable[str] | None = None) -> None:
        self.split, self._hides = split, fleet.policy.hides_devices
        self.by_set: dict[frozenset[str], Counter[str]] = {}
        self.completed: dict[str, Counter[str]] = defaultdict(Counter)  # by modality, then device
        for device in fleet.devices if devices is None else devices:
            declared = fleet.devices[device].declared
            for name, count in declared.completed.items() if split == "train" else ():
                self.completed[name][device] = count
            for name, count in declared.rows.get(split, {}).items():
                if count and (members := set_members(name).intersection(fleet.spec.sensors)):
                    self.by_set.setdefault(members, Counter())[device] += count
        self.everything = self._rows(self.by_set)

    def having(self, modalities: Collection[str] = ()) -> Coverage:
        """The samples that have all of these modalities."""
        return self.cover(self._rows(own for own in self.by_set if own.issuperset(modalities)))

    def real_or_completed(self, modality: str) -> Counter[str]:
        return Counter(self.having([modality]).rows) + self.completed[modality]

    def has_enough_real(self, modality: str) -> bool:
        return self.can_be_summed(self.having([modality]).rows)

    def short_of(self, joint: Collection[str], modality: str) -> Counter[str]:
        """By device, the samples that have `modality`, but not all of `joint`."""
        return self._rows(own for own in self.by_set if modality in own and not own >= set(joint))

    def cover(self, rows: Mapping[str, int], *, exact: bool | None = None) -> Coverage:
        """These samples, veiled unless `exact`, as by default all of the split's samples are."""
        if not self._hides or (dict(rows) == dict(self.everything) if exact is None else exact):
            return Coverage(rows, "", self.split)
        veil = hashlib.sha256(repr(sorted(rows.items())).encode()).hexdigest()[:16]
        return Coverage(rows, veil, f"{self.split}/{veil}")

    def can_be_summed(self, rows: Mapping[str, int]) -> bool:
        """Whether statistics of these samples would be more than those of their largest holder."""
        others = sum(rows.values()) - max(rows.values(), default=0)
        return others >= MIN_CLASS_SAMPLES if self._hides else bool(rows)

    def _rows(self, sets: Iterable[frozenset[str]]) -> Counter[str]:
        rows: Counter[str] = Counter()
        for members in sets:
            rows.update(self.by_set[members])
        return rows
