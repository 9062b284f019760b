"""The two things that cells may leave open: the decimal mark, and the order of day and month."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from fedweave_core.modality import DateOrder, DecimalMark
from fedweave_core.readers.signals.cells import Column, Splitter
from fedweave_core.readers.spelling import LOCAL_DATE, decimal_mark, likely_mark, parse_time

_DAY = 86_400
_ORDERS: tuple[DateOrder, ...] = ("day-first", "month-first")


@dataclass
class Findings:
    """By setting: the value that a file proves, or else a cell that could be read in two ways."""

    proven: dict[str, str] = field(default_factory=dict)
    open: dict[str, str] = field(default_factory=dict)


def with_locale(
    columns: list[Column],
    splitter: Splitter,
    *,
    rows: Sequence[str],
    sample: Sequence[Sequence[str]],
    last_rows: Sequence[str],
    preamble: Sequence[str],
    decimal: DecimalMark | None,
    date_order: DateOrder | None,
) -> tuple[list[Column], Findings]:
    """`columns`, each with its decimal mark or date order."""
    findings = Findings()
    columns = _with_decimals(columns, splitter, rows, sample, decimal, findings)
    for place, column in enumerate(columns):
        if column.kind == "times":
            ends = (
                splitter.cells(row)[place : place + 1] for row in (rows[0], rows[-1], *last_rows)
            )
            dates = [
                date[0] for cell in ends if cell and (date := LOCAL_DATE.match(cell[0].strip()))
            ]
            order = _date_order(dates, preamble, date_order, findings) if dates else None
            columns[place] = replace(column, date_order=order)
    return columns, findings


def _with_decimals(
    columns: list[Column],
    splitter: Splitter,
    rows: Sequence[str],
    sample: Sequence[Sequence[str]],
    setting: DecimalMark | None,
    findings: Findings,
) -> list[Column]:
    separator, text = splitter.separator, "\n".join(rows)
    if '"' not in text if separator == "," else "," not in text:
        pairs = (pair for row in sample for pair in zip(columns, row, strict=False))
        if decimal_mark(cell for column, cell in pairs if column.kind == "numbers") == ".":
            findings.proven["decimal"] = "."
        if findings.proven or separator == "," or "." not in text:
            return columns
    transposed = zip_longest(*map(splitter.cells, rows), fillvalue="")
    cells = {
        place: [column.bare(cell) for cell in own]
        for place, (column, own) in enumerate(zip(columns, transposed, strict=False))
        if column.kind == "numbers"
    }
    marks = {place: decimal_mark(own) for place, own in cells.items()}
    shared = next(filter(None, marks.values()), None)
    for place, own in cells.items():
        if marks[place]:
            continue
        other = next((c for c in own if shared and re.search(rf"\d(?!\{shared})[.,]\d", c)), "")
        if other and not any(re.fullmatch(r"-?\d{3}", cell) for cell in own):
            marks[place] = setting  # all in thousands, or written by another program
            findings.open |= {} if setting else {"decimal": other}
        elif shared or setting:
            marks[place] = shared or setting
        else:
            marks[place], doubtful = likely_mark(own, separator)
            findings.open |= {"decimal": doubtful} if doubtful else {}
    if shared and set(marks.values()) == {shared}:
        findings.proven["decimal"] = shared
    return [replace(column, decimal=marks.get(place)) for place, column in enumerate(columns)]


def _date_order(
    dates: Sequence[str], preamble: Sequence[str], setting: DateOrder | None, findings: Findings
) -> DateOrder | None:
    def span(order: DateOrder) -> float:
        moments = [parse_time(date, order) for date in dates]
        return max(moments) - min(moments)

    parts = [re.split("[./-]", date) for date in dates]
    stated = re.search(r"(?i)\b(dd?)[./-]mm?[./-]yy|\bmm?[./-]dd?[./-]yy", "\n".join(preamble))
    order: DateOrder
    if any(int(first) > 12 for first, _, _ in parts):
        order = "day-first"
    elif any(int(second) > 12 for _, second, _ in parts):
        order = "month-first"
    elif stated:
        order = "day-first" if stated[1] else "month-first"
    elif len(set(dates)) == 1 or (setting and min(map(span, _ORDERS)) > _DAY):
        if not setting and "." not in dates[0] and int(parts[0][0]) != int(parts[0][1]):
            findings.open["date_order"] = dates[0]
        return setting
    else:  # the next day is likelier than the same day of the next month
        order = min(_ORDERS, key=span)
    findings.proven["date_order"] = order
    return order
