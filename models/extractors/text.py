"""Text through a transformers encoder: the mean of its token states, at unit length."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from fedweave_core.errors import SettingsError, needs_extra
from fedweave_core.samples import Cell, Unreadable
from fedweave_core.schema import Int, Schema
from models.compute import torch_device
from models.extractors import weights
from models.extractors.base import ABSENT
from models.extractors.pretrained import Pretrained, load_transformer, on_all_cores

# all-MiniLM-L6-v2: the weights whose 8-bit features have been compared with the exact ones.
_CHECKED_IN_INT8 = "6ca3ffb4dddaa29e"
_CHARACTERS_PER_TOKEN = 100  # spares the tokenizer the part of a huge text that is cut anyway
_TOKENS_AT_ONCE = 2048


class TextOptions(Schema):
    max_tokens: Int = Field(256, ge=3, le=8192)
    precision: Literal["int8", "float32"] | None = None


class Text(Pretrained):
    """Texts are never padded, so no mask is needed and none can be wrong."""

    Options = TextOptions
    version = 2
    extra = "text"
    batch_size = 256

    def identity(self) -> Any:
        files = weights.vocabulary_files(self.source)
        if not files:
            raise SettingsError(f"The model {self.source} has no tokenizer. Save that there too.")
        if files[0].name == "tokenizer.json":
            vocabulary = [weights.remembered(_tokenizer_digest, files[0])]
        else:
            vocabulary = [weights.remembered(weights.file_digest, path) for path in files]
        return [super().identity(), vocabulary, self.quantised]

    def extract(self, cells: Sequence[Cell]) -> list[np.ndarray | Unreadable]:
        texts = {i: self._tokens(cell) for i, cell in enumerate(cells) if isinstance(cell, str)}
        batches = self._batches({index: ids for index, ids in texts.items() if ids})

        def encode(batch: list[int]) -> np.ndarray:
            return self._pool(self.network(np.array([texts[index] for index in batch])))

        encoded = on_all_cores(encode, batches) if self.quantised else map(encode, batches)
        vectors: dict[int, np.ndarray] = {}
        for batch, rows in zip(batches, encoded, strict=True):
            vectors.update(zip(batch, rows, strict=True))
        return [
            cell if isinstance(cell, Unreadable) else vectors.get(index, ABSENT)
            for index, cell in enumerate(cells)
        ]

    def load(self) -> Callable[[np.ndarray], np.ndarray]:
        if self.quantised:
            from models.extractors.bert_graph import quantised_bert

            return quantised_bert(self.source, self.config)
        import torch

        model = load_transformer(self.source)
        if model.config.is_encoder_decoder:
            model = model.get_encoder()
        encoder = getattr(model, "text_model", model)

        def run(ids: np.ndarray) -> np.ndarray:
            tokens = torch.from_numpy(ids).to(torch_device())
            output = encoder(input_ids=tokens, attention_mask=torch.ones_like(tokens))
            return output.last_hidden_state.cpu().numpy()

        return run

    @cached_property
    def quantised(self) -> bool:
        possible = (
            (self.config.get("model_type"), self.config.get("hidden_act")) == ("bert", "gelu")
            and self.config.get("position_embedding_type", "absolute") == "absolute"
            and weights.tensor_files(self.source)[0].suffix == ".safetensors"
        )
        if self.options.precision is None:
            return possible and weights.weights_digest(self.source).startswith(_CHECKED_IN_INT8)
        if self.options.precision == "int8" and not possible:
            raise SettingsError(
                f"`precision: int8` needs a BERT in safetensors, which {self.model} is not."
            )
        return self.options.precision == "int8"

    @cached_property
    def _tokens(self) -> Callable[[str], list[int]]:
        positions = self.config.get("text_config", self.config).get("max_position_embeddings")
        # RoBERTa and its kin reserve two positions.
        limit = min(self.options.max_tokens, positions - 2 if positions else 8192)
        return tokenizer(self.source, limit)

    def _batches(self, texts: dict[int, list[int]]) -> list[list[int]]:
        by_length = defaultdict(list)
        for index, ids in texts.items():
            by_length[len(ids)].append(index)
        batches = []
        for length, indices in sorted(by_length.items(), reverse=True):
            size = 1 if self.quantised else max(1, _TOKENS_AT_ONCE // length)
            batches += [indices[first : first + size] for first in range(0, len(indices), size)]
        return batches

    def _pool(self, states: np.ndarray) -> np.ndarray:
        if self.config.get("model_type") == "mobilebert":  # its [CLS] state is in the millions
            states = states[:, 1:]
        mean = states.mean(1)
        return mean / np.maximum(np.linalg.norm(mean, axis=1, keepdims=True), 1e-12)


def tokenizer(folder: Path, max_tokens: int) -> Callable[[str], list[int]]:
    """From a text to at most `max_tokens` ids, by the tokenizer saved in `folder`."""
    with weights.loading(folder), needs_extra("text"):
        from tokenizers import Tokenizer

        if (folder / "tokenizer.json").is_file():
            backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
        else:
            from transformers import AutoTokenizer

            backend = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            backend = backend.backend_tokenizer
    backend.no_padding()
    backend.enable_truncation(max_tokens)

    def tokens(text: str) -> list[int]:
        start = text.strip()[: max_tokens * _CHARACTERS_PER_TOKEN]
        return backend.encode(start.encode(errors="replace").decode()).ids

    return tokens


def _tokenizer_digest(path: Path) -> str:
    """Leaves out what saving a tokenizer again may change."""
    saved = weights.read_json(path)
    facts = [saved["normalizer"], saved["model"]["vocab"], saved["model"].get("merges")]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
