"""The training samples that a simulation gives to the operator, to fit a filler on."""

from fedweave_core.readers.splits.by_hash import hold_out
from fedweave_core.samples import SampleTable


def held_out_rows(table: SampleTable, share: float) -> list[int]:
    """About `share` of each class's training rows. The data alone decides which."""
    training = [row for row, split in enumerate(table.splits) if split == "train"]
    units = [table.groups[row] if table.groups else str(row) for row in training]
    held = hold_out(units, [table.labels[row] for row in training], share, "completion pairs")
    return [row for row, unit in zip(training, units, strict=True) if unit in held]
