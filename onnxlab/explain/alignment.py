"""Pairs the nodes of two graphs by what they are and where they stand, never by their names.

Pairs spread outwards from what is sure: the inputs, the outputs, and weights that both files have.
Each stage accepts less evidence than the one before, and sees only the nodes that are left.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from difflib import SequenceMatcher
from typing import TypeVar

from onnxlab.explain.edit_distance import line_up
from onnxlab.explain.structure import Structure
from onnxlab.inputs.pairing import Pairing, paired_inputs, paired_outputs
from onnxlab.model.graph import text
from onnxlab.model.ir_graph import Node, Value
from onnxlab.model.operators import has_macs

T = TypeVar("T")
Label = Callable[[Structure, Node], Hashable]
Place = Node | Value

_LOOK_AHEAD = 6
_MOST_PASSED = 4
_MOST_IN_SEQUENCE = 2000


def _form(graph: Structure, node: Node) -> Hashable:
    return graph.form[node]


def _operator(_: Structure, node: Node) -> Hashable:
    return node.operator


def _dimensions(graph: Structure, node: Node) -> Hashable:
    """Those of a layer stay when it is quantized, or takes in a neighbour."""
    weight = graph.chief_weight(node) if has_macs(node.category) else None
    return graph.family(node), graph.output(node).shape, *(weight.dims if weight else ())


def _futures(graph: Structure) -> dict[Node, int]:
    """A hash of what follows each node, which tells a query's MatMul from a key's."""
    found = graph.form
    for _ in range(_LOOK_AHEAD):
        found = {
            node: hash((graph.form[node], *sorted(found[each] for each in graph.down[node])))
            for node in graph.nodes
        }
    return found


def _in_wired_order(graph: Structure, ends: Iterable[Node | None]) -> list[Node]:
    """Each node after those that feed it, whatever their order in the file."""
    order: list[Node] = []
    seen: set[Place | None] = set()
    waiting: list[tuple[Place | None, bool]] = [(node, False) for node in [*ends, *graph.nodes]]
    waiting.reverse()
    while waiting:
        node, fed = waiting.pop()
        if not isinstance(node, Node) or node not in graph.up:
            continue
        if fed:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            waiting += [(node, True), *((source, False) for source in reversed(graph.up[node]))]
    return order


def _ports(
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
    def __init__(self, base: Structure, candidate: Structure) -> None:
        self._a, self._b = base, candidate
        self._futures = _futures(base) | _futures(candidate)
        self.other: dict[Place, Place] = {}
        """Both ways."""
        self._pairs: list[tuple[Place, Place]] = []
        models = base.model, candidate.model
        inputs = base.main.fed_inputs(), candidate.main.fed_inputs()
        for pair in _ports(*inputs, paired_inputs(*models)):
            self._pair(*pair)
        ends = _ports(base.main.outputs, candidate.main.outputs, paired_outputs(*models))
        self._ends = [(x.producer(), y.producer()) for x, y in ends]

    def _pair(self, ours: Place, theirs: Place) -> None:
        self.other[ours], self.other[theirs] = theirs, ours
        self._pairs.append((ours, theirs))
        if isinstance(ours, Node) and isinstance(theirs, Node):
            for name in ours.bodies.keys() & theirs.bodies.keys():
                inputs = ours.bodies[name].fed_inputs(), theirs.bodies[name].fed_inputs()
                for pair in zip(*inputs, strict=False):
                    self._pair(*pair)

    def _left(self, graph: Structure, places: Iterable[Place | None]) -> list[Node]:
        nodes = (each for each in places if isinstance(each, Node) and each in graph)
        return [node for node in dict.fromkeys(nodes) if node not in self.other]

    def _pair_alike(self, ours: list[Node], theirs: list[Node], label: Label) -> None:
        """Among several alike, first those that are followed by the same."""

        def with_future(graph: Structure, node: Node) -> Hashable:
            return label(graph, node), self._futures[node]

        for key in (with_future, label) if ours and theirs else ():
            groups = _grouped(self._left(self._b, theirs), lambda node: key(self._b, node))  # noqa: B023
            for node in self._left(self._a, ours):
                if alike := groups.get(key(self._a, node)):
                    self._pair(node, alike.pop(0))

    def _pair_unique(self, label: Label) -> None:
        ours, theirs = (
            _grouped(self._left(graph, graph.nodes), lambda node: label(graph, node))  # noqa: B023
            for graph in (self._a, self._b)
        )
        for key, nodes in ours.items():
            if key is not None and len(nodes) == len(theirs.get(key, ())) == 1:
                self._pair(nodes[0], theirs[key][0])

    def _spread(self, visit: Callable[[Place, Place], None]) -> None:
        waiting, seen = deque(self._pairs), len(self._pairs)
        while waiting:
            visit(*waiting.popleft())
            waiting += self._pairs[seen:]
            seen = len(self._pairs)

    def _forwards(self, ours: Place, theirs: Place) -> None:
        """Only nodes that do the same to the same inputs."""

        def fed_alike(graph: Structure, node: Node) -> Hashable:
            sources = graph.up[node][: len(node.varying_inputs())]
            if not all(source in self.other for source in sources):
                return node
            seen = (self.other[each] if graph is self._a else each for each in sources)
            return graph.form[node], frozenset(Counter(seen).items())

        a, b = self._left(self._a, self._a.down[ours]), self._left(self._b, self._b.down[theirs])
        self._pair_alike(a, b, fed_alike)

    def _backwards(self, ours: Place, theirs: Place) -> None:
        def used_alike(graph: Structure, node: Node) -> Hashable:
            return graph.form[node], len(graph.down[node])

        if isinstance(ours, Node) and isinstance(theirs, Node):
            a, b = self._left(self._a, self._a.up[ours]), self._left(self._b, self._b.up[theirs])
            self._pair_alike(a, b, used_alike)

    def _near(self, graph: Structure, start: list[Node], step: str, passed: int) -> list[Node]:
        """With those behind up to `passed` light nodes that are unpaired: conversions, or a
        normalization that the other graph has folded away."""
        found = front = start
        for _ in range(passed):
            passable = (node for node in front if not has_macs(node.category))
            front = self._left(graph, (n for node in passable for n in getattr(graph, step)[node]))
            found = found + front
        return found

    def _loosely(self, label: Label, passed: int = 0) -> None:
        def pair(step: str, a: Iterable[Place | None], b: Iterable[Place | None]) -> None:
            ours = self._near(self._a, self._left(self._a, a), step, passed)
            theirs = self._near(self._b, self._left(self._b, b), step, passed)
            self._pair_alike(ours, theirs, label)

        def visit(ours: Place, theirs: Place) -> None:
            pair("down", self._a.down[ours], self._b.down[theirs])
            if isinstance(ours, Node) and isinstance(theirs, Node):
                pair("up", self._a.up[ours], self._b.up[theirs])

        for ours, theirs in self._ends:
            pair("up", [ours], [theirs])
        self._spread(visit)

    def _surely(self) -> None:
        self._spread(self._forwards)
        for ours, theirs in self._ends:
            self._pair_alike(self._left(self._a, [ours]), self._left(self._b, [theirs]), _form)
        self._spread(self._backwards)
        self._spread(self._forwards)

    def _in_sequence(self) -> None:
        """Layers that no path of pairs leads to, by their order. Only where a whole row matches,
        since a layer that was removed here is not the one that was added there."""
        a, b = (
            [s for s in self._left(g, g.nodes) if has_macs(s.category)] for g in (self._a, self._b)
        )
        if max(len(a), len(b)) <= _MOST_IN_SEQUENCE:
            forms = [self._a.form[node] for node in a], [self._b.form[node] for node in b]
            for start, other, size in SequenceMatcher(None, *forms, False).get_matching_blocks():
                for offset in range(size if size > 2 else 0):
                    self._pair(a[start + offset], b[other + offset])

    def _between_changes(self) -> None:
        """Stretches that a change at each end cuts off from every pair, by lining up the whole
        graphs. Two nodes are paired if they are alike and what feeds them is lined up too."""
        if not (self._left(self._a, self._a.nodes) and self._left(self._b, self._b.nodes)):
            return
        a = _in_wired_order(self._a, (ours for ours, _ in self._ends))
        b = _in_wired_order(self._b, (theirs for _, theirs in self._ends))
        labels = (
            [node if node in self.other else self._a.form[node] for node in a],
            [self.other.get(node, self._b.form[node]) for node in b],
        )
        lined_up = line_up(*labels)
        alike = [(a[i], b[j]) for i, j in lined_up if labels[0][i] == labels[1][j]]
        if 2 * len(alike) < max(len(a), len(b)):
            return  # In graphs so unlike, equal nodes face each other by chance.
        facing: dict[Place, Place] = {a[i]: b[j] for i, j in lined_up} | self.other
        for ours, theirs in alike:
            sources = [facing.get(each) for each in self._a.up[ours]]
            if ours not in self.other and sources == self._b.up[theirs]:
                self._pair(ours, theirs)

    def run(self) -> None:
        self._pair_unique(lambda g, node: (p := g.fingerprint(node)) and (g.family(node), p))
        self._surely()
        self._loosely(_form)
        self._pair_unique(lambda g, node: self._futures[node] if has_macs(node.category) else None)
        self._in_sequence()
        self._between_changes()
        self._surely()
        self._loosely(_dimensions, _MOST_PASSED)
        self._loosely(_operator)
        self._loosely(Structure.family, _MOST_PASSED)


def align(base: Structure, candidate: Structure) -> dict[Node, Node]:
    """For each node of either graph that has one, its counterpart in the other."""
    aligner = _Aligner(base, candidate)
    aligner.run()
    pairs = aligner.other.items()
    return {a: b for a, b in pairs if isinstance(a, Node) and isinstance(b, Node)}
