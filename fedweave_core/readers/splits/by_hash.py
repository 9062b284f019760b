"""Splits that depend on the data alone: never on the seed, the row order or the machine."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence, Set
from hashlib import blake2b
from itertools import chain
from typing import Literal

from fedweave_core.samples import Split

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.15  # of what the test split leaves
SHARES: dict[Split, float] = {"test": TEST_SHARE, "val": VALIDATION_SHARE}
MOST_ON_A_SIDE = 0.37  # where groups are few; two of six uneven ones must fit

# How many units a class gives up if its share is less than half a unit.
SmallClasses = Literal["one", "by chance", "none"]


def stable_hash(text: str) -> float:
    """A number in [0, 1) that `text` alone decides."""
    digest = blake2b(text.encode(errors="replace"), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48


def hold_out(
    units: Sequence[str],
    labels: Sequence[str],
    share: float,
    salt: str,
    *,
    small: SmallClasses = "one",
    keeping: Mapping[str, Set[Hashable]] = {},
) -> set[str]:
    """About `share` of the units, which are named once per sample.

    A unit is held out when its hash is below `share`, so new data moves no old sample. Only
    where chance strays far from the share, as it does in a small class, is the count corrected.
    No class loses all of its units, and neither does anything that `keeping` lists for a unit.
    """
    # Tuples, since a set for each of a million units would keep the garbage collector busy.
    classes_of: dict[str, tuple[str, ...]] = {}
    for unit, label in dict.fromkeys(zip(units, labels, strict=True)):
        classes_of[unit] = (*classes_of.get(unit, ()), label)
    # A device with hardly two units a class would hold out nothing if it kept every class.
    thin = small == "by chance" and len(classes_of) < 2 * len(set(labels))
    needs: dict[str, Collection[Hashable]] = {u: () if thin else c for u, c in classes_of.items()}
    needs |= {unit: {*needs[unit], *kept} for unit, kept in keeping.items() if unit in needs}
    units_left = Counter(chain.from_iterable(needs.values()))
    strata: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for unit, classes in classes_of.items():
        stratum = classes[0] if len(classes) == 1 else ""
        strata[stratum].append((stable_hash(f"{salt}/{unit}"), unit))

    held = set()
    for _, stratum_units in sorted(strata.items()):
        expected = share * len(stratum_units)
        by_chance = sum(position < share for position, _ in stratum_units)
        wanted = max(1, round(min(max(by_chance, expected * 0.6), expected * 1.4)))
        if expected < 0.5 and small != "one":
            wanted = by_chance if small == "by chance" else 0
        for _, unit in sorted(stratum_units):
            if not wanted:
                break
            if all(units_left[need] > 1 for need in needs[unit]):
                units_left.subtract(needs[unit])
                held.add(unit)
                wanted -= 1
    return held


def carve(
    splits: Sequence[Split], units: Sequence[str], labels: Sequence[str], side: Split, share: float
) -> list[Split]:
    """`splits` with about `share` of the training units moved to `side`."""
    training = [row for row, split in enumerate(splits) if split == "train"]
    held = hold_out([units[r] for r in training], [labels[r] for r in training], share, side)
    return [
        side if split == "train" and unit in held else split
        for split, unit in zip(splits, units, strict=True)
    ]


def split_by_hash(units: Sequence[str], labels: Sequence[str]) -> list[Split]:
    """Training, validation and test, with each unit on one side."""
    splits = carve(["train"] * len(units), units, labels, "test", TEST_SHARE)
    return carve(splits, units, labels, "val", VALIDATION_SHARE)


def split_in_proportion(units: Iterable[str], test: float, val: float) -> dict[str, Split]:
    """Exact shares of a fixed list of units, taken in the order of their hashes."""
    ordered = sorted(set(units), key=stable_hash)
    test_end, val_end = round(test * len(ordered)), round((test + val) * len(ordered))
    return {
        unit: "test" if rank < test_end else "val" if rank < val_end else "train"
        for rank, unit in enumerate(ordered)
    }
