"""How a line falls into cells, and how the cells of one column are written."""

import csv
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from fedweave_core.modality import DateOrder, DecimalMark
from fedweave_core.readers.spelling import BLANKS, parse_number, parse_time

# "garbled" cells hold numbers in a form that cannot be read.
ColumnKind = Literal["numbers", "times", "words", "garbled"]
# What stands before and after a number, or else what the cell is.
Form = tuple[str, str] | Literal["time"] | None

# What a serial monitor puts before a line: `10:00:00.120 -> `, `[1234] ` or `10:00:00 `.
_STAMP = re.compile(r"\[? *(\d[\d:./T -]{0,30}?) *(?:\](?=\s*[^\s,;])\s*(?:->|:)?|->|>|:(?= ))\s*")
_TIME_FIRST = re.compile(r"((?:[\d./-]+[ T])?\d\d?:\d\d:\d\d(?:\.\d+)?) +(?=[-\d][^ ]*\.\d+[,;\t])")
_DRESSED = re.compile(
    r"""([\s(\[{]*(?:["']?[^\W\d][\w .]*["']?\s?[:=]\s*)?)"""
    r"([-+]?\d(?:[\d.,]*\d)?(?:[eE][-+]?\d+)?)"
    r"((?:\s?(?:[°%]|[^\W\d])[\w/^°]{0,7})?[\s,;)\]}]*)"
)
_TWO_NUMBERS = re.compile(r"\d[\s,;|]+[-+]?\d")


@dataclass(frozen=True)
class Column:
    """Files whose columns are equal have one layout."""

    heading: str = ""
    unit: str = ""
    kind: ColumnKind = "numbers"
    prefix: str = field(default="", compare=False)  # as in `ax:0.5`
    suffix: str = field(default="", compare=False)
    is_empty: bool = field(default=False, compare=False)  # in the rows that it was judged by
    decimal: DecimalMark | None = field(default=None, compare=False)
    date_order: DateOrder | None = field(default=None, compare=False)

    def read(self, cell: str) -> float | None:
        """NaN for a blank cell, and None for one that is not of this column's kind."""
        try:
            if self.kind == "times":
                return parse_time(cell.strip("'"), self.date_order)
            return parse_number(self.bare(cell), self.decimal)
        except ValueError:
            return math.nan if is_blank(cell) else None

    def bare(self, cell: str) -> str:
        """The number alone."""
        return cell.strip().removeprefix(self.prefix).removesuffix(self.suffix)


_NUMBERS, _TIMES = Column(), Column(kind="times")


@dataclass(frozen=True)
class Splitter:
    """Cuts lines into cells. A `separator` of " " is any white space."""

    separator: str
    is_stamped: bool = False

    def cells(self, line: str) -> list[str]:
        stamp = _stamp(line) if self.is_stamped else None
        line = line[stamp.end() :] if stamp else line
        line = line.rstrip().removesuffix(";") if self.separator != ";" and ";" in line else line
        if self.separator != " ":
            cells = line.split(self.separator)
        else:  # a space that does not break groups thousands
            cells = line.split() if line.isascii() else re.findall(r"[^ \t]+", line)
        if '"' in line:
            line = line.strip() if self.separator == " " else line
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
        return [stamp[1], *cells] if stamp else cells


def is_blank(cell: str) -> bool:
    return cell.strip().lower() in BLANKS


def find_splitter(lines: Sequence[str], first_line: str, preferred: str | None) -> Splitter:
    """For these rows of a table. The `preferred` separator holds wherever the rows have it."""
    is_stamped = 2 * sum(bool(_stamp(line)) for line in lines) > len(lines)
    found: list[tuple[int, int, Splitter]] = []
    for separator in dict.fromkeys(filter(None, [preferred, *"\t;|, "])):
        if 2 * sum(separator in line.strip("; ") for line in lines) <= len(lines):
            continue
        splitter = Splitter(separator, is_stamped)
        if separator == preferred:
            return splitter
        if separator == "," and _is_one_column(lines, first_line):
            break
        cells = [cell for line in lines[-5:] for cell in splitter.cells(line)]
        joined = sum(bool(_TWO_NUMBERS.search(cell)) and _form(cell) is None for cell in cells)
        if not joined:
            return splitter
        found.append((joined, len(found), splitter))
    return min(found)[2] if found else Splitter(";", is_stamped)


def describe_column(cells: Sequence[str]) -> Column:
    """How most of these cells are written."""
    with suppress(ValueError):
        list(map(float, cells))
        return _NUMBERS
    given = [cell.strip() for cell in cells if not is_blank(cell)]
    forms: Counter[Form] = Counter()
    for cell, count in Counter(given).items():
        forms[_form(cell)] += count
    for form, count in forms.most_common(2):
        if form and 2 * count >= len(given):
            if form == ("", ""):
                return _NUMBERS
            if form == "time":
                return _TIMES
            name, unit = re.sub(r"^\W+|\W+$", "", form[0]), form[1].strip(" ,;)]}")
            return Column(name, unit, prefix=form[0], suffix=form[1])
    measured = {cell for cell in given if re.search(r"\d[.,]\d|^0x", cell)}
    if len(measured) > max(1, len(given) // 2):
        return Column(kind="garbled")
    return Column(kind="words") if given else Column(is_empty=True)


def _form(cell: str) -> Form:
    if _NUMBERS.read(cell) is not None:
        return "", ""
    if _TIMES.read(cell) is not None:
        return "time"
    dressed = _DRESSED.fullmatch(cell.strip())
    return (dressed[1], dressed[3]) if dressed and _NUMBERS.read(dressed[2]) is not None else None


def _stamp(line: str) -> re.Match[str] | None:
    return _TIME_FIRST.match(line) or _STAMP.match(line)


def _is_one_column(lines: Sequence[str], first_line: str) -> bool:
    """Tells decimal commas from two columns of whole numbers, by the header or as in -0,05."""
    if not all(re.fullmatch(r'"?-?\d+(\s\d{3})*(,\d+)?"?', line.strip()) for line in lines):
        return False
    return "," not in first_line or any(re.search(r'^-0,|,0\d|\d\s\d|"', line) for line in lines)
