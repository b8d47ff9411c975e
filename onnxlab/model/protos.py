"""Reads ONNX's protobuf messages directly: a model's nodes, its tensors and what it declares.

These functions are for code that edits a model or needs no edges. They do not import onnx-ir, which
is slow to import.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import onnx

from onnxlab.model.domains import STANDARD
from onnxlab.schema.signature import Declared, Dim, Signature

_NARROW_BITS = {"int2": 2, "int4": 4, "float4": 4, "float6": 6}


def text(value: str | bytes) -> str:
    """Return a protobuf string as text. protobuf gives bytes for one that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def opset_versions(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {text(each.domain) or STANDARD: each.version for each in imports}


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """Yield the names of a node's inputs, and of those of the nodes in its subgraphs."""
    for each in with_nested([node]):
        yield from each.input


def with_nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yield each node, followed by those in its subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from with_nested(graph.node)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Yield every node of a model, including those of subgraphs and functions."""
    yield from with_nested(model.graph.node)
    for function in model.functions:
        yield from with_nested(function.node)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Yield every stored tensor of a model. onnx's own walker misses the sparse ones."""
    graphs, attributes = [model.graph], [a for f in model.functions for a in f.attribute_proto]
    for node in all_nodes(model):
        graphs += subgraphs(node)
        attributes += node.attribute
    sparse = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    for graph in graphs:
        yield from graph.initializer
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
        yield from attribute.tensors
        sparse += attribute.sparse_tensors
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def dtype_name(element_type: int) -> str:
    """Return numpy's name for an ONNX element type, or else `string` or `undefined`."""
    if element_type == onnx.TensorProto.STRING:
        return "string"
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(element_type).name
    except KeyError:
        return "undefined"


def element_bits(data_type: int) -> int:
    """Return the width of an element type, or 0 for text and for a type that onnx does not know."""
    name = dtype_name(data_type)
    if name in ("string", "undefined"):
        return 0
    narrow = _NARROW_BITS.get(name.removeprefix("u").partition("_")[0])
    return narrow or 8 * onnx.helper.tensor_dtype_to_np_dtype(data_type).itemsize


def element_count(tensor: onnx.TensorProto) -> int:
    return max(0, math.prod(tensor.dims))


def byte_count(tensor: onnx.TensorProto) -> int:
    """Return a tensor's size in memory, which may be more or less than it takes in the file."""
    packed = -(-element_count(tensor) * element_bits(tensor.data_type) // 8)
    return packed + sum(map(len, tensor.string_data))


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    """Read an axis.

    Some exporters write -1 for a free axis, or `?` for one with no name. 0 is a real size.
    """
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return dim.dim_param if dim.dim_param not in ("", "?", "None", "-1") else None


def declared(name: str, type_: onnx.TypeProto) -> Declared:
    """Convert the type that a model declares for an input or an output."""
    match type_.WhichOneof("value"):
        case "optional_type":
            inner = declared(name, type_.optional_type.elem_type)
            return replace(inner, optional=True)
        case "sequence_type":
            inner = declared(name, type_.sequence_type.elem_type)
            return replace(inner, kind="sequence")
        case "map_type":
            inner = declared(name, type_.map_type.value_type)
            key_dtype = dtype_name(type_.map_type.key_type)
            return replace(inner, kind="map", key_dtype=key_dtype, shape=[])
    tensor = type_.tensor_type
    shape = [_dim(dim) for dim in tensor.shape.dim] if tensor.HasField("shape") else None
    return Declared(name=name, dtype=dtype_name(tensor.elem_type), shape=shape)


def signature(model: onnx.ModelProto) -> Signature:
    """Return the inputs that must be fed, which leaves out those that have an initializer."""
    weights = {tensor.name for tensor in model.graph.initializer}
    weights |= {tensor.values.name for tensor in model.graph.sparse_initializer}
    fed = [value for value in model.graph.input if value.name not in weights]
    return [declared(value.name, value.type) for value in fed]


def declared_outputs(model: onnx.ModelProto) -> list[Declared]:
    return [declared(value.name, value.type) for value in model.graph.output]


def standard_opset(model: onnx.ModelProto) -> int:
    return int(max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")))
