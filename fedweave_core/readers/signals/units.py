"""Units of measurement as headings spell them, and the conversion between two."""

import math
import re
import unicodedata
from functools import lru_cache

_GRAVITY = 9.80665
_DEGREE = math.pi / 180

# By quantity: the spellings of each unit, and its size in the first.
_SIZES = {
    "acceleration": {
        "m/s2|m/s/s|ms-?2|mps2|mss|m/sec2": 1.0,
        "g|gs|gn": _GRAVITY,
        "mg|millig": _GRAVITY / 1000,
        "cm/s2": 0.01,
        "mm/s2": 0.001,
        "ft/s2": 0.3048,
    },
    "angular velocity": {
        "rad/s(ec)?|rads(-1)?|radps|radians?/s(ec(ond)?)?": 1.0,
        "(deg(rees?)?|°)(/s(ec(ond)?)?|s-1)|dps|degs": _DEGREE,
        "mdps|mdeg/s": _DEGREE / 1000,
        "rpm": math.pi / 30,
    },
    "magnetic field": {
        "ut|microteslas?": 1.0,
        "nt": 0.001,
        "mt": 1000.0,
        "tesla": 1e6,
        "gauss|ga|G": 100.0,
        "mgauss|milligauss|mG": 0.1,
    },
    "temperature": {
        "(°|deg(rees?)?)?c|celsius": 1.0,
        "(°|deg(rees?)?)?f|fahrenheit": 5 / 9,
        "k|kelvin": 1.0,
    },
    "pressure": {
        "pa": 1.0,
        "hpa|mbar": 100.0,
        "kpa": 1000.0,
        "bar": 1e5,
        "psi": 6894.757,
        "mmhg": 133.3224,
    },
    "voltage": {"v|volts?": 1.0, "mv|millivolts?": 1e-3, "uv|microvolts?": 1e-6},
    "current": {"a|amps?": 1.0, "ma": 1e-3, "ua": 1e-6},
    "angle": {"rad|radians?": 1.0, "°|deg|degrees?": _DEGREE},
    "length": {"m": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "ft": 0.3048},
    "speed": {"m/s|mps": 1.0, "mm/s": 0.001, "km/h|kmh|kph": 1 / 3.6, "mph": 0.44704},
    "mass": {"kg": 1.0, "g|grams?": 1e-3, "lbs?": 0.45359237},
    "force": {"n": 1.0, "kn": 1000.0, "lbf": 4.448222},
    "frequency": {"hz": 1.0, "khz": 1000.0, "bpm": 1 / 60},
    "time": {
        "s|secs?|seconds?": 1.0,
        "ms|msecs?|millis|milliseconds?": 1e-3,
        "us|usecs?|micros|microseconds?": 1e-6,
        "ns|nanos|nanoseconds?": 1e-9,
        "min|minutes?": 60.0,
        "h|hours?": 3600.0,
        "d|days?": 86_400.0,
    },
}
_ZEROS = {"(°|deg(rees?)?)?f|fahrenheit": -160 / 9, "k|kelvin": -273.15}  # in °C


@lru_cache(maxsize=4096)
def meanings(unit: str) -> dict[str, tuple[float, float]]:
    """The unit's size and zero for each quantity that it can measure: G is g, or gauss."""
    text = re.sub(r"[\s^*·_'\"()]", "", unicodedata.normalize("NFKC", unit.replace("º", "°")))
    text = text.replace("\N{GREEK SMALL LETTER MU}", "u").replace("\N{MINUS SIGN}", "-")
    return {
        quantity: (size, _ZEROS.get(spellings, 0.0))
        for quantity, sizes in _SIZES.items()
        for spellings, size in sizes.items()
        if re.fullmatch(spellings, text) or re.fullmatch(spellings, text.lower())
    }


def seconds_in(unit: str) -> float | None:
    """None unless it is a unit of time."""
    return meanings(unit).get("time", (None,))[0]


def conversion(source: str, target: str) -> tuple[float, float] | None:
    """The factor, and then the offset. None if the two measure different quantities."""
    have, want = meanings(source), meanings(target)
    if not (have and want):
        return 1.0, 0.0
    for quantity, (size, zero) in have.items():
        if quantity in want:
            return size / want[quantity][0], (zero - want[quantity][1]) / want[quantity][0]
    return None


def are_alike(first: str, second: str) -> bool:
    """Whether numbers in the two may be mixed, as far as anyone can tell."""
    return conversion(first, second) == (1.0, 0.0)
