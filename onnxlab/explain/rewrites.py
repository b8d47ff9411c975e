"""Reports what each optimization level did to a graph: what it fused, folded and inserted."""

from collections import Counter
from collections.abc import Iterator, Mapping

from onnxlab.explain.marks import NameMarks
from onnxlab.explain.origins import trace_origins
from onnxlab.model.graph import Graph, Node
from onnxlab.schema.config import Level
from onnxlab.schema.profiles import LevelEffect, Rewrite

_MAX_REWRITES = 20

_OptimizedNode = tuple[str, tuple[Node, ...], Node | None]
"""A node of an optimized graph: its operator, the file's nodes that it stands for in their order,
and the node that it serves if it was inserted."""


def _optimized_nodes(marks: NameMarks, optimized: Graph) -> Counter[_OptimizedNode]:
    place = {node: number for number, node in enumerate(marks.graph.running_nodes)}
    return Counter(
        (_name(node), tuple(sorted(origin.nodes, key=place.__getitem__)), origin.beside)
        for node, origin in trace_origins(marks, optimized).items()
    )


def _name(node: Node) -> str:
    return f"{node.op_type} (NCHWc)" if node.domain.endswith("nchwc") else node.op_type


def _each_rewrite(old: Counter[_OptimizedNode], new: Counter[_OptimizedNode]) -> Iterator[Rewrite]:
    def rewrite(kind: str, nodes: tuple[Node, ...], after: str | None, at: Node | None) -> Rewrite:
        about = {"before": [node.op_type for node in nodes], "example": at.label if at else ""}
        return Rewrite.model_validate({"kind": kind, "after": after, "count": 1, **about})

    had = Counter(operator for operator, nodes, _ in old.elements() if not nodes)
    for operator, nodes, _ in (new - old).elements():
        if (operator, nodes, None) in old and nodes:  # A copy, as each use of a weight gets.
            yield rewrite("inserted", (), operator, nodes[0])
        elif nodes:
            yield rewrite("fused" if nodes[1:] else "replaced", nodes, operator, nodes[0])
    has = Counter(operator for operator, nodes, _ in new.elements() if not nodes)
    for operator, _, beside in (node for node in new.elements() if not node[1]):
        if has[operator] > had[operator]:
            had[operator] += 1
            yield rewrite("inserted", (), operator, beside)
    for operator in (had - has).elements():
        yield Rewrite(kind="removed", before=[operator], after=None, count=1, example="")
    left = {node for _, nodes, _ in new for node in nodes}
    for node in dict.fromkeys(node for _, nodes, _ in old for node in nodes if node not in left):
        yield rewrite("removed" if node.role == "data" else "folded", (node,), None, node)


def _merged(rewrites: Iterator[Rewrite]) -> list[Rewrite]:
    """Merge equal rewrites. All folded nodes make one entry, as do all removed ones."""
    alike: dict[object, Rewrite] = {}
    for each in rewrites:
        first = alike.setdefault((each.kind, each.after and (each.after, *each.before)), each)
        if first is not each:
            first.count += 1
            first.before += [] if each.after or each.before[0] in first.before else each.before
    return sorted(alike.values(), key=lambda each: -each.count)[:_MAX_REWRITES]


def level_effects(marks: NameMarks, graphs: Mapping[Level, Graph]) -> list[LevelEffect]:
    """Return what each level changed, given the optimized graphs from the lowest level up."""
    old: Counter[_OptimizedNode] = Counter(
        (node.op_type, (node,), None) for node in marks.graph.running_nodes
    )
    effects = []
    for level, graph in graphs.items():
        new = _optimized_nodes(marks, graph)
        rewrites = _merged(_each_rewrite(old, new))
        effects.append(LevelEffect(level=level, nodes=len(graph.running_nodes), rewrites=rewrites))
        old = new
    return effects
