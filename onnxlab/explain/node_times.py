"""Lays a profile's kernels over a graph: which belong to each node and body, and what never ran.

This module imports nothing of onnx, so the pages can use it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from onnxlab.schema.profiles import COMPILED, GraphBody, Kernel, Profile

GraphKind = Literal["uploaded", "optimized"]


def nodes_of(kernel: Kernel, graph: GraphKind) -> list[str]:
    """Return the labels of the nodes that stand for a kernel in that graph, the main one first."""
    return kernel.nodes if graph == "uploaded" else [kernel.optimized_node or kernel.name]


def share_of(kernels: Sequence[Kernel]) -> float | None:
    """Return the kernels' share of the whole time, or None if none of them was timed."""
    shares = [each.share for each in kernels if each.share is not None]
    return sum(shares) if shares else None


class NodeTimes:
    """The kernels of a profile, by the nodes and bodies of the uploaded or the optimized graph."""

    def __init__(self, profile: Profile, graph: GraphKind, bodies: Sequence[GraphBody]) -> None:
        self.bodies = bodies
        self.own: dict[str, list[Kernel]] = defaultdict(list)
        """The kernels of each node, by its label. Every node of a fusion has the whole kernel."""
        self.held: dict[str, list[GraphBody]] = defaultdict(list)
        """The subgraphs of each If, Loop or Scan, and the function that each call runs."""
        self._inserted: dict[str, list[Kernel]] = defaultdict(list)
        for kernel in profile.kernels:
            for node in nodes_of(kernel, graph):
                self.own[node].append(kernel)
            if kernel.beside and graph == "uploaded":
                self._inserted[kernel.beside].append(kernel)
        for body in bodies:
            for holder in body.holders:
                self.held[holder].append(body)

    def _nodes_within(self, bodies: Sequence[GraphBody]) -> Iterator[str]:
        waiting, seen = list(bodies), set()
        while waiting:
            if (body := waiting.pop()).number not in seen:
                seen.add(body.number)
                yield from body.nodes
                waiting += (inner for node in body.nodes for inner in self.held.get(node, ()))

    def within(self, *bodies: GraphBody) -> list[Kernel]:
        """Return the kernels that ran in the bodies, at any depth, each once."""
        found = {
            id(kernel): kernel
            for node in self._nodes_within(bodies)
            for kernel in (*self.own.get(node, ()), *self._inserted.get(node, ()))
        }
        return list(found.values())

    def _is_skipped(self, body: GraphBody) -> bool:
        """Return whether a subgraph never ran.

        One with no kernels may still have run, if all of it was folded or compiled.
        """
        if body.is_function or self.within(body):
            return False
        (holder,) = body.holders
        kernels = self.own.get(holder, [])
        if any(each.operator == COMPILED for each in kernels):
            return False
        chose_once = sum(each.calls for each in kernels) <= 1
        return body.computes or (chose_once and bool(self.within(*self.held[holder])))

    def never_ran(self) -> tuple[list[GraphBody], set[str]]:
        """Return the subgraphs that no profiled inference entered, and the labels of their nodes.

        A function that they call is left out, since it may be called from elsewhere too.
        """
        waiting = [body for body in self.bodies if self._is_skipped(body)]
        skipped: dict[int, GraphBody] = {}
        while waiting:
            if (body := waiting.pop()).number not in skipped:
                skipped[body.number] = body
                inner = (each for node in body.nodes for each in self.held.get(node, ()))
                waiting += (each for each in inner if not each.is_function)
        return list(skipped.values()), {node for body in skipped.values() for node in body.nodes}
