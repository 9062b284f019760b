"""Which of the offered groups test and validate, so that the fleet gives up a fair share."""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from typing import NamedTuple

from fedweave_core.protocol.split_choice import HELD_OUT, Instruction, Offer, SplitChoice
from fedweave_core.readers.splits.by_hash import MOST_ON_A_SIDE, SHARES, stable_hash
from fedweave_core.samples import Split

MOST_HELD_OUT = 0.45  # on both sides together
USUAL_COLUMN = 0.2  # of the rows have it, so validation cannot do without it
_ANY = -1  # a column that every row has


class _Group(NamedTuple):
    device: str
    id: str
    rows: int
    columns: frozenset[int]
    willing: bool


def choose(offers: Mapping[str, Offer], earlier: SplitChoice | None = None) -> SplitChoice:
    """The same offers give the same choice, in a simulation as on a fleet's server.

    The test groups of an `earlier` choice come first, so that both runs' models can be compared.
    """
    given = {side for offer in offers.values() for side in offer.given}
    carves = [side for side in HELD_OUT if side not in given]
    if len(offers) == 1:
        return SplitChoice(to_all=Instruction(carves=carves, alone=True))
    picker, within = _Picker(offers), True
    if "test" in carves:
        picker.pick("test", earlier)
    if "val" in carves and (trial := deepcopy(picker)).pick("val"):
        picker, within = trial, False
    to_all = Instruction(carves=carves, validates_within=within)
    return SplitChoice(to_all=to_all, groups=picker.sides)


class _Picker:
    """Takes groups out of training, as long as every column still trains on enough devices."""

    def __init__(self, offers: Mapping[str, Offer]) -> None:
        self.sides: dict[str, dict[str, Split]] = {n: {} for n, o in offers.items() if o.groups}
        self._settled = [offer.columns for offer in offers.values() if offer.many_groups]
        single = sum(o.groups[""].spare for o in offers.values() if "" in o.groups)
        personal = 2 * single > len(self.sides) + len(self._settled)  # as phones are
        self._free = [
            _Group(name, key, group.rows, frozenset({_ANY, *group.columns}), group.spare and able)
            for name, offer in sorted(offers.items())
            for able in [personal or len(offer.groups) > 1]
            for key, group in sorted(offer.groups.items())
        ]
        self._total = sum(group.rows for group in self._free)
        self._holders = Counter(c for offer in offers.values() for c in {_ANY, *offer.columns})
        self._groups_with = Counter((g.device, c) for g in self._free for c in g.columns)

    def pick(self, side: Split, earlier: SplitChoice | None = None) -> bool:
        """Hold out the side's share. False if that leaves it too small or too narrow."""
        free = sum(group.rows for group in self._free)
        target = SHARES[side] * free
        limit = min(MOST_ON_A_SIDE * self._total, free - (1 - MOST_HELD_OUT) * self._total)
        by_hash = sorted(self._free, key=lambda g: stable_hash(f"{side}/{g.device}/{g.id}"))
        willing = [group for group in by_hash if group.willing]
        covered = {column for columns in self._settled for column in columns}
        devices: set[str] = set()
        held = 0

        def take(group: _Group) -> None:
            nonlocal held
            if self._release(group, side):
                held += group.rows
                covered.update(group.columns)
                devices.add(group.device)

        def is_spread() -> bool:
            return len(devices) + len(self._settled) >= 2

        for group in willing:
            if earlier and _was_on(side, group, earlier) and held + group.rows <= limit:
                take(group)
        # Classes are unknown here. The group with most rows is the likeliest to have them all.
        for group in sorted(willing, key=lambda g: _merit(g, limit)):
            needed = group.columns - covered - {_ANY} or not (
                is_spread() or group.device in devices
            )
            if needed and held + group.rows <= limit:
                take(group)
        for group in willing:
            if held + group.rows / 2 <= target and held + group.rows <= limit:
                take(group)
        if side == "test" and not self._settled:  # a poor test is better than none
            for group in sorted(by_hash, key=lambda g: (not g.willing, not g.id, g.rows)):
                if not held:
                    take(group)

        rows_with: Counter[int] = Counter()
        for group in self._free:
            rows_with.update(dict.fromkeys(group.columns - {_ANY}, group.rows))
        usual = {column for column, rows in rows_with.items() if rows >= USUAL_COLUMN * free}
        self._free = [group for group in self._free if group.id not in self.sides[group.device]]
        return is_spread() and usual <= covered and (held >= target / 2 or len(self._settled) > 1)

    def _release(self, group: _Group, side: Split) -> bool:
        lost = [c for c in group.columns if self._groups_with[group.device, c] == 1]
        if (
            group.id in self.sides[group.device]
            or (group.id and _ANY in lost)  # only a device that is one group is held out whole
            or any(self._holders[column] <= 2 for column in lost)  # a sum needs two
        ):
            return False
        self._holders.subtract(lost)
        self._groups_with.subtract((group.device, column) for column in group.columns)
        self.sides[group.device][group.id] = side
        return True


def _was_on(side: Split, group: _Group, choice: SplitChoice) -> bool:
    """An id grows or shrinks as the device's other groups come and go."""
    ids = [key for key, own in choice.groups.get(group.device, {}).items() if own == side]
    return any(key.startswith(group.id) or group.id.startswith(key) for key in ids)


def _merit(group: _Group, limit: float) -> tuple[int, bool, int]:
    """Most columns first, and then most rows, short of leaving no room for a second group."""
    large = 2 * group.rows > limit
    return -len(group.columns), large, group.rows if large else -group.rows
