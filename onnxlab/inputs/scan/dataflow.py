"""Follows values through a model's graph, also into and out of If, Loop and Scan bodies.

The graph links a value only to the nodes that name it. A body's inputs and outputs are values of
their own, so `Dataflow` adds a `Link` for each place where an operator hands one over.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import onnx

from onnxlab.inputs.scan.operands import GENERATORS
from onnxlab.model.graph import Body, Graph, Node, Value
from onnxlab.model.protos import text

LINK = "(link)"
"""The `op_type` of a `Link`."""
_READS_ONLY_SHAPE = frozenset({"Shape", "Size", "RandomNormalLike", "RandomUniformLike", "EyeLike"})
_UNNAMED = "unnamed, making "


class Link(Node):
    """An edge into or out of a body. Traces pass it as they pass an Identity.

    A link is no part of the graph, which other readers share, so its values do not know of it.
    """

    def __init__(self, source: Value, target: Value, position: int, *, one_row: bool) -> None:
        super().__init__("", LINK, inputs=(), outputs=())
        self.proto, self.position = onnx.NodeProto(), position
        self._source, self._target = source, target
        self.one_row = one_row
        """Whether it hands a Scan's body one row at a time."""

    @property  # type: ignore[misc]
    def inputs(self) -> Sequence[Value]:  # type: ignore[override]
        return (self._source,)

    @property  # type: ignore[misc]
    def outputs(self) -> Sequence[Value]:  # type: ignore[override]
        return (self._target,)


class Dataflow:
    """Answers what a value is computed from, and what is computed from it.

    Wherever a value is asked for, None stands for an operand that is left out.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = [node for node in graph.nodes if _outermost(node.graph) is graph.main]
        """In the file's order, without the nodes of functions that could not be inlined."""
        declared = graph.model.graph
        self.inputs = {p.name: v for p, v in zip(declared.input, graph.main.inputs, strict=True)}
        self.outputs = {value.name: value for value in graph.main.outputs}
        self.conditions: dict[Node, Sequence[Value]] = {}
        """For each Loop, the value by which its body says whether to go on."""
        self._links_from: dict[Value, list[Link]] = defaultdict(list)
        self._links_to: dict[Value, list[Link]] = defaultdict(list)
        self._noted_types = {
            (body, text(each.name)): each.type
            for body in graph.bodies
            for each in body.proto.value_info
        }
        for node in self.nodes:
            for body in node.bodies.values():
                self._link_body(node, body)

    def uses(self, value: Value | None) -> list[tuple[Node, int]]:
        """Return each node that reads a value, with the operand's position, in the file's order."""
        if value is None:
            return []
        uses = list(value.uses())
        if links := self._links_from.get(value):
            uses += [(link, 0) for link in links]
            uses.sort(key=lambda use: use[0].position)
        return uses

    def producers(self, value: Value | None) -> list[Node]:
        """Return the node that makes a value, followed by the links that lead to the value."""
        if value is None:
            return []
        node = value.producer()
        return [*([node] if node else ()), *self._links_to.get(value, ())]

    def producer(self, value: Value | None) -> Node | None:
        return next(iter(self.producers(value)), None)

    def noted_shape(self, value: Value | None) -> list[int]:
        """Return the shape that `value_info` gives, with 0 for an unknown size. Empty if none."""
        noted = value and self._noted_types.get((value.graph, value.name))  # type: ignore[arg-type]
        return [dim.dim_value for dim in noted.tensor_type.shape.dim] if noted else []

    def upstream(
        self, values: Iterable[Value | None], *, by_shape: bool = True, by_condition: bool = False
    ) -> set[Value]:
        """Return these values and all that they are computed from.

        Without `by_shape`, a value of which only the shape is read does not count. With
        `by_condition`, what a Loop's body decides by to go on counts too.
        """
        found, waiting = set(), list(values)
        while waiting:
            if (value := waiting.pop()) and value not in found:
                found.add(value)
                for node in self.producers(value):
                    if by_shape or node.op_type not in _READS_ONLY_SHAPE:
                        waiting += node.inputs
                    if by_condition:
                        waiting += self.conditions.get(node, ())
        return found

    def inputs_behind(self, values: Iterable[Value | None], *, by_shape: bool = True) -> set[str]:
        """Return the names of the model's inputs from which these values are computed."""
        sources = self.upstream(values, by_shape=by_shape)
        return {name for name, value in self.inputs.items() if value in sources}

    def downstream(self, values: Iterable[Value]) -> set[Value]:
        """Return these values and all whose elements depend on their elements."""
        found, waiting = set(), list(values)
        while waiting:
            if (value := waiting.pop()) not in found:
                found.add(value)
                for node, _ in self.uses(value):
                    if node.op_type not in _READS_ONLY_SHAPE:
                        waiting += node.outputs
        return found

    def downstream_of_inputs(self, names: Iterable[str]) -> set[Value]:
        return self.downstream(self.inputs[name] for name in names)

    def _link_body(self, owner: Node, body: Body) -> None:
        operands, inputs, outputs = owner.inputs, list(body.inputs), list(body.outputs)
        if owner.op_type == "Loop":  # The trip count and the condition are not carried.
            operands, inputs = operands[2:], inputs[2:]
            self.conditions[owner], outputs = outputs[:1], outputs[1:]
        elif owner.op_type in GENERATORS:  # Only the prompt reaches the body as it is.
            operands, outputs = operands[:1], []
        scanned = operands[-owner.attribute("num_scan_inputs", 0) :]
        for source, target in zip(operands, inputs, strict=False):
            if source:
                one_row = owner.op_type == "Scan" and source in scanned
                self._add(Link(source, target, owner.position, one_row=one_row))
        for source, target in zip(outputs, owner.outputs, strict=False):
            self._add(Link(source, target, len(self.graph.nodes), one_row=False))

    def _add(self, link: Link) -> None:
        self._links_from[link.inputs[0]].append(link)
        self._links_to[link.outputs[0]].append(link)


def _outermost(body: Body) -> Body:
    while body.owner:
        body = body.owner.graph
    return body


def enclosing(node: Node) -> Iterator[tuple[Node, str]]:
    """Yield each node whose body holds this one, innermost first, with the body's attribute."""
    while owner := node.graph.owner:
        yield owner, next(name for name, body in owner.bodies.items() if body is node.graph)
        node = owner


def trial_name(node: onnx.NodeProto) -> str:
    """Return the name by which a failed trial reports a node: its own, or one from its output."""
    return text(node.name) or f"{_UNNAMED}{text(next(iter(node.output), ''))}"


def describe(node: Node) -> str:
    """Name a node in a message: `Gather 'embed'`, or `Gather making 'y'` if it has no name."""
    name = trial_name(node.in_file.proto)
    if name.startswith(_UNNAMED):
        return f"{node.op_type} making {name.removeprefix(_UNNAMED)!r}"
    return f"{node.op_type} {name!r}"
