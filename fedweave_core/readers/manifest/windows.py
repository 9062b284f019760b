"""Cut the recordings of a row into samples, by `start` and `end` and by `window` and `stride`.

A row's recordings share one timeline. It counts seconds, or steps where no rate is known.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.media.duration import media_duration
from fedweave_core.modality import TIMED_KINDS, Modality
from fedweave_core.readers.manifest.columns import Whole
from fedweave_core.readers.signals.recording import Track
from fedweave_core.samples import Cell, MediaFile, Unreadable

MAX_SAMPLES = 5_000_000

Span = tuple[float, float]
UNCUT: Span = (0.0, math.inf)


def steps_in(span: Span, held: Span, steps_per_unit: float, whole_window: bool) -> range | None:
    """The steps within `span` of a recording that covers `held`. None if it holds too little."""
    (start, end), (begin, last) = span, held
    slack = 0.02 * (end - start) if whole_window else math.inf
    if start >= last or end <= begin or start < begin - slack or end > last + slack:
        return None
    first = round((start - begin) * steps_per_unit)
    count = round((min(end, last + slack) - start) * steps_per_unit)
    return range(max(first, 0), max(first + count, 0))


@dataclass(frozen=True)
class _Placed:
    """A recording on the row's timeline."""

    whole: Track | MediaFile
    begin: float
    end: float
    steps_per_unit: float = 1.0

    def cut(self, start: float, end: float, *, whole_window: bool) -> Cell:
        held = self.begin, self.end
        if (own := steps_in((start, end), held, self.steps_per_unit, whole_window)) is None:
            return None
        if isinstance(self.whole, MediaFile):
            return replace(self.whole, start=round(start, 6), end=round(min(end, self.end), 6))
        steps = self.whole.steps[own.start : own.stop]
        if whole_window and np.isnan(steps).any():
            return None
        return _recorded(steps, self.whole.source)


class Cutter:
    """Cuts each row of a manifest in the same way."""

    def __init__(self, modalities: dict[str, Modality]) -> None:
        self._timed = {name: m for name, m in modalities.items() if m.kind in TIMED_KINDS}
        self._scales = {n: m.rate if m.kind == "signal" else 1.0 for n, m in self._timed.items()}
        self._duration = cache(media_duration)
        self._window: float | None = None
        self._stride = 0.0
        self._lead = next((name for name, m in self._timed.items() if m.window), None)
        self.in_seconds = (
            bool(self._scales[self._lead] or isinstance(self._timed[self._lead].window, str))
            if self._lead
            else any(self._scales.values())
        )
        if self._lead:
            self._plan_windows(self._lead)

    @property
    def lengths(self) -> Span:
        """The window and the stride, in units of the timeline."""
        return self._window or math.inf, self._stride

    def scale(self, name: str) -> float | None:
        """A signal's steps in a unit of the timeline. Without a rate, it keeps step with others."""
        rates = [m.rate for m in self._timed.values() if m.rate]
        return self._scales[name] or (rates[0] if rates else None if self.in_seconds else 1.0)

    def _plan_windows(self, lead: str) -> None:
        self._window, self._stride = self._lengths(lead)
        for name, modality in self._timed.items():
            mixes_units = modality.stride and type(modality.stride) is not type(modality.window)
            if mixes_units and not self._scales[name]:
                raise SettingsError(f"To mix steps and seconds for '{name}', give its `rate`.")
            if self._scales[name] and not self.in_seconds:
                raise SettingsError(
                    f"To cut '{lead}' and '{name}' together, give '{lead}' a `rate`."
                )
            if isinstance(modality.window, int) and not self._scales[name]:
                self._scales[name] = self._lengths(name)[0] / self._window
            if modality.window and not np.allclose(
                self._lengths(name), (self._window, self._stride), rtol=0.02
            ):
                raise SettingsError(
                    f"The windows of '{lead}' and '{name}' cover different times. "
                    "Give `window` and `stride` for one of them; the other follows."
                )

    def _lengths(self, name: str) -> Span:
        """The window and stride of a modality, in units of the timeline."""
        modality = self._timed[name]

        def units(length: int | str | None) -> float:
            if not isinstance(length, str):
                return float(length or 0) / (self._scales[name] or 1)
            return float(length.removesuffix("s"))

        return units(modality.window), units(modality.stride or modality.window)

    def require_few_enough(
        self, wholes: Mapping[str, Sequence[Whole]], spans: Sequence[Span]
    ) -> None:
        """Count the windows of these columns before any is cut, which takes time and memory."""
        count = 0
        for row, span in enumerate(spans if self._window else ()):
            cells = {name: wholes[name][row] for name in self._timed}
            placed = self._place(cells, is_cut=span != UNCUT)[0]
            if placed and (stretch := self._stretch(span, cells, placed)):
                count += self._count(*stretch)
            if count > MAX_SAMPLES:
                raise DataError(
                    f"The recordings give over {MAX_SAMPLES:,} windows. Raise `stride`."
                )

    def cut(self, row: dict[str, Whole], span: Span) -> list[tuple[Span, dict[str, Cell]]]:
        """The samples of a row, each with the stretch of the timeline that it covers."""
        if span == UNCUT and not self._window:
            return [(span, {name: _uncut(cell) for name, cell in row.items()})]
        placed, fixed = self._place(row, is_cut=span != UNCUT)
        if not placed:
            return [(span, fixed)]
        if not (stretch := self._stretch(span, row, placed)):
            return [(span, fixed | {n: self._outside(span, own) for n, own in placed.items()})]

        start, end = stretch
        spans = self._windows(start, end)
        samples = []
        for first, last in spans or [(start, end)]:
            pieces = {n: p.cut(first, last, whole_window=bool(spans)) for n, p in placed.items()}
            if any(piece is not None for piece in pieces.values()):
                samples.append(((first, last), fixed | pieces))
        gaps = {
            n: Unreadable(f"{_source(p.whole)}: every window has a gap") for n, p in placed.items()
        }
        return samples or [((start, end), fixed | gaps)]

    def _stretch(
        self, span: Span, row: dict[str, Whole], placed: dict[str, _Placed]
    ) -> Span | None:
        """The part of the timeline that `span` covers. None if it lies outside."""
        length = max(recording.end for recording in placed.values())
        start, end = self._on_timeline(span, row, length)
        if not -1 <= start < length or length * 1.1 + 1 < end < math.inf:
            return None
        return max(start, 0), min(end, length)

    def _outside(self, span: Span, own: _Placed) -> Unreadable:
        unit = "seconds" if self.in_seconds else "steps"
        problem = f"{span[0]:g} to {span[1]:g} lies outside its {own.end:g} {unit}"
        if isinstance(own.whole, Track) and own.whole.has_open_date:
            problem += ". If its dates give the day first, set `date-order: day-first`"
        return Unreadable(f"{_source(own.whole)}: {problem}")

    def _count(self, start: float, end: float) -> int:
        if not self._window:
            return 0
        return max(0, math.floor((end - start - self._window) / self._stride + 1e-6) + 1)

    def _windows(self, start: float, end: float) -> list[Span]:
        """Empty if the stretch is to stay whole: no window is set, or none fits."""
        starts = (start + index * self._stride for index in range(self._count(start, end)))
        return [(first, first + (self._window or 0)) for first in starts]

    def _place(
        self, row: dict[str, Whole], *, is_cut: bool
    ) -> tuple[dict[str, _Placed], dict[str, Cell]]:
        """The recordings on the timeline, and the cells that every sample repeats."""
        placed = {}
        fixed: dict[str, Cell] = {}
        for name, cell in row.items():
            if isinstance(cell, Track):
                scale = self._scales[name] or self._borrow_scale(name, cell, row, is_cut)
                placed[name] = _Placed(cell, 0, len(cell.steps) / scale, scale)
            elif isinstance(cell, MediaFile) and name in self._timed:
                duration = self._duration(cell.path)
                if isinstance(duration, Unreadable):
                    fixed[name] = duration
                else:
                    placed[name] = _Placed(cell, 0, duration)
            else:
                fixed[name] = cell
        return self._align_clocks(placed), fixed

    def _borrow_scale(self, name: str, track: Track, row: dict[str, Whole], is_cut: bool) -> float:
        """A signal of unknown rate keeps step with the row's others, if it is as long."""
        others = {n: c for n, c in row.items() if isinstance(c, Track) and n != name}
        scale = self.scale(name)
        if (
            scale is None
            or isinstance(self._timed[name].window, str)
            or (is_cut and track.has_unknown_clock)
            or any(
                not math.isclose(
                    len(o.steps) / (self._scales[n] or scale),
                    len(track.steps) / scale,
                    rel_tol=0.05,
                )
                for n, o in others.items()
                if name != self._lead
            )
        ):
            raise SettingsError(
                f"Cannot tell the times in {track.source}. Give the `rate` of each signal, "
                f"as in `{name}: {{kind: signal, rate: 50}}`."
            )
        return scale

    def _align_clocks(self, placed: dict[str, _Placed]) -> dict[str, _Placed]:
        """Loggers start at different moments. Where their clocks overlap, they say by how much."""
        origins = self._origins({name: p.whole for name, p in placed.items()})
        if not origins or max(origins.values()) >= min(
            o + placed[n].end for n, o in origins.items()
        ):
            _require_known_dates([placed[name].whole for name in origins])
            return placed
        earliest = min(origins.values())
        return placed | {
            name: replace(placed[name], begin=o - earliest, end=o - earliest + placed[name].end)
            for name, o in origins.items()
        }

    def _origins(self, row: Mapping[str, Whole]) -> dict[str, float]:
        return {
            name: cell.origin
            for name, cell in row.items()
            if isinstance(cell, Track) and cell.origin is not None and self._timed[name].rate
        }

    def _on_timeline(self, span: Span, row: dict[str, Whole], length: float) -> Span:
        """`start` and `end` read on the signal's own clock, or from its beginning."""
        origin = min(self._origins(row).values(), default=0)
        start, end = span
        if origin > length and (end if end < math.inf else start) < origin:
            return span
        return (start - origin if start else 0), end - origin


def _require_known_dates(apart: list[Track | MediaFile]) -> None:
    """Clocks may fail to overlap only because one's day and month were swapped."""
    tracks = [own for own in apart if isinstance(own, Track) and (own.origin or 0) > 1e8]
    if len({track.has_open_date for track in tracks}) > 1:
        source = next(track.source for track in tracks if track.has_open_date)
        raise SettingsError(
            f"The dates in {source} may give the day or the month first, and another signal must "
            "be aligned with them. Set its `date-order` to day-first or month-first."
        )


def _uncut(cell: Whole) -> Cell:
    return _recorded(cell.steps, cell.source) if isinstance(cell, Track) else cell


def _recorded(steps: np.ndarray, source: str) -> Cell:
    """`steps` without the long gaps."""
    gaps = np.isnan(steps).any(axis=1)
    steps = steps[~gaps] if gaps.any() else steps
    return steps if len(steps) else Unreadable(f"{source}: no steps were recorded at this time")


def _source(whole: Track | MediaFile) -> str:
    return whole.source if isinstance(whole, Track) else str(whole)
