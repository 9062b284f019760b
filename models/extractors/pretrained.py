"""Extractors that run a network, and where that network runs."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from fedweave_core.cores import usable_cores
from fedweave_core.errors import SettingsError, needs_extra
from fedweave_core.modality import Modality
from models.compute import torch_device
from models.extractors import weights
from models.extractors.base import Extractor

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 16
_UNUSED_WEIGHTS = ("pooler.", "masked_spec_embed")


class Pretrained(Extractor):
    """Has weights, which are loaded for the first cell that needs them."""

    takes_model = True
    extra: ClassVar[str]  # installs the libraries
    hint: ClassVar[str] = "a hub name or a folder"

    def __init__(self, modality: Modality, *, models_dir: Path | None = None) -> None:
        super().__init__(modality, models_dir=models_dir)
        if not modality.model:
            raise SettingsError(
                f"The extractor '{modality.extractor}' needs a `model`: {self.hint}."
            )
        self.model = modality.model
        self._network: Any = None
        self._loading = threading.Lock()

    @cached_property
    def source(self) -> Path:
        """The model's folder or file on this machine."""
        return weights.model_folder(self.model, self.models_dir, self.extra)

    @cached_property
    def config(self) -> dict[str, Any]:
        return weights.read_json(self.source / "config.json")

    def files(self) -> list[Path]:
        return weights.model_files(self.source)

    def identity(self) -> Any:
        # Settings that change the output without changing the shape of any weight.
        keys = ("architecture", "model_args", "model_type", "num_attention_heads", "hidden_act")
        return [weights.weights_digest(self.source), [self.config.get(key) for key in keys]]

    def save_weights(self, models_dir: Path) -> None:
        weights.copy_model(self.files(), self.model, models_dir)

    def load(self) -> Any:
        """Build the network."""
        raise NotImplementedError

    @property
    def network(self) -> Any:
        with self._loading:
            if self._network is None:
                with weights.loading(self.source), needs_extra(self.extra):
                    self._network = self.load()
            return self._network


class SingleFile(Pretrained):
    """Its model is one file, not a folder."""

    @cached_property
    def source(self) -> Path:
        return weights.model_file(self.model, self.models_dir)

    def files(self) -> list[Path]:
        return [self.source]

    def identity(self) -> Any:
        return [weights.remembered(weights.file_digest, path) for path in self.files()]


def cores() -> int:
    """How many threads to use. Like torch, it obeys OMP_NUM_THREADS."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    return min(usable_cores(), _MAX_THREADS)


def on_all_cores(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map` with a whole item per thread, which beats splitting each layer among threads."""
    if len(items) == 1:
        return [work(items[0])]
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(work, items))


def load_transformer(folder: Path, architecture: str = "AutoModel") -> Any:
    """A transformers model, frozen, in float32: MobileBERT overflows in half precision."""
    import torch
    import transformers
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # it would list the task head that is left out on purpose
    logging.disable_progress_bar()
    try:
        model, report = getattr(transformers, architecture).from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
    # transformers fills a gap with random numbers, which would differ from device to device.
    if missing := [k for k in report["missing_keys"] if not any(u in k for u in _UNUSED_WEIGHTS)]:
        raise SettingsError(f"The model {folder} is incomplete: it has no {min(missing)}.")
    return model.eval().requires_grad_(False).to(torch_device())
