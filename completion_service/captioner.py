"""Captions by a GIT model (Wang et al., 2022), for data sets that have only pictures."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoProcessor

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.progress import log
from fedweave_core.samples import MediaFile
from models.extractors import weights
from models.extractors.framing import Framing
from models.extractors.pictures import read_picture
from models.extractors.pretrained import load_transformer

_MAX_TOKENS = 30


class Captioner:
    """Decodes greedily, so a picture always gets the same caption."""

    def __init__(self, model: str) -> None:
        folder = weights.model_folder(model, None, "completion")
        config = weights.read_json(folder / "config.json")
        if config.get("model_type") != "git":
            raise SettingsError(f"{model} is not a GIT model, such as microsoft/git-base.")
        with weights.loading(folder):
            processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
            self._model = load_transformer(folder, "GitForCausalLM")
        self._tokenizer = processor.tokenizer
        self._framing = Framing.of_clip(config, processor.image_processor.to_dict())

    def __call__(self, pictures: Sequence[MediaFile]) -> list[str]:
        """A caption for each picture, empty where it cannot be read."""
        readable = {}
        for index, picture in enumerate(pictures):
            try:
                readable[index] = read_picture(picture, self._framing)
            except DataError as error:
                log.warning("No caption for %s", error)
        captions = {}
        if readable:
            pixels = torch.from_numpy(np.stack(list(readable.values()))).to(self._model.device)
            tokens = self._model.generate(
                pixel_values=pixels, max_new_tokens=_MAX_TOKENS, do_sample=False
            )
            texts = self._tokenizer.batch_decode(tokens, skip_special_tokens=True)
            captions = dict(zip(readable, texts, strict=True))
        return [captions.get(index, "").strip() for index in range(len(pictures))]
