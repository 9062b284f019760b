"""The `completion` block of an experiment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from fedweave_core.completion.transport import is_loopback
from fedweave_core.errors import SettingsError, suggest
from fedweave_core.modality import Modality
from fedweave_core.schema import Float, Schema


class CompletionSettings(Schema):
    """How missing images are filled in for training. `docs/completion.md` explains each entry."""

    method: Literal["mask", "mean", "linear", "diffusion"] = "mask"
    trust: Float = Field(0.5, gt=0, le=1)
    image: str | None = None
    text: str | None = None
    time_limit: Float | None = Field(None, gt=0)
    text_noise: Float = Field(0.0, ge=0, le=1)
    text_noise_scale: Float = Field(1.0, gt=0)

    # Where a simulation's completions come from. A real device reads its own configuration.
    pairs: Path | None = None
    hold_out: Float = Field(0.0, ge=0, le=0.9)
    train_on_pairs: bool = False
    model: str | None = None
    service: str | None = None

    @field_validator("service")
    @classmethod
    def _stay_on_this_machine(cls, service: str | None) -> str | None:
        if service is not None and not is_loopback(service):
            raise ValueError(
                "run settings cannot send embeddings to another machine. Name the service in the "
                "node's own configuration, or forward a local port to it with `ssh -L`."
            )
        return service

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.pairs and self.model:
            raise ValueError("give `pairs` to fit a model, or a ready `model`, but not both.")
        if self.train_on_pairs and not self.hold_out:
            raise ValueError("`train-on-pairs` returns the held-out pairs, so set `hold-out` too.")
        return self

    def anchored(self, base: Path) -> Self:
        """These settings with their paths made absolute."""
        changes: dict[str, object] = {}
        if self.pairs:
            changes["pairs"] = (base / self.pairs.expanduser()).resolve()
        if self.model and (folder := base / Path(self.model).expanduser()).exists():
            changes["model"] = str(folder.resolve())
        return self.model_copy(update=changes)

    def modality(self, role: Literal["image", "text"], modalities: Mapping[str, Modality]) -> str:
        """The name of the modality that is completed (`image`) or completed from (`text`)."""
        name: str | None = getattr(self, role)
        if name is None:
            found = [name for name, modality in modalities.items() if modality.kind == role]
            if len(found) != 1:
                raise SettingsError(
                    f"Completion needs one {role} modality, but the data has {len(found)}. "
                    f"Set `completion.{role}` to one of: {', '.join(modalities)}."
                )
            return found[0]
        if name not in modalities:
            raise SettingsError(
                f"Setting 'completion.{role}': there is no modality '{name}'. "
                + suggest(name, modalities)
            )
        return name
