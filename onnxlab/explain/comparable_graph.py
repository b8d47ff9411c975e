"""Describes a graph by what survives a new export: operators, attributes, shapes and edges."""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from onnxlab.errors import InputError
from onnxlab.inspection.macs import visit_macs
from onnxlab.inspection.shapes.standard_ops import find_schema
from onnxlab.inspection.shapes.tensor_info import (
    UNKNOWN,
    NodeVisit,
    NotKnownError,
    TensorInfo,
    info_of_array,
)
from onnxlab.inspection.shapes.tracing import trace
from onnxlab.inspection.weights import Weights
from onnxlab.model.graph import Graph, Node, Value
from onnxlab.model.operators import has_macs
from onnxlab.model.protos import element_count, text
from onnxlab.model.skeleton import has_data
from onnxlab.probe.values import RawTensor

_FEW = 8
"""Up to this many integers configure a node, as its axes do. More numbers than this are weights."""
_LONG_LIST = 64
_NEUTRAL = {"pads": 0, "strides": 1, "dilations": 1}
"""A list that holds only this value means the same as no attribute."""
_INTEGERS = (onnx.TensorProto.INT64, onnx.TensorProto.BOOL)


def _comparable(attribute: onnx.AttributeProto) -> object:
    """Return an attribute's value without what training sets, such as a forest's thresholds."""
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return value.data_type, *value.dims
    if isinstance(value, bytes):
        return text(value)
    if not isinstance(value, list):
        return value if isinstance(value, int | float) else None
    plain = attribute.type in (attribute.INTS, attribute.STRINGS) and len(value) <= _LONG_LIST
    return tuple(value) if plain else len(value)


def _weight_key(tensor: onnx.TensorProto) -> object:
    """Return a weight's type and shape, or its value if that is a few integers."""
    if tensor.data_type in _INTEGERS and element_count(tensor) <= _FEW and has_data(tensor):
        with contextlib.suppress(ValueError):
            return repr(onnx.numpy_helper.to_array(tensor).tolist())
    return tensor.data_type, *tensor.dims


class ComparableGraph:
    """An inlined graph with its traced shapes, as a diff sees it.

    Its `nodes` leave out those that only prepare weights.
    """

    def __init__(self, graph: Graph, weights: Weights, visits: Iterable[NodeVisit]) -> None:
        self.model, self.main, self._weights = graph.model, graph.main, weights
        self.nodes = [node for node in graph.running_nodes if node.role != "constant"]
        self._visits: dict[Node, list[NodeVisit]] = defaultdict(list)
        for visit in visits:
            self._visits[visit.node].append(visit)
        self._digests: dict[int, tuple[onnx.TensorProto, bytes]] = {}

    def __contains__(self, node: object) -> bool:
        return node in self.node_hashes

    @classmethod
    def on_feed(cls, graph: Graph, weights: Weights, feed: Mapping[str, Any]) -> "ComparableGraph":
        """Trace a graph on the inputs of a real inference."""
        inputs = {name: _info_of_input(value) for name, value in feed.items()}
        return cls(graph, weights, trace(graph, weights, inputs, {}))

    @cached_property
    def sources(self) -> dict[Node, list[Node | Value]]:
        """What feeds each node, in order: a node, or else an input of its graph. The last nodes of
        a body feed its owner."""
        found = {}
        for node in self.nodes:
            ends = [value for body in node.bodies.values() for value in body.outputs]
            values = [value for value in (*node.present_inputs(), *ends) if not value.is_constant]
            found[node] = [value.producer() or value for value in values]
        return found

    @cached_property
    def readers(self) -> dict[Node | Value, list[Node]]:
        """The nodes that each node or input feeds."""
        found: dict[Node | Value, list[Node]] = defaultdict(list)
        for node, sources in self.sources.items():
            for source in dict.fromkeys(sources):
                found[source].append(node)
        return found

    def neighbours(self, node: Node) -> list[Node]:
        return [
            *(each for each in self.sources[node] if isinstance(each, Node)),
            *self.readers[node],
        ]

    def first_user(self, node: Node) -> Node | None:
        """Return the node itself or, if it only prepares weights, the first node to use them."""
        while node.role == "constant":
            if not (consumers := node.successors()):
                return None
            node = consumers[0]
        return node

    def largest_weight(self, node: Node) -> onnx.TensorProto | None:
        large = (tensor for tensor in node.weights() if element_count(tensor) > _FEW)
        return max(large, key=element_count, default=None)

    def attributes(self, node: Node) -> dict[str, object]:
        """Return a node's attributes, except those that only spell out a default."""
        schema = find_schema(node)
        defined = schema.attributes if schema and node.proto.attribute else {}
        defaults = {
            n: _comparable(a.default_value) for n, a in defined.items() if a.default_value.name
        }
        given = {each.name: _comparable(each) for each in node.proto.attribute}
        if self.family(node) == "convolution":
            given.pop("kernel_shape", None)  # The weights have it.
        return {
            name: value
            for name, value in given.items()
            if value != defaults.get(name)
            and not (isinstance(value, tuple) and set(value) == {_NEUTRAL.get(name)})
        }

    @cached_property
    def node_hashes(self) -> dict[Node, int]:
        """A hash for each node, equal for nodes that differ only in names and weights' values."""
        return {
            node: hash(
                (
                    node.operator,
                    *sorted(self.attributes(node).items()),
                    *map(_weight_key, node.weights()),
                )
            )
            for node in self.nodes
        }

    def family(self, node: Node) -> str:
        """Return a name that an operator shares with its quantized and fused forms."""
        return node.category if has_macs(node.category) else node.op_type.removeprefix("QLinear")

    def weight_digest(self, node: Node) -> bytes | None:
        """Return a digest of the start of a node's largest weight, if that can be read."""
        if (tensor := self.largest_weight(node)) is None or not self._weights.is_readable(tensor):
            return None
        if id(tensor) not in self._digests:  # The entry keeps the tensor alive, and its id its own.
            try:
                data = next(self._weights.pieces(tensor))[: 2**14].tobytes()
            except InputError:
                return None
            self._digests[id(tensor)] = tensor, hashlib.sha256(data).digest()
        return self._digests[id(tensor)][1]

    def output(self, node: Node) -> TensorInfo:
        """Return what is known of a node's first output, the first time that it runs."""
        visits = self._visits.get(node)
        return visits[0].outputs[0] if visits and visits[0].outputs else UNKNOWN

    def runs(self, node: Node) -> int:
        return sum(visit.times for visit in self._visits.get(node, ()))

    def macs(self, nodes: Iterable[Node]) -> int | None:
        try:
            return sum(visit_macs(visit) for node in nodes for visit in self._visits.get(node, ()))
        except NotKnownError:
            return None

    def main_parameters(self, node: Node) -> int:
        """Count the parameters in a node's largest weight and its attributes, so not a bias."""
        weight = self.largest_weight(node)
        listed = sum(len(each.floats) for each in node.proto.attribute)
        return listed + (0 if weight is None else element_count(weight))

    def parameters(self, nodes: Iterable[Node]) -> int:
        """Count the nodes' parameters, shared weights once. A forest's are its attributes."""
        nodes = list(nodes)
        tensors = {id(tensor): tensor for node in nodes for tensor in node.weights()}
        listed = sum(len(each.floats) for node in nodes for each in node.proto.attribute)
        return listed + sum(count for count in map(element_count, tensors.values()) if count > _FEW)


def _info_of_input(value: Any) -> TensorInfo:
    if isinstance(value, RawTensor):
        return TensorInfo(value.element_type, value.shape)
    if isinstance(value, list):
        return TensorInfo(items=tuple(map(_info_of_input, value)))
    if not isinstance(value, np.ndarray):
        return UNKNOWN
    return info_of_array(value) if value.size <= _FEW else info_of_array(value).without_value()
