"""What each optimization level did to a graph."""

from collections import Counter
from collections.abc import Iterator, Mapping

from onnxlab.explain.marks import Marks
from onnxlab.explain.origins import trace_origins
from onnxlab.explain.wiring import Wiring
from onnxlab.inspection.sites import Site
from onnxlab.schema.config import Level
from onnxlab.schema.profiles import LevelEffect, Rewrite

_MOST_REWRITES = 20

_Node = tuple[str, tuple[Site, ...], Site | None]
"""Of an optimized graph: its operator, the file's nodes in their order, and which it is beside."""


def _nodes(marks: Marks, optimized: Wiring) -> Counter[_Node]:
    place = {site: number for number, site in enumerate(marks.wiring.sites)}
    return Counter(
        (_name(site), tuple(sorted(origin.nodes, key=place.__getitem__)), origin.beside)
        for site, origin in trace_origins(marks, optimized).items()
    )


def _name(site: Site) -> str:
    return f"{site.op_type} (NCHWc)" if site.domain.endswith("nchwc") else site.op_type


def _each_rewrite(file: Wiring, old: Counter[_Node], new: Counter[_Node]) -> Iterator[Rewrite]:
    def rewrite(kind: str, nodes: tuple[Site, ...], after: str | None, at: Site | None) -> Rewrite:
        about = {"before": [site.op_type for site in nodes], "example": at.label if at else ""}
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
    left = {site for _, nodes, _ in new for site in nodes}
    for site in dict.fromkeys(site for _, nodes, _ in old for site in nodes if site not in left):
        folded = site in file.constant or site in file.about_shapes
        yield rewrite("folded" if folded else "removed", (site,), None, site)


def _counted(rewrites: Iterator[Rewrite]) -> list[Rewrite]:
    """All that were folded make one entry, as do all that were removed."""
    alike: dict[object, Rewrite] = {}
    for each in rewrites:
        first = alike.setdefault((each.kind, each.after and (each.after, *each.before)), each)
        if first is not each:
            first.count += 1
            first.before += [] if each.after or each.before[0] in first.before else each.before
    return sorted(alike.values(), key=lambda each: -each.count)[:_MOST_REWRITES]


def level_effects(marks: Marks, graphs: Mapping[Level, Wiring]) -> list[LevelEffect]:
    """`graphs` has the optimized graph of each level, from the lowest up."""
    old: Counter[_Node] = Counter((site.op_type, (site,), None) for site in marks.wiring.sites)
    effects = []
    for level, graph in graphs.items():
        new = _nodes(marks, graph)
        rewrites = _counted(_each_rewrite(marks.wiring, old, new))
        effects.append(LevelEffect(level=level, nodes=len(graph.sites), rewrites=rewrites))
        old = new
    return effects
