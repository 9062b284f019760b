"""`model.stream`: push data as it arrives, and get an answer for each window."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fedweave.prediction.answers import NO_CLASS
from fedweave.prediction.live.delivery import Delivery
from fedweave.prediction.live.windows import LiveWindows
from fedweave.prediction.timeline import SteadyLabel, with_no_class, with_windows
from fedweave_core.errors import DataError, suggest
from fedweave_core.modality import TIMED_KINDS, Modality
from fedweave_core.samples import Cell, SampleTable, Waveform

if TYPE_CHECKING:
    from fedweave.prediction import Model

PATIENCE_SECONDS = 3.0
_SIGNAL_WINDOWS_AT_ONCE = 64


class Answer(NamedTuple):
    """For one window. Times are seconds from the stream's beginning, or steps without a rate."""

    start: float
    end: float
    prediction: str  # "" for none
    probability: float | None
    familiarity: float | None
    reason: str
    steady: str  # the class that the windows so far have settled on
    sensors: list[str]  # those that had data
    time: float | None  # of the window's end, as a Unix time, if the data has dates
    model: str  # the first digits of its SHA-256


class Stream:
    """Answers as `Model.timeline(smooth=False)` does, and moves on to a newly delivered model."""

    def __init__(
        self,
        model: "Model",
        *,
        window: int | str | None = None,
        stride: int | str | None = None,
        patience: float = PATIENCE_SECONDS,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._lengths, self.patience, self._clock = (window, stride), patience, clock
        self._delivery = Delivery(model, clock, check=self._check)
        self._passed = 0.0  # on earlier timelines
        self._former: set[str] = set()  # earlier models' sensors
        self._adopt(self._cut_by(model))

    @property
    def model(self) -> "Model":
        return self._delivery.model

    def push(self, data: Mapping[str, Any], times: Any = None) -> list[Answer]:
        """Add each sensor's new rows, and return the answers for the windows that they complete.

        A signal's rows are steps by channels, in the model's order and units. `times` are their
        seconds or dates; without them, the rows come at the model's rate.
        Sound is `(samples, rate)`.
        """
        if not isinstance(data, Mapping):
            raise DataError(f"Give the rows by sensor, as in {{'{min(self.modalities)}': rows}}.")
        self.update()
        unused = self._former - self.modalities.keys()
        data = {self._checked_name(name): rows for name, rows in data.items() if name not in unused}
        self.windows.expect(data)
        for name, rows in data.items():
            if self.modalities[name].kind == "signal":
                self.windows.add_rows(
                    name, *_checked_rows(name, self.modalities[name], rows, times)
                )
            else:
                self._add_sound(name, rows)
        self.windows.notice_silence()
        return list(self.answers())

    def close(self) -> list[Answer]:
        """The answers that were still waiting for a sensor."""
        self.windows.end()
        return list(self.answers())

    def update(self) -> None:
        """Take a new model, if one has come. One that cuts the data otherwise begins anew."""
        if self._delivery.has_new_model():
            if (modalities := self._cut_by(self.model)) != self.modalities:
                self._passed += self.windows.number * self.windows.stride
                self._former |= self.modalities.keys()
                self._adopt(modalities)
            self._steady = SteadyLabel(self.windows.window, self.windows.stride)

    def answers(self, horizon: Callable[[], float] = lambda: -math.inf) -> Iterator[Answer]:
        """For the windows that are complete, but those that end before the `horizon`."""
        are_signals = all(m.kind in ("signal", "vector") for m in self.modalities.values())
        due, most = self.windows.due(horizon), _SIGNAL_WINDOWS_AT_ONCE if are_signals else 1
        while some := list(islice(due, most)):
            spans, cells, rates = zip(*some, strict=True)
            table = SampleTable(
                self.modalities,
                {name: [own.get(name) for own in cells] for name in self.modalities},
                [""] * len(some),
                ["test"] * len(some),
                recorded_rates={name: [own.get(name) for own in rates] for name in self.modalities},
            )
            yield from self._answered(table, spans, cells)

    def _answered(
        self, table: SampleTable, spans: tuple[Any, ...], cells: tuple[dict[str, Cell], ...]
    ) -> Iterator[Answer]:
        model, shift = self.model, self._passed - (self.windows.origin or 0)
        answers = model.answers(table, strict=False)
        for row, (label, shares) in enumerate(
            zip(answers.labels, with_no_class(answers), strict=True)
        ):
            (start, end), familiarity = spans[row], float(answers.familiarity[row])
            prediction, steady = model.names_of([label, self._steady.after(shares)])
            date = self.windows.date_of(end)
            yield Answer(
                round(float(start + shift), 6),
                round(float(end + shift), 6),
                prediction,
                None if label == NO_CLASS else round(float(shares[label]), 6),
                None if math.isnan(familiarity) else round(familiarity, 6),
                answers.reasons[row],
                steady,
                [name for name in self.modalities if cells[row].get(name) is not None],
                date and round(float(date), 3),
                self._delivery.sha256[:12],
            )

    def _check(self, model: "Model") -> None:
        heard = self.windows.heard
        if heard.isdisjoint(self._cut_by(model)) and heard:
            raise DataError(f"The new model has no use for {' or '.join(sorted(heard))}.")

    def _cut_by(self, model: "Model") -> dict[str, Modality]:
        return with_windows(model.stored.spec.sensors, *self._lengths)

    def _adopt(self, modalities: dict[str, Modality]) -> None:
        self.modalities = modalities
        self.windows = LiveWindows(modalities, self.patience, self._clock)
        self._steady = SteadyLabel(self.windows.window, self.windows.stride)
        self._seconds_of_sound: dict[str, float] = {}

    def _checked_name(self, name: str) -> str:
        timed = [own for own, modality in self.modalities.items() if modality.kind in TIMED_KINDS]
        if name not in timed:
            raise DataError(f"The model has no live sensor '{name}'. {suggest(str(name), timed)}")
        return name

    def _add_sound(self, name: str, sound: Any) -> None:
        from models.extractors.live import Piece

        if self.modalities[name].kind != "audio" or not isinstance(sound, tuple) or len(sound) != 2:
            raise DataError(
                f"Give '{name}' as (samples, rate) if it is sound. Video needs `listen`."
            )
        samples, rate = np.asarray(sound[0]), int(sound[1])
        if samples.dtype.kind != "f" or samples.ndim > 2 or rate <= 0:
            raise DataError(
                f"The samples of '{name}' must be floats from -1 to 1, with their rate."
            )
        start = self._seconds_of_sound.get(name, 0.0)
        self._seconds_of_sound[name] = end = start + len(samples) / rate
        mono = samples.mean(1) if samples.ndim == 2 else samples
        self.windows.add_pieces(name, [Piece(name, start, end, Waveform(mono.astype("f4"), rate))])


def _checked_rows(
    name: str, modality: Modality, rows: Any, times: Any
) -> tuple[np.ndarray | None, np.ndarray]:
    channels = modality.channels or []
    try:
        if hasattr(rows, "columns"):
            rows = rows[channels]
        values = np.asarray(rows, np.float64)
        values = values.reshape(-1, len(channels) or 1) if values.ndim < 2 else values
        stamps = None if times is None else _seconds(times).reshape(len(values))
        if values.ndim > 2 or (channels and values.shape[1] != len(channels)):
            raise ValueError(f"they have the shape {values.shape}")
        if stamps is not None and not np.isfinite(stamps).all():
            raise ValueError("a time is not a number")
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(
            f"'{name}' takes rows of the channels {', '.join(channels):.80}, and a time for each "
            f"row or none: {error}"
        ) from None
    return stamps, np.where(np.isfinite(values), values, np.nan)


def _seconds(times: Any) -> np.ndarray:
    times = np.asarray(getattr(times, "values", times))  # of pandas, which then are in UTC
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "s")
    return times / np.timedelta64(1, "s") if times.dtype.kind == "m" else times.astype(np.float64)
