"""Names, numbers and times as people and spreadsheets spell them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

# What spreadsheets and loggers write where there is no value.
BLANKS = frozenset({"", "-", "--", "?", "na", "n/a", "#n/a", "nan", "none", "null", "\\n"})

_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:\.\d*)?)")


def heading_key(heading: str) -> str:
    """What two spellings of a heading share: `Wrist_Acc` is `wrist acc`."""
    return re.sub(r"[\W_]+", "", name_key(heading)) or heading.strip()


def name_key(name: str) -> str:
    """What two spellings of a class, device or group share: `Cat ` is `cat`, and `1.0` is `1`."""
    key = " ".join(unicodedata.normalize("NFC", name).casefold().split())
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", key)


def unify(names: Sequence[str], preferred: Iterable[str] = ()) -> list[str]:
    """`names`, each in its preferred spelling, or else its most common one."""
    counts = Counter(names)
    spelling = {
        name_key(name): " ".join(name.split())
        for name in sorted(counts, key=lambda name: (counts[name], name))
    } | {name_key(name): name for name in preferred}
    respelt = {name: spelling[name_key(name)] for name in counts}
    return [respelt[name] for name in names]


def parse_number(text: str) -> float:
    """A number with a decimal point or comma. NaN if blank; ValueError if it is other text."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if text.lower() in BLANKS:
        return float("nan")
    if "," in text and "." in text:  # the earlier of the two groups thousands
        text = text.replace(min(",.", key=text.index), "")
    return float(text.replace(",", "."))


def parse_time(text: str) -> float:
    """Seconds, from `1:02.5`, `00:01:02` or an ISO date and time. ValueError for other text."""
    text = text.strip().replace(",", ".")
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return hours * 3600 + minutes * 60 + seconds
    moment = datetime.fromisoformat(text.replace("/", "-"))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def epoch_unit(moment: float) -> float | None:
    """The seconds in one tick, if `moment` can be a Unix time between 2001 and 2128."""
    return next((unit for unit in (1, 1e-3, 1e-6, 1e-9) if 1e9 <= moment * unit < 5e9), None)
