"""Numbers and times as people and spreadsheets spell them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

from fedweave_core.modality import DateOrder, DecimalMark

# What spreadsheets and loggers write where there is no value.
BLANKS = frozenset(
    {
        "#div/0!",
        "#num!",
        "#ref!",
        "#value!",
        "",
        "-",
        "--",
        "?",
        "na",
        "n/a",
        "#n/a",
        "nan",
        "none",
        "null",
        "\\n",
    }
)

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d*)?")
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:\.\d*)?)")
_LOCAL_TIME = re.compile(
    r"(?:(.{0,20}\d\d),?[\s_]+)?(\d\d?):(\d\d)(?::(\d\d(?:[.,:]\d+)?))?\s?([ap]m)?"
    r"(?: (?-i:UTC|[A-Z]{2,3}T))?",
    re.IGNORECASE,
)
LOCAL_DATE = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)\b")


def parse_number(text: str, decimal: DecimalMark | None = None) -> float:
    """A number with a decimal point or comma. NaN if blank; ValueError if it is other text.

    `decimal` decides only what could be either, as 1,023 could.
    """
    if decimal != ",":
        with suppress(ValueError):
            return float(text)
    text = unicodedata.normalize("NFKC", text).strip()
    text = text.replace("\N{MINUS SIGN}", "-").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    if text.lower() in BLANKS:
        return float("nan")
    if (grouped := _GROUPED.fullmatch(text)) and not (
        _EITHER_MARK.fullmatch(text) and decimal in (None, grouped[1])
    ):
        text = text.replace(grouped[1], "")
    return float(text.replace(",", "."))


def decimal_mark(cells: Iterable[str]) -> DecimalMark | None:
    """The mark that one of these numbers proves to be the decimal one."""
    for cell in cells:
        marks = re.findall(r"[.,](?=\d)", cell)
        if marks and not _EITHER_MARK.fullmatch(cell.strip()):
            is_grouping = marks.count(marks[-1]) > 1
            return "," if (marks[-1] == ",") != is_grouping else "."
    return None


def likely_mark(cells: Sequence[str], separator: str) -> tuple[DecimalMark | None, str]:
    """Where every mark has three digits behind it: the likelier one, and a cell if in doubt."""
    marked = next((cell for cell in cells if re.search(r"\d[.,]\d", cell)), "")
    if not marked:
        return None, ""
    has_hundreds = any(re.fullmatch(r"-?\d{3}", cell) for cell in cells)
    if separator == "," and (has_hundreds or "," not in marked):  # "1,023" beside 987
        return ".", ""
    is_doubtful = has_hundreds or ("," in marked and separator != ";")
    return "," if "," in marked else ".", marked * is_doubtful


def parse_time(text: str, order: DateOrder | None = None) -> float:
    """Seconds, from `1:02.5`, `00:01:02` or a date and time. ValueError for other text.

    `order` decides only what could be either, as 03/05/2024 could.
    """
    minute, _, seconds = text.rpartition(":")
    if minute[-3:-2] == ":" and minute.count(":") == 1 and seconds[-1:].isdigit():
        with suppress(ValueError):  # a log repeats its minute in thousands of rows
            return _parse_time(f"{minute}:00", order) + float(seconds)
    return _parse_time(text, order)


@lru_cache(maxsize=1024)
def _parse_time(text: str, order: DateOrder | None) -> float:
    text = text.strip()
    if days := re.match(r"(\d+) days?,? (?=\d+:)", text):  # a time delta, as Python prints it
        return int(days[1]) * 86_400 + _parse_time(text[days.end() :], order)
    if clock := _CLOCK.fullmatch(text.replace(",", ".")):
        hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return hours * 3600 + minutes * 60 + seconds
    if local := _LOCAL_TIME.fullmatch(text):
        day, hours_text, minutes_text, seconds_text, half = local.groups()
        hour = int(hours_text) % 12 + 12 * (half.lower() == "pm") if half else int(hours_text)
        seconds = float((seconds_text or "0").replace(",", ".").replace(":", "."))
        return (
            (_midnight(day, order) if day else 0) + hour * 3600 + int(minutes_text) * 60 + seconds
        )
    if LOCAL_DATE.fullmatch(text):
        return _midnight(text, order)
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


@lru_cache(maxsize=1024)
def _midnight(day: str, order: DateOrder | None) -> float:
    if date := LOCAL_DATE.fullmatch(day):
        first, second, year = int(date[1]), int(date[3]), int(date[4])
        day_first = order == "day-first" if order else date[2] == "."
        if first > 12 or (day_first and second <= 12):
            first, second = second, first
        return datetime(year + 2000 * (year < 100), first, second, tzinfo=UTC).timestamp()
    with suppress(ValueError):
        return datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp()
    import pandas as pd

    return pd.Timestamp(day, tz="UTC").timestamp()


def epoch_unit(moment: float) -> float | None:
    """The seconds in one tick, if `moment` can be a Unix time between 2001 and 2128."""
    return next((unit for unit in (1, 1e-3, 1e-6, 1e-9) if 1e9 <= moment * unit < 5e9), None)
