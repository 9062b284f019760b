"""What to look for in a source: an experiment's settings say it, or a trained model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from fedweave_core.modality import Modality, with_sound
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.readers.manifest.sheet import LABEL
from fedweave_core.settings import Settings


@dataclass(frozen=True)
class Wanted:
    """The modalities, and what is known of the labels."""

    modalities: Mapping[str, Modality]
    label: str | None = None  # the heading, if one was named
    classes: Sequence[str] = ()
    sheet: str | None = None  # of a workbook
    may_be_one_class: bool = False  # as the data of one device may

    @classmethod
    def by_settings(cls, settings: Settings, *, own_device: bool = False) -> Self:
        modalities = with_sound(settings.modalities)
        return cls(modalities, settings.label, settings.classes or (), settings.sheet, own_device)

    @classmethod
    def by_model(cls, spec: ModelSpec) -> Self:
        modalities = {name: sensor.modality for name, sensor in spec.sensors.items()}
        return cls(modalities, spec.label, spec.classes)

    @property
    def label_heading(self) -> str:
        return self.label or LABEL


def headings_of(modalities: Mapping[str, Modality]) -> list[str]:
    """The columns that these modalities read."""
    named = (m.columns or [m.column or name] for name, m in modalities.items())
    return list(dict.fromkeys(heading for own in named for heading in own))


def by_column(modalities: Mapping[str, Modality]) -> dict[str, list[Modality]]:
    """A video and its sound share a column, as may the sensors of one logger."""
    shared: dict[str, list[Modality]] = {}
    for name, modality in modalities.items():
        shared.setdefault(modality.column or name, []).append(modality)
    return shared
