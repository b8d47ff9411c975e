"""Puts the changes between two graphs into words."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from onnxlab.errors import listing
from onnxlab.explain.comparable_graph import ComparableGraph
from onnxlab.explain.regions import CONVERTERS, GraphDifference, Region, compute_type, node_size
from onnxlab.model.graph import Node
from onnxlab.model.operators import has_macs
from onnxlab.schema.wording import counted

_MAX_KINDS = 5


def count_names(names: Iterable[str]) -> str:
    """Return the commonest names with their counts, as in `3 Conv, Relu`."""
    counts = Counter(names).most_common()
    return listing((f"{n} {name}" if n > 1 else name for name, n in counts), _MAX_KINDS)


def count_operators(nodes: Iterable[Node]) -> str:
    return count_names(node.op_type for node in nodes)


def elsewhere(places: int) -> str:
    """Return the words for a change's other places, if it has more than one."""
    return f" and in {counted(places - 1, 'other place')}" if places > 1 else ""


def _where(graph: ComparableGraph, nodes: Sequence[Node], places: int) -> str:
    own = set(nodes)
    source = next((each for each in graph.sources[nodes[0]] if each not in own), None)
    if source is None:
        return f"at {nodes[0].label}{elsewhere(places)}"
    name = source.label if isinstance(source, Node) else f"the input {source.name}"
    return f"after {name}{elsewhere(places)}"


def _largest(graph: ComparableGraph, nodes: Sequence[Node]) -> Node:
    return max(nodes, key=lambda node: node_size(graph, node))


def _were(nodes: Sequence[Node]) -> str:
    return "1 node was" if len(nodes) == 1 else f"{len(nodes):,} nodes were"


def _listed(graph: ComparableGraph, nodes: Sequence[Node]) -> str:
    if len(nodes) == 1:
        return f"{nodes[0].label} ({nodes[0].op_type})"
    return f"{count_operators(nodes)}, such as {_largest(graph, nodes).label}"


def _size_changes(difference: GraphDifference, old: Node, new: Node) -> Iterator[str]:
    a, b = difference.base, difference.candidate
    weights = a.largest_weight(old), b.largest_weight(new)
    if weights[0] is not None and weights[1] is not None and weights[0].dims != weights[1].dims:
        yield f"its weights went from {list(weights[0].dims)} to {list(weights[1].dims)}"
    elif (before := a.parameters([old])) != (after := b.parameters([new])):
        yield f"its parameters went from {before:,} to {after:,}"
    x, y = a.output(old).shape, b.output(new).shape
    if x is not None and y is not None and x != y:
        yield f"its output went from {list(x)} to {list(y)}".replace("None", "?")
    if a.runs(old) != b.runs(new):
        yield f"it runs {counted(b.runs(new), 'time')}, not {a.runs(old):,}"


def _attribute_changes(difference: GraphDifference, old: Node, new: Node) -> Iterator[str]:
    before, after = difference.base.attributes(old), difference.candidate.attributes(new)
    if old.operator != new.operator:
        yield f"it was a {old.op_type} and is a {new.op_type}"
        return
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            yield f"{name} went from {before.get(name, 'unset')} to {after.get(name, 'unset')}"


def _of_paired(difference: GraphDifference, region: Region) -> str:
    """Describe a change to nodes that both graphs have, by the one that changed the most.

    Nodes whose weights were resized come before all others.
    """

    def extent(new: Node) -> list[int]:
        base, candidate, old = difference.base, difference.candidate, difference.counterpart[new]
        sizes = zip(node_size(base, old), node_size(candidate, new), strict=True)
        resized = base.main_parameters(old) != candidate.main_parameters(new)
        return [resized, *(abs(after - before) for before, after in sizes)]

    new = max(region.candidate, key=extent)
    old, others = difference.counterpart[new], len(region.candidate) - 1
    details = [*_size_changes(difference, old, new), *_attribute_changes(difference, old, new)][:3]
    verb = "changed" if region.kind == "altered" else region.kind
    message = f"{new.label} ({new.op_type}) {verb}: {'; '.join(details) or 'it has other inputs'}."
    return message + (f" {counted(others, 'other node')} {verb} with it." if others else "")


def _of_precision(difference: GraphDifference, region: Region) -> str:
    a, b, counterpart = difference.base, difference.candidate, difference.counterpart
    conversions = [
        (node, (compute_type(a, counterpart[node]), compute_type(b, node)))
        for node in region.candidate
        if node in counterpart
    ]
    conversions = [(node, types) for node, types in conversions if types[0] != types[1]]
    new, gone = (
        [n for n in side if n not in counterpart] for side in (region.candidate, region.base)
    )
    parts = []
    if conversions:
        heavy = [each for each in conversions if has_macs(each[0].category)] or conversions
        before, after = Counter(types for _, types in heavy).most_common(1)[0][0]
        nodes = [node for node, types in conversions if types == (before, after)]
        parts.append(
            f"{counted(len(nodes), 'node')} went from {before} to {after}: {_listed(b, nodes)}."
        )
    for graph, nodes, verb in ((b, new, "added"), (a, gone, "removed")):
        if nodes:
            where = "with that" if conversions else _where(graph, nodes, region.places)
            what = "Conversions" if {node.op_type for node in nodes} & CONVERTERS else "Nodes"
            parts.append(f"{what} were {verb} {where}: {_listed(graph, nodes)}.")
    return " ".join(parts)


def describe_change(difference: GraphDifference, region: Region) -> str:
    """Return a sentence or two that say what changed in a region, and where."""
    a, b, old, new = difference.base, difference.candidate, region.base, region.candidate
    match region.kind:
        case "added":
            return f"{_were(new)} added {_where(b, new, region.places)}: {_listed(b, new)}."
        case "removed":
            return f"{_were(old)} removed {_where(a, old, region.places)}: {_listed(a, old)}."
        case "replaced":
            where = _where(b, new, region.places)
            return f"{_were(old)} replaced {where}: {count_operators(old)} by {_listed(b, new)}."
        case "precision":
            return _of_precision(difference, region)
    return _of_paired(difference, region)
