"""Renames nodes and tensors so that they can be recognized in the graph that onnxruntime makes.

No API says which nodes a fusion came from, but onnxruntime builds new names around old ones. So the
profiled copy of a model calls each node and each computed tensor by a mark, such as `oxlN12x`. A
mark also needs no escaping in JSON.
"""

import re

import onnx

from onnxlab.model.graph import Graph, Node, Value
from onnxlab.model.protos import all_nodes, subgraphs, text

_MARK = re.compile(r"oxl([NT])(\d+)x")


def _values(graph: Graph) -> list[Value]:
    return [value for node in graph.running_nodes for value in node.present_outputs()]


def mark_names(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model inlined, with marks for names. The model that is given may be changed."""
    graph = Graph(model).inlined
    names = {value: f"oxlT{number}x" for number, value in enumerate(_values(graph))}
    for number, node in enumerate(graph.running_nodes):
        node.proto.name = f"oxlN{number}x"
        for field, values in ((node.proto.input, node.inputs), (node.proto.output, node.outputs)):
            for place, value in enumerate(values):
                if value in names:
                    field[place] = names[value]
    for body in graph.bodies:
        if isinstance(body.proto, onnx.GraphProto):
            own = {v.name: names[v] for node in body for v in node.outputs if v in names}
            for declared in (*body.proto.output, *body.proto.value_info):
                if (name := text(declared.name)) in own:
                    declared.name = own[name]
    return graph.model


class NameMarks:
    """Finds a graph's nodes and values from the marks that `mark_names` gave to its copy."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._values = _values(graph)

    def _numbers(self, name: str, kind: str, limit: int) -> list[int]:
        found = (int(number) for each, number in _MARK.findall(name) if each == kind)
        return [number for number in found if number < limit]

    def nodes_in(self, name: str) -> list[Node]:
        """Return the nodes whose marks occur in a name that onnxruntime made."""
        nodes = self.graph.running_nodes
        return [nodes[number] for number in self._numbers(name, "N", len(nodes))]

    def values_in(self, name: str) -> list[Value]:
        """Return the values whose marks occur in a name that onnxruntime made."""
        return [self._values[number] for number in self._numbers(name, "T", len(self._values))]

    def restored(self, name: str) -> str:
        """Return a name with each mark replaced by the label or name that it stands for."""

        def original(found: re.Match[str]) -> str:
            names = [node.label for node in self.nodes_in(found[0])]
            names += [value.name for value in self.values_in(found[0])]
            return names[0] if names else found[0]

        return _MARK.sub(original, name)

    def restore(self, optimized: onnx.ModelProto) -> None:
        """Give an optimized model the file's names back, as far as they stay unique.

        They may not be, since onnxruntime can move the nodes of a subgraph out of it.
        """
        protos = list(all_nodes(optimized))
        graphs = [optimized.graph, *(graph for proto in protos for graph in subgraphs(proto))]
        declared = [each for g in graphs for each in (*g.output, *g.input, *g.initializer)]
        declared += [each for graph in graphs for each in graph.value_info]
        used = [name for proto in protos for name in (*proto.input, *proto.output)]
        value_names = self._unique([*(each.name for each in declared), *used])
        node_names = self._unique([proto.name for proto in protos])
        for each in declared:
            each.name = value_names[each.name]
        for proto in protos:
            proto.name = node_names[proto.name]
            if _MARK.search(about := text(proto.doc_string)):
                proto.doc_string = self.restored(about)
            proto.input[:] = [value_names[name] for name in proto.input]
            proto.output[:] = [value_names[name] for name in proto.output]

    def _unique(self, names: list[str]) -> dict[str, str]:
        new = {name: name for name in names if not _MARK.search(name)}
        taken = set(new)
        for name in names:
            if name not in new:
                restored = self.restored(name)
                new[name] = name if restored in taken else restored
                taken.add(new[name])
        return new


class OwnNames(NameMarks):
    """Finds nodes by their own names, for an .ort file, which cannot be edited and is optimized."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._named = {node.name: node for node in graph.running_nodes if node.name}

    def nodes_in(self, name: str) -> list[Node]:
        return [self._named[name]] if name in self._named else []
