"""The split of release 0.1.0, which its runs keep when they resume. Nothing here may change."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedweave_core.readers.manifest.columns import Whole
from fedweave_core.readers.manifest.contents import Contents
from fedweave_core.readers.names import name_key
from fedweave_core.readers.splits.by_hash import SHARES, carve
from fedweave_core.readers.splits.ends import hold_out_ends
from fedweave_core.readers.splits.facts import Facts, connect
from fedweave_core.samples import SampleTable, Split


def split_table(table: SampleTable) -> SampleTable:
    if "val" in table.splits:
        return table
    units = table.groups or [str(row) for row in range(len(table))]
    return replace(table, splits=carve(table.splits, units, table.labels, "val", SHARES["val"]))


def split_manifest(samples: Sequence[Facts]) -> list[Split | None]:
    splits = [sample.given for sample in samples]
    labels, units = [s.label for s in samples], [s.unit for s in samples]
    groups, dropped = [s.group for s in samples], set()
    for side in [side for side in SHARES if side not in splits]:
        if any(groups):
            splits = carve(splits, groups, labels, side, SHARES[side])
            if side == "test" or side in splits:
                continue
        splits = carve(splits, units, labels, side, SHARES[side])
        if samples[0].span:
            sides = [None if i in dropped and s == "train" else s for i, s in enumerate(splits)]
            hold_out_ends(samples, sides, side)
            dropped |= {index for index, own in enumerate(sides) if not own}
            splits = [own or "train" for own in sides]
    return [None if index in dropped else split for index, split in enumerate(splits)]


def name_units(contents: Contents, cut: Sequence[str], groups: Sequence[str] | None) -> list[str]:
    rows = ["".join(sorted(set(row))) for row in zip(*contents.digests.values(), strict=True)]
    bonds = [rows, *(contents.digests[name] for name in cut)]
    hints = [_distinctive(contents.digests[n], cells) for n, cells in contents.cells.items()]
    if groups:
        hints = [rows]
        bonds = [["" if g else key for g, key in zip(groups, b, strict=True)] for b in bonds]
        bonds.append([group and f"group {name_key(group)}" for group in groups])
    units = connect([*bonds, *hints])
    return units if 2 * max(Counter(units).values()) <= len(units) else connect(bonds)


def _distinctive(digests: list[str], cells: list[Whole]) -> list[str]:
    counts, most = Counter(digests), max(10, len(digests) // 50)
    shortest = {str: 40, np.ndarray: 16}
    return [
        ""
        if counts[digest] > most
        or (isinstance(cell, str | np.ndarray) and len(cell) < shortest[type(cell)])
        else digest
        for digest, cell in zip(digests, cells, strict=True)
    ]
