"""A BERT encoder as an ONNX graph with 8-bit matrix products."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from models.extractors.graph import RUNTIME_OPS, Graph, read_tensors

_EXACT_CHANNELS = 16
_EXACT_NEURONS = 32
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

    def attend(x: str, layer: str) -> str:
        parts = [pair(f"{layer}.attention.self.{part}") for part in ("query", "key", "value")]
        weight, bias = map(np.concatenate, zip(*parts, strict=True))
        joint = _linear(graph, x, weight, bias, fine=True)
        split = [graph.add("Slice", joint, [i * width], [(i + 1) * width], [2]) for i in range(3)]
        mixed = graph.add("MultiHeadAttention", *split, num_heads=heads, domain=RUNTIME_OPS)
        return _linear(graph, mixed, *pair(f"{layer}.attention.output.dense"))

    def feed_forward(x: str, layer: str) -> str:
        weight, bias = pair(f"{layer}.intermediate.dense")
        gain, shift = np.abs(pair(f"{layer}.attention.output.LayerNorm"))
        exact, x, weight = _split_outliers(graph, x, weight, gain + shift, _EXACT_CHANNELS)
        x = graph.add("Add", _linear(graph, x, weight, bias), exact)
        x = graph.add("Gelu", x, domain=RUNTIME_OPS)

        weight, bias = pair(f"{layer}.output.dense")
        exact, x, weight = _split_outliers(graph, x, weight, np.abs(weight).max(0), _EXACT_NEURONS)
        # A few tokens are huge here, so each token gets a scale of its own.
        peak = graph.add("Max", graph.add("ReduceMax", x, axes=[-1]), _GELU_FLOOR)
        x = _linear(graph, graph.add("Mul", x, graph.add("Reciprocal", peak)), weight)
        return graph.add("Add", graph.add("Mul", x, peak), graph.add("Add", exact, bias))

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


def _linear(
    graph: Graph, x: str, weight: np.ndarray, bias: np.ndarray | str = "", *, fine: bool = False
) -> str:
    """Signed weights are faster but get 7 bits, or AVX2's sums would saturate. `fine` gets 8."""
    largest, zero, dtype = (127, 128, np.uint8) if fine else (63, 0, np.int8)
    scale = np.maximum(np.abs(weight).max(1), 1e-12) / largest
    rounded = (np.round(weight.T / scale) + zero).astype(dtype)
    zeros = np.full(len(scale), zero, dtype)
    return graph.add("DynamicQuantizeMatMul", x, rounded, scale, zeros, bias, domain=RUNTIME_OPS)


def _split_outliers(
    graph: Graph, x: str, weight: np.ndarray, size: np.ndarray, count: int
) -> tuple[str, str, np.ndarray]:
    """The float product over the channels of greatest `size`; then `x` and `weight` without them.

    Those few would take up the whole 8-bit range (Dettmers et al., 2022, LLM.int8()).
    """
    outliers = np.argsort(-size, kind="stable")[:count]
    others = np.ones(len(size), np.float32)
    others[outliers] = 0
    exact = graph.add("MatMul", graph.add("Gather", x, outliers, axis=2), weight[:, outliers].T)
    return exact, graph.add("Mul", x, others), weight * others
