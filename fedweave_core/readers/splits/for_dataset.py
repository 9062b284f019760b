"""Give a reader's table the validation samples that it lacks, or split it by folds."""

from dataclasses import replace
from functools import cache
from itertools import compress

from fedweave_core.protocol.split_choice import Instruction
from fedweave_core.readers.splits import version_1
from fedweave_core.readers.splits.facts import Facts
from fedweave_core.readers.splits.folds import with_owners
from fedweave_core.readers.splits.outcome import split_samples, what_is_held_out
from fedweave_core.readers.splits.private import split_privately
from fedweave_core.samples import SampleTable
from fedweave_core.settings import Settings


def split_table(
    table: SampleTable, settings: Settings, instruction: Instruction | None
) -> SampleTable:
    """Samples with the same source row stay together, as do those of a group."""
    if settings.is_private:
        return split_privately(table)
    if settings.split_version == 1:
        return version_1.split_table(table)
    devices = table.devices
    if settings.folds and devices:
        devices = with_owners(devices, table.groups)
    units = list(map(str, table.source_rows or range(len(table))))
    groups = [g or u for g, u in zip(table.groups, units, strict=True)] if table.groups else None
    filled = [[cell is not None for cell in table.cells[name]] for name in table.modalities]
    named = cache(lambda has: frozenset(compress(table.modalities, has)))
    columns = list(map(named, zip(*filled, strict=True))) or [frozenset()] * len(table)
    samples = [
        Facts(row, label, split, units[row], groups[row] if groups else "", columns[row])
        for row, (label, split) in enumerate(zip(table.labels, table.splits, strict=True))
    ]
    outcome = split_samples(samples, devices, settings, instruction)
    # Some readers make each sample a group, or nearly so. Those are no people.
    real_groups = groups if groups and 2 * len(set(groups)) <= len(groups) else None
    recordings = units if table.source_rows else None
    table = replace(
        table,
        splits=[side or "train" for side in outcome.sides],
        devices=devices,
        groups=groups or recordings,
        carved=outcome.carved,
        grouping="groups" if real_groups else "recordings" if recordings else "rows",
        offer=outcome.offer,
    )
    return replace(table, held_out=what_is_held_out(table, real_groups, recordings))
