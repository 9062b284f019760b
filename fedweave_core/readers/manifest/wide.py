"""A wide table: a vector modality takes each of its numbers from a column of its own."""

import re
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.modality import Modality
from fedweave_core.progress import log
from fedweave_core.readers.manifest.number_columns import NumberColumn, Numbers
from fedweave_core.readers.manifest.sheet import Sheet, as_text, is_array
from fedweave_core.readers.names import heading_key, name_key, unify

EVERYTHING = "*"
_ID_OR_CLOCK = re.compile(
    r"(?i:|unnamed: \d+|index|row|no\.?|nr\.?|subject|user|participant|session|trial|fold"
    r"|(.*[\W_])?(id|timestamp)|(time|date|datetime)(\W*[(\[].*)?)|.*[a-z](Id|ID)"
)
_NAMED = 8
_NO_MEASUREMENT = "an id, a counter or a clock"


def is_id_or_clock(heading: str) -> bool:
    return bool(_ID_OR_CLOCK.fullmatch(heading))


def with_named_columns(
    sheet: Sheet, modalities: Mapping[str, Modality], numbers: Numbers
) -> dict[str, Modality]:
    """The modalities with their ranges and patterns spelled out, as the model keeps them."""
    named = dict(modalities)
    taken = {
        sheet.find(m.column or name)
        for name, m in modalities.items()
        if not m.columns or any(map(is_array, (sheet.column(name) or ())[:1]))
    }
    for name in sorted(modalities, key=lambda name: EVERYTHING in (modalities[name].columns or ())):
        if not (entries := modalities[name].columns):
            continue
        headings = []
        for entry in entries:
            if entry == EVERYTHING:
                found = _all_others(sheet, name, taken, numbers)
            elif (found := _expand(sheet, entry)) != [entry]:
                listed = {sheet.find(end.strip()) for own in entries for end in own.split("..")}
                found = _unobjectionable(sheet, name, found, numbers, listed)
            headings += found or [entry]
        named[name] = modalities[name].model_copy(update={"columns": list(dict.fromkeys(headings))})
        taken |= set(map(sheet.find, headings))
    return named


def is_offered(sheet: Sheet, name: str, modality: Modality) -> bool:
    """Whether the sheet has any column of the modality."""
    headings = [*(modality.columns or ()), modality.column or name]
    return any(sheet.find(heading) is not None for heading in headings)


def wide_vectors(sheet: Sheet, name: str, headings: list[str], numbers: Numbers) -> list[Any]:
    """A vector for each row, with NaN for its empty cells. None where all of them are empty."""
    whole = sheet.find(name)
    if whole is not None and headings == _numbered(len(headings)):
        table = _whole_vectors(sheet, whole, len(headings))
    elif whole is not None or any(sheet.find(heading) is not None for heading in headings):
        table = np.empty((len(sheet), len(headings)), np.float32)
        for place, heading in enumerate(headings):
            table[:, place] = _numbers_under(sheet, heading, name, numbers).values
    else:
        return [None] * len(sheet)
    empty = np.isnan(table)
    absent = empty.all(1)
    if partly := int((empty.any(1) & ~absent).sum()):
        most = headings[int(empty[~absent].sum(0).argmax())]
        log.info("'%s' has empty cells in %d rows, most of all under '%s'.", name, partly, most)
    return [None if lacks else row for lacks, row in zip(absent.tolist(), table, strict=True)]


def _numbered(count: int) -> list[str]:
    return list(map(str, range(count)))


def _expand(sheet: Sheet, entry: str) -> list[str]:
    """The headings of `first..last` in the table's order, or of `prefix*` in their own."""
    first, dots, last = entry.partition("..")
    if entry in sheet.headings or not (dots or "*" in entry):
        return [entry]
    if dots:
        if sheet.find(first) is None and sheet.find(last) is None:
            return []
        start, stop = sheet.locate(first.strip()), sheet.locate(last.strip())
        if start > stop:
            raise SettingsError(f"In {sheet.name}, '{last}' comes before '{first}'. Swap them.")
        found = sheet.headings[start : stop + 1]
    else:
        pattern = re.compile(".*".join(map(re.escape, re.split(r"\*+", name_key(entry)))))
        found = sorted((h for h in sheet.headings if pattern.fullmatch(name_key(h))), key=_natural)
    return [heading for heading in found if not sheet.is_bookkeeping(heading)]


def _all_others(sheet: Sheet, name: str, taken: Set[int | None], numbers: Numbers) -> list[str]:
    if arrays := [cell for cell in sheet.column(name) or () if is_array(cell)]:
        return _numbered(len(arrays[0]))
    taken = {*taken, sheet.locate(sheet.label), *map(sheet.find, ("device", "split", "group"))}
    others = [(n, heading) for n, heading in enumerate(sheet.headings) if n not in taken]
    labels = _Labels(sheet)

    def objection(number: int, heading: str) -> str:
        if sheet.is_bookkeeping(heading):
            return "a name that manifests reserve"
        if (column := numbers(number)) is None:
            return "not numbers"
        # In a table that is sorted by class, even the row's number gives the answer away.
        return _NO_MEASUREMENT if column.is_counter else labels.objection(heading, column)

    return sorted(_kept(sheet, name, [(h, objection(n, h)) for n, h in others]), key=_natural)


def _unobjectionable(
    sheet: Sheet, name: str, headings: list[str], numbers: Numbers, listed: Set[int | None]
) -> list[str]:
    """A range or a pattern may take in columns that its author did not think of."""
    labels, verdicts = _Labels(sheet), []
    for heading in headings:
        column = None if (number := sheet.locate(heading)) in listed else numbers(number)
        verdicts.append((heading, labels.objection(heading, column) if column else ""))
    return _kept(sheet, name, verdicts)


def _kept(sheet: Sheet, name: str, objections: list[tuple[str, str]]) -> list[str]:
    if left_out := [f"'{heading}' ({reason})" for heading, reason in objections if reason]:
        more = f" and {len(left_out) - _NAMED} more" * (len(left_out) > _NAMED)
        log.warning(
            "%s: '%s' leaves out %s%s. To use a column of numbers, list it in `columns` too.",
            *(sheet.name, name, ", ".join(left_out[:_NAMED]), more),
        )
    return [heading for heading, reason in objections if not reason]


class _Labels:
    """Tells the columns that give a sheet's labels away."""

    def __init__(self, sheet: Sheet) -> None:
        names, self._numbers = np.unique(unify(sheet.require(sheet.label)), return_inverse=True)
        self._count, own = len(names), heading_key(sheet.label)
        keys = list(map(heading_key, names.tolist()))
        self._one_hot = {prefix + key for key in keys for prefix in ("", "is", own)}

    def objection(self, heading: str, column: NumberColumn) -> str:
        if is_id_or_clock(heading):
            return _NO_MEASUREMENT
        filled = ~np.isnan(column.values)
        values, labels = column.values[filled], self._numbers[filled]
        by_class = np.full(self._count, np.nan)
        by_class[labels] = values
        if len(values) < 10 * self._count or (by_class[labels] != values).any():
            return ""
        # A true feature may mark one class of several, as milk marks the mammals.
        is_code = 1 < self._count == len(set(values.tolist()))
        return "the label as a number" if is_code or heading_key(heading) in self._one_hot else ""


def _natural(heading: str) -> list[tuple[int, str]]:
    """`f2` before `f10`. Devices then agree on the order, however their tables have it."""
    parts = re.split(r"(\d+)", heading_key(heading))
    return [(len(part) * part.isdigit(), part) for part in parts] + [(0, heading)]


def _numbers_under(sheet: Sheet, heading: str, name: str, numbers: Numbers) -> NumberColumn:
    if sheet.find(heading) is None:
        try:
            sheet.locate(heading)
        except DataError as error:
            raise DataError(f"'{name}' needs all its columns, even if empty. {error}") from None
    if (column := numbers(number := sheet.locate(heading))) is None:
        words = list(dict.fromkeys(filter(None, as_text(sheet.columns[number]))))[:3]
        raise DataError(
            f"{sheet.name}: '{heading}' holds more than numbers ({', '.join(words):.80}). "
            f"Take it out of the `columns` of '{name}'. Give each category a column of 0 and 1."
        )
    if column.doubt:
        raise column.doubt
    if column.faults:
        row, cell = min(column.faults.items())
        log.warning(
            "%s: '%.40s' under '%s' is no number, and counts as empty (%d such cells in all).",
            *(sheet.where(row), cell, heading, len(column.faults)),
        )
    return column


def _whole_vectors(sheet: Sheet, number: int, width: int) -> np.ndarray:
    """Columns that have only numbers for names may come from Python as one array."""
    table = np.full((len(sheet), width), np.nan, np.float32)
    for row, cell in enumerate(sheet.columns[number]):
        if is_array(cell) and np.shape(cell) == (width,):
            table[row] = cell
        elif is_array(cell) or cell not in (None, ""):
            raise DataError(
                f"{sheet.where(row)}: '{sheet.headings[number]}' must be {width} numbers."
            )
    table[np.isinf(table)] = np.nan
    return table
