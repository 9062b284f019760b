"""Settle, from all of a modality's files, what its settings leave open. The model keeps it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from fedweave_core.errors import SettingsError
from fedweave_core.modality import Modality
from fedweave_core.readers.signals.choice import Choice
from fedweave_core.readers.signals.clock import nominal_rate
from fedweave_core.readers.signals.headings import numbered
from fedweave_core.readers.signals.numbers import Numbers
from fedweave_core.readers.signals.recording import Recording, units_of
from fedweave_core.readers.signals.resampling import longest_gap
from fedweave_core.readers.signals.roles import UNEVEN_CLOCK
from fedweave_core.readers.signals.units import meanings
from fedweave_core.unreadable import attempt

Value = TypeVar("Value")


def resolve_locale(modality: Modality, files: Sequence[Numbers]) -> Modality:
    """What one file proves about decimal marks and dates holds for those that leave it open."""
    found = {
        key: _commonest(file.layout.findings.proven.get(key) for file in files)
        for key in ("decimal", "date_order")
        if not getattr(modality, key)
    }
    if found.get("decimal") == "." and not any("decimal" in f.layout.findings.open for f in files):
        del found["decimal"]  # a point is no sign that commas group thousands
    return modality.model_copy(update=found)


def without_blank_columns(choice: Choice, files: Sequence[Numbers], modality: Modality) -> Choice:
    """A column that is blank for most of the time would take the other channels' steps with it."""
    some = files[:: len(files) // 20 + 1]
    blanks = sum(np.isnan(file.values[:, choice.channels]).any(axis=0) for file in some)
    for place in np.array(choice.channels, int)[2 * blanks > len(some)].tolist():
        shares = (_share_known(Recording(file, choice, modality), place) for file in some)
        if 2 * sum(share < 0.5 for share in shares) > len(some) and len(choice.channels) > 1:
            choice = choice.without(place, "it is blank for most of the time")
    return choice


def resolve_channels(
    modality: Modality, choices: Sequence[tuple[Choice, Sequence[Numbers]]]
) -> Modality:
    """Those that most files have. Raises SettingsError if a column could be one or not."""
    widths: Counter[int] = Counter()
    counts: Counter[tuple[str, ...]] = Counter()
    for choice, files in choices:
        widths[len(choice.channels)] += len(files)
        counts[choice.names] += len(files)
    usual = [names for names in sorted(counts) if len(names) == widths.most_common(1)[0][0]]
    names = max(usual, key=lambda names: (names != numbered(len(names)), counts[names]))
    alike = [(choice, files) for choice, files in choices if choice.names == names]
    _require_no_doubt(*max(alike, key=lambda pair: len(pair[1])))
    return modality.model_copy(update={"channels": list(names)})


def resolve_reading(modality: Modality, recordings: Sequence[Recording]) -> Modality:
    """With the rate and units that most recordings have, and where their columns lie."""
    channels = modality.channels or []
    found: dict[str, Any] = {"units": _units(modality, recordings)}
    if not modality.rate:
        rates = sorted(rate for own in recordings if isinstance(rate := attempt(own.rate), float))
        found["rate"] = nominal_rate(rates[len(rates) // 2]) if rates else None
    choices = {id(own.choice): own for own in recordings}
    counts = Counter(id(own.choice) for own in recordings)
    for usual in (choices[key] for key, _ in reversed(counts.most_common())):
        choice = usual.choice
        if not modality.header and (not usual.numbers.layout.has_header or channels[0].isdecimal()):
            found["header"] = choice.as_header(channels)
        if not modality.time and choice.time and usual.numbers.layout.has_header:
            found["time"] = choice.columns[choice.time[-1]].heading or None
    return modality.model_copy(update=found)


def _units(modality: Modality, recordings: Sequence[Recording]) -> list[str] | None:
    count, given = len(modality.channels or ()), units_of(modality)
    if given and len(given) != count:
        raise SettingsError(
            f"`units` has {len(given)} entries for the {count} channels "
            f"{', '.join(modality.channels or ()):.200}. Give one for each, or one for all."
        )
    stated = list(zip(*(own.choice.units for own in recordings), strict=True))
    units = [
        own or _commonest(filter(meanings, found)) or ""
        for own, found in zip(given or [""] * count, stated, strict=True)
    ]
    return units if any(units) else None


def _commonest(values: Iterable[Value | None]) -> Value | None:
    counts = Counter(value for value in values if value)
    return max(sorted(counts, key=str), key=counts.__getitem__, default=None)


def _share_known(recording: Recording, place: int) -> float:
    """Of the rows, those that have a value or can be given one."""
    rows = np.flatnonzero(np.isfinite(recording.numbers.values[:, place]))
    rate = attempt(recording.rate, recording.modality.rate)
    rate = rate if isinstance(rate, float) else recording.modality.rate or 1
    count = len(recording.numbers.values)
    gaps = np.diff(rows, prepend=0, append=count - 1)
    return 1 - gaps[gaps > longest_gap(1 / rate, 1 / rate) * rate].sum() / count if len(rows) else 0


def _require_no_doubt(choice: Choice, files: Sequence[Numbers]) -> None:
    doubts = {place: role for place, role in choice.left_out.items() if role.kind == "doubt"}
    if not doubts:
        return
    place, role = next(iter(doubts.items()))
    after_clock = choice.roles[0].kind == "clock"
    own, *others = (choice.columns[c].heading or str(c + 1 - after_clock) for c in doubts)
    names = [
        (choice.columns[c].heading and name) or str(c + 1 - after_clock)
        for c, name in zip(choice.channels, choice.names, strict=True)
    ]
    remedy = f"Set `channels: [{', '.join(names)}]` to leave it out, or "
    is_garbled = choice.columns[place].kind == "garbled"
    remedy += "check `separator`." if is_garbled else f"add {own} to keep it."
    remedy += f" The same goes for {', '.join(others):.200}." if others else ""
    if role == UNEVEN_CLOCK:
        remedy = "Set `time: 1` if it is the time, or `time: none` if it is a channel."
    raise SettingsError(
        f"Cannot tell whether {choice.title(place)} of {files[0].source} is a channel: "
        f"{role.reason}. {remedy}"
    )
