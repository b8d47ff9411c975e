"""Keeps shapes dynamic inside those branches of an If that fixed shapes do not suit.

A model may choose between a branch for 512 samples and one for 256. Once its input is fixed to 512,
onnxruntime finds that the second cannot run and refuses the whole model, although that branch is
never taken. With the shapes hidden from it, the branch fails only when taken, as in the original.
"""

import copy
from collections.abc import Callable, Collection, Iterator

import onnx
from onnx.helper import make_node

from onnxlab.model.protos import names_read, with_nested

Branch = tuple[int, str]
"""An If's position among the graph's nodes, and the name of its attribute."""


def _gives_tensors(node: onnx.NodeProto) -> bool:
    containers = ("SequenceConstruct", "SequenceErase", "SequenceInsert", "SequenceMap")
    return node.op_type not in (*containers, "SplitToSequence", "Optional", "ZipMap")


def _computed_from(graph: onnx.GraphProto, inputs: Collection[str]) -> set[str]:
    """Return the names of these inputs and of the graph's tensors that depend on them."""
    found, containers = set(inputs), set()
    for node in graph.node:
        if not found.isdisjoint(names_read(node)):
            found.update(filter(None, node.output))
        if not _gives_tensors(node):
            containers.update(node.output)
    return found - containers


def _rename_reads(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    """Make every node in a graph and its subgraphs read the new names in place of the old."""
    for node in with_nested(graph.node):
        node.input[:] = [names.get(name, name) for name in node.input]


def _dynamic_copy(name: str, new: str, condition: str) -> Iterator[onnx.NodeProto]:
    """Yield the nodes of a Reshape to a tensor's own shape, which inference cannot see through."""
    yield make_node("Shape", [name], [f"{new}_shape"])
    yield make_node("Where", [condition, f"{new}_shape", f"{new}_shape"], [f"{new}_sizes"])
    yield make_node("Reshape", [name, f"{new}_sizes"], [new])


def _with_dynamic(
    model: onnx.ModelProto, branches: list[Branch], affected: set[str]
) -> onnx.ModelProto:
    """Return a copy of the model in which these branches read dynamic copies of `affected`."""
    model = copy.deepcopy(model)
    for position, side in branches:
        holder = model.graph.node[position]
        body = next(each.g for each in holder.attribute if each.name == side)
        read = sorted(affected.intersection(n for node in body.node for n in names_read(node)))
        names = {name: f"{name}_dynamic_{position}_{side}" for name in read}
        _rename_reads(body, names)
        copies = [node for each in names.items() for node in _dynamic_copy(*each, holder.input[0])]
        for place, node in enumerate(copies):
            body.node.insert(place, node)
    return model


def keep_unsuited_dynamic(
    model: onnx.ModelProto, fixed: Collection[str], loads: Callable[[onnx.ModelProto], bool]
) -> tuple[onnx.ModelProto, int]:
    """Hide the shapes from the branches that keep a model from loading, and from no others.

    `fixed` names the inputs whose shapes were fixed. Returns the model and the number of branches
    changed.
    """
    branches = [
        (position, attribute.name)
        for position, node in enumerate(model.graph.node)
        for attribute in node.attribute
        if node.op_type == "If"
    ]
    if not branches or loads(copy.deepcopy(model)):
        return model, 0
    affected = _computed_from(model.graph, fixed)
    if not loads(_with_dynamic(model, branches, affected)):
        return model, 0
    for branch in list(branches):
        others = [each for each in branches if each != branch]
        if others and loads(_with_dynamic(model, others, affected)):
            branches = others
    return _with_dynamic(model, branches, affected), len(branches)
