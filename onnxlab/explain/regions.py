"""Groups the nodes in which two aligned graphs differ into changes, each with one kind."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from onnxlab.explain.alignment import align
from onnxlab.explain.structure import Structure
from onnxlab.explain.work import is_int8
from onnxlab.model.graph import dtype_name
from onnxlab.model.ir_graph import Node
from onnxlab.model.operators import has_macs
from onnxlab.schema.profiles import ChangeKind

CONVERTERS = {"Cast", "CastLike", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}
_SHAPE, _PRECISION, _SIZE, _SETTINGS = "shape", "precision", "size", "settings"


@dataclass(eq=False)
class Region:
    kind: ChangeKind
    base: list[Node] = field(default_factory=list)
    candidate: list[Node] = field(default_factory=list)
    """In the order of the graph, place after place."""
    places: int = 1


def arithmetic(graph: Structure, node: Node) -> str | None:
    """The type that a node computes in, or keeps its weights in."""
    if (weight := graph.chief_weight(node)) is not None:
        return dtype_name(weight.data_type)
    if is_int8(node.op_type):
        return "int8"
    return dtype_name(dtype) if (dtype := graph.output(node).dtype) else None


def size(graph: Structure, node: Node) -> tuple[int, ...]:
    output = graph.output(node)
    elements = output.size if output.settled and output.shape is not None else 0
    return graph.macs([node]) or 0, graph.bulk(node), elements * graph.runs(node)


class Difference:
    def __init__(self, base: Structure, candidate: Structure) -> None:
        self.base, self.candidate = base, candidate
        self.other = align(base, candidate)
        self._place = {node: n for g in (base, candidate) for n, node in enumerate(g.nodes)}

    def graph_of(self, node: Node) -> Structure:
        return self.base if node in self.base else self.candidate

    def key(self, node: Node) -> Node:
        """One object for a node and its counterpart: the candidate's."""
        return self.other.get(node, node) if node in self.base else node

    def neighbours(self, key: Node) -> Iterator[Node]:
        for node in filter(None, (key, self.other.get(key))):
            yield from map(self.key, self.graph_of(node).neighbours(node))

    def _stand_ins(self, node: Node) -> Iterator[Node]:
        """For an unpaired node, those of the other graph that hang on the same nodes."""
        graph = self.graph_of(node)
        opposite = self.base if graph is self.candidate else self.candidate
        sides = (graph.down[node], opposite.up), (graph.up[node], opposite.down)
        for neighbours, back in () if node in self.other else sides:
            pairs = (self.other[n] for n in neighbours if isinstance(n, Node) and n in self.other)
            found = (each for counterpart in pairs for each in back[counterpart])
            yield from (each for each in found if isinstance(each, Node) and each not in self.other)

    def _is_rewired(self, old: Node, new: Node) -> bool:
        before, after = (
            [each for each in graph.up[node] if isinstance(each, Node)]
            for graph, node in ((self.base, old), (self.candidate, new))
        )
        paired = all(each in self.other for each in (*before, *after))
        return paired and Counter(map(self.key, before)) != Counter(after)

    def _aspect(self, key: Node) -> str | None:
        """In what a node differs from its counterpart."""
        if (old := self.other.get(key)) is None:
            return _SHAPE
        a, b = self.base, self.candidate
        types = {arithmetic(a, old), arithmetic(b, key)}
        if len(types - {None}) > 1:
            return _PRECISION
        known = a.output(old).settled == b.output(key).settled
        if a.bulk(old) != b.bulk(key) or (known and size(a, old) != size(b, key)):
            return _SIZE
        return _SETTINGS if a.form[old] != b.form[key] or self._is_rewired(old, key) else None

    def _components(self, aspects: dict[Node, str]) -> Iterator[list[Node]]:
        seen: set[Node] = set()
        for start, aspect in aspects.items():
            if start not in seen:
                seen.add(start)
                component = [start]
                for key in component:
                    near = *self.neighbours(key), *self._stand_ins(key)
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
            if own == _SHAPE and converts and not heavy and _PRECISION in near:
                aspects |= dict.fromkeys(component, _PRECISION)
            elif own == _SETTINGS and near & {_SIZE, _PRECISION}:
                aspects |= dict.fromkeys(component, _PRECISION if _PRECISION in near else _SIZE)
        return aspects

    def _region(self, aspect: str, keys: list[Node]) -> Region:
        nodes = sorted({*keys, *(self.other[k] for k in keys if k in self.other)}, key=self._order)
        old = [node for node in nodes if node in self.base]
        new = [node for node in nodes if node in self.candidate]
        if aspect == _PRECISION or {node.op_type for node in nodes} <= CONVERTERS:
            return Region("precision", old, new)
        if aspect == _SHAPE:
            return Region("replaced" if old and new else "added" if new else "removed", old, new)
        before, after = (
            [*map(sum, zip(*(size(self.graph_of(s), s) for s in side), strict=True))]
            for side in (old, new)
        )
        if aspect == _SIZE and before != after:
            return Region("grew" if after > before else "shrank", old, new)
        return Region("altered", old, new)

    def _order(self, node: Node) -> tuple[int, bool]:
        return self._place[node], node in self.base

    def _likeness(self, region: Region) -> object:
        if region.kind == "precision" and any(node in self.other for node in region.candidate):
            return region.kind
        if region.kind == "altered":
            return region.kind, frozenset(node.operator for node in region.candidate)
        return region.kind, *(
            tuple(sorted(s.operator for s in x)) for x in (region.base, region.candidate)
        )

    @cached_property
    def regions(self) -> list[Region]:
        """The same change in several places is one."""
        aspects, alike = self._aspects(), defaultdict(list)
        for keys in self._components(aspects):
            region = self._region(aspects[keys[0]], keys)
            alike[self._likeness(region)].append(region)
        return [
            Region(
                some[0].kind,
                [node for each in some for node in each.base],
                [node for each in some for node in each.candidate],
                len(some),
            )
            for some in alike.values()
        ]
