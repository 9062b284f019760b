"""What a column's heading says: its name, its unit, and what it is likely to hold."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Literal

from fedweave_core.readers.names import heading_key
from fedweave_core.readers.signals.units import meanings, seconds_in

# "time" and "label" are certain. The values must bear out a "clock" or a "code".
Hint = Literal["time", "clock", "label", "code", "sensor", ""]

_BRACKETS = re.compile(r"(?<=\S) ?[(\[](.*)[)\]]$")
_TIME = re.compile("(elapsed|epoch|unix|sensor|relative)?(time|timestamp|datetime)")
_CLOCK = re.compile(
    r".*(time|stamp|elapsed|epoch|clock|zeit).*|ts?|ticks?|temps|tiempo|tempo|tijd|tid|czas|utc"
    r"|xvalue"
)
_LABEL = re.compile(
    r"unnamed\d*|index|idx|id|no|#|row|seq|date|counter"
    r"|(label|class|subject|user|participant|device|group|split)(id|no)?"
)
_CODE = re.compile(
    r"(id|idx|index|no|nr|num|number|counter|seq|sequence|packet|sample|frame|row|step|day|date"
    r"|epoch|label|class|category|activity|gesture|state|status|mode|target|stage|phase|action"
    r"|exercise|posture|pose|annotation|event|marker|trigger|(re)?stimulus|condition|task|truth"
    r"|subject|user|participant|person|patient|device|node|group|split|fold|session|trial|run"
    r"|rep|(re)?repetition|segment|recording|code|tag|type|year|month|hour|minute|second)(e?s|id)?"
)
_SENSOR = re.compile(
    r"(acc|gyr|mag|temp|hum|press|baro|alti|light|lux|batt|volt|curr|charge|heart|pulse|dist"
    r"|odo|encod|posit|energy|weight|load|depth"
    r"|speed|force|angle|level|button|switch|contact|rssi|emg|eeg|ecg|ppg|eda|adc|co2|spo2).*"
    r"|hr|bpm|pir|ldr|steps|[agm]?[xyz]"
)
# A last word of one letter is a unit only after such a name: `light_g` is green.
_LETTER_UNITS = {
    "g": "acc|grav|^a[xyz]|^[xyz]$",
    "c": "temp",
    "f": "temp",
    "k": "temp",
    "v": "volt",
}


def numbered(count: int) -> tuple[str, ...]:
    """The names of channels that have none."""
    return tuple(str(n + 1) for n in range(count))


def channel_names(headings: Sequence[str]) -> tuple[str, ...]:
    """Without their units, unless those tell them apart. Numbers, if nothing does."""
    full = tuple(" ".join(heading.lower().split()) for heading in headings)
    if "" in full or len(set(map(heading_key, full))) < len(full):
        return numbered(len(full))
    bare = tuple(_BRACKETS.sub("", name) for name in full)
    return bare if len(set(bare)) == len(bare) else full


def find_column(name: str, headings: Sequence[str]) -> int | None:
    """The one column of this name, which may be headed with another unit."""
    for level, wanted in ((0, 0), (1, 0), (2, 2)):
        key = _keys(name)[wanted]
        found = [
            c for c, heading in enumerate(headings) if heading and _keys(heading)[level] == key
        ]
        if found:
            return found[0] if len(found) == 1 else None
    return None


@cache
def _keys(heading: str) -> tuple[str, str, str]:
    names = heading, _BRACKETS.sub("", heading), split_unit(heading)[0]
    return heading_key(names[0]), heading_key(names[1]), heading_key(names[2])


@cache
def split_unit(heading: str) -> tuple[str, str]:
    """The name and the unit of `X (g)`, `accX[g]`, `acc_x_ms2` or `t / s`."""
    if brackets := _BRACKETS.search(heading):
        return heading[: brackets.start()], brackets[1].strip()
    for gap in re.finditer(r"(?<=[^\W_])( in |[\s_/,.]+)", heading):
        name, unit = heading[: gap.start()], heading[gap.end() :]
        spelt = next(filter(meanings, (unit, re.sub(r"_(per_)?", "/", unit))), "")
        if spelt and (
            len(unit) > 1
            or re.search(_LETTER_UNITS.get(unit.lower(), "$^"), name, re.IGNORECASE)
            or (seconds_in(unit) and _CLOCK.fullmatch(heading_key(name)))
        ):
            return name, spelt
    return heading, ""


@cache
def time_unit(heading: str) -> float | None:
    """The seconds in a tick of a time column, as in `time (ms)`, `timeMs` or `seconds_elapsed`."""
    joined = re.sub(r"^.*(time|stamp)(in)?|^t(?=.s$)", "", heading_key(heading))
    words = [word for word in (*_words(heading), joined) if len(word) > 1 or word == "s"]
    return next(filter(None, map(seconds_in, [split_unit(heading)[1], *words])), None)


@cache
def hint(heading: str, unit: str) -> Hint:
    """What the heading alone suggests."""
    name = split_unit(heading)[0]
    key, words = heading_key(name), _words(name)
    is_count = unit == "N" and (ends_in_code(heading) or _LABEL.fullmatch(key))  # not newtons
    if meanings(unit) and not seconds_in(unit) and not is_count:
        return "sensor"
    if _TIME.fullmatch(key):
        return "time"
    if _CLOCK.fullmatch(key) or seconds_in(unit) or (len(key) > 1 and time_unit(heading)):
        return "clock"
    if _LABEL.fullmatch(key) or {"label", "labels"} & set(words):
        return "label"
    is_code = any(_CODE.fullmatch(word) for word in words)
    is_sensor = any(_SENSOR.fullmatch(word) for word in words) or key == "stepcount"
    if is_sensor and "id" not in words:  # `button_state` is a sensor, and `speed_class` is not
        return "" if ends_in_code(heading) and len(words) > 1 else "sensor"
    return "code" if is_code else ""


def ends_in_code(heading: str) -> bool:
    """`next_step` names a step, and `step_length` a length."""
    return any(map(_CODE.fullmatch, _words(split_unit(heading)[0])[-1:]))


def _words(heading: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())
