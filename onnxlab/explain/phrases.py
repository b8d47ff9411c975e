"""Changes to a graph, in words."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from onnxlab.errors import listing
from onnxlab.explain.regions import CONVERTERS, Difference, Region, arithmetic, size
from onnxlab.explain.structure import Structure
from onnxlab.model.ir_graph import Node
from onnxlab.model.operators import has_macs
from onnxlab.schema.wording import counted

_MOST_KINDS = 5


def tally(names: Iterable[str]) -> str:
    """As in `3 Conv, Relu`."""
    counts = Counter(names).most_common()
    return listing((f"{n} {name}" if n > 1 else name for name, n in counts), _MOST_KINDS)


def operators(nodes: Iterable[Node]) -> str:
    return tally(node.op_type for node in nodes)


def elsewhere(places: int) -> str:
    return f" and in {counted(places - 1, 'other place')}" if places > 1 else ""


def _where(graph: Structure, nodes: Sequence[Node], places: int) -> str:
    own = set(nodes)
    source = next((each for each in graph.up[nodes[0]] if each not in own), None)
    if source is None:
        return f"at {nodes[0].label}{elsewhere(places)}"
    name = source.label if isinstance(source, Node) else f"the input {source.name}"
    return f"after {name}{elsewhere(places)}"


def _chief(graph: Structure, nodes: Sequence[Node]) -> Node:
    return max(nodes, key=lambda node: size(graph, node))


def _were(nodes: Sequence[Node]) -> str:
    return "1 node was" if len(nodes) == 1 else f"{len(nodes):,} nodes were"


def _listed(graph: Structure, nodes: Sequence[Node]) -> str:
    if len(nodes) == 1:
        return f"{nodes[0].label} ({nodes[0].op_type})"
    return f"{operators(nodes)}, such as {_chief(graph, nodes).label}"


def _sizes(found: Difference, old: Node, new: Node) -> Iterator[str]:
    a, b = found.base, found.candidate
    weights = a.chief_weight(old), b.chief_weight(new)
    if weights[0] is not None and weights[1] is not None and weights[0].dims != weights[1].dims:
        yield f"its weights went from {list(weights[0].dims)} to {list(weights[1].dims)}"
    elif (before := a.parameters([old])) != (after := b.parameters([new])):
        yield f"its parameters went from {before:,} to {after:,}"
    x, y = a.output(old).shape, b.output(new).shape
    if x is not None and y is not None and x != y:
        yield f"its output went from {list(x)} to {list(y)}".replace("None", "?")
    if a.runs(old) != b.runs(new):
        yield f"it runs {counted(b.runs(new), 'time')}, not {a.runs(old):,}"


def _settings(found: Difference, old: Node, new: Node) -> Iterator[str]:
    before, after = found.base.settings(old), found.candidate.settings(new)
    if old.operator != new.operator:
        yield f"it was a {old.op_type} and is a {new.op_type}"
        return
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            yield f"{name} went from {before.get(name, 'unset')} to {after.get(name, 'unset')}"


def _of_paired(found: Difference, region: Region) -> str:
    """Names the first of the nodes that changed the most, of those whose weights did if any."""

    def weight(new: Node) -> list[int]:
        sizes = zip(size(found.base, found.other[new]), size(found.candidate, new), strict=True)
        resized = found.base.bulk(found.other[new]) != found.candidate.bulk(new)
        return [resized, *(abs(after - before) for before, after in sizes)]

    new = max(region.candidate, key=weight)
    old, others = found.other[new], len(region.candidate) - 1
    said = [*_sizes(found, old, new), *_settings(found, old, new)][:3]
    verb = "changed" if region.kind == "altered" else region.kind
    message = f"{new.label} ({new.op_type}) {verb}: {'; '.join(said) or 'it has other inputs'}."
    return message + (f" {counted(others, 'other node')} {verb} with it." if others else "")


def _of_precision(found: Difference, region: Region) -> str:
    a, b, other = found.base, found.candidate, found.other
    steps = [
        (node, (arithmetic(a, other[node]), arithmetic(b, node)))
        for node in region.candidate
        if node in other
    ]
    steps = [(node, step) for node, step in steps if step[0] != step[1]]
    new, gone = ([s for s in side if s not in other] for side in (region.candidate, region.base))
    parts = []
    if steps:
        heavy = [each for each in steps if has_macs(each[0].category)] or steps
        before, after = Counter(step for _, step in heavy).most_common(1)[0][0]
        nodes = [node for node, step in steps if step == (before, after)]
        parts.append(
            f"{counted(len(nodes), 'node')} went from {before} to {after}: {_listed(b, nodes)}."
        )
    for graph, nodes, verb in ((b, new, "added"), (a, gone, "removed")):
        if nodes:
            where = "with that" if steps else _where(graph, nodes, region.places)
            what = "Conversions" if {node.op_type for node in nodes} & CONVERTERS else "Nodes"
            parts.append(f"{what} were {verb} {where}: {_listed(graph, nodes)}.")
    return " ".join(parts)


def describe(found: Difference, region: Region) -> str:
    a, b, old, new = found.base, found.candidate, region.base, region.candidate
    match region.kind:
        case "added":
            return f"{_were(new)} added {_where(b, new, region.places)}: {_listed(b, new)}."
        case "removed":
            return f"{_were(old)} removed {_where(a, old, region.places)}: {_listed(a, old)}."
        case "replaced":
            where = _where(b, new, region.places)
            return f"{_were(old)} replaced {where}: {operators(old)} by {_listed(b, new)}."
        case "precision":
            return _of_precision(found, region)
    return _of_paired(found, region)
