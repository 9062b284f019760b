"""The columns that say whose a row is, on which side it lies, and what stretch it covers."""

import math
from collections.abc import Mapping
from typing import Any

from fedweave_core.errors import DataError, suggest
from fedweave_core.modality import TIMED_KINDS, DateOrder, Modality
from fedweave_core.readers.manifest.sheet import Sheet
from fedweave_core.readers.manifest.windows import UNCUT, Span
from fedweave_core.readers.names import SPLIT_WORDS, heading_key, unify
from fedweave_core.readers.spelling import epoch_unit, parse_number, parse_time
from fedweave_core.samples import Split


def names_under(sheet: Sheet, heading: str) -> list[str] | None:
    """None if the column is absent or empty, or holds the labels."""
    cells = None if heading == heading_key(sheet.label) else sheet.text(heading)
    return unify(cells) if cells and any(cells) else None


def given_splits(sheet: Sheet) -> list[Split] | None:
    words = names_under(sheet, "split")
    for row, word in enumerate(words or ()):
        if word.lower() not in SPLIT_WORDS:
            hint = suggest(word, ("train", "val", "test")) if word else ""
            raise DataError(
                f"{sheet.where(row)}: the split is '{word:.40}', not train, val or test. {hint}"
            )
    return [SPLIT_WORDS[word.lower()] for word in words] if words else None


def named_devices(sheet: Sheet, splits: list[Split] | None) -> list[str] | None:
    devices = names_under(sheet, "device")
    for row, device in enumerate(devices or ()):
        if not device and (not splits or splits[row] == "train"):
            raise DataError(
                f"{sheet.where(row)} names no device. Fill it in, or remove the `device` column. "
                "Only a row whose `split` is val or test may have none."
            )
    return devices


def check_groups(sheet: Sheet, groups: list[str], splits: list[Split]) -> None:
    sides: dict[str, Split] = {}
    for row, (group, split) in enumerate(zip(groups, splits, strict=True)):
        if group and sides.setdefault(group, split) != split:
            raise DataError(
                f"{sheet.where(row)}: the group '{group}' is in both {sides[group]} and {split}. "
                "Keep a group on one side, or remove the `split` or the `group` column."
            )


def spans_of(sheet: Sheet, modalities: Mapping[str, Modality]) -> list[Span]:
    if not any(modality.kind in TIMED_KINDS for modality in modalities.values()):
        return [UNCUT] * len(sheet)
    if sheet.of_logs:  # its clock may start below zero, and a start of 0 would mean its beginning
        stretches = zip(sheet.column("start") or (), sheet.column("end") or (), strict=True)
        return [(start or math.ulp(0), end) for start, end in stretches]
    starts, ends = (sheet.column(h) or [None] * len(sheet) for h in ("start", "end"))
    spans, order = [], next((m.date_order for m in modalities.values() if m.date_order), None)
    for row, (start, end) in enumerate(zip(starts, ends, strict=True)):
        try:
            span = _moment(start, UNCUT[0], order), _moment(end, UNCUT[1], order)
            if not 0 <= span[0] < span[1]:
                raise ValueError
        except ValueError:
            raise DataError(
                f"{sheet.where(row)}: cannot cut from '{start or ''}' to '{end or ''}'. Write "
                "`start` and `end` as in 12.5, 1:02.5 or 2024-05-31 14:00:05, the start first."
            ) from None
        spans.append(span)
    return spans


def _moment(value: Any, default: float, order: DateOrder | None) -> float:
    if value is None or value == "":
        return default
    if ":" in str(value):
        return parse_time(str(value), order)
    number = parse_number(str(value).removesuffix("s"))
    return default if math.isnan(number) else number * (epoch_unit(number) or 1)
