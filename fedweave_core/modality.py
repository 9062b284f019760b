"""What a modality is: its kind, where its cells are and which extractor reads them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from fedweave_core.plugins import anchor_plugin
from fedweave_core.schema import Float, Int, Schema

Kind = Literal["image", "text", "audio", "video", "signal", "vector"]


class Modality(Schema):
    """One entry under `modalities`. The short form `photo: image` gives only the kind."""

    kind: Kind
    column: str | None = None
    extractor: str | None = None
    model: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    rate: Float | None = Field(None, gt=0)
    channels: list[str] | None = None
    window: Int | None = Field(None, gt=0)
    stride: Int | None = Field(None, gt=0)
    sound: bool | None = None  # false keeps a video's sound from becoming a modality

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, raw: Any) -> Any:
        return {"kind": raw.lower()} if isinstance(raw, str) else raw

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


def set_name(modalities: Iterable[str]) -> str:
    """The name of a modality set, as in `depth+rgb`."""
    return "+".join(sorted(modalities))


def set_members(name: str) -> frozenset[str]:
    """The inverse of `set_name`."""
    return frozenset(name.split("+"))
