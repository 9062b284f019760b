"""Parse lines of a known layout. What is whole is kept, and the rest is reported by line."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fedweave_core.readers.signals.cells import Column
from fedweave_core.readers.signals.headings import find_column, hint
from fedweave_core.readers.signals.layout import Layout
from fedweave_core.readers.spelling import decimal_mark

OTHER_HEADER = "another header"
_LINES_WORTH_PANDAS = 1000  # a call costs as much as splitting so many lines
_LINES_NAMED = 5
_PLAIN = "\x1f"  # a separator that no cell holds


class Flaw(NamedTuple):
    """Lines, counted from 1, that were left out: whole, or only their cell in `column`."""

    lines: Sequence[int]
    problem: str
    column: int | None = None


@dataclass(frozen=True)
class Rows:
    """Times are in seconds. Blank cells, bad ones and words are NaN."""

    values: np.ndarray  # rows by all columns
    lines: np.ndarray  # of each row
    flaws: list[Flaw]
    texts: np.ndarray | None = None  # the cells of the column that was asked for as text


def parse_rows(text: str, layout: Layout, first_line: int, as_text: int | None = None) -> Rows:
    """`text` holds whole lines, of which the first has the number `first_line`."""
    lines, numbers, separator, flaws = _whole_lines(text, layout, first_line)
    columns, texts = layout.columns, None
    values = np.full((len(lines), len(columns)), np.nan, order="F")
    bad: dict[int, tuple[np.ndarray, Sequence[str]]] = {}
    for place, cells in enumerate(_split(lines, separator, columns, as_text)):
        if place == as_text:
            texts = np.array(cells, object)
        if columns[place].kind in ("numbers", "times"):
            values[:, place], is_bad = _convert(cells, columns[place])
            if is_bad is not None:
                bad[place] = is_bad, cells
    if not bad:
        return Rows(values, numbers, flaws, texts)

    is_text = np.isnan(values).all(axis=1) & np.any([is_bad for is_bad, _ in bad.values()], axis=0)
    for row in np.flatnonzero(is_text).tolist():
        is_header = layout.has_header and _heads_others(lines[row].split(separator), columns)
        flaws.append(Flaw([int(numbers[row])], OTHER_HEADER if is_header else "no numbers"))
    for place, (is_bad, cells) in bad.items():
        if len(rows := np.flatnonzero(is_bad & ~is_text)):
            problem = f"'{cells[rows[0]].strip():.20}' is no {columns[place].kind[:-1]}"
            flaws.append(Flaw(numbers[rows].tolist(), problem, place))
    kept = ~is_text
    return Rows(values[kept], numbers[kept], flaws, None if texts is None else texts[kept])


def describe_flaws(source: str, flaws: Iterable[Flaw], columns: Sequence[int]) -> list[str]:
    """A sentence for each kind of flaw, but for those in columns that are not used."""
    by_problem: dict[tuple[str, bool], list[int]] = {}
    for flaw in flaws:
        if flaw.column is None or flaw.column in columns:
            by_problem.setdefault((flaw.problem, flaw.column is None), []).extend(flaw.lines)
    sentences = []
    for (problem, is_whole), found in by_problem.items():
        lines = sorted(set(found))
        named = ", ".join(map(str, lines[:_LINES_NAMED]))
        more = f" and {len(lines) - _LINES_NAMED:,} more" if len(lines) > _LINES_NAMED else ""
        place = f"{source}, line{'s' * (len(lines) > 1)} {named}{more}"
        sentences.append(f"{place}: {problem}, so the {'line' if is_whole else 'cell'} is left out")
    return sentences


def _heads_others(cells: Sequence[str], columns: Sequence[Column]) -> bool:
    """Tells a header with other columns or units from a message, or the same one again."""
    names, headings = [cell.strip() for cell in cells], [column.heading for column in columns]
    return (
        len(set(names)) > 1
        and not (names[0].endswith(headings[0]) and names[1:] == headings[1:])
        and all(find_column(name, headings) is not None or hint(name, "") for name in names)
    )


def _whole_lines(
    text: str, layout: Layout, first_line: int
) -> tuple[list[str], np.ndarray, str, list[Flaw]]:
    """Lines with one cell for each column and no quotes, their numbers, and their separator."""
    splitter, width = layout.splitter, len(layout.columns)
    separator = splitter.separator
    originals = lines = text.removesuffix("\n").split("\n")
    if splitter.is_stamped or '"' in text or (separator != ";" and ";" in text):
        separator, lines = _PLAIN, [_PLAIN.join(splitter.cells(line)) for line in originals]
    elif separator == " ":
        split = str.split if text.isascii() else splitter.cells
        separator, lines = _PLAIN, list(map(_PLAIN.join, map(split, originals)))
    preamble, gaps, blank = layout.preamble, width - 1, f" \t{separator}"
    odd = [
        n
        for n, line in enumerate(lines)
        if line.count(separator) != gaps or not "-" <= line[:1] <= "9"
    ]
    kept = np.ones(len(lines), bool)
    problems: dict[str, list[int]] = {}
    for n in odd:
        cells = lines[n].split(separator)
        if not lines[n].strip(blank) or originals[n] in preamble or cells[0][:2] in ("# ", "#"):
            kept[n] = False
        elif len(cells) < layout.fewest_cells or any(cell.strip() for cell in cells[width:]):
            kept[n] = False
            problem = f"{'more' if len(cells) > width else 'fewer'} cells than the other rows"
            problems.setdefault(problem, []).append(first_line + n)
        elif len(cells) != width:
            lines[n] = separator.join(cells[:width] + [""] * (width - len(cells)))
    numbers = np.flatnonzero(kept)
    lines = lines if len(numbers) == len(lines) else [lines[n] for n in numbers.tolist()]
    flaws = [Flaw(found, problem) for problem, found in problems.items()]
    return lines, numbers + first_line, separator, flaws


def _split(
    lines: list[str], separator: str, columns: Sequence[Column], as_text: int | None
) -> Iterable[Any]:
    """Each column's cells, as numbers where pandas can read them all."""
    if len(lines) < _LINES_WORTH_PANDAS:
        cells = separator.join(lines).split(separator) if lines else []
        return [cells[place :: len(columns)] for place in range(len(columns))]
    import pandas as pd

    decimal = "," if any(column.decimal == "," for column in columns) else "."
    plain = [
        place
        for place, c in enumerate(columns)
        if c.kind == "numbers" and (c.decimal or decimal) == decimal and place != as_text
    ]
    frame = pd.read_csv(
        io.BytesIO("\n".join(lines).encode()),
        sep=separator,
        names=range(len(columns)),
        decimal=decimal,
        dtype={place: object for place in range(len(columns)) if place not in plain},
        na_values={place: ["", "NaN", "nan", "NA"] for place in plain},
        keep_default_na=False,
        skip_blank_lines=False,
        quoting=csv.QUOTE_NONE,
        low_memory=False,
    )
    return (
        own.to_numpy() if own.dtype.kind in "iuf" else list(map(str, own.tolist()))
        for _, own in frame.items()
    )


def _convert(cells: Any, column: Column) -> tuple[np.ndarray, np.ndarray | None]:
    """The numbers, and which cells are bad, if any is."""
    if isinstance(cells, np.ndarray):
        return cells, None
    if column.kind == "numbers":
        text = "\n".join(cells)
        if not column.decimal and "," in text:  # the first lines had no marks to judge by
            has_commas = decimal_mark(map(column.bare, cells)) == ","
            column = replace(column, decimal="," if has_commas else ".")
        with suppress(ValueError):
            if column.decimal != ",":
                return np.array(cells, np.float64), None
            if cells and "." not in text:
                return np.array(text.replace(",", ".").split("\n"), np.float64), None
    read = list(map(cache(column.read) if column.kind == "numbers" else column.read, cells))
    if None not in read:
        return np.array(read, np.float64), None
    is_bad = np.array([value is None for value in read])
    return np.array([math.nan if value is None else value for value in read]), is_bad
