"""Frozen extractors: each turns the cells of one modality into feature vectors."""

import os
from pathlib import Path

from fedweave_core.errors import SettingsError
from fedweave_core.modality import Kind, Modality
from fedweave_core.plugins import load_plugin
from models.extractors.base import ABSENT, Extractor

__all__ = ["ABSENT", "Extractor", "is_built_in", "make_extractor", "save_weights"]

# Both libraries report usage unless told otherwise before they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

_PICTURES = ("mobilenetv2", "clip", "timm")
_TEXT = ("minilm", "mobilebert", "bert", "transformers")

# The first of each kind is its default.
_BUILT_IN: dict[Kind, dict[str, str]] = {
    "image": dict.fromkeys(_PICTURES, "image:Pictures") | {"onnx": "onnx_model:OnnxPictures"},
    "video": dict.fromkeys((*_PICTURES, "onnx"), "video:Frames"),
    "text": dict.fromkeys(_TEXT, "text:Text") | {"onnx": "onnx_model:OnnxText"},
    "audio": {
        "mfcc": "audio:Mfcc",
        "transformers": "audio:Sound",
        "onnx": "onnx_model:OnnxSound",
    },
    "signal": {
        "convolutions": "signal:Convolutions",
        "lstm": "lstm:Lstm",
        "onnx": "onnx_model:OnnxArray",
    },
    "vector": {"vector": "vector:ReadyMade", "onnx": "onnx_model:OnnxArray"},
}

DEFAULT_MODELS = {
    "mobilenetv2": "timm/mobilenetv2_100.ra_in1k",
    "clip": "openai/clip-vit-base-patch32",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "mobilebert": "google/mobilebert-uncased",
    "bert": "google-bert/bert-base-uncased",
}

# Where the default has no weights, a `model` alone is enough to choose the extractor that does.
_FOR_A_MODEL: dict[Kind, str] = {"audio": "transformers", "signal": "lstm"}


def make_extractor(modality: Modality, *, models_dir: Path | None = None) -> Extractor:
    """The extractor that `modality` asks for. Its model loads only when a cell needs it."""
    built_in = {name: f"{__name__}.{target}" for name, target in _BUILT_IN[modality.kind].items()}
    name = modality.extractor or _default(modality)
    if name.lower() in built_in:
        name = name.lower()
        model = modality.model or DEFAULT_MODELS.get(name)
        modality = modality.model_copy(update={"extractor": name, "model": model})
    found = load_plugin("extractor", name, built_in)
    if not (isinstance(found, type) and issubclass(found, Extractor)):
        raise SettingsError(f"The extractor '{name}' must subclass models.extractors.Extractor.")
    return found(modality, models_dir=models_dir)


def is_built_in(modality: Modality) -> bool:
    """Whether `modality` names no plug-in."""
    return not modality.extractor or modality.extractor.lower() in _BUILT_IN[modality.kind]


def _default(modality: Modality) -> str:
    first = next(iter(_BUILT_IN[modality.kind]))
    if not modality.model:
        return first
    if modality.model.lower().endswith(".onnx"):
        return "onnx"
    return _FOR_A_MODEL.get(modality.kind, first)


def save_weights(modality: Modality, models_dir: Path) -> None:
    """Store in `models_dir` what a device without internet needs to extract `modality`."""
    make_extractor(modality).save_weights(models_dir)
