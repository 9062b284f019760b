"""The counts of the data, how it was read, and what is held out."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median_low

import numpy as np
from rich.console import Console
from rich.table import Table

from fedweave.inspection.channels import channel_table
from fedweave.inspection.tables import text_table
from fedweave_core.modality import Modality, set_name
from fedweave_core.readers import read_samples
from fedweave_core.samples import Cell, MediaFile, SampleTable, Split, Unreadable
from fedweave_core.settings import Settings
from fedweave_core.unreadable import require_mostly_readable

SPLITS: tuple[Split, ...] = ("train", "val", "test")
_LISTED = 20


def inspect_data(
    settings: Settings, *, decode: bool, models_dir: Path | None = None, picture: Path | None = None
) -> None:
    """Print the contents of the data. Raises DataError, last, if a run would stop at it.

    With `decode`, features are extracted into the cache, which finds damaged media too.
    """
    table = read_samples(settings)
    if decode:
        from client_app.data.extraction import extract_features

        features = extract_features(table, models_dir=models_dir, strict=False)
        present, unreadable = features.present, features.unreadable
    else:
        present, unreadable = _look_without_decoding(table)

    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    console.print(f"{len(table)} samples, {len(set(table.labels))} classes. {_fleet(table)}")
    console.print(_modalities(table, present, unreadable))
    for name, modality in table.modalities.items():
        if modality.kind == "signal" and (
            channels := channel_table(name, modality, table.cells[name])
        ):
            console.print(channels)
        for remark in table.remarks.get(name, ()):
            console.print(remark)
    console.print(_classes(table))
    if len(present) > 1:
        console.print(_modality_sets(present))
    console.print()
    for line in _held_out(table, present):
        console.print(line)
    for split in SPLITS:
        held = {label for label, s in zip(table.labels, table.splits, strict=True) if s == split}
        if lacking := sorted(set(table.labels) - held):
            console.print(f"Classes with no {split} sample: {', '.join(lacking):.300}")
    for name, reasons in unreadable.items():
        console.print(f"\nUnreadable in '{name}':")
        for reason in dict.fromkeys(reasons):
            console.print(f"  {reason}")
    if picture:
        from fedweave.inspection.picture import write_picture

        write_picture(table, picture)
        console.print(f"\nWrote {picture}.")
    for name, reasons in unreadable.items():
        require_mostly_readable(name, table.cells[name], reasons)


def _look_without_decoding(
    table: SampleTable,
) -> tuple[dict[str, np.ndarray], dict[str, list[str]]]:
    present, unreadable = {}, {}
    for name, cells in table.cells.items():
        faults = [_fault(cell) for cell in cells]
        present[name] = np.array([cell is not None for cell in cells]) & ~np.array(faults, bool)
        if any(faults):
            unreadable[name] = list(filter(None, faults))
    return present, unreadable


def _fault(cell: Cell) -> str | None:
    if isinstance(cell, MediaFile) and not os.path.isfile(cell.path):  # noqa: PTH113 (long names)
        return f"{cell.path}: no such file"
    return cell.reason if isinstance(cell, Unreadable) else None


def _fleet(table: SampleTable) -> str:
    sizes = sorted(Counter(filter(None, table.devices or ())).values())
    if not sizes:
        return "The data names no devices, so a run simulates them."
    return (
        f"{len(sizes)} devices hold {sizes[0]} to {sizes[-1]} samples (median {median_low(sizes)})."
    )


def _held_out(table: SampleTable, present: dict[str, np.ndarray]) -> Iterator[str]:
    """What validation and test have to themselves, and which modalities they lack."""
    for split in (split for split in SPLITS if split in table.held_out):
        kind, rows = table.held_out[split], np.flatnonzero(np.array(table.splits) == split)
        origin = "held out by fedweave" if split in table.carved else "as given"
        line = f"{split}: {origin}"
        if names := {"groups": table.groups, "devices": table.devices}.get(kind):
            line += f", whole {kind}: {', '.join(sorted({names[row] for row in rows})):.300}"
        elif kind != "given":
            line += ", whole recordings" if kind == "recordings" else ", rows or ends of recordings"
        if lacking := [name for name, has in present.items() if has.any() and not has[rows].any()]:
            line += f". It has no {', '.join(lacking)}"
        yield f"{line}."
    if table.dropped_copies:
        yield f"Held-out rows left out as copies of another split's: {table.dropped_copies}."


def _modalities(
    table: SampleTable, present: dict[str, np.ndarray], unreadable: dict[str, list[str]]
) -> Table:
    rows = []
    for name, modality in table.modalities.items():
        good, bad = int(present[name].sum()), len(unreadable.get(name, ()))
        rows.append((name, good, len(table) - good - bad, bad, _shape(modality, table.cells[name])))
    return text_table(("modality", "present", "missing", "unreadable", "holds"), rows)


def _shape(modality: Modality, cells: list[Cell]) -> str:
    facts: list[str] = [modality.kind]
    if lengths := sorted({len(cell) for cell in cells if isinstance(cell, np.ndarray | str)}):
        unit = {"signal": "steps", "text": "characters"}.get(modality.kind, "numbers")
        span = f"{lengths[0]} to {lengths[-1]}" if len(lengths) > 1 else lengths[0]
        facts.append(f"{span} {unit}")
    if modality.rate:
        facts.append(f"{modality.rate:g} Hz")
    if modality.channels:
        facts.append(f"channels {' '.join(modality.channels):.200}")
    return ", ".join(facts)


def _classes(table: SampleTable) -> Table:
    counts = Counter(zip(table.labels, table.splits, strict=True))
    rows = [(label, *(counts[label, s] for s in SPLITS)) for label in sorted(set(table.labels))]
    return text_table(("class", *SPLITS), [*rows, ("all", *map(table.splits.count, SPLITS))])


def _modality_sets(present: dict[str, np.ndarray]) -> Table:
    masks = Counter(zip(*(column.tolist() for column in present.values()), strict=True))
    rows = [
        (set_name(name for name, has in zip(present, mask, strict=True) if has) or "none", count)
        for mask, count in masks.most_common(_LISTED)
    ]
    return text_table(("modalities together", "samples"), rows)
