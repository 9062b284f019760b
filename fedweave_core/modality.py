"""What a modality is: its kind, where its cells are and which extractor reads them."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fedweave_core.plugins import anchor_plugin
from fedweave_core.schema import Float, Int, Schema, setting_name

Kind = Literal["image", "text", "audio", "video", "signal", "vector"]
TIMED_KINDS = ("audio", "video", "signal")

Separator = Literal[",", ";", "|", "tab", "space"]
DecimalMark = Literal[".", ","]
DateOrder = Literal["day-first", "month-first"]
TimeUnit = Literal["s", "ms", "us", "ns", "min", "h", "d"]
SIGNAL_KEYS = ("rate", "channels", "units", "time", "time_unit", "header", "date_order")
FILE_KEYS = ("sheet", "skip", "separator", "decimal")  # a vector's files have these too


def _parse_length(value: Any) -> int | str:
    """A count of steps as it is, and a time such as `2.5`, `2 s` or `500ms` as `"2.5s"`."""
    match = re.fullmatch(r"(\d*\.?\d+) *(ms|s)?", str(value).strip().lower())
    if not match or not 0 < float(match[1]) < 1e9:
        raise ValueError(f"expected steps, as in 128, or a time, as in 2.5s, not {value!r:.80}")
    number, unit = match.groups()
    if not unit and float(number).is_integer():
        return int(float(number))
    return f"{float(number) / (1000 if unit == 'ms' else 1):f}".rstrip("0").rstrip(".") + "s"


# A whole number counts the steps of a signal, and the seconds of audio or video.
Length = Annotated[int | str, BeforeValidator(_parse_length)]


class Modality(Schema):
    """One entry under `modalities`. The short form `photo: image` gives only the kind."""

    kind: Kind
    column: str | None = None
    columns: list[str] | None = Field(None, min_length=1)  # of a vector in a wide table
    extractor: str | None = None
    model: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    rate: Float | None = Field(None, gt=0)
    channels: list[str] | None = Field(None, min_length=1)
    units: list[str] | None = Field(None, min_length=1)  # of each channel, or of all; "": unknown
    time: str | None = None  # the time column's heading or number, or "none"
    time_unit: TimeUnit | None = None
    header: list[str] | None = Field(None, min_length=1)  # for files that have none
    sheet: str | None = None  # of a workbook
    skip: Int | None = Field(None, ge=0)  # lines above the table
    separator: Separator | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    window: Length | None = None
    stride: Length | None = None
    sound: bool | None = None  # false keeps a video's sound from becoming a modality

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, raw: Any) -> Any:
        return {"kind": raw.lower()} if isinstance(raw, str) else raw

    @field_validator("column", "channels", "header", "time", "sheet", mode="before")
    @classmethod
    def _headings_are_text(cls, raw: Any) -> Any:
        if isinstance(raw, list):
            return [str(name) for name in raw]
        return "none" if raw is False else str(raw) if isinstance(raw, int) else raw

    @field_validator("units", mode="before")
    @classmethod
    def _one_unit_is_for_all(cls, raw: Any) -> Any:
        return [raw] if isinstance(raw, str) else raw

    @field_validator("separator", mode="before")
    @classmethod
    def _name_white_space(cls, raw: Any) -> Any:
        return (
            {"\t": "tab", "\\t": "tab", " ": "space"}.get(raw, raw) if isinstance(raw, str) else raw
        )

    @field_validator("columns", mode="before")
    @classmethod
    def _columns_are_a_list(cls, raw: Any) -> Any:
        return raw if raw is None else [str(c) for c in (raw if isinstance(raw, list) else [raw])]

    @model_validator(mode="after")
    def _fields_fit_the_kind(self) -> Self:
        if self.window and self.kind not in TIMED_KINDS:
            raise ValueError(f"only a signal, audio or video has a `window`, not {self.kind}.")
        if self.columns and (self.kind != "vector" or self.column):
            raise ValueError("only a vector has `columns`, and then it has no `column`.")
        if self.stride and not self.window:
            raise ValueError("`stride` needs a `window`.")
        for key in SIGNAL_KEYS + (() if self.kind == "vector" else FILE_KEYS):
            if self.kind != "signal" and getattr(self, key):
                raise ValueError(f"only a signal has `{setting_name(key)}`, not {self.kind}.")
        return self

    def anchored(self, base: Path) -> Self:
        """This modality with its plug-in file and model folder made absolute."""
        changes = {}
        if self.extractor:
            changes["extractor"] = anchor_plugin(self.extractor, base)
        if self.model and (local := base / Path(self.model).expanduser()).exists():
            changes["model"] = str(local.resolve())
        return self.model_copy(update=changes)


def with_sound(modalities: dict[str, Modality]) -> dict[str, Modality]:
    """`modalities` plus `<name>_sound` for each video whose sound is not already declared."""
    heard = {m.column or name for name, m in modalities.items() if m.kind == "audio"}
    return modalities | {
        f"{name}_sound": Modality(kind="audio", column=m.column or name)
        for name, m in modalities.items()
        if m.kind == "video"
        and m.sound is not False
        and (m.column or name) not in heard
        and f"{name}_sound" not in modalities
    }


def window_overlap(modalities: Iterable[Modality]) -> int:
    """How many of a row's windows can hold the same moment."""
    return max(math.ceil(_strides_per_window(own) - 1e-6) for own in modalities)


def _strides_per_window(modality: Modality) -> float:
    def seconds(length: int | str) -> float:
        if isinstance(length, str):
            return float(length.removesuffix("s"))
        return length / (modality.rate or 1) if modality.kind == "signal" else length

    window, stride = modality.window, modality.stride
    return seconds(window) / seconds(stride) if window and stride else 1.0


def set_name(modalities: Iterable[str]) -> str:
    """The name of a modality set, as in `depth+rgb`."""
    return "+".join(sorted(modalities))


def set_members(name: str) -> frozenset[str]:
    """The inverse of `set_name`."""
    return frozenset(name.split("+"))
