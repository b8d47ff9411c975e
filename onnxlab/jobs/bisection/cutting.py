"""Cuts some nodes out of a model, as a new model that gives nothing else of it away.

The new model is built from nothing, so names, descriptions and metadata cannot come along.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from onnxlab.errors import listing
from onnxlab.inputs.scan.operands import MEANINGS, PARAMETERS
from onnxlab.inspection.weights import Weights
from onnxlab.jobs.bisection.constants import (
    Constants,
    Uses,
    cannot_cut,
    final_uses,
    only_gives_structure,
)
from onnxlab.model.domains import ML, STANDARD
from onnxlab.model.graph import Body, Graph, Node, Value

_PRIVATE_CATEGORIES = ("trees", "text and tables", "function", "custom")
"""Such operators hold what was learned in their attributes, or are the model's own."""
_MOST_ATTRIBUTE_TEXT = 200
"""A longer text is no mode and no equation, and may be a compiled model or a vocabulary."""
_FIRST_IR_WITH_PLAIN_WEIGHTS = 4
_MOST_LISTED = 200


def _magnitude(number: int) -> int:
    """Round towards zero to a power of two. An index stays within its axis, and no id remains."""
    return int(math.copysign(1 << abs(number).bit_length() >> 1, number))


def _steers(uses: Uses) -> bool:
    """Return whether an operator takes a tensor as a length, a mask, a TopK's `k` or the like."""
    operands = ((node.op_type, place) for node, place in uses)
    return any(MEANINGS.get(each, "data") != "data" or each in PARAMETERS for each in operands)


class RandomInput(NamedTuple):
    """An input of a cut. Whole numbers are drawn from `low` to `high`, and others between them."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    low: int
    high: int

    @classmethod
    def like(cls, name: str, seen: Any, uses: Uses) -> "RandomInput":
        if seen.dtype.kind == "f" or not seen.size:
            bounds = 0, 1
        elif seen.dtype.name in ("int8", "uint8"):
            bounds = np.iinfo(seen.dtype).min, np.iinfo(seen.dtype).max
        elif _steers(uses):
            bounds = int(seen.min()), int(seen.max())
        else:  # They may be the ids or the tokens of a real sample.
            bounds = _magnitude(int(seen.min())), _magnitude(int(seen.max()))
        return cls(name, seen.dtype.name, seen.shape, *bounds)

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def draw(self, random: np.random.Generator) -> Any:
        if self.is_float:
            return np.asarray(random.uniform(self.low, self.high, self.shape), self.dtype)
        return np.asarray(random.integers(self.low, self.high + 1, self.shape), self.dtype)


class CutModel(NamedTuple):
    """A cut as a model of its own."""

    model: onnx.ModelProto
    inputs: list[RandomInput]
    operators: dict[str, int]
    remains: list[str]
    """What it keeps of the original, in sentences."""


def outermost(node: Node) -> Node:
    """Return the node of the main graph that is this one, or holds it in a subgraph."""
    while owner := node.graph.owner:
        node = owner
    return node


def _with_nested(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for body in node.bodies.values():
            yield from _with_nested(iter(body))


def _read_by(node: Node) -> Iterator[Value]:
    """Yield the values from outside that a node or its subgraphs read."""
    inner = [*_with_nested([node])]
    own = {value for each in inner for value in each.outputs}
    own |= {value for each in inner for body in each.bodies.values() for value in body.inputs}
    yield from (value for each in inner for value in each.present_inputs() if value not in own)


def _attributes(node: Node) -> list[onnx.AttributeProto]:
    """Return a node's attributes without tools' notes, which ONNX lets pass by their name."""
    return [each for each in node.proto.attribute if not each.name.startswith("__")]


def _holds_data(attribute: onnx.AttributeProto) -> bool:
    kinds = attribute.TENSOR, attribute.TENSORS, attribute.SPARSE_TENSOR, attribute.SPARSE_TENSORS
    texts = attribute.s, *attribute.strings
    return attribute.type in kinds or sum(map(len, texts)) > _MOST_ATTRIBUTE_TEXT


def _without_names(declared: onnx.TypeProto) -> onnx.TypeProto:
    """Return the type that an `Optional` has as its attribute, with no shape to name axes in."""
    if declared.HasField("sequence_type"):
        return helper.make_sequence_type_proto(_without_names(declared.sequence_type.elem_type))
    return helper.make_tensor_type_proto(declared.tensor_type.elem_type, None)


def _with_what_they_need(nodes: Iterable[Node]) -> set[Node]:
    """Add the nodes that prepare their constants, and those that make them quantized operators."""
    found = {*nodes}
    for node in [each for each in found if not each.op_type.endswith("uantizeLinear")]:
        found |= {each for each in node.predecessors() if each.op_type == "DequantizeLinear"}
        found |= {each for each in node.successors() if each.op_type == "QuantizeLinear"}
    waiting = [*(found := set(map(outermost, found)))]
    while waiting:
        for value in _read_by(waiting.pop()):
            if value.is_constant and (producer := value.producer()) and producer not in found:
                found.add(producer)
                waiting.append(producer)
    return {node for node in found if node.operator != "Constant"}


@dataclass(frozen=True)
class Cut:
    """Some nodes of a graph's main body, with the tensors at their border."""

    graph: Graph
    nodes: frozenset[Node]

    @classmethod
    def around(cls, graph: Graph, nodes: Collection[Node]) -> "Cut":
        return cls(graph, frozenset(_with_what_they_need(map(outermost, nodes))))

    @cached_property
    def ordered(self) -> list[Node]:
        return [node for node in self.graph.main if node in self.nodes]

    @cached_property
    def inputs(self) -> list[Value]:
        read = (value for node in self.ordered for value in _read_by(node))
        return [
            *dict.fromkeys(v for v in read if not (v.is_constant or v.producer() in self.nodes))
        ]

    @cached_property
    def outputs(self) -> list[Value]:
        def leaves(value: Value) -> bool:
            readers = {outermost(node) for node in value.consumers()}
            return value in self.graph.main.outputs or not readers <= self.nodes

        made = (value for node in self.ordered for value in node.present_outputs())
        return [value for value in made if not value.is_constant and leaves(value)]

    def require_shareable(self) -> None:
        """Raise a MeasureError if a node holds private data outside its constants."""
        for node in _with_nested(self.ordered):
            holds_data = any(map(_holds_data, _attributes(node)))
            if (
                node.category in _PRIVATE_CATEGORIES
                or node.domain == ML
                or node.op_type == "EPContext"
                or (holds_data and node.operator not in ("Constant", "ConstantOfShape"))
            ):
                why = "is the model's own, or keeps what was learned in its attributes"
                raise cannot_cut(f"The operator {node.op_type} {why}.")

    def build(self, seen: Mapping[str, Any], weights: Weights) -> CutModel:
        """Return the cut as a model. `seen` has the values that its border took in a real run."""
        self.require_shareable()
        if not self.outputs:
            raise cannot_cut("It computes nothing from its inputs.")
        for value in (*self.inputs, *self.outputs):
            array = seen.get(value.name)
            if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub":
                raise cannot_cut("It takes or gives something other than tensors of numbers.")
        return _Builder(self, seen, Constants(weights)).build()


class _Builder:
    def __init__(self, cut: Cut, seen: Mapping[str, Any], constants: Constants) -> None:
        self._cut, self._seen, self._constants = cut, seen, constants
        self._nodes = {node for node in _with_nested(cut.ordered) if node.operator != "Constant"}
        self._names: dict[Value, str] = {}
        self._initializers: list[onnx.TensorProto] = []

    def _name(self, value: Value | None) -> str:
        """Return a value's new name. A stored one gets its new tensor, in the main graph."""
        if value is None or not value.name:
            return ""
        if value not in self._names:
            self._names[value] = name = f"t{len(self._names)}"
            if value.stored is not None or value.sparse is not None:
                uses = final_uses(value, self._nodes)
                self._initializers.append(self._constants.make(value, uses, name))
        return self._names[value]

    def _node(self, node: Node) -> onnx.NodeProto:
        inputs, outputs = [*map(self._name, node.inputs)], [*map(self._name, node.outputs)]
        new = helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
        for each in _attributes(node):
            if each.name in node.bodies:
                value = self._body(node.bodies[each.name])
            elif each.HasField("t"):  # The one number of a ConstantOfShape.
                value = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(each.t))
            elif each.HasField("tp"):
                value = _without_names(each.tp)
            else:
                value = helper.get_attribute_value(each)
            new.attribute.append(helper.make_attribute(each.name, value, attr_type=each.type))
        return new

    def _declared(self, name: str, value: Value) -> onnx.ValueInfoProto:
        """Declare an input or output of a subgraph, without the names of its axes."""
        if not (value.declared and value.declared.HasField("tensor_type")):
            return onnx.ValueInfoProto(name=name)
        tensor = value.declared.tensor_type
        sizes = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
        shape = sizes if tensor.HasField("shape") else None
        return helper.make_tensor_value_info(name, tensor.elem_type, shape)

    def _body(self, body: Body) -> onnx.GraphProto:
        inputs = [self._declared(self._name(value), value) for value in body.fed_inputs()]
        nodes = [self._node(node) for node in body if node.operator != "Constant"]
        outputs = []
        for value in body.outputs:
            name = self._name(value)
            if value.stored is not None:  # It now lies outside, and an output must be made inside.
                nodes.append(helper.make_node("Identity", [name], [name := self._name(Value("_"))]))
            outputs.append(self._declared(name, value))
        return helper.make_graph(nodes, "body", inputs, outputs)

    def _border(self, value: Value, *, sized: bool) -> onnx.ValueInfoProto:
        array = self._seen[value.name]
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        shape = array.shape if sized else [None] * array.ndim
        return helper.make_tensor_value_info(self._name(value), dtype, shape)

    def _is_shape(self, value: Value) -> bool:
        """Return whether an input is a few sizes that were computed from shapes.

        Weights that were sliced or expanded to a shape come from such nodes too, and are none.
        """
        producer, array = value.producer(), self._seen[value.name]
        if not (producer and producer.role == "shape" and array.ndim <= 1 and array.size <= 16):
            return False
        is_whole = array.dtype.name in ("int64", "int32", "bool")
        return is_whole or only_gives_structure([*final_uses(value, self._nodes)])

    def build(self) -> CutModel:
        cut, source = self._cut, self._cut.graph
        fed = [value for value in cut.inputs if not self._is_shape(value)]
        inputs = [self._border(value, sized=True) for value in fed]
        for value in filter(self._is_shape, cut.inputs):
            self._constants.copied.append(array := self._seen[value.name])
            self._initializers.append(onnx.numpy_helper.from_array(array, self._name(value)))
        nodes = [*map(self._node, cut.ordered)]
        outputs = [self._border(value, sized=False) for value in cut.outputs]
        domains = sorted({STANDARD, *(node.domain or STANDARD for node in self._nodes)})
        model = helper.make_model(
            helper.make_graph(nodes, "cut", inputs, outputs, self._initializers),
            ir_version=max(source.model.ir_version, _FIRST_IR_WITH_PLAIN_WEIGHTS),
            opset_imports=[
                helper.make_opsetid(each.removeprefix(STANDARD), source.opsets.get(each, 1))
                for each in domains
            ],
        )
        random = [
            RandomInput.like(self._name(v), self._seen[v.name], [*final_uses(v, self._nodes)])
            for v in fed
        ]
        operators = Counter(node.op_type for node in sorted(self._nodes, key=lambda n: n.position))
        return CutModel(model, random, dict(operators), [*self._remains(random)])

    def _remains(self, inputs: list[RandomInput]) -> Iterator[str]:
        yield (
            "The nodes' operators, attributes and connections, the opsets, and the types and "
            "shapes of their tensors."
        )
        constants = self._constants
        if copied := dict.fromkeys(str(array.tolist()) for array in constants.copied):
            values = listing(copied, _MOST_LISTED)
            yield f"The shapes, axes, indices and single numbers among its constants: {values}."
        if constants.zero_points:
            yield "Those zero points that are all 0, or their type's least or middle value."
        wide = (each for each in inputs if not each.is_float and "int8" not in each.dtype)
        if ranges := dict.fromkeys([*constants.ranges, *((each.low, each.high) for each in wide)]):
            bounds = listing((f"{low} to {high}" for low, high in ranges), _MOST_LISTED)
            yield f"The ranges of its whole-number inputs and tables: {bounds}."
