"""Numbers and times as people and spreadsheets spell them."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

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

_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:\.\d*)?)")
_LOCAL_TIME = re.compile(
    r"(?:(.{0,20}\d\d),?\s+)?(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s?([ap]m)?", re.IGNORECASE
)


def parse_number(text: str) -> float:
    """A number with a decimal point or comma. NaN if blank; ValueError if it is other text."""
    with suppress(ValueError):
        return float(text)
    text = unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")
    if text.lower() in BLANKS:
        return float("nan")
    if "," in text and "." in text:  # the earlier of the two groups thousands
        text = text.replace(min(",.", key=text.index), "")
    return float(text.replace(",", "."))


def parse_time(text: str) -> float:
    """Seconds, from `1:02.5`, `00:01:02` or a date and time. ValueError for other text."""
    text = text.strip()
    if clock := _CLOCK.fullmatch(text.replace(",", ".")):
        hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return hours * 3600 + minutes * 60 + seconds
    if local := _LOCAL_TIME.fullmatch(text):
        day, hours_text, minutes_text, seconds_text, half = local.groups()
        hour = int(hours_text) % 12 + 12 * (half.lower() == "pm") if half else int(hours_text)
        midnight = _midnight(day) if day else 0
        return midnight + hour * 3600 + int(minutes_text) * 60 + parse_number(seconds_text or "0")
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


@lru_cache(maxsize=1024)
def _midnight(day: str) -> float:
    """Within a day, 03/05 may be either date. Across days, the wrong one shows as a jump."""
    import pandas as pd

    return pd.Timestamp(day, tz="UTC").timestamp()


def epoch_unit(moment: float) -> float | None:
    """The seconds in one tick, if `moment` can be a Unix time between 2001 and 2128."""
    return next((unit for unit in (1, 1e-3, 1e-6, 1e-9) if 1e9 <= moment * unit < 5e9), None)
