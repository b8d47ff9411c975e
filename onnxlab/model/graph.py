"""A model's graph on onnx-ir, which planning, inspection, profiles and diffs all read.

onnx-ir links each value to its producer and its uses, and sorts the nodes. Its own reader is not
used: that refuses maps, which scikit-learn's classifiers give, as well as sparse Constants and
strings that are not UTF-8. It also drops sparse initializers, and copies a forest's millions of
thresholds. So attributes, types and tensors stay in the protobuf messages until they are asked for.
"""

# The subclasses narrow the types that onnx-ir declares, which mypy takes for bad overrides.
# mypy: disable-error-code="override, misc"

import contextlib
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import onnx
import onnx_ir as ir

from onnxlab.model import inlining
from onnxlab.model.domains import STANDARD
from onnxlab.model.operators import category, qualified
from onnxlab.model.protos import opset_versions, text

Role = Literal["constant", "shape", "data"]
"""What a node computes from: stored tensors alone, those and shapes, or the inputs' elements."""


class Value(ir.Value):
    """A tensor or sequence that flows between nodes. Two scopes may each have one of a name."""

    __slots__ = ("declared", "is_constant", "sparse", "stored")

    def __init__(self, name: str | bytes) -> None:
        super().__init__(name=text(name))
        self.declared: onnx.TypeProto | None = None
        """The type that the file gives it, if any."""
        self.stored: onnx.TensorProto | None = None
        """Its tensor, if it is an initializer or a Constant's output. The data may be left out."""
        self.sparse: onnx.SparseTensorProto | None = None
        """Set in place of `stored` if that tensor is sparse."""
        self.is_constant = False
        """Whether it is the same in every inference."""

    if TYPE_CHECKING:

        @property
        def name(self) -> str: ...
        def producer(self) -> "Node | None": ...
        def consumers(self) -> Sequence["Node"]: ...
        def uses(self) -> Iterable[tuple["Node", int]]: ...


class Node(ir.Node):
    """One node. Its `domain` is empty for a standard operator, and `version` is its opset.

    onnx-ir's `attributes` holds only the subgraphs. Read the others with `attribute`.
    """

    __slots__ = ("bodies", "category", "in_file", "label", "operator", "position", "proto", "role")

    bodies: dict[str, "Body"]
    """The subgraphs that it holds, by the names of their attributes."""
    category: str
    """The kind of work that it does: see `operators.category`."""
    in_file: "Node"
    """The node itself or, in an inlined graph, the file's node that it is a copy of."""
    label: str
    """What users call it: its name, or `Type#position` in the file if it has none or shares it.
    The copies of a function's node all have the same label."""
    operator: str
    """The type, led by its domain unless that is the standard one."""
    position: int
    """Its index in `Graph.nodes`."""
    proto: onnx.NodeProto
    role: Role

    if TYPE_CHECKING:

        @property
        def name(self) -> str: ...
        @property
        def version(self) -> int: ...
        @property
        def graph(self) -> "Body": ...
        @property
        def inputs(self) -> Sequence[Value | None]: ...
        @property
        def outputs(self) -> Sequence[Value]: ...
        def predecessors(self) -> Sequence["Node"]: ...
        def successors(self) -> Sequence["Node"]: ...

    def attribute(self, name: str, default: Any = None) -> Any:
        """Return an attribute as `onnx.helper` gives it: text is bytes, and a list is a list."""
        found = (each for each in self.proto.attribute if each.name == name)
        return next(map(onnx.helper.get_attribute_value, found), default)

    def attribute_values(self) -> dict[str, Any]:
        return {each.name: onnx.helper.get_attribute_value(each) for each in self.proto.attribute}

    def input(self, index: int) -> Value | None:
        """Return an input, or None if it is left out."""
        return self.inputs[index] if index < len(self.inputs) else None

    def present_inputs(self) -> list[Value]:
        return [value for value in self.inputs if value]

    def present_outputs(self) -> list[Value]:
        return [value for value in self.outputs if value.name]

    def varying_inputs(self) -> list[Value]:
        return [value for value in self.inputs if value and not value.is_constant]

    def weights(self) -> list[onnx.TensorProto]:
        """Return the stored tensors that its constant inputs are, or are computed from."""
        found, seen = [], set()
        stack = [value for value in self.present_inputs() if value.is_constant][::-1]
        while stack:
            if (value := stack.pop()) not in seen:
                seen.add(value)
                if value.stored is not None:
                    found.append(value.stored)
                elif producer := value.producer():
                    stack += producer.present_inputs()[::-1]
        return found


class Body(ir.Graph):
    """The main graph, a subgraph or a function. Iterating gives each node after its producers."""

    proto: onnx.GraphProto | onnx.FunctionProto
    owner: Node | None = None
    """The If, Loop or other node that holds it, if it is a subgraph."""

    if TYPE_CHECKING:

        @property
        def inputs(self) -> Sequence[Value]: ...
        @property
        def outputs(self) -> Sequence[Value]: ...
        @property
        def initializers(self) -> Mapping[str, Value]: ...
        def __iter__(self) -> Iterator[Node]: ...

    def __bool__(self) -> bool:
        return True  # Even with no nodes.

    def fed_inputs(self) -> list[Value]:
        """Return the inputs that have no initializer, and so must be given."""
        return [value for value in self.inputs if not value.is_initializer()]


class InlinedCall(NamedTuple):
    """A call that was replaced by its function's nodes, with the values that it took and gave."""

    in_file: Node
    inputs: Sequence[Value | None]
    outputs: Sequence[Value | None]


class Graph:
    """All the bodies and nodes of a model as the file has them. `inlined` has them as they run.

    A damaged model is read as far as it goes: a name that nothing defines becomes a value with no
    producer, and the nodes of a cycle stay in the file's order.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.opsets = opset_versions(model.opset_import)
        self.nodes: list[Node] = []
        """In the file's order: a node comes before those in its subgraphs, and functions last."""
        self.bodies: list[Body] = []
        """In the same order, so the main graph is the first."""
        self.inlined_calls: dict[Body, list[InlinedCall]] = defaultdict(list)
        self._functions: dict[tuple[str, str], Body] = {}
        self._function_keys = {inlining.function_key(each) for each in model.functions}
        self.main = self._read_body(model.graph, self.opsets, ChainMap())
        for function in model.functions:
            opsets = self.opsets | opset_versions(function.opset_import)
            body = self._read_body(function, opsets, ChainMap())
            self._functions[inlining.function_key(function)] = body
        self._label_nodes()
        for body in (self.main, *self._functions.values()):
            _sort(body)
            _assign_roles(body)

    def called(self, node: Node) -> Body | None:
        """Return the model's function that a node calls, if it calls one."""
        return self._functions.get(inlining.call_key(node.proto))

    @cached_property
    def inlined(self) -> "Graph":
        """The graph with each call replaced by its function's nodes, as onnxruntime does first.

        This is the graph itself if it has no functions, or if they cannot be inlined because they
        are damaged, recursive or would expand without measure. Its calls then remain.
        """
        model = inlining.inline_functions(self.model) if self.model.functions else None
        if model is None:
            return self
        graph = Graph(model)
        graph._link_to_file(self)
        return graph

    @cached_property
    def running_nodes(self) -> list[Node]:
        """The nodes under the main graph but for Constants, each after its producers and after
        the nodes in its subgraphs."""
        return [node for node in _bodies_first(self.main) if node.operator != "Constant"]

    def _read_body(
        self,
        proto: onnx.GraphProto | onnx.FunctionProto,
        opsets: dict[str, int],
        outer: ChainMap[str, Value],
    ) -> Body:
        own: dict[str, Value] = {}
        scope, is_graph = outer.new_child(own), isinstance(proto, onnx.GraphProto)
        inputs = [own.setdefault(name, Value(name)) for name in _names(proto.input)]
        initializers = _read_initializers(proto, own) if is_graph else []
        # onnxruntime takes nodes in any order, so every name is known before any is looked up.
        made = [[Value(name) for name in node.output] for node in proto.node]
        for node, values in zip(proto.node, made, strict=True):
            own.update(zip(node.output, values, strict=True))
        outputs = [own.get(name) or Value(name) for name in _names(proto.output)]
        for each in (*proto.value_info, *((*proto.input, *proto.output) if is_graph else ())):
            if each.name in own:
                own[each.name].declared = each.type
        body = Body(inputs, outputs, nodes=(), initializers=initializers)
        body.proto = proto
        self.bodies.append(body)
        for node, values in zip(proto.node, made, strict=True):
            body.append(self._read_node(node, values, opsets, scope))
        return body

    def _read_node(
        self,
        proto: onnx.NodeProto,
        outputs: list[Value],
        opsets: dict[str, int],
        scope: ChainMap[str, Value],
    ) -> Node:
        domain, op_type = text(proto.domain), text(proto.op_type)
        inputs = [(scope.get(name) or Value(name)) if name else None for name in proto.input]
        version = opsets.get(domain or STANDARD, 1)
        node = Node(
            domain, op_type, inputs, outputs=outputs, version=version, name=text(proto.name)
        )
        node.proto, node.in_file, node.position, node.bodies = proto, node, len(self.nodes), {}
        node.operator = qualified(domain, op_type)
        is_call = self._function_keys and inlining.call_key(proto) in self._function_keys
        node.category = "function" if is_call else category(node.domain, op_type)
        self.nodes.append(node)
        for each in proto.attribute:
            if each.HasField("g"):
                body = node.bodies[each.name] = self._read_body(each.g, opsets, scope)
                body.owner = node
                node.attributes.add(ir.AttrGraph(text(each.name), body))
        if node.operator == "Constant" and proto.attribute and outputs:
            _store_constant(proto.attribute[0], outputs[0])
        return node

    def _label_nodes(self) -> None:
        uses = Counter(node.name for node in self.nodes)
        for node in self.nodes:
            is_unique = node.name and uses[node.name] == 1
            node.label = node.name if is_unique else f"{node.op_type}#{node.position}"

    def _link_to_file(self, file: "Graph") -> None:
        """Give each node its original and that one's label, and take the calls' markers out."""
        for node in self.nodes:
            if (position := inlining.position_in_file(node.proto)) is not None:
                node.in_file = file.nodes[position]
                node.label = node.in_file.label
                node.proto.doc_string = text(node.in_file.proto.doc_string)
        for node in self.nodes:
            if node.domain == inlining.MARKER_DOMAIN:
                count = len(node.in_file.inputs)
                call = InlinedCall(node.in_file, node.inputs[:count], node.inputs[count:])
                self.inlined_calls[node.graph].append(call)
                node.graph.remove(node, safe=True)
        for body in self.bodies:
            inlining.remove_markers(body.proto)
        self.nodes = [node for node in self.nodes if node.domain != inlining.MARKER_DOMAIN]
        for position, node in enumerate(self.nodes):
            node.position = position


def _names(declared: Iterable[str | onnx.ValueInfoProto]) -> list[str]:
    """A graph declares its inputs and outputs with types, and a function by name alone."""
    return [each.name if isinstance(each, onnx.ValueInfoProto) else each for each in declared]


def _read_initializers(graph: onnx.GraphProto, scope: dict[str, Value]) -> list[Value]:
    values = []
    for tensor in (*graph.initializer, *graph.sparse_initializer):
        is_dense = isinstance(tensor, onnx.TensorProto)
        if name := tensor.name if is_dense else tensor.values.name:
            values.append(value := scope.setdefault(name, Value(name)))
            value.stored, value.sparse = (tensor, None) if is_dense else (None, tensor)
            value.is_constant = True
    return values


def _store_constant(attribute: onnx.AttributeProto, value: Value) -> None:
    """A Constant may also give its value as a plain number, text or list."""
    plain = {
        "value_int": (onnx.TensorProto.INT64, [attribute.i]),
        "value_float": (onnx.TensorProto.FLOAT, [attribute.f]),
        "value_string": (onnx.TensorProto.STRING, [attribute.s]),
        "value_ints": (onnx.TensorProto.INT64, attribute.ints),
        "value_floats": (onnx.TensorProto.FLOAT, attribute.floats),
        "value_strings": (onnx.TensorProto.STRING, attribute.strings),
    }
    if attribute.HasField("t"):
        value.stored = attribute.t
    elif attribute.HasField("sparse_tensor"):
        value.sparse = attribute.sparse_tensor
    elif attribute.name in plain and not attribute.ref_attr_name:
        dtype, items = plain[attribute.name]
        dims = [len(items)] if attribute.name.endswith("s") else []
        value.stored = onnx.TensorProto(data_type=dtype, dims=dims)
        getattr(value.stored, onnx.helper.tensor_dtype_to_field(dtype)).extend(items)


def _bodies_first(body: Body) -> Iterator[Node]:
    for node in body:
        for inner in node.bodies.values():
            yield from _bodies_first(inner)
        yield node


def _sort(body: Body) -> None:
    """Sorting is slow, and nearly every file is sorted already."""
    producers = ((node, each) for node in _bodies_first(body) for each in node.predecessors())
    if any(producer.position > node.position for node, producer in producers):
        with contextlib.suppress(ValueError):  # A cycle.
            body.sort()


def _assign_roles(body: Body) -> None:
    from_shapes: set[Value] = set()
    for node in _bodies_first(body):
        varying = node.varying_inputs()
        if node.bodies or node.category == "random":
            node.role = "data"
        elif not varying:
            node.role = "constant"
            for value in node.outputs:
                value.is_constant = True
        elif node.operator in ("Shape", "Size") or from_shapes.issuperset(varying):
            node.role = "shape"
            from_shapes.update(node.outputs)
        else:
            node.role = "data"
