"""Gets the output shapes of one standard operator from onnx's own rules."""

from collections.abc import Sequence
from functools import lru_cache

import onnx

from onnxlab.inspection.shapes.tensor_info import ABSENT, UNKNOWN, Shape, TensorInfo, info_of_type
from onnxlab.model.graph import Node

_RESHAPING = {"Reshape", "Squeeze"}


def find_schema(node: Node) -> onnx.defs.OpSchema | None:
    """Return onnx's definition of a node's operator at the node's opset, if it has one."""
    return _schema(node.domain, node.op_type, node.version)


@lru_cache(1024)
def _schema(domain: str, op_type: str, version: int) -> onnx.defs.OpSchema | None:
    if op_type in ("LessOrEqual", "GreaterOrEqual"):
        version = max(version, 16)  # Earlier versions behave alike, but have no rule.
    try:
        return onnx.defs.get_schema(op_type, max(0, min(version, 2**31 - 1)), domain)
    except onnx.defs.SchemaError:
        return None


@lru_cache(1024)
def _type(dtype: int, shape: Shape | None) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(dtype, shape)


def infer_outputs(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, inputs: Sequence[TensorInfo]
) -> list[TensorInfo]:
    """Return a node's outputs, or none if an input's type is unknown.

    Raises ValueError if the inputs do not suit the node.
    """
    given = {n: each for n, each in zip(node.input, inputs, strict=True) if each is not ABSENT}
    if not all(each.dtype for each in given.values()):
        return []
    types = {name: _type(each.dtype, each.shape) for name, each in given.items()}
    data = {
        name: onnx.numpy_helper.from_array(each.value)
        for name, each in given.items()
        if each.value is not None and each.value.ndim <= 1
    }
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ValueError(str(error).strip().splitlines()[0].rpartition("Error] ")[2]) from error
    outputs = [info_of_type(found[name]) if name in found else UNKNOWN for name in node.output]
    # onnx takes a Reshape's target on trust, so a size frozen at export would go unnoticed.
    if schema.name in _RESHAPING and inputs[0].is_shape_known and outputs[0].is_shape_known:
        before, after = inputs[0], outputs[0]
        if before.size != after.size:
            raise ValueError(f"{list(before.sizes)} cannot become {list(after.sizes)}")
    return outputs
