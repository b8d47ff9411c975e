"""A model as one flat graph: bodies and functions are opened, and every value has its own name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import onnx

LINK = "(link)"
"""The operator of an edge into or out of a body."""
GENERATORS = frozenset({"BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"})
_READS_ONLY_SHAPE = frozenset({"Shape", "Size", "RandomNormalLike", "RandomUniformLike", "EyeLike"})
_UNNAMED = "unnamed, making "
_MOST_NODES = 2_000_000
_DEEPEST_CALL = 32

Attributes = Mapping[str, onnx.AttributeProto]


def op_set(names: str) -> frozenset[str]:
    return frozenset(names.split())


def node_label(node: onnx.NodeProto) -> str:
    return str(node.name or f"{_UNNAMED}{next(iter(node.output), '')}")


def node_text(op: str, label: str) -> str:
    if label.startswith(_UNNAMED):
        return f"{op} making {label.removeprefix(_UNNAMED)!r}"
    return f"{op} {label!r}"


@dataclass(eq=False, slots=True)
class Node:
    op: str
    domain: str
    label: str
    inputs: list[str]
    outputs: list[str]
    attributes: Attributes
    order: int
    inside: "tuple[Node, str] | None"
    """The node whose body holds this one, and the name of that body's attribute."""

    def __str__(self) -> str:
        return node_text(self.op, self.label)

    def get(self, name: str, default: Any = None) -> Any:
        attribute = self.attributes.get(name)
        return onnx.helper.get_attribute_value(attribute) if attribute else default

    def operand(self, position: int) -> str:
        """Empty if it is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def enclosing(self) -> "Iterator[tuple[Node, str]]":
        inside = self.inside
        while inside:
            yield inside
            inside = inside[0].inside


@dataclass(frozen=True)
class _Scope:
    names: Mapping[str, str]
    arguments: Attributes
    """The attributes of the function call that is being opened."""
    inside: tuple[Node, str] | None = None
    calls: int = 0

    def name(self, local: str) -> str:
        return self.names.get(local, local)


class Dataflow:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.nodes: list[Node] = []
        self.uses: dict[str, list[tuple[Node, int]]] = defaultdict(list)
        self.producers: dict[str, list[Node]] = defaultdict(list)
        self.tensors = {tensor.name: tensor for tensor in model.graph.initializer}
        self.types = {value.name: value.type for value in model.graph.value_info}
        self.outputs = {value.name for value in model.graph.output}
        self.conditions: dict[Node, list[str]] = {}
        """For each Loop, the value by which its body says whether to go on."""
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._scopes = 0
        self._add_all(model.graph.node, _Scope({}, {}))

    def upstream(self, values: Iterable[str], *, by_shape: bool = True) -> set[str]:
        """All that these are computed from. Without `by_shape`, reading a shape does not count."""
        found, waiting = set(), list(values)
        while waiting:
            if (value := waiting.pop()) not in found:
                found.add(value)
                for node in self.producers.get(value, ()):
                    if by_shape or node.op not in _READS_ONLY_SHAPE:
                        waiting += node.inputs
        return found

    def downstream(self, values: Iterable[str]) -> set[str]:
        """All whose elements depend on the elements of these."""
        found, waiting = set(), list(values)
        while waiting:
            if (value := waiting.pop()) and value not in found:
                found.add(value)
                for node, _ in self.uses.get(value, ()):
                    if node.op not in _READS_ONLY_SHAPE:
                        waiting += node.outputs
        return found

    def _add(self, node: Node) -> Node:
        self.nodes.append(node)
        for position, name in enumerate(node.inputs):
            if name:
                self.uses[name].append((node, position))
        for name in filter(None, node.outputs):
            self.producers[name].append(node)
        return node

    def _link(self, sources: Iterable[str], targets: Iterable[str], scope: _Scope) -> None:
        for source, target in zip(sources, targets, strict=False):
            self._add(Node(LINK, "", "", [source], [target], {}, len(self.nodes), scope.inside))

    def _own_names(self, names: Iterable[str]) -> dict[str, str]:
        self._scopes += 1
        return {name: f"{self._scopes}\0{name}" for name in names if name}

    def _add_all(self, protos: Iterable[onnx.NodeProto], scope: _Scope) -> None:
        for proto in protos:
            attributes = {
                each.name: scope.arguments[each.ref_attr_name] if each.ref_attr_name else each
                for each in proto.attribute
                if not each.ref_attr_name or each.ref_attr_name in scope.arguments
            }
            inputs, outputs = [*map(scope.name, proto.input)], [*map(scope.name, proto.output)]
            what = proto.op_type, proto.domain, node_label(proto)
            node = Node(*what, inputs, outputs, attributes, len(self.nodes), scope.inside)
            function = self._functions.get((proto.domain, proto.op_type, proto.overload))
            if function and scope.calls < _DEEPEST_CALL and len(self.nodes) < _MOST_NODES:
                self._open_function(function, node, scope)
                continue
            self._add(node)
            for name, attribute in attributes.items():
                if attribute.type == onnx.AttributeProto.GRAPH:
                    self._open_body(attribute.g, node, name, scope)

    def _open_function(self, function: onnx.FunctionProto, call: Node, outer: _Scope) -> None:
        names = self._own_names(name for node in function.node for name in node.output)
        names |= {name: call.operand(position) for position, name in enumerate(function.input)}
        names |= {
            own: name for own, name in zip(function.output, call.outputs, strict=False) if name
        }
        arguments = {each.name: each for each in function.attribute_proto} | dict(call.attributes)
        self._add_all(function.node, _Scope(names, arguments, outer.inside, outer.calls + 1))

    def _open_body(self, body: onnx.GraphProto, owner: Node, role: str, outer: _Scope) -> None:
        own = [value.name for value in (*body.input, *body.initializer)]
        own += [name for node in body.node for name in node.output]
        names = {**outer.names, **self._own_names(own)}
        scope = _Scope(names, outer.arguments, (owner, role), outer.calls)
        self.tensors |= {scope.name(tensor.name): tensor for tensor in body.initializer}
        self.types |= {scope.name(value.name): value.type for value in body.value_info}
        inputs = [scope.name(value.name) for value in body.input]
        outputs = [scope.name(value.name) for value in body.output]
        if owner.op == "Loop":
            self._link(owner.inputs[2:], inputs[2:], scope)
            self.conditions[owner], outputs = outputs[:1], outputs[1:]
        elif owner.op in GENERATORS:
            self._link(owner.inputs[:1], inputs, scope)
            outputs = []
        else:
            self._link(owner.inputs, inputs, scope)
        self._add_all(body.node, scope)
        self._link(outputs, owner.outputs, scope)
