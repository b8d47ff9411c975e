"""Pairs the nodes of two graphs by what they are and where they stand, never by their names.

Pairs spread outwards from what is sure: the inputs, the outputs, and weights that both files have.
Each stage accepts less evidence than the one before, and sees only the nodes that are left.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from difflib import SequenceMatcher
from functools import partial
from typing import TypeVar

from onnxlab.explain.comparable_graph import ComparableGraph
from onnxlab.explain.edit_distance import line_up
from onnxlab.inputs.pairing import Pairing, paired_inputs, paired_outputs
from onnxlab.model.graph import Node, Value
from onnxlab.model.operators import has_macs
from onnxlab.model.protos import text

T = TypeVar("T")
MatchKey = Callable[[ComparableGraph, Node], Hashable]
"""Gives what two nodes must have in common to be paired at some stage."""
NodeOrInput = Node | Value

_LOOK_AHEAD = 6
_MAX_SKIPPED = 4
_MAX_IN_SEQUENCE = 2000


def _node_hash(graph: ComparableGraph, node: Node) -> Hashable:
    return graph.node_hashes[node]


def _operator(_: ComparableGraph, node: Node) -> Hashable:
    return node.operator


def _dimensions(graph: ComparableGraph, node: Node) -> Hashable:
    """Return a layer's family and sizes, which stay when it is quantized or fused."""
    weight = graph.largest_weight(node) if has_macs(node.category) else None
    return graph.family(node), graph.output(node).shape, *(weight.dims if weight else ())


def _hashes_of_what_follows(graph: ComparableGraph) -> dict[Node, int]:
    """Hash each node with the nodes after it, which tells a query's MatMul from a key's."""
    found = graph.node_hashes
    for _ in range(_LOOK_AHEAD):
        found = {
            node: hash(
                (graph.node_hashes[node], *sorted(found[each] for each in graph.readers[node]))
            )
            for node in graph.nodes
        }
    return found


def _in_dataflow_order(graph: ComparableGraph, ends: Iterable[Node | None]) -> list[Node]:
    """Return each node after those that feed it, whatever their order in the file."""
    order: list[Node] = []
    seen: set[NodeOrInput | None] = set()
    waiting: list[tuple[NodeOrInput | None, bool]] = [
        (node, False) for node in [*ends, *graph.nodes]
    ]
    waiting.reverse()
    while waiting:
        node, fed = waiting.pop()
        if not isinstance(node, Node) or node not in graph.sources:
            continue
        if fed:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            waiting += [
                (node, True),
                *((source, False) for source in reversed(graph.sources[node])),
            ]
    return order


def _paired_values(
    ours: Sequence[Value], theirs: Sequence[Value], pairs: Pairing
) -> list[tuple[Value, Value]]:
    a, b = ({value.name: value for value in side} for side in (ours, theirs))
    return [(a[text(old.name)], b[text(new.name)]) for old, new in pairs]


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Hashable, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


class _Aligner:
    def __init__(self, base: ComparableGraph, candidate: ComparableGraph) -> None:
        self._base, self._candidate = base, candidate
        self._what_follows = _hashes_of_what_follows(base) | _hashes_of_what_follows(candidate)
        self.counterpart: dict[NodeOrInput, NodeOrInput] = {}
        """Each pair, in both directions."""
        self._pairs: list[tuple[NodeOrInput, NodeOrInput]] = []
        models = base.model, candidate.model
        inputs = base.main.fed_inputs(), candidate.main.fed_inputs()
        for pair in _paired_values(*inputs, paired_inputs(*models)):
            self._pair(*pair)
        ends = _paired_values(base.main.outputs, candidate.main.outputs, paired_outputs(*models))
        self._output_producers = [(x.producer(), y.producer()) for x, y in ends]

    def _pair(self, ours: NodeOrInput, theirs: NodeOrInput) -> None:
        self.counterpart[ours], self.counterpart[theirs] = theirs, ours
        self._pairs.append((ours, theirs))
        if isinstance(ours, Node) and isinstance(theirs, Node):
            for name in ours.bodies.keys() & theirs.bodies.keys():
                inputs = ours.bodies[name].fed_inputs(), theirs.bodies[name].fed_inputs()
                for pair in zip(*inputs, strict=False):
                    self._pair(*pair)

    def _unpaired(self, graph: ComparableGraph, places: Iterable[NodeOrInput | None]) -> list[Node]:
        nodes = (each for each in places if isinstance(each, Node) and each in graph)
        return [node for node in dict.fromkeys(nodes) if node not in self.counterpart]

    def _pair_alike(self, ours: list[Node], theirs: list[Node], match_key: MatchKey) -> None:
        """Pair nodes with equal keys, first those that are also followed by the same."""

        def with_what_follows(graph: ComparableGraph, node: Node) -> Hashable:
            return match_key(graph, node), self._what_follows[node]

        for key in (with_what_follows, match_key) if ours and theirs else ():
            unpaired = self._unpaired(self._candidate, theirs)
            groups = _grouped(unpaired, partial(key, self._candidate))
            for node in self._unpaired(self._base, ours):
                if alike := groups.get(key(self._base, node)):
                    self._pair(node, alike.pop(0))

    def _pair_unique(self, match_key: MatchKey) -> None:
        """Pair the nodes whose key occurs just once in each graph."""
        ours, theirs = (
            _grouped(self._unpaired(graph, graph.nodes), partial(match_key, graph))
            for graph in (self._base, self._candidate)
        )
        for key, nodes in ours.items():
            if key is not None and len(nodes) == len(theirs.get(key, ())) == 1:
                self._pair(nodes[0], theirs[key][0])

    def _spread(self, visit: Callable[[NodeOrInput, NodeOrInput], None]) -> None:
        """Visit every pair, including those that the visits make."""
        waiting, seen = deque(self._pairs), len(self._pairs)
        while waiting:
            visit(*waiting.popleft())
            waiting += self._pairs[seen:]
            seen = len(self._pairs)

    def _pair_readers(self, ours: NodeOrInput, theirs: NodeOrInput) -> None:
        """Pair the readers of a pair, but only those that do the same to the same inputs."""

        def fed_alike(graph: ComparableGraph, node: Node) -> Hashable:
            sources = graph.sources[node][: len(node.varying_inputs())]
            if not all(source in self.counterpart for source in sources):
                return node
            seen = (self.counterpart[each] if graph is self._base else each for each in sources)
            return graph.node_hashes[node], frozenset(Counter(seen).items())

        a, b = (
            self._unpaired(self._base, self._base.readers[ours]),
            self._unpaired(self._candidate, self._candidate.readers[theirs]),
        )
        self._pair_alike(a, b, fed_alike)

    def _pair_sources(self, ours: NodeOrInput, theirs: NodeOrInput) -> None:
        def used_alike(graph: ComparableGraph, node: Node) -> Hashable:
            return graph.node_hashes[node], len(graph.readers[node])

        if isinstance(ours, Node) and isinstance(theirs, Node):
            a, b = (
                self._unpaired(self._base, self._base.sources[ours]),
                self._unpaired(self._candidate, self._candidate.sources[theirs]),
            )
            self._pair_alike(a, b, used_alike)

    def _near(
        self, graph: ComparableGraph, start: list[Node], direction: str, skipped: int
    ) -> list[Node]:
        """Return `start`, and the nodes behind up to `skipped` unpaired nodes without MACs.

        Those may be conversions, or a normalization that the other graph has folded away.
        """
        found = front = start
        for _ in range(skipped):
            skippable = (node for node in front if not has_macs(node.category))
            front = self._unpaired(
                graph, (n for node in skippable for n in getattr(graph, direction)[node])
            )
            found = found + front
        return found

    def _pair_loosely(self, match_key: MatchKey, skipped: int = 0) -> None:
        """Pair the neighbours of each pair by this key alone."""

        def pair(
            direction: str, a: Iterable[NodeOrInput | None], b: Iterable[NodeOrInput | None]
        ) -> None:
            ours = self._near(self._base, self._unpaired(self._base, a), direction, skipped)
            theirs = self._near(
                self._candidate, self._unpaired(self._candidate, b), direction, skipped
            )
            self._pair_alike(ours, theirs, match_key)

        def visit(ours: NodeOrInput, theirs: NodeOrInput) -> None:
            pair("readers", self._base.readers[ours], self._candidate.readers[theirs])
            if isinstance(ours, Node) and isinstance(theirs, Node):
                pair("sources", self._base.sources[ours], self._candidate.sources[theirs])

        for ours, theirs in self._output_producers:
            pair("sources", [ours], [theirs])
        self._spread(visit)

    def _pair_exactly(self) -> None:
        self._spread(self._pair_readers)
        for ours, theirs in self._output_producers:
            self._pair_alike(
                self._unpaired(self._base, [ours]),
                self._unpaired(self._candidate, [theirs]),
                _node_hash,
            )
        self._spread(self._pair_sources)
        self._spread(self._pair_readers)

    def _pair_by_order(self) -> None:
        """Pair the layers that no path of pairs leads to, by their order.

        Several in a row must match, since a layer that was removed here is not the one that was
        added there.
        """
        a, b = (
            [n for n in self._unpaired(g, g.nodes) if has_macs(n.category)]
            for g in (self._base, self._candidate)
        )
        if max(len(a), len(b)) <= _MAX_IN_SEQUENCE:
            forms = (
                [self._base.node_hashes[node] for node in a],
                [self._candidate.node_hashes[node] for node in b],
            )
            for start, other, size in SequenceMatcher(None, *forms, False).get_matching_blocks():
                for offset in range(size if size > 2 else 0):
                    self._pair(a[start + offset], b[other + offset])

    def _pair_between_changes(self) -> None:
        """Pair the stretches that a change at each end cuts off from every pair.

        The whole graphs are lined up. Two nodes are paired if they are alike and what feeds them is
        lined up too.
        """
        if not (
            self._unpaired(self._base, self._base.nodes)
            and self._unpaired(self._candidate, self._candidate.nodes)
        ):
            return
        a = _in_dataflow_order(self._base, (ours for ours, _ in self._output_producers))
        b = _in_dataflow_order(self._candidate, (theirs for _, theirs in self._output_producers))
        tokens = (
            [node if node in self.counterpart else self._base.node_hashes[node] for node in a],
            [self.counterpart.get(node, self._candidate.node_hashes[node]) for node in b],
        )
        lined_up = line_up(*tokens)
        alike = [(a[i], b[j]) for i, j in lined_up if tokens[0][i] == tokens[1][j]]
        if 2 * len(alike) < max(len(a), len(b)):
            return  # In graphs so unlike, equal nodes face each other by chance.
        facing: dict[NodeOrInput, NodeOrInput] = {
            a[i]: b[j] for i, j in lined_up
        } | self.counterpart
        for ours, theirs in alike:
            sources = [facing.get(each) for each in self._base.sources[ours]]
            if ours not in self.counterpart and sources == self._candidate.sources[theirs]:
                self._pair(ours, theirs)

    def run(self) -> None:
        self._pair_unique(lambda g, node: (p := g.weight_digest(node)) and (g.family(node), p))
        self._pair_exactly()
        self._pair_loosely(_node_hash)
        self._pair_unique(
            lambda g, node: self._what_follows[node] if has_macs(node.category) else None
        )
        self._pair_by_order()
        self._pair_between_changes()
        self._pair_exactly()
        self._pair_loosely(_dimensions, _MAX_SKIPPED)
        self._pair_loosely(_operator)
        self._pair_loosely(ComparableGraph.family, _MAX_SKIPPED)


def align(base: ComparableGraph, candidate: ComparableGraph) -> dict[Node, Node]:
    """Return the counterpart in the other graph of each node of either graph that has one."""
    aligner = _Aligner(base, candidate)
    aligner.run()
    pairs = aligner.counterpart.items()
    return {a: b for a, b in pairs if isinstance(a, Node) and isinstance(b, Node)}
