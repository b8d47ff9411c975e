"""Builds a model node by node, with the same weights on every host."""

from typing import Any

import numpy as np
import onnx
from onnx import helper

_IR_VERSION, _OPSET = 8, 17
"""Versions that the oldest supported onnxruntime can read."""


class ModelBuilder:
    """A graph under construction. Calling it adds a node, and gives that node's output's name."""

    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="generated")
        self._random = np.random.RandomState(0)  # Unlike a Generator's, its stream never changes.
        self.feed: dict[str, Any] = {}
        """A value for each input."""

    def input(self, *shape: int, dtype: str = "float32") -> str:
        name = f"input{len(self.feed)}"
        self.feed[name] = np.ones(shape, dtype)
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, value: Any, dtype: str = "float32") -> str:
        name = f"constant{len(self._graph.initializer)}"
        self._graph.initializer.append(onnx.numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def weight(self, *shape: int, fan_in: int) -> str:
        """Add a weight that keeps the size of what it multiplies, so no slow denormals arise."""
        return self.constant(self._random.uniform(-1, 1, shape) * (3 / fan_in) ** 0.5)

    def integers(self, *shape: int, dtype: str = "int8") -> str:
        """Add a weight of 7-bit integers, with which x86's 8-bit products cannot saturate."""
        return self.constant(self._random.randint(-63 * (dtype == "int8"), 64, shape), dtype)

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def model(self, output: str, dtype: str = "float32") -> onnx.ModelProto:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.output.append(helper.make_tensor_value_info(output, element, None))
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(self._graph, ir_version=_IR_VERSION, opset_imports=opsets)
