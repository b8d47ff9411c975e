"""One profiled session, joined to the graph that ran and to the file that it came from."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property

from onnxlab.explain.events import Event, KernelTimes, self_times
from onnxlab.explain.marks import NameMarks
from onnxlab.explain.origins import KernelOrigin, origin_from_name, trace_origins
from onnxlab.explain.work import Work, work_of
from onnxlab.model.graph import Body, Graph, Node
from onnxlab.providers.catalog import CPU
from onnxlab.providers.provider import TimedParts
from onnxlab.schema.document import Notice

_MAX_CALL_MS = 0.02
"""More than this in each call is not the profiler's overhead, but the host changing its speed."""


@dataclass(eq=False)
class RecordedKernel:
    """A kernel that the profiler saw, with its origin, its work and its time."""

    timed: KernelTimes
    origin: KernelOrigin
    work: Work | None
    ms: float | None
    """Its self time without the profiler's overhead. None if only its launch was seen."""
    compiled: bool = False
    """Whether it is a whole partition that a provider compiled."""
    optimized_node: str | None = None
    """Its label in the optimized graph, once that has the file's names back."""

    @property
    def operator(self) -> str:
        return self.timed.identity.operator

    @property
    def provider(self) -> str:
        return self.timed.identity.provider


@dataclass(frozen=True, eq=False)
class Recording:
    """What the profiler recorded of one session, and the graphs that are needed to read it."""

    marks: NameMarks
    optimized: Graph | None
    """The graph that ran. None on a provider that compiles, whose graph cannot be saved."""
    partitions: list[tuple[str, list[str]]]
    """Each is a provider and the names of its nodes."""
    timed: TimedParts
    inferences: list[list[Event]]
    profiled_ms: float
    plain_ms: float
    """The latency of the same session once the profiler was off."""
    disturbances: list[Notice] = field(default_factory=list)
    """What disturbed the host meanwhile, with the codes that a result's warnings have for it."""

    @cached_property
    def _timed(self) -> list[KernelTimes]:
        return self_times(self.inferences)

    @cached_property
    def call_overhead_ms(self) -> float:
        """The part of the profiler's own work that falls within each kernel's event.

        This overhead makes small kernels look several times their size. It is at least what makes
        their sum exceed a plain inference, and less than the cheapest kernel.
        """
        if self.timed != "kernels" or not (found := self._timed):
            return 0
        excess_ms = sum(each.self_ms for each in found) - self.plain_ms
        cheapest_ms = min(each.self_ms / each.events for each in found)
        return min(
            max(0, excess_ms) / sum(each.events for each in found), cheapest_ms, _MAX_CALL_MS
        )

    @cached_property
    def optimized_nodes(self) -> dict[KernelTimes, Node]:
        """Each kernel's node in the graph that ran, as far as that is known."""
        return dict(_nodes_of_kernels(self.optimized, self._timed)) if self.optimized else {}

    @cached_property
    def kernels(self) -> list[RecordedKernel]:
        found, graph, nodes = self._timed, self.optimized, self.optimized_nodes
        origins = trace_origins(self.marks, graph) if graph else {}
        compiled, labels = self._compiled(found), self._restored_labels()
        kernels = []
        for timed in found:
            name, _, operator, provider = timed.identity
            node = nodes.get(timed)
            origin = compiled.get(timed) or (node and origins[node])
            launched = self.timed == "launches" and provider != CPU
            kernels.append(
                RecordedKernel(
                    timed,
                    origin or origin_from_name(self.marks, name, operator),
                    work_of(node, timed) if node else None,
                    None
                    if launched
                    else max(0, timed.self_ms - timed.events * self.call_overhead_ms),
                    self.timed == "partitions" and provider != CPU and "Memcpy" not in operator,
                    labels[node] if node else None,
                )
            )
        return kernels

    def _restored_labels(self) -> dict[Node, str]:
        if not self.optimized:
            return {}
        self.marks.restore(model := deepcopy(self.optimized.model))
        pairs = zip(self.optimized.nodes, Graph(model).nodes, strict=True)
        return {node: restored.label for node, restored in pairs}

    def _compiled(self, found: list[KernelTimes]) -> dict[KernelTimes, KernelOrigin]:
        """Return the origins of compiled kernels, which come in the order of the partitions."""
        origins = {}
        for provider in {provider for provider, _ in self.partitions} - {CPU}:
            own = (t for t in found if t.identity.provider == provider)
            kernels = [t for t in own if "Memcpy" not in t.identity.operator]
            kernels.sort(key=lambda timed: timed.identity.index)
            parts = [names for each, names in self.partitions if each == provider]
            if self.optimized is None and len(kernels) == len(parts):
                for timed, names in zip(kernels, parts, strict=True):
                    origins[timed] = KernelOrigin(
                        [node for name in names for node in self.marks.nodes_in(name)]
                    )
        return origins


def _match_by_name(body: Body, kernels: list[KernelTimes]) -> dict[KernelTimes, Node]:
    """Match kernels to a body's nodes. The profile names an unnamed one by type and index."""
    named = {node.name: node for node in body if node.name}
    found = {t: named[t.identity.name] for t in kernels if t.identity.name in named}
    unnamed = defaultdict(list)
    for node in body:
        if not node.name:
            unnamed[node.op_type].append(node)
    for timed in kernels:
        if timed not in found and (alike := unnamed[timed.identity.operator]):
            found[timed] = alike.pop(0)
    return found


def _nodes_of_kernels(
    graph: Graph, kernels: list[KernelTimes]
) -> Iterator[tuple[KernelTimes, Node]]:
    """Yield each kernel with its node in the optimized graph, at any depth."""
    within = defaultdict(list)
    for timed in kernels:
        within[timed.parent].append(timed)
    stack: list[tuple[KernelTimes | None, list[Body]]] = [(None, [graph.main])]
    while stack:
        parent, bodies = stack.pop()
        # Names that onnxruntime made up can stand in both branches. The one that ran has more.
        options = sorted((_match_by_name(body, within[parent]) for body in bodies), key=len)
        found = {timed: node for option in options for timed, node in option.items()}
        yield from found.items()
        stack += [(timed, [*node.bodies.values()]) for timed, node in found.items() if node.bodies]
