"""Groups the kernels of two recordings that do the same part of the model."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from onnxlab.explain.recording import RecordedKernel
from onnxlab.explain.regions import GraphDifference
from onnxlab.model.graph import Node


@dataclass(frozen=True, eq=False)
class ComparedKernel:
    """A kernel of one side, with its nodes in terms that both sides share."""

    recorded: RecordedKernel
    keys: tuple[Node, ...]
    """Its nodes, each as `GraphDifference.key` gives it."""
    serves: Node | None
    """If it has no keys, the node for which it converts or prepares something."""
    ms: float | None
    """Its part of the latency that was measured."""


@dataclass(eq=False)
class KernelGroup:
    """The fewest kernels of the base and of the candidate that cover the same nodes."""

    base: list[ComparedKernel] = field(default_factory=list)
    candidate: list[ComparedKernel] = field(default_factory=list)

    @property
    def keys(self) -> list[Node]:
        found = (key for k in (*self.candidate, *self.base) for key in k.keys or [k.serves] if key)
        return list(dict.fromkeys(found))

    @property
    def change_ms(self) -> float | None:
        before, after = total_ms(self.base), total_ms(self.candidate)
        return None if before is None or after is None else after - before

    @property
    def runs_alike(self) -> bool:
        """Whether both sides run the same operators for the same nodes on the same providers."""
        before, after = (
            Counter((k.recorded.operator, k.recorded.provider, frozenset(k.keys)) for k in side)
            for side in (self.base, self.candidate)
        )
        return before == after


def total_ms(kernels: Iterable[ComparedKernel]) -> float | None:
    """Return the kernels' time, or None if that of any is not known."""
    times = [kernel.ms for kernel in kernels]
    return None if None in times else sum(filter(None, times))


def compared_kernels(
    difference: GraphDifference, recorded_kernels: list[RecordedKernel], side: str, scale: float
) -> list[ComparedKernel]:
    """Convert the kernels of the side `base` or `candidate`, and scale their times."""
    graph, kernels = getattr(difference, side), []
    for recorded in recorded_kernels:
        keys = tuple(difference.key(node) for node in recorded.origin.nodes if node in graph)
        served = next(filter(None, [*recorded.origin.nodes, recorded.origin.beside]), None)
        owner = graph.first_user(served) if served and not keys else None
        ms = None if recorded.ms is None else recorded.ms * scale
        kernels.append(ComparedKernel(recorded, keys, difference.key(owner) if owner else None, ms))
    return kernels


def group_kernels(base: list[ComparedKernel], candidate: list[ComparedKernel]) -> list[KernelGroup]:
    """Put kernels that share a node in one group. Those with no node at all make one group."""
    leaders: dict[Node | None, Node | None] = {}

    def leader(key: Node | None) -> Node | None:
        while (above := leaders.get(key, key)) is not key:
            leaders[key] = leaders.get(above, above)
            key = above
        return key

    for kernel in (*base, *candidate):
        for key in kernel.keys[1:]:
            leaders[leader(key)] = leader(kernel.keys[0])
    groups: dict[Node | None, KernelGroup] = defaultdict(KernelGroup)
    for side, kernels in (("base", base), ("candidate", candidate)):
        for kernel in kernels:
            group = groups[leader(kernel.keys[0] if kernel.keys else kernel.serves)]
            getattr(group, side).append(kernel)
    return list(groups.values())
