"""The smallest groups of two recordings' kernels that do the same part of the model."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from onnxlab.explain.recording import Ran
from onnxlab.explain.regions import Difference
from onnxlab.model.ir_graph import Node


@dataclass(frozen=True, eq=False)
class KernelShare:
    """A kernel, in the terms of both graphs."""

    ran: Ran
    keys: tuple[Node, ...]
    """Its nodes, by `Difference.key`."""
    serves: Node | None
    """Instead, the node for which it converts or prepares something."""
    ms: float | None
    """Its part of the latency that was measured."""


@dataclass(eq=False)
class Unit:
    base: list[KernelShare] = field(default_factory=list)
    candidate: list[KernelShare] = field(default_factory=list)

    @property
    def keys(self) -> list[Node]:
        found = (k for s in (*self.candidate, *self.base) for k in s.keys or [s.serves] if k)
        return list(dict.fromkeys(found))

    @property
    def change_ms(self) -> float | None:
        before, after = total_ms(self.base), total_ms(self.candidate)
        return None if before is None or after is None else after - before

    @property
    def runs_alike(self) -> bool:
        before, after = (
            Counter((s.ran.operator, s.ran.provider, frozenset(s.keys)) for s in side)
            for side in (self.base, self.candidate)
        )
        return before == after


def total_ms(shares: Iterable[KernelShare]) -> float | None:
    times = [share.ms for share in shares]
    return None if None in times else sum(filter(None, times))


def shares_of(found: Difference, kernels: list[Ran], side: str, scale: float) -> list[KernelShare]:
    graph, shares = getattr(found, side), []
    for ran in kernels:
        keys = tuple(found.key(node) for node in ran.origin.nodes if node in graph)
        served = next(filter(None, [*ran.origin.nodes, ran.origin.beside]), None)
        owner = graph.owner(served) if served and not keys else None
        ms = None if ran.ms is None else ran.ms * scale
        shares.append(KernelShare(ran, keys, found.key(owner) if owner else None, ms))
    return shares


def units_of(base: list[KernelShare], candidate: list[KernelShare]) -> list[Unit]:
    """Kernels that share a node belong together. Those with no node at all make one unit."""
    leaders: dict[Node | None, Node | None] = {}

    def leader(key: Node | None) -> Node | None:
        while (above := leaders.get(key, key)) is not key:
            leaders[key] = leaders.get(above, above)
            key = above
        return key

    for share in (*base, *candidate):
        for key in share.keys[1:]:
            leaders[leader(key)] = leader(share.keys[0])
    units: dict[Node | None, Unit] = defaultdict(Unit)
    for side, shares in (("base", base), ("candidate", candidate)):
        for share in shares:
            getattr(units[leader(share.keys[0] if share.keys else share.serves)], side).append(
                share
            )
    return list(units.values())
