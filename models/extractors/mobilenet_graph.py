"""timm's MobileNetV2 (Sandler et al., 2018) as an ONNX graph."""

from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np

from models.extractors.graph import Graph, read_tensors

_STAGE_STRIDES = (1, 2, 2, 2, 1, 2, 1)
_BATCH_NORM_EPSILON = 1e-5


def mobilenet(folder: Path, size: tuple[int, int]) -> Callable[[np.ndarray], np.ndarray]:
    """From a batch of one normalised picture to its pooled features."""
    tensors = read_tensors(folder)
    graph = Graph([1, 3, *size])

    def layer(x: str, conv: str, norm: str, stride: int = 1, *, clip: bool = True) -> str:
        kernel = tensors[f"{conv}.weight"]
        gain = tensors[f"{norm}.weight"] / np.sqrt(
            tensors[f"{norm}.running_var"] + _BATCH_NORM_EPSILON
        )
        x = graph.add(
            "Conv",
            x,
            kernel * gain[:, None, None, None],
            tensors[f"{norm}.bias"] - gain * tensors[f"{norm}.running_mean"],
            strides=[stride] * 2,
            pads=[kernel.shape[-1] // 2] * 4,
            group=len(kernel) if conv.endswith("conv_dw") else 1,
        )
        return graph.add("Clip", x, np.float32(0), np.float32(6)) if clip else x

    x = layer("input", "conv_stem", "bn1", 2)
    width = len(tensors["conv_stem.weight"])
    for stage, first_stride in enumerate(_STAGE_STRIDES):
        for index in count():
            block = f"blocks.{stage}.{index}"
            if f"{block}.conv_dw.weight" not in tensors:
                break
            stride = 1 if index else first_stride
            convs = ["conv_pw", "conv_dw", "conv_pwl"] if stage else ["conv_dw", "conv_pw"]
            y = x
            for number, conv in enumerate(convs, 1):
                step = stride if conv == "conv_dw" else 1
                y = layer(y, f"{block}.{conv}", f"{block}.bn{number}", step, clip=conv != convs[-1])
            new_width = len(tensors[f"{block}.{convs[-1]}.weight"])
            x = graph.add("Add", y, x) if (stride, new_width) == (1, width) else y
            width = new_width
    pooled = graph.add("GlobalAveragePool", layer(x, "conv_head", "bn2"))
    session = graph.session(graph.add("Flatten", pooled))
    return lambda batch: session.run(None, {"input": batch})[0]
