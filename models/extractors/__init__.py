"""Frozen extractors: each turns the cells of one modality into feature vectors."""

from pathlib import Path

from fedweave_core.errors import SettingsError
from fedweave_core.modality import Kind, Modality
from fedweave_core.plugins import load_plugin
from models.extractors.base import ABSENT, Extractor

__all__ = ["ABSENT", "Extractor", "make_extractor", "save_weights"]

# The first of each kind is its default.
_BUILT_IN: dict[Kind, dict[str, str]] = {
    "signal": {"convolutions": "signal:Convolutions"},
    "vector": {"vector": "vector:ReadyMade"},
}


def make_extractor(modality: Modality, *, models_dir: Path | None = None) -> Extractor:
    """The extractor that `modality` asks for. Its model loads only when a cell needs it."""
    built_in = {name: f"{__name__}.{target}" for name, target in _BUILT_IN[modality.kind].items()}
    name = modality.extractor or next(iter(built_in))
    if not modality.extractor and (modality.model or "").lower().endswith(".onnx"):
        name = "onnx"
    if name.lower() in built_in:
        name = name.lower()
    found = load_plugin("extractor", name, built_in)
    if not (isinstance(found, type) and issubclass(found, Extractor)):
        raise SettingsError(f"The extractor '{name}' must subclass models.extractors.Extractor.")
    return found(modality, models_dir=models_dir)


def save_weights(modality: Modality, models_dir: Path) -> None:
    """Store in `models_dir` what a device without internet needs to extract `modality`."""
    make_extractor(modality).save_weights(models_dir)
