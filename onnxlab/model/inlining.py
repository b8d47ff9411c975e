"""Replaces the calls of a model's functions by their nodes, and keeps track of where each was.

The work is done by onnx's inliner. onnx-ir's has no limit on how far a model expands, and its
result cannot be saved with sparse tensors in it.
"""

import graphlib
from collections.abc import Iterable, Iterator
from itertools import count

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from onnxlab.model.domains import STANDARD
from onnxlab.model.operators import qualified
from onnxlab.model.protos import all_nodes, byte_count, opset_versions, text, with_nested

MARKER_DOMAIN = "onnxlab.call"
"""The domain of the node that is left where a call was. It reads the call's inputs, then its
outputs, so the inliner renames those for us."""
_MAX_ADDED_NODES = 250_000
_BYTES_PER_NODE = 1024
"""A node counts as one more for each so many bytes that its attributes take."""

FunctionKey = tuple[str, str]


def function_key(function: onnx.FunctionProto) -> FunctionKey:
    return qualified(text(function.domain), text(function.name)), function.overload


def call_key(node: onnx.NodeProto) -> FunctionKey:
    """Return the key of the function that the node would call, if the model has one."""
    return qualified(text(node.domain), text(node.op_type)), node.overload


def position_in_file(node: onnx.NodeProto) -> int | None:
    """Return the position of the file's node that a node of an inlined model is a copy of."""
    return int(node.doc_string) if node.doc_string else None


def inline_functions(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """Return an inlined copy with a marker in place of each call, or None if there can be none."""
    try:
        if _added_nodes(model) <= _MAX_ADDED_NODES:
            return onnx.inliner.inline_local_functions(_prepared(model))
    except (RuntimeError, ValueError, DecodeError, onnx.checker.ValidationError):
        pass  # The functions are damaged or recursive, or nest deeper than protobuf can.
    return None


def remove_markers(graph: onnx.GraphProto | onnx.FunctionProto) -> None:
    for index in reversed(range(len(graph.node))):
        if graph.node[index].domain == MARKER_DOMAIN:
            del graph.node[index]


def _size(node: onnx.NodeProto) -> int:
    """A tensor counts by its shape, so the size is the same whether or not its data was read."""
    own = (each for each in node.attribute if not each.HasField("g"))
    size = sum(byte_count(each.t) if each.HasField("t") else each.ByteSize() for each in own)
    return 1 + size // _BYTES_PER_NODE


def _added_nodes(model: onnx.ModelProto) -> int:
    """Forty functions that each call the next twice fit in a kilobyte, and expand to 2**40 nodes.

    Raises a ValueError if a function calls itself.
    """
    bodies = {function_key(each): [*with_nested(each.node)] for each in model.functions}
    callees = {key: bodies.keys() & map(call_key, nodes) for key, nodes in bodies.items()}
    expanded: dict[FunctionKey, int] = {}

    def expanded_size(nodes: Iterable[onnx.NodeProto]) -> int:
        return sum(_size(node) + expanded.get(call_key(node), 0) for node in nodes)

    for key in graphlib.TopologicalSorter(callees).static_order():
        expanded[key] = expanded_size(bodies[key])
    return expanded_size(with_nested(model.graph.node)) - sum(map(_size, all_nodes(model)))


def _prepared(original: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy in which each node has its position, and each call has a marker."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    functions, positions = {function_key(each): each for each in model.functions}, count()
    for body in (model.graph, *model.functions):
        _mark(body, functions, positions)
    # The inliner skips a function whose opsets are not the model's. ONNX allows those only where
    # they define the function's operators alike.
    for function in model.functions:
        for opset in function.opset_import:
            versions, domain = opset_versions(model.opset_import), text(opset.domain) or STANDARD
            if domain in versions:
                opset.version = versions[domain]
            else:
                model.opset_import.append(opset)
    return model


def _mark(
    body: onnx.GraphProto | onnx.FunctionProto,
    functions: dict[FunctionKey, onnx.FunctionProto],
    positions: Iterator[int],
) -> None:
    for node in list(body.node):
        node.doc_string = str(next(positions))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _mark(attribute.g, functions, positions)
        if function := functions.get(call_key(node)):
            given = {each.name for each in node.attribute}  # The inliner ignores defaults.
            node.attribute.extend(d for d in function.attribute_proto if d.name not in given)
            marker = body.node.add(domain=MARKER_DOMAIN, op_type="Call", doc_string=node.doc_string)
            marker.input.extend(map(text, (*node.input, *node.output)))
