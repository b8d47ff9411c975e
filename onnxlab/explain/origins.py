"""Finds which nodes of the file each kernel, or node of an optimized graph, stands for.

The marks in a kernel's name and on its outputs give it its first nodes. The file's nodes that are
then left over were fused into a neighbour, and the flow of data says into which.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnxlab.explain.marks import NameMarks
from onnxlab.model.graph import Graph, Node, Value
from onnxlab.model.operators import has_macs, may_have_macs
from onnxlab.model.skeleton import has_data

CONVERSIONS = {
    *("Cast", "QuantizeLinear", "DequantizeLinear", "MemcpyFromHost", "MemcpyToHost", "Identity"),
    *("ReorderInput", "ReorderOutput", "Transpose", "Reshape", "Squeeze", "Unsqueeze"),
}
"""The operators that onnxruntime inserts of its own accord."""
_AFTER_THEIR_NODE = ("ReorderOutput", "MemcpyToHost")
_FUSED_AFTER = ("activation", "elementwise", "normalization")
_NO_WORK = ("Identity", "Dropout")
_MAX_SHARED_BYTES = 256


@dataclass(eq=False)
class KernelOrigin:
    """The nodes of the file whose work a kernel does."""

    nodes: list[Node] = field(default_factory=list)
    """The main one comes first."""
    inserted: bool = False
    """Whether onnxruntime added the kernel to convert or copy data."""
    beside: Node | None = None
    """For an inserted kernel, the node of the file that it serves."""


def _producers(values: list[Value]) -> list[Node]:
    return [producer for value in values if (producer := value.producer())]


def origin_from_name(marks: NameMarks, name: str, op_type: str) -> KernelOrigin:
    """Return what the marks in a kernel's name say of its origin."""
    nodes = marks.nodes_in(name)
    if op_type in CONVERSIONS and all(node.op_type != op_type for node in nodes):
        return KernelOrigin(inserted=True, beside=nodes[0] if nodes else None)
    # A change of layout names a node after its output.
    return KernelOrigin(nodes or _producers(marks.values_in(name)))


def _duplicates(graph: Graph) -> Iterator[list[Node]]:
    """Yield groups of nodes that compute the same thing, of which onnxruntime keeps one."""
    same: dict[Value, object] = {}
    groups: dict[object, list[Node]] = defaultdict(list)

    def identity(value: Value | None) -> object:
        tensor = value.stored if value else None
        if tensor is None or not has_data(tensor) or tensor.ByteSize() > _MAX_SHARED_BYTES:
            return same.get(value, value) if value else None
        fields = (tensor.raw_data, *tensor.float_data, *tensor.int32_data, *tensor.int64_data)
        return tensor.data_type, tuple(tensor.dims), fields

    for node in graph.running_nodes:
        if not node.bodies:
            attributes = sorted(each.SerializeToString() for each in node.proto.attribute)
            key = node.operator, tuple(attributes), tuple(map(identity, node.inputs))
            groups[key].append(node)
            same |= {v: (groups[key][0], place) for place, v in enumerate(node.present_outputs())}
    return (nodes for nodes in groups.values() if nodes[1:])


class _OriginFinder:
    def __init__(self, marks: NameMarks, optimized: Graph) -> None:
        self._marks, self._file, self._optimized = marks, marks.graph, optimized
        self.origins = {
            k: origin_from_name(marks, k.name, k.op_type) for k in optimized.running_nodes
        }
        self._assigned = {node for origin in self.origins.values() for node in origin.nodes}

    def run(self) -> None:
        kernels = sorted(
            self._optimized.running_nodes, key=lambda kernel: not self.origins[kernel].inserted
        )
        open_ended = [kernel for kernel in kernels if not self._assign_by_outputs(kernel)]
        self._assigned |= {
            duplicate
            for duplicates in _duplicates(self._file)
            if self._assigned.intersection(duplicates)
            and duplicates[0].op_type != "DequantizeLinear"
            for duplicate in duplicates
        }
        for kernel in open_ended:
            self._assign_following(kernel)
        # In the file's order, so that a node which several share goes to the same one at any level.
        place = {node: number for number, node in enumerate(self._file.running_nodes)}
        for kernel in sorted(
            kernels, key=lambda k: min(map(place.__getitem__, self.origins[k].nodes), default=0)
        ):
            self._assign_preceding(kernel)
        for kernel in reversed(self._optimized.running_nodes):
            self._finish(kernel)
        for kernel in self._optimized.running_nodes:
            self._place_inserted(kernel)

    def _assign(self, kernel: Node, node: Node) -> None:
        self.origins[kernel].nodes.append(node)
        self._assigned.add(node)

    def _output_origins(self, kernel: Node) -> Iterator[Node]:
        """Yield the file's nodes whose results a kernel gives, perhaps once converted back."""
        for value in kernel.present_outputs():
            if known := self._marks.values_in(value.name):
                yield from _producers(known)
            else:
                for consumer in value.consumers():
                    if self.origins[consumer].inserted:
                        yield from self._output_origins(consumer)

    def _assign_by_outputs(self, kernel: Node) -> bool:
        """Give a kernel the nodes whose results it gives, and return whether its end is known."""
        origin, ends = self.origins[kernel], list(dict.fromkeys(self._output_origins(kernel)))
        if origin.inserted:  # Unless it is one of the file's own, which was moved or merged.
            does = kernel.op_type.replace("ReorderOutput", "Transpose")
            ends = [end for end in ends if end.op_type == does and end not in self._assigned]
            origin.inserted = not ends
        for node in ends:
            if node not in self._assigned or not (origin.nodes or origin.inserted):
                self._assign(kernel, node)
        return bool(ends) or origin.inserted

    def _assign_following(self, kernel: Node) -> None:
        """Give a kernel the nodes after its last one that could have been fused into it."""
        nodes, spare = self.origins[kernel].nodes, len(kernel.varying_inputs()) - 1
        while nodes and len(following := nodes[-1].successors()) == 1:
            (node,) = following
            spare -= len(node.varying_inputs()) - 1
            fits = node.category in _FUSED_AFTER
            if (
                node in self._assigned
                or spare < 0
                or not (fits or node.op_type == "QuantizeLinear")
            ):
                return
            self._assign(kernel, node)

    def _assign_preceding(self, kernel: Node) -> None:
        """Give a kernel the nodes before its own that no other kernel has."""
        multiplies = may_have_macs(kernel.category)
        stack = [*self.origins[kernel].nodes]
        while stack:
            for node in stack.pop().predecessors():
                never_fused = node.role != "data" or node.bodies
                foreign = has_macs(node.category) and not multiplies
                if not (node in self._assigned or never_fused or foreign):
                    self._assign(kernel, node)
                    stack.append(node)

    def _finish(self, kernel: Node) -> None:
        """Find nodes for a kernel that still has none, and put each kernel's main node first."""
        origin = self.origins[kernel]
        if not (origin.nodes or origin.inserted):
            # An operator with no kernel becomes several, of which only the last has marks.
            consumers = list(kernel.successors())
            for consumer in consumers:
                nodes = self.origins[consumer].nodes
                origin.nodes += [n for n in nodes[:1] if n.op_type != consumer.op_type]
                if self.origins[consumer].inserted:
                    consumers += consumer.successors()

        def rank(node: Node) -> tuple[bool, bool, bool]:
            return (
                not has_macs(node.category),
                node.op_type != kernel.op_type,
                node.op_type in CONVERSIONS,
            )

        working = [node for node in origin.nodes if node.op_type not in _NO_WORK]
        origin.nodes = sorted(dict.fromkeys(working or origin.nodes), key=rank)

    def _nearest(self, kernel: Node, *, downstream: bool) -> Node | None:
        step = Node.successors if downstream else Node.predecessors
        while neighbours := [each for each in step(kernel) if each in self.origins]:
            if nodes := self.origins[kernel := neighbours[0]].nodes:
                return nodes[0]
        return None

    def _place_inserted(self, kernel: Node) -> None:
        """Say which node an inserted kernel serves, if its name did not."""
        if (origin := self.origins[kernel]).inserted and not origin.beside:
            gives_end = any(self._marks.values_in(v.name) for v in kernel.present_outputs())
            after = kernel.op_type in _AFTER_THEIR_NODE or (
                gives_end
                and not any(self._marks.values_in(v.name) for v in kernel.present_inputs())
            )
            origin.beside = self._nearest(kernel, downstream=not after)
            origin.beside = origin.beside or self._nearest(kernel, downstream=after)


def trace_origins(marks: NameMarks, optimized: Graph) -> dict[Node, KernelOrigin]:
    """Return the origin of each node of an optimized graph."""
    finder = _OriginFinder(marks, optimized)
    finder.run()
    return finder.origins
