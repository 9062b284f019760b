"""Which libraries a device's extractors import, by the names of their distributions."""

from pathlib import Path

from fedweave_core.modality import Kind, Modality
from models.extractors import DEFAULT_MODELS, is_built_in, make_extractor
from models.extractors.audio import Sound
from models.extractors.base import Extractor
from models.extractors.image import Pictures
from models.extractors.lstm import Lstm
from models.extractors.onnx_model import OnnxModel, OnnxSound, OnnxText
from models.extractors.pretrained import Pretrained, SingleFile
from models.extractors.text import Text

TRANSFORMER = frozenset({"torch", "transformers"})
_TIMM = frozenset({"torch", "timm", "torchvision"})
_GRAPH = frozenset({"onnx", "onnxruntime"})
_DECODERS: dict[Kind, set[str]] = {
    "image": {"pillow", "pillow-heif"},
    "audio": {"av", "soxr"},
    "video": {"av", "soxr", "pillow"},
}


def to_extract(modality: Modality, weights: Path | None, *, gpu: bool) -> set[str]:
    """What reads `modality`'s cells and runs its model. `weights` is the bundle's folder."""
    decoders = _DECODERS.get(modality.kind, set())
    if not is_built_in(modality):
        return set(decoders)
    extractor = _extractor(modality, weights)
    return decoders | to_identify(modality, weights) | _to_run(extractor, gpu)


def to_identify(modality: Modality, weights: Path | None) -> set[str]:
    """What finds `modality`'s model and takes its fingerprint."""
    extractor = _extractor(modality, weights) if is_built_in(modality) else None
    if isinstance(extractor, OnnxModel):
        return {"onnxruntime"}
    if not isinstance(extractor, Pretrained) or isinstance(extractor, SingleFile):
        return set()
    if _is_at_hand(extractor):
        return {"torch"} if any(path.suffix == ".bin" for path in extractor.files()) else set()
    is_short_name = isinstance(extractor, Pictures) and not {"/", "."} & set(extractor.model)
    return {"huggingface-hub", *(_TIMM if is_short_name else ())}


def _extractor(modality: Modality, weights: Path | None) -> Extractor:
    extractor = make_extractor(modality, models_dir=weights)
    return getattr(extractor, "pictures", extractor)  # a video's frames go through that one


def _is_at_hand(extractor: Pretrained) -> bool:
    """Whether the model's files can be looked at without a download."""
    return bool(extractor.models_dir) or Path(extractor.model).is_dir()


def _to_run(extractor: Extractor, gpu: bool) -> frozenset[str]:
    match extractor:
        case OnnxText():
            return frozenset({"tokenizers"})
        case OnnxSound() if extractor.options.input == "beats":
            return frozenset({"transformers"})  # for its filter bank, which is in numpy
        case OnnxModel():
            return frozenset()
        case Pictures():
            return _for_pictures(extractor, gpu)
        case Text():
            return _for_text(extractor) | {"tokenizers"}
        case Sound():
            return TRANSFORMER
        case Lstm():
            return frozenset({"torch"})
    return frozenset()


def _for_pictures(extractor: Pictures, gpu: bool) -> frozenset[str]:
    model = extractor.model
    if _is_at_hand(extractor):
        has_graph, is_timm = extractor.has_graph, "architecture" in extractor.config
    elif model == DEFAULT_MODELS["clip"]:
        has_graph = is_timm = False
    elif model.startswith("timm/") or "/" not in model:
        has_graph, is_timm = model == DEFAULT_MODELS["mobilenetv2"], True
        if not has_graph and "mobilenetv2_" in model:
            return _GRAPH | _TIMM
    else:
        return _GRAPH | _TIMM | TRANSFORMER  # only its files would tell
    if has_graph:
        return _GRAPH | _TIMM if gpu else _GRAPH
    return _TIMM if is_timm else TRANSFORMER


def _for_text(extractor: Text) -> frozenset[str]:
    precision = extractor.options.precision
    if _is_at_hand(extractor):
        if not extractor.quantised:
            return TRANSFORMER
        has_tokenizer = (extractor.source / "tokenizer.json").is_file()
        return _GRAPH if has_tokenizer else _GRAPH | {"transformers"}
    if precision == "float32":
        return TRANSFORMER
    if extractor.model == DEFAULT_MODELS["minilm"]:
        return _GRAPH
    return _GRAPH | ({"transformers"} if precision == "int8" else TRANSFORMER)
