"""A BERT encoder as an ONNX graph with 8-bit matrix products."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from models.extractors.graph import RUNTIME_OPS, Graph, read_tensors

_LARGEST_WEIGHT = 63  # with all 8 bits, AVX2's 16-bit sums saturate and x86 would differ from ARM
_GELU_FLOOR = np.float32(0.2)  # GELU never falls below minus this


def quantised_bert(folder: Path, config: dict[str, Any]) -> Callable[[np.ndarray], np.ndarray]:
    """From a batch of one text's token ids to a state per token.

    Activations are scaled to 8 bits as they come, so texts must not share a batch.
    """
    tensors = {
        name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
        for name, tensor in read_tensors(folder).items()
    }
    width, heads = config["hidden_size"], config["num_attention_heads"]
    graph = Graph([1, "tokens", width])

    def pair(name: str) -> tuple[np.ndarray, np.ndarray]:
        return tensors[f"{name}.weight"], tensors[f"{name}.bias"]

    def normalise(x: str, name: str) -> str:
        epsilon = config.get("layer_norm_eps", 1e-12)
        return graph.add("LayerNormalization", x, *pair(f"{name}.LayerNorm"), epsilon=epsilon)

    def linear(x: str, weight: np.ndarray, bias: np.ndarray | str = "") -> str:
        scale = np.maximum(np.abs(weight).max(1), 1e-12) / _LARGEST_WEIGHT
        rounded, zero = np.round(weight.T / scale).astype(np.int8), np.zeros(len(scale), np.int8)
        return graph.add("DynamicQuantizeMatMul", x, rounded, scale, zero, bias, domain=RUNTIME_OPS)

    def attend(x: str, layer: str) -> str:
        parts = [pair(f"{layer}.attention.self.{part}") for part in ("query", "key", "value")]
        joint = linear(x, *map(np.concatenate, zip(*parts, strict=True)))
        split = [graph.add("Slice", joint, [i * width], [(i + 1) * width], [2]) for i in range(3)]
        mixed = graph.add("MultiHeadAttention", *split, num_heads=heads, domain=RUNTIME_OPS)
        return linear(mixed, *pair(f"{layer}.attention.output.dense"))

    def feed_forward(x: str, layer: str) -> str:
        # A few huge channels would take the whole 8-bit range. Their gain moves into the weights.
        gain = np.maximum(np.abs(tensors[f"{layer}.attention.output.LayerNorm.weight"]), 1e-3)
        weight, bias = pair(f"{layer}.intermediate.dense")
        x = linear(graph.add("Mul", x, 1 / gain), weight * gain, bias)
        x = graph.add("Gelu", x, domain=RUNTIME_OPS)
        # Here a few tokens are huge, so each token gets a scale of its own.
        peak = graph.add("Max", graph.add("ReduceMax", x, axes=[-1]), _GELU_FLOOR)
        weight, bias = pair(f"{layer}.output.dense")
        x = linear(graph.add("Mul", x, graph.add("Reciprocal", peak)), weight)
        return graph.add("Add", graph.add("Mul", x, peak), bias)

    x = normalise("input", "embeddings")
    for layer in (f"encoder.layer.{index}" for index in range(config["num_hidden_layers"])):
        x = normalise(graph.add("Add", attend(x, layer), x), f"{layer}.attention.output")
        x = normalise(graph.add("Add", feed_forward(x, layer), x), f"{layer}.output")
    session = graph.session(x)
    words, places, segments = (
        tensors[f"embeddings.{part}_embeddings.weight"]
        for part in ("word", "position", "token_type")
    )
    places = places + segments[0]
    return lambda ids: session.run(None, {"input": words[ids] + places[: ids.shape[1]]})[0]
