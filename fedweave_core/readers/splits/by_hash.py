"""Splits that depend on the data alone: never on the seed, the row order or the machine."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from hashlib import blake2b

from fedweave_core.samples import SampleTable, Split

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.15  # of what the test split leaves


def stable_hash(text: str) -> float:
    """A number in [0, 1) that `text` alone decides."""
    digest = blake2b(text.encode(errors="replace"), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48


def hold_out(units: Sequence[str], labels: Sequence[str], share: float, salt: str) -> set[str]:
    """About `share` of the units, which are named once per sample. No class loses all of its.

    A unit is held out when its hash is below `share`, so new data moves no old sample. Only
    where chance strays far from the share, as it does in a small class, is the count corrected.
    """
    classes_of: dict[str, set[str]] = defaultdict(set)
    for unit, label in zip(units, labels, strict=True):
        classes_of[unit].add(label)
    units_left = Counter(label for classes in classes_of.values() for label in classes)
    strata: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for unit, classes in classes_of.items():
        stratum = next(iter(classes)) if len(classes) == 1 else ""
        strata[stratum].append((stable_hash(f"{salt}/{unit}"), unit))

    held = set()
    for _, stratum_units in sorted(strata.items()):
        expected = share * len(stratum_units)
        by_chance = sum(position < share for position, _ in stratum_units)
        wanted = max(1, round(min(max(by_chance, expected * 0.6), expected * 1.4)))
        for _, unit in sorted(stratum_units):
            if wanted and all(units_left[label] > 1 for label in classes_of[unit]):
                units_left.subtract(classes_of[unit])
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


def with_validation(table: SampleTable) -> SampleTable:
    """`table`, with validation carved from its training groups if its reader named none."""
    if "val" in table.splits:
        return table
    units = table.groups or [str(row) for row in range(len(table))]
    splits = carve(table.splits, units, table.labels, "val", VALIDATION_SHARE)
    return replace(table, splits=splits, carved=table.carved | {"val"})
