"""Find a model's files: a local path, the device's `models_dir`, or the Hugging Face hub."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from fedweave_core.cached_file import keep, recall
from fedweave_core.errors import FedweaveError, SettingsError, needs_extra
from fedweave_core.paths import cache_dir
from fedweave_core.progress import log
from models.extractors.media import file_stamp

_DESCRIPTIONS = ("*config.json", "*.index.json", "special_tokens_map.json", "added_tokens.json")
_VOCABULARIES = ("tokenizer.json", "vocab.*", "merges.txt", "*.model")
_TENSORS = ("model*.safetensors", "pytorch_model*.bin")  # the first that exists is used


def stored_at(name: str, models_dir: Path) -> Path:
    """Where an offline device keeps the model that an experiment calls `name`."""
    return models_dir / name.strip("/").replace("/", "--")


def is_there(path: Path) -> bool:
    """After `sudo -u`, the working folder may be closed. A model's name then means no file."""
    return path.exists() if path.is_absolute() else os.access(path, os.F_OK)


def model_folder(
    name: str, models_dir: Path | None, extra: str, hub_name: Callable[[str], str] = str
) -> Path:
    """The folder of `name`. The hub is asked once, and never again while the files are there."""
    local = Path(name).expanduser()
    stored = stored_at(name, models_dir) if models_dir else None
    for folder in (local, stored):
        if (
            folder
            and is_there(folder)
            and folder.is_dir()
            and (folder.is_absolute() or tensor_files(folder))
        ):
            if not _is_whole(folder):
                raise SettingsError(
                    f"The model folder {folder} needs config.json and model.safetensors."
                )
            return folder
    if local.is_absolute() or is_there(local) or name.startswith((".", "~")):
        raise SettingsError(
            f"`model: {name}` is not a model folder{f', nor is {stored}' if stored else ''}. "
            "Give a folder with config.json and model.safetensors, a hub name or a .onnx file."
        )
    note = _note(f"hub {name}")
    known = Path(os.fsdecode(recall(note) or b""))
    if known.name and _is_whole(known):
        return known
    folder = _from_hub(hub_name(name), extra, stored)
    keep(note, os.fsencode(folder))
    return folder


def _is_whole(folder: Path) -> bool:
    return bool(tensor_files(folder)) and (folder / "config.json").is_file()


def model_file(name: str, models_dir: Path | None) -> Path:
    """The model that is the single file `name`, or its copy in `models_dir`."""
    places = [Path(name).expanduser()]
    if models_dir:
        places.append(stored_at(name, models_dir) / Path(name).name)
    for path in places:
        if is_there(path) and path.is_file():
            return path
    raise SettingsError(f"There is no model file at {' or '.join(map(str, places))}.")


def _from_hub(name: str, extra: str, stored: Path | None) -> Path:
    with needs_extra(extra):
        from huggingface_hub import snapshot_download, try_to_load_from_cache

    # A disk that keeps no note would ask at every start, and could not store a newer version.
    if not os.access(cache_dir(), os.W_OK):
        with suppress(ValueError):
            config = try_to_load_from_cache(name, "config.json")
            if isinstance(config, str) and _is_whole(Path(config).parent):
                return Path(config).parent
    log.info("Looking up %s on the Hugging Face hub", name)
    try:
        for tensors in _TENSORS:
            patterns = [*_DESCRIPTIONS, *_VOCABULARIES, tensors]
            folder = Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*"))
            if _is_whole(folder):
                return folder
        cause = "it has no config.json with PyTorch weights"
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        cause = str(error).strip().partition("\n")[0]
    raise SettingsError(
        f"Cannot get the model '{name}': {cause}\nCheck the name and the connection. Without "
        f"internet, {f'put its files in {stored}' if stored else 'set `model` to its folder'}."
    )


def tensor_files(folder: Path) -> list[Path]:
    """The files that hold the weights."""
    return next((found for pattern in _TENSORS if (found := sorted(folder.glob(pattern)))), [])


def vocabulary_files(folder: Path) -> list[Path]:
    """The files that define the tokenizer."""
    return [path for pattern in _VOCABULARIES for path in sorted(folder.glob(pattern))]


def model_files(folder: Path) -> list[Path]:
    """Everything that loading the model reads."""
    descriptions = [path for pattern in _DESCRIPTIONS for path in folder.glob(pattern)]
    return descriptions + vocabulary_files(folder) + tensor_files(folder)


def copy_model(files: Sequence[Path], name: str, models_dir: Path) -> None:
    """Store `files` as the model `name`, whole or not at all."""
    target = stored_at(name, models_dir)
    partial = target.with_name(f".{target.name}.partial")
    partial.mkdir(parents=True, exist_ok=True)
    for path in files:
        shutil.copyfile(path, partial / path.name)
    shutil.rmtree(target, ignore_errors=True)
    partial.rename(target)


def read_json(path: Path) -> dict[str, Any]:
    """A model's configuration file."""
    with loading(path):
        return dict(json.loads(path.read_bytes()))


@contextmanager
def loading(source: Path) -> Iterator[None]:
    """Name `source` in whatever a library raises for a damaged or unsuitable model."""
    try:
        yield
    except (FedweaveError, MemoryError):
        raise
    except Exception as error:
        raise SettingsError(
            f"Cannot load the model {source}: {type(error).__name__}: {error}"
        ) from error


def file_digest(path: Path) -> str:
    """The SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remembered(digest: Callable[[Path], str], path: Path) -> str:
    """`digest(path)`, computed again only when the file has changed."""
    if stamp := file_stamp(path):
        return _noted(digest, path, stamp)
    with loading(path):
        return digest(path)


@lru_cache(maxsize=64)  # for a disk that keeps no notes
def _noted(digest: Callable[[Path], str], path: Path, stamp: str) -> str:
    note = _note(f"{digest.__name__} {stamp}")
    if known := recall(note):
        return known.decode()
    with loading(path):
        result = digest(path)
    keep(note, result.encode())
    return result


def weights_digest(folder: Path) -> str:
    """Depends on the numbers alone, so saving the same model again does not change it."""
    tensors = [d for path in tensor_files(folder) for d in remembered(_each_tensor, path).split()]
    return hashlib.sha256("".join(sorted(tensors)).encode()).hexdigest()


def _each_tensor(path: Path) -> str:
    if path.suffix == ".safetensors":
        from safetensors import deserialize

        tensors = [t for _, t in deserialize(path.read_bytes()) if "F" in t["dtype"]]
        contents = [tensor["data"] for tensor in tensors]
    else:
        import torch

        state = torch.load(path, map_location="cpu", weights_only=True)
        floats = [t.flatten() for t in state.values() if t.is_floating_point()]
        contents = [tensor.view(torch.uint8).numpy() for tensor in floats]
    return " ".join(hashlib.sha256(content).hexdigest()[:16] for content in contents)


def _note(subject: str) -> Path:
    name = hashlib.sha256(subject.encode(errors="surrogatepass")).hexdigest()[:32]
    return cache_dir() / "models-v2" / name
