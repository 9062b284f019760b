"""The split of a private run. A row's side follows from that row alone."""

from collections.abc import Sequence
from dataclasses import replace

from fedweave_core.readers.splits.by_hash import TEST_SHARE, stable_hash
from fedweave_core.samples import SampleTable, Split


def private_sides(given: Sequence[Split] | None, names: Sequence[str]) -> list[Split]:
    """Nothing is chosen by validation, so its samples train. Equal `names` share a side."""
    if given:
        return ["test" if side == "test" else "train" for side in given]
    return ["test" if stable_hash(f"test/{name}") < TEST_SHARE else "train" for name in names]


def split_privately(table: SampleTable) -> SampleTable:
    """A reader's own sides stand. If it names no recordings, each group counts as one."""
    rows = list(map(str, table.source_rows or table.groups or range(len(table))))
    return replace(table, splits=private_sides(table.splits, rows), recordings=rows)
