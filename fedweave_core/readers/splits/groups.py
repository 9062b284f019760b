"""A device's groups: those that it offers to the fleet, or holds out by itself."""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from hashlib import blake2b

from fedweave_core.protocol.split_choice import HELD_OUT, MANY_GROUPS, Offer, OfferedGroup
from fedweave_core.readers.splits.by_hash import (
    MOST_ON_A_SIDE,
    SHARES,
    SmallClasses,
    hold_out,
    stable_hash,
)
from fedweave_core.readers.splits.facts import Facts, places_by
from fedweave_core.samples import Split

Traits = set[tuple[str, str]]  # classes and columns

_FEW_ENOUGH_TO_MISS = 100  # groups; of more, a share by chance has all that is not rare


def make_offer(samples: Sequence[Facts]) -> Offer:
    """What one device says of its samples."""
    sides = {sample.given for sample in samples}
    given = [side for side in HELD_OUT if side in sides]
    training = [sample for sample in samples if sample.given == "train"]
    if len(given) == len(HELD_OUT) or not training:
        return Offer(given=given)
    groups = _by_group(training) if training[0].group else {}
    if not 0 < len(groups) < MANY_GROUPS:
        return Offer(given=given, columns=_columns(training), many_groups=bool(groups))
    # Whether a device that is one group can be spared, only the fleet can tell.
    is_one_group = len({sample.group for sample in samples}) == 1
    kept = set() if is_one_group else reserve({n: traits(own) for n, own in groups.items()})
    offered = {
        _short_id(name, groups): OfferedGroup(
            rows=len({sample.row for sample in own}), columns=_columns(own), spare=name not in kept
        )
        for name, own in groups.items()
    }
    return Offer(given=given, columns=_columns(training), groups=dict(sorted(offered.items())))


def chosen_groups(names: Iterable[str], chosen: Mapping[str, Split], side: Split) -> set[str]:
    """The groups whose ids the fleet has put on `side`."""
    ids = tuple(key for key, own in chosen.items() if own == side)
    return {name for name in set(names) if _full_id(name).startswith(ids)}


def own_share(training: Sequence[Facts], side: Split, small: SmallClasses) -> set[str]:
    """About the side's share of the groups, with every class and column where that is possible."""
    groups = {name: traits(own) for name, own in _by_group(training).items()}
    names, labels = [s.group for s in training], [s.label for s in training]
    columns = {name: {t for t in own if t[0] == "column"} for name, own in groups.items()}
    held = hold_out(names, labels, SHARES[side], side, small=small, keeping=columns)
    if len(groups) > _FEW_ENOUGH_TO_MISS or small != "one":
        return held
    everywhere = Counter(trait for own in groups.values() for trait in own)

    def covered(names: Set[str]) -> Counter[tuple[str, str]]:
        return Counter(trait for name in names for trait in groups[name])

    for name in sorted(groups, key=lambda n: (-len(groups[n]), stable_hash(f"{side}/{n}"))):
        if not groups[name] <= covered(held).keys():
            counts = covered(trial := held | {name})
            needless = [old for old in sorted(held) if all(counts[t] > 1 for t in groups[old])]
            trial -= set(needless[:1])
            fits = len(trial) <= max(len(held), MOST_ON_A_SIDE * len(groups))
            if fits and all(count < everywhere[t] for t, count in covered(trial).items()):
                held = trial
    return held


def traits(samples: Sequence[Facts]) -> Traits:
    return {("class", s.label) for s in samples} | {("column", c) for c in _headings(samples)}


def reserve(groups: Mapping[str, Traits]) -> set[str]:
    """A few groups that have all classes and columns between them, and so must train."""
    kept: set[str] = set()
    covered: Traits = set()
    for name in sorted(groups, key=lambda name: (-len(groups[name]), stable_hash(f"keep/{name}"))):
        if not groups[name] <= covered:
            kept.add(name)
            covered |= groups[name]
    return kept


def _by_group(samples: Sequence[Facts]) -> dict[str, list[Facts]]:
    places = places_by(sample.group for sample in samples)
    return {name: [samples[place] for place in own] for name, own in places.items()}


def _headings(samples: Sequence[Facts]) -> set[str]:
    return set().union(*{sample.columns for sample in samples})


def _columns(samples: Sequence[Facts]) -> list[int]:
    return sorted({zlib.crc32(heading.encode()) % 2**16 for heading in _headings(samples)})


def _full_id(name: str) -> str:
    return blake2b(name.encode(errors="replace"), digest_size=16).hexdigest()


def _short_id(name: str, names: Iterable[str]) -> str:
    """Too short to tell who it is, and still the same after a restart with more data."""
    own, others = _full_id(name), [_full_id(other) for other in names if other != name]
    prefixes = (own[:length] for length in range(len(own) + 1))
    return next(p for p in prefixes if not any(other.startswith(p) for other in others))
