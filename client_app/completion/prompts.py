"""The text encoder of a Stable Diffusion pipeline: the only part of it that a device loads."""

from pathlib import Path

import numpy as np
import torch
from transformers import CLIPTextModel, CLIPTokenizer

from fedweave_core.completion import completion_pb2 as pb
from fedweave_core.completion.transport import PROBE_PROMPT
from fedweave_core.errors import SettingsError
from models.extractors.weights import stored_at

_PROBE_TOLERANCE = 0.05  # relative; the service may compute in half precision


class PromptEncoder:
    """Loads from `models_dir`, if the pipeline has a folder there, or else by its name."""

    def __init__(self, wanted: pb.PromptEncoder, models_dir: Path | None = None) -> None:
        source = wanted.pipeline
        stored = stored_at(source, models_dir or Path("MODELS-DIR"))
        if models_dir and (stored / "text_encoder").is_dir():
            source = str(stored)
        remedy = f"Copy the pipeline's tokenizer and text_encoder folders into {stored}."
        try:
            self._tokenizer = CLIPTokenizer.from_pretrained(source, subfolder="tokenizer")
            self._model = CLIPTextModel.from_pretrained(
                source, subfolder="text_encoder", dtype=torch.float32, use_safetensors=True
            )
        except (OSError, ValueError) as error:
            raise SettingsError(
                f"Cannot load the text encoder of '{source}': {error}\n{remedy}"
            ) from error
        ours, theirs = self([PROBE_PROMPT])[0, -1], np.array(wanted.probe)
        limit = _PROBE_TOLERANCE * np.linalg.norm(theirs)
        if ours.shape != theirs.shape or not np.linalg.norm(ours - theirs) <= limit:
            raise SettingsError(f"The text encoder in '{source}' is not the service's. {remedy}")

    @torch.inference_mode()
    def __call__(self, prompts: list[str]) -> np.ndarray:
        """Token states, as the pipeline takes them for `prompt_embeds`. Long texts are cut."""
        tokens = self._tokenizer(
            prompts, padding="max_length", truncation=True, return_tensors="pt"
        )
        masked = getattr(self._model.config, "use_attention_mask", False)
        mask = tokens.attention_mask if masked else None
        return self._model(tokens.input_ids, attention_mask=mask)[0].numpy()
