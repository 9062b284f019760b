"""Pictures through a timm model or CLIP."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field

from fedweave_core.errors import DataError, SettingsError, needs_extra
from fedweave_core.samples import Cell, MediaFile, Unreadable
from fedweave_core.schema import Float, Schema
from models.compute import torch_device
from models.extractors import weights
from models.extractors.base import ABSENT
from models.extractors.framing import Framing
from models.extractors.pretrained import Pretrained, load_transformer, on_all_cores

if TYPE_CHECKING:
    from PIL import Image

_GPU_BATCH = 32


class PictureOptions(Schema):
    white_level: Float | None = Field(None, gt=0)


class Pictures(Pretrained):
    """`network` takes a batch of prepared pictures and gives a row for each."""

    Options: ClassVar[type[Schema]] = PictureOptions
    extra = "image"
    batch_size = 128

    def extract(self, cells: Sequence[Cell]) -> list[np.ndarray | Unreadable]:
        return self._extract(cells)

    def extract_images(self, images: Sequence["Image.Image | np.ndarray"]) -> list[np.ndarray]:
        """The features of pictures in memory: those that lossless files of them would give.

        An array is a picture that `pictures.fit` has resized already.
        """
        return self._extract(images)

    def _extract(self, items: Sequence[Any]) -> list[Any]:
        if self.runs_on_one_core:
            return on_all_cores(lambda item: self._run([self._prepare(item)])[0], items)
        results = []
        for first in range(0, len(items), _GPU_BATCH):
            inputs = on_all_cores(self._prepare, items[first : first + _GPU_BATCH])
            batches = [inputs] if torch_device() == "cuda" else [[one] for one in inputs]
            results += [result for batch in batches for result in self._run(batch)]
        return results

    def _prepare(self, item: Any) -> np.ndarray | Unreadable:
        with needs_extra("image"):
            from models.extractors.pictures import normalise, prepare, read_picture

            if item is None or isinstance(item, Unreadable):
                return item or ABSENT
            if isinstance(item, np.ndarray):
                return normalise(item, self.framing)
            if not isinstance(item, MediaFile):
                return prepare(item, self.framing)
            try:
                return read_picture(item, self.framing)
            except DataError as error:
                return Unreadable(str(error))

    def _run(self, inputs: list[Any]) -> list[Any]:
        good = [one for one in inputs if isinstance(one, np.ndarray) and one.size]
        rows = iter(self.network(np.stack(good)) if good else ())
        return [next(rows) if isinstance(one, np.ndarray) and one.size else one for one in inputs]

    def identity(self) -> Any:
        return [super().identity(), astuple(self.framing)]

    @cached_property
    def source(self) -> Path:
        return weights.model_folder(self.model, self.models_dir, self.extra, _hub_name)

    @cached_property
    def framing(self) -> Framing:
        with weights.loading(self.source):
            if "architecture" in self.config:
                framing = Framing.of_timm(self.config)
            elif self.config.get("model_type") in ("clip", "clip_vision_model"):
                framing = Framing.of_clip(self.config, self._clip_processor())
            else:
                raise SettingsError(
                    f"{self.model} is neither a timm model nor CLIP. "
                    "Export it to ONNX, and give that file as `model`."
                )
        return replace(framing, white_level=self.options.white_level)

    def _clip_processor(self) -> dict[str, Any]:
        if (path := self.source / "preprocessor_config.json").exists():
            return weights.read_json(path)
        return weights.read_json(self.source / "processor_config.json")["image_processor"]

    @cached_property
    def runs_on_one_core(self) -> bool:
        """Whether `network` is an ONNX graph, of which each thread runs its own picture."""
        return self.has_graph and torch_device() == "cpu"

    @property
    def has_graph(self) -> bool:
        """Whether a CPU runs this model without torch."""
        return (
            self.config.get("architecture", "").startswith("mobilenetv2_")
            and not self.config.get("model_args")
            and self.config.get("global_pool", "avg") == "avg"
            and weights.tensor_files(self.source)[0].suffix == ".safetensors"
        )

    def load(self) -> Callable[[np.ndarray], np.ndarray]:
        if self.runs_on_one_core:
            from models.extractors.mobilenet_graph import mobilenet

            return mobilenet(self.source, (self.framing.height, self.framing.width))
        import torch

        model = self._timm() if "architecture" in self.config else self._clip()

        def run(batch: np.ndarray) -> np.ndarray:
            pixels = torch.from_numpy(batch).to(torch_device(), memory_format=torch.channels_last)
            return model(pixels).cpu().numpy()

        return run

    def _timm(self) -> Any:
        import timm

        model = timm.create_model(f"local-dir:{self.source}", pretrained=True, num_classes=0)
        return model.eval().requires_grad_(False).to(torch_device())

    def _clip(self) -> Any:
        whole = self.config["model_type"] == "clip"
        clip = load_transformer(
            self.source, "CLIPModel" if whole else "CLIPVisionModelWithProjection"
        )
        vision, project = clip.vision_model, clip.visual_projection
        return lambda pixels: project(vision(pixel_values=pixels).pooler_output)


def _hub_name(name: str) -> str:
    """timm's short names, such as resnet18, work too."""
    if "/" in name:
        return name
    if "." in name:
        return f"timm/{name}"
    with needs_extra("image"):
        from timm.models import get_pretrained_cfg

    config = get_pretrained_cfg(name)
    return (config and config.hf_hub_id) or name
