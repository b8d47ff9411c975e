"""Groups the nodes in which two aligned graphs differ into changes, each with one kind."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from onnxlab.explain.alignment import align
from onnxlab.explain.comparable_graph import ComparableGraph
from onnxlab.explain.work import is_int8
from onnxlab.model.graph import Node
from onnxlab.model.operators import has_macs
from onnxlab.model.protos import dtype_name
from onnxlab.schema.profiles import ChangeKind

CONVERTERS = {"Cast", "CastLike", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}
# The aspects in which a node can differ from its counterpart.
_UNPAIRED, _PRECISION, _SIZE, _ATTRIBUTES = "unpaired", "precision", "size", "attributes"


@dataclass(eq=False)
class Region:
    """Connected nodes that changed in one way, in the base and in the candidate."""

    kind: ChangeKind
    base: list[Node] = field(default_factory=list)
    candidate: list[Node] = field(default_factory=list)
    """Like `base`, in the order of the graph, one place after another."""
    places: int = 1
    """In how many separate places the same change was made."""


def compute_type(graph: ComparableGraph, node: Node) -> str | None:
    """Return the type that a node computes in, or keeps its weights in."""
    if (weight := graph.largest_weight(node)) is not None:
        return dtype_name(weight.data_type)
    if is_int8(node.op_type):
        return "int8"
    return dtype_name(dtype) if (dtype := graph.output(node).dtype) else None


def node_size(graph: ComparableGraph, node: Node) -> tuple[int, ...]:
    """Return a node's MACs, parameters and output elements, by which sizes are compared."""
    output = graph.output(node)
    elements = output.size if output.is_shape_known and output.shape is not None else 0
    return graph.macs([node]) or 0, graph.main_parameters(node), elements * graph.runs(node)


class GraphDifference:
    """Two graphs, the pairs of their nodes, and the regions in which they differ."""

    def __init__(self, base: ComparableGraph, candidate: ComparableGraph) -> None:
        self.base, self.candidate = base, candidate
        self.counterpart = align(base, candidate)
        """The node in the other graph that each paired node corresponds to, in both directions."""
        self._place = {node: n for g in (base, candidate) for n, node in enumerate(g.nodes)}

    def graph_of(self, node: Node) -> ComparableGraph:
        return self.base if node in self.base else self.candidate

    def key(self, node: Node) -> Node:
        """Return one object for a node and its counterpart: the candidate's, if it has one."""
        return self.counterpart.get(node, node) if node in self.base else node

    def neighbours(self, key: Node) -> Iterator[Node]:
        """Yield the keys of the nodes that are next to a key in either graph."""
        for node in filter(None, (key, self.counterpart.get(key))):
            yield from map(self.key, self.graph_of(node).neighbours(node))

    def _replacements(self, node: Node) -> Iterator[Node]:
        """For an unpaired node, yield the other graph's unpaired nodes that have its neighbours."""
        graph = self.graph_of(node)
        opposite = self.base if graph is self.candidate else self.candidate
        sides = (graph.readers[node], opposite.sources), (graph.sources[node], opposite.readers)
        for neighbours, back in () if node in self.counterpart else sides:
            pairs = (
                self.counterpart[n]
                for n in neighbours
                if isinstance(n, Node) and n in self.counterpart
            )
            found = (each for counterpart in pairs for each in back[counterpart])
            yield from (
                each for each in found if isinstance(each, Node) and each not in self.counterpart
            )

    def _is_rewired(self, old: Node, new: Node) -> bool:
        before, after = (
            [each for each in graph.sources[node] if isinstance(each, Node)]
            for graph, node in ((self.base, old), (self.candidate, new))
        )
        paired = all(each in self.counterpart for each in (*before, *after))
        return paired and Counter(map(self.key, before)) != Counter(after)

    def _aspect(self, key: Node) -> str | None:
        """Return in what a node differs from its counterpart, or None if in nothing."""
        if (old := self.counterpart.get(key)) is None:
            return _UNPAIRED
        a, b = self.base, self.candidate
        types = {compute_type(a, old), compute_type(b, key)}
        if len(types - {None}) > 1:
            return _PRECISION
        equally_known = a.output(old).is_shape_known == b.output(key).is_shape_known
        if a.main_parameters(old) != b.main_parameters(key) or (
            equally_known and node_size(a, old) != node_size(b, key)
        ):
            return _SIZE
        return (
            _ATTRIBUTES
            if a.node_hashes[old] != b.node_hashes[key] or self._is_rewired(old, key)
            else None
        )

    def _components(self, aspects: dict[Node, str]) -> Iterator[list[Node]]:
        """Yield the connected groups of keys that differ in the same aspect."""
        seen: set[Node] = set()
        for start, aspect in aspects.items():
            if start not in seen:
                seen.add(start)
                component = [start]
                for key in component:
                    near = *self.neighbours(key), *self._replacements(key)
                    alike = [each for each in near if aspects.get(each) == aspect]
                    component += (fresh := [n for n in dict.fromkeys(alike) if n not in seen])
                    seen.update(fresh)
                yield component

    def _aspects(self) -> dict[Node, str]:
        keys = dict.fromkeys(map(self.key, (*self.candidate.nodes, *self.base.nodes)))
        aspects = {key: aspect for key in keys if (aspect := self._aspect(key))}
        # What only follows from a change next to it is a part of that change.
        for component in list(self._components(aspects)):
            own = aspects[component[0]]
            near = {aspects.get(each) for key in component for each in self.neighbours(key)}
            converts = any(key.op_type in CONVERTERS for key in component)
            heavy = any(has_macs(key.category) for key in component)
            if own == _UNPAIRED and converts and not heavy and _PRECISION in near:
                aspects |= dict.fromkeys(component, _PRECISION)
            elif own == _ATTRIBUTES and near & {_SIZE, _PRECISION}:
                aspects |= dict.fromkeys(component, _PRECISION if _PRECISION in near else _SIZE)
        return aspects

    def _region(self, aspect: str, keys: list[Node]) -> Region:
        nodes = sorted(
            {*keys, *(self.counterpart[k] for k in keys if k in self.counterpart)}, key=self._order
        )
        old = [node for node in nodes if node in self.base]
        new = [node for node in nodes if node in self.candidate]
        if aspect == _PRECISION or {node.op_type for node in nodes} <= CONVERTERS:
            return Region("precision", old, new)
        if aspect == _UNPAIRED:
            return Region("replaced" if old and new else "added" if new else "removed", old, new)
        before, after = (
            [*map(sum, zip(*(node_size(self.graph_of(n), n) for n in side), strict=True))]
            for side in (old, new)
        )
        if aspect == _SIZE and before != after:
            return Region("grew" if after > before else "shrank", old, new)
        return Region("altered", old, new)

    def _order(self, node: Node) -> tuple[int, bool]:
        return self._place[node], node in self.base

    def _merge_key(self, region: Region) -> object:
        """Return what is equal for regions that are the same change in different places."""
        if region.kind == "precision" and any(
            node in self.counterpart for node in region.candidate
        ):
            return region.kind
        if region.kind == "altered":
            return region.kind, frozenset(node.operator for node in region.candidate)
        return region.kind, *(
            tuple(sorted(n.operator for n in x)) for x in (region.base, region.candidate)
        )

    @cached_property
    def regions(self) -> list[Region]:
        """The changes. The same change in several places is one region."""
        aspects, alike = self._aspects(), defaultdict(list)
        for keys in self._components(aspects):
            region = self._region(aspects[keys[0]], keys)
            alike[self._merge_key(region)].append(region)
        return [
            Region(
                some[0].kind,
                [node for each in some for node in each.base],
                [node for each in some for node in each.candidate],
                len(some),
            )
            for some in alike.values()
        ]
