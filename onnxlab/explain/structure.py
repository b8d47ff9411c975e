"""A graph as the things that survive a new export: operators, attributes, shapes and wires."""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from onnxlab.errors import InputError
from onnxlab.inspection.known import UNKNOWN, Known, NotKnownError, Step, of_array
from onnxlab.inspection.macs import step_macs
from onnxlab.inspection.standard import find_schema
from onnxlab.inspection.trace import trace
from onnxlab.inspection.weights import Weights
from onnxlab.model.graph import element_count, text
from onnxlab.model.ir_graph import Graph, Node, Value
from onnxlab.model.operators import has_macs
from onnxlab.model.skeleton import has_data
from onnxlab.probe.values import RawTensor

_FEW = 8
"""Up to this many integers are a setting, such as axes. More numbers than this are weights."""
_LONG_LIST = 64
_NEUTRAL = {"pads": 0, "strides": 1, "dilations": 1}
_INTEGERS = (onnx.TensorProto.INT64, onnx.TensorProto.BOOL)


def _attribute(attribute: onnx.AttributeProto) -> object:
    """Without what training sets, such as a forest's thresholds."""
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return value.data_type, *value.dims
    if isinstance(value, bytes):
        return text(value)
    if not isinstance(value, list):
        return value if isinstance(value, int | float) else None
    plain = attribute.type in (attribute.INTS, attribute.STRINGS) and len(value) <= _LONG_LIST
    return tuple(value) if plain else len(value)


def _weight_form(tensor: onnx.TensorProto) -> object:
    if tensor.data_type in _INTEGERS and element_count(tensor) <= _FEW and has_data(tensor):
        with contextlib.suppress(ValueError):
            return repr(onnx.numpy_helper.to_array(tensor).tolist())
    return tensor.data_type, *tensor.dims


class Structure:
    def __init__(self, graph: Graph, weights: Weights, steps: Iterable[Step]) -> None:
        self.model, self.main, self._weights = graph.model, graph.main, weights
        self.nodes = [node for node in graph.running_nodes if node.role != "constant"]
        self._steps: dict[Node, list[Step]] = defaultdict(list)
        for step in steps:
            self._steps[step.node].append(step)
        self._digests: dict[int, tuple[onnx.TensorProto, bytes]] = {}

    def __contains__(self, node: object) -> bool:
        return node in self.form

    @classmethod
    def on_feed(cls, graph: Graph, weights: Weights, feed: Mapping[str, Any]) -> "Structure":
        inputs = {name: _known(value) for name, value in feed.items()}
        return cls(graph, weights, trace(graph, weights, inputs, {}))

    @cached_property
    def up(self) -> dict[Node, list[Node | Value]]:
        """What feeds each node, in order: a node, or else an input of its graph. A body's last
        nodes feed its owner."""
        found = {}
        for node in self.nodes:
            ends = [value for body in node.bodies.values() for value in body.outputs]
            values = [value for value in (*node.present_inputs(), *ends) if not value.is_constant]
            found[node] = [value.producer() or value for value in values]
        return found

    @cached_property
    def down(self) -> dict[Node | Value, list[Node]]:
        found: dict[Node | Value, list[Node]] = defaultdict(list)
        for node, sources in self.up.items():
            for source in dict.fromkeys(sources):
                found[source].append(node)
        return found

    def neighbours(self, node: Node) -> list[Node]:
        return [*(each for each in self.up[node] if isinstance(each, Node)), *self.down[node]]

    def owner(self, node: Node) -> Node | None:
        """Itself or, for one that prepares weights, the first node to use them."""
        while node.role == "constant":
            if not (consumers := node.successors()):
                return None
            node = consumers[0]
        return node

    def chief_weight(self, node: Node) -> onnx.TensorProto | None:
        large = (tensor for tensor in node.weights() if element_count(tensor) > _FEW)
        return max(large, key=element_count, default=None)

    def settings(self, node: Node) -> dict[str, object]:
        """Its attributes, but for those that only spell out a default."""
        schema = find_schema(node)
        known = schema.attributes if schema and node.proto.attribute else {}
        defaults = {
            n: _attribute(a.default_value) for n, a in known.items() if a.default_value.name
        }
        given = {each.name: _attribute(each) for each in node.proto.attribute}
        if self.family(node) == "convolution":
            given.pop("kernel_shape", None)  # The weights have it.
        return {
            name: value
            for name, value in given.items()
            if value != defaults.get(name)
            and not (isinstance(value, tuple) and set(value) == {_NEUTRAL.get(name)})
        }

    @cached_property
    def form(self) -> dict[Node, int]:
        """Equal for nodes that differ at most in their names and the values of their weights."""
        return {
            node: hash(
                (
                    node.operator,
                    *sorted(self.settings(node).items()),
                    *map(_weight_form, node.weights()),
                )
            )
            for node in self.nodes
        }

    def family(self, node: Node) -> str:
        """Equal for an operator and its quantized and fused forms."""
        return node.category if has_macs(node.category) else node.op_type.removeprefix("QLinear")

    def fingerprint(self, node: Node) -> bytes | None:
        """Of the start of its largest weight."""
        if (tensor := self.chief_weight(node)) is None or not self._weights.readable(tensor):
            return None
        if id(tensor) not in self._digests:  # The entry keeps the tensor alive, and its id its own.
            try:
                data = next(self._weights.pieces(tensor))[: 2**14].tobytes()
            except InputError:
                return None
            self._digests[id(tensor)] = tensor, hashlib.sha256(data).digest()
        return self._digests[id(tensor)][1]

    def output(self, node: Node) -> Known:
        steps = self._steps.get(node)
        return steps[0].outputs[0] if steps and steps[0].outputs else UNKNOWN

    def runs(self, node: Node) -> int:
        return sum(step.times for step in self._steps.get(node, ()))

    def macs(self, nodes: Iterable[Node]) -> int | None:
        try:
            return sum(step_macs(step) for node in nodes for step in self._steps.get(node, ()))
        except NotKnownError:
            return None

    def bulk(self, node: Node) -> int:
        """Its parameters, without a bias."""
        weight = self.chief_weight(node)
        listed = sum(len(each.floats) for each in node.proto.attribute)
        return listed + (0 if weight is None else element_count(weight))

    def parameters(self, nodes: Iterable[Node]) -> int:
        """Shared weights count once. A forest keeps its own in attributes."""
        nodes = list(nodes)
        tensors = {id(tensor): tensor for node in nodes for tensor in node.weights()}
        listed = sum(len(each.floats) for node in nodes for each in node.proto.attribute)
        return listed + sum(count for count in map(element_count, tensors.values()) if count > _FEW)


def _known(value: Any) -> Known:
    if isinstance(value, RawTensor):
        return Known(value.element_type, value.shape)
    if isinstance(value, list):
        return Known(items=tuple(map(_known, value)))
    if not isinstance(value, np.ndarray):
        return UNKNOWN
    return of_array(value) if value.size <= _FEW else of_array(value).without_value()
