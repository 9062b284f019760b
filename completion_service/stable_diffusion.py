"""Stable Diffusion draws a picture from an embedding, and only its features leave the server."""

import hashlib
import io
import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from diffusers import DPMSolverMultistepScheduler, StableDiffusionPipeline
from PIL import Image

from completion_service.backend import DEFAULT_PIPELINE, Abandoned, named_extractor
from fedweave_core.completion import completion_pb2 as pb
from fedweave_core.completion.transport import PROBE_PROMPT
from fedweave_core.errors import RunError, SettingsError
from fedweave_core.modality import Modality
from fedweave_core.paths import write_atomically
from fedweave_core.progress import log, progress
from fedweave_core.samples import MediaFile, Unreadable
from models.compute import torch_device
from models.extractors import ABSENT, make_extractor

STEPS = 20

_GPU_BATCH = 4


class Painter:
    """A pipeline that draws with DPM++ 2M, at the size that it was trained for."""

    def __init__(self, pipeline: Any, name: str, steps: int = STEPS) -> None:
        pipeline.scheduler = DPMSolverMultistepScheduler.from_config(
            pipeline.scheduler.config, algorithm_type="dpmsolver++", solver_order=2
        )
        pipeline.set_progress_bar_config(disable=True)
        self.pipeline = pipeline
        self.name = name
        self.steps = steps
        self.on_gpu = pipeline.device.type == "cuda"
        self.batch_size = _GPU_BATCH if self.on_gpu else 1

    @classmethod
    def load(cls, name: str | None, *, steps: int | None = None) -> Self:
        """A pipeline by its Hub name or folder, in half precision if there is a GPU."""
        name = name or DEFAULT_PIPELINE
        if Path(name).is_dir():
            name = str(Path(name).resolve())
        device = torch_device()
        dtype = torch.float16 if device == "cuda" else torch.float32
        try:
            kind = StableDiffusionPipeline.load_config(name).get("_class_name")
            if kind != StableDiffusionPipeline.__name__:
                raise ValueError(f"it is a {kind}; use one of the 1.x or 2.x family")
            pipeline = StableDiffusionPipeline.from_pretrained(
                name, dtype=dtype, use_safetensors=True
            )
        except (OSError, ValueError) as error:
            raise SettingsError(
                f"Cannot load the Stable Diffusion pipeline '{name}': {error}\nName a pipeline's "
                "folder, or use feature-diffusion, which needs no download: set "
                "`completion.pairs`, or run `fedweave completion fit --pairs`."
            ) from error
        if device == "cpu":
            log.warning("No GPU: a full-size Stable Diffusion takes minutes for each picture.")
        return cls(pipeline.to(device), name, steps or STEPS)

    @cached_property
    def identity(self) -> str:
        """A digest of the settings and of the start of each weight, which any training moves."""
        parts = (self.pipeline.text_encoder, self.pipeline.unet, self.pipeline.vae)
        digest = hashlib.sha256(f"{self.steps} {self.pipeline.safety_checker is None}".encode())
        for weight in (weight for part in parts for weight in part.parameters()):
            digest.update(weight.detach().flatten()[:256].half().cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    @torch.inference_mode()
    def embed(self, prompts: Sequence[str]) -> np.ndarray:
        """What a device would send for these prompts."""
        states, _ = self.pipeline.encode_prompt(list(prompts), self.pipeline.device, 1, False)
        return states.float().cpu().numpy()

    def draw(
        self,
        embeddings: np.ndarray,
        seeds: Sequence[int],
        wanted: Callable[[], bool] = lambda: True,
    ) -> list[Image.Image | None]:
        """A picture per embedding. None where the safety filter, or an overflow, blanked it."""

        def after_step(pipeline: Any, step: int, timestep: int, tensors: dict) -> dict:
            if not wanted():
                raise Abandoned
            return tensors

        output = self.pipeline(
            prompt_embeds=torch.tensor(embeddings),
            num_inference_steps=self.steps,
            generator=[torch.Generator().manual_seed(seed) for seed in seeds],
            callback_on_step_end=after_step,
            output_type="np",
        )
        flagged = output.nsfw_content_detected or [False] * len(seeds)
        return [
            None
            if blanked or not np.isfinite(pixels).all()
            else self.pipeline.numpy_to_pil(pixels)[0]
            for pixels, blanked in zip(output.images, flagged, strict=True)
        ]

    def draw_files(
        self, prompts: Sequence[str], copies: int, folder: Path
    ) -> list[tuple[str, Path]]:
        """Draw each prompt `copies` times into `folder`, skipping pictures that are there."""
        folder.mkdir(parents=True, exist_ok=True)
        jobs = {}
        for prompt in prompts:
            for copy in range(copies):
                digest = hashlib.sha256(f"{self.identity} {copy} {prompt}".encode()).hexdigest()
                jobs[folder / f"{digest[:16]}.png"] = prompt
        waiting = [path for path in jobs if not path.exists()]
        with progress("Drawing", len(jobs), len(jobs) - len(waiting)) as advance:
            for first in range(0, len(waiting), self.batch_size):
                paths = waiting[first : first + self.batch_size]
                embeddings = self.embed([jobs[path] for path in paths])
                pictures = self.draw(embeddings, [int(path.stem, 16) for path in paths])
                for path, picture in zip(paths, pictures, strict=True):
                    if picture is not None:
                        content = io.BytesIO()
                        picture.save(content, "png")
                        write_atomically(path, content.getvalue())
                advance(len(paths))
        drawn = [(prompt, path) for path, prompt in jobs.items() if path.exists()]
        if blanked := len(jobs) - len(drawn):
            log.warning("The safety filter blanked %d of %d pictures.", blanked, len(jobs))
        return drawn


class StableDiffusion:
    """The backend: a painter, and the image extractor that the devices use."""

    def __init__(self, painter: Painter, image: Modality) -> None:
        self._painter = painter
        self._extractor = make_extractor(image)
        probe = painter.embed([PROBE_PROMPT])[0]
        self.description = pb.Description(
            model_id=f"stable-diffusion-{painter.identity}-{self._extractor.fingerprint}",
            methods=[pb.DIFFUSION],
            prompt_encoder=pb.PromptEncoder(pipeline=painter.name, probe=probe[-1].tolist()),
            embedding_shape=probe.shape,
            image_extractor=named_extractor(image, self._extractor.fingerprint),
            feature_width=self._features(Image.new("RGB", (64, 64), "grey")).size,
            max_batch=painter.batch_size,
            deadline_seconds=600 if painter.on_gpu else 4 * 3600,
        )

    def complete(
        self, method: int, embeddings: np.ndarray, seeds: Sequence[int], wanted: Callable[[], bool]
    ) -> Sequence[np.ndarray]:
        pictures = self._painter.draw(embeddings, seeds, wanted)
        return [ABSENT if picture is None else self._features(picture) for picture in pictures]

    def _features(self, picture: Image.Image) -> np.ndarray:
        # Through a file, so that any extractor treats it exactly as it treats a device's pictures.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "picture.png"
            picture.save(path, compress_level=0)
            [features] = self._extractor.extract([MediaFile(path)])
        if isinstance(features, Unreadable):
            raise RunError(f"The image extractor cannot read a drawn picture: {features.reason}")
        return np.ravel(features)
