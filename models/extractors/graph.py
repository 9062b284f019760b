"""Write an ONNX graph straight from weights.

Exporting through torch takes many seconds, more than most jobs. The default models are simple
enough to write down, so they start at once and a device imports neither timm nor transformers.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

from models.extractors.weights import tensor_files

RUNTIME_OPS = "com.microsoft"


class Graph:
    """A graph with one float input, named "input"."""

    def __init__(self, shape: list[int | str]) -> None:
        self._input = helper.make_tensor_value_info("input", TensorProto.FLOAT, shape)
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Append a node and name its output. An input is such a name, or a constant."""
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        output = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def session(self, output: str) -> onnxruntime.InferenceSession:
        """The graph, ready to run on the calling thread alone."""
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(
            self._nodes, "extractor", [self._input], [result], self._constants
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(RUNTIME_OPS, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )


def read_tensors(folder: Path) -> dict[str, np.ndarray]:
    """The weights in a folder's safetensors files, as float32."""
    return {
        name: tensor.astype(np.float32, copy=False)
        for path in tensor_files(folder)
        for name, tensor in load_file(path).items()
    }
