"""Which nodes of the file each node of an optimized graph stands for.

The marks in a node's name, and on its outputs, give it its first nodes. The file's nodes that are
then left over were fused into a neighbour, and the flow of data says into which.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnxlab.explain.marks import Marks
from onnxlab.model.ir_graph import Graph, Node, Value
from onnxlab.model.operators import has_macs, may_have_macs
from onnxlab.model.skeleton import has_data

CONVERSIONS = {
    *("Cast", "QuantizeLinear", "DequantizeLinear", "MemcpyFromHost", "MemcpyToHost", "Identity"),
    *("ReorderInput", "ReorderOutput", "Transpose", "Reshape", "Squeeze", "Unsqueeze"),
}
"""What onnxruntime inserts of its own accord."""
_AFTER_THEIR_NODE = ("ReorderOutput", "MemcpyToHost")
_EPILOGUES = ("activation", "elementwise", "normalization")
_NO_WORK = ("Identity", "Dropout")
_MOST_SHARED_BYTES = 256


@dataclass(eq=False)
class KernelOrigin:
    nodes: list[Node] = field(default_factory=list)
    """The chief one first."""
    inserted: bool = False
    beside: Node | None = None


def _producers(values: list[Value]) -> list[Node]:
    return [producer for value in values if (producer := value.producer())]


def by_name(marks: Marks, name: str, op_type: str) -> KernelOrigin:
    nodes = marks.nodes_in(name)
    if op_type in CONVERSIONS and all(node.op_type != op_type for node in nodes):
        return KernelOrigin(inserted=True, beside=nodes[0] if nodes else None)
    # A change of layout names a node after its output.
    return KernelOrigin(nodes or _producers(marks.values_in(name)))


def _twins(graph: Graph) -> Iterator[list[Node]]:
    """Nodes that compute the same from the same, of which onnxruntime keeps one."""
    same: dict[Value, object] = {}
    groups: dict[object, list[Node]] = defaultdict(list)

    def identity(value: Value | None) -> object:
        tensor = value.stored if value else None
        if tensor is None or not has_data(tensor) or tensor.ByteSize() > _MOST_SHARED_BYTES:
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


class _Mapper:
    def __init__(self, marks: Marks, optimized: Graph) -> None:
        self._marks, self._file, self._optimized = marks, marks.graph, optimized
        self.origins = {s: by_name(marks, s.name, s.op_type) for s in optimized.running_nodes}
        self._taken = {node for origin in self.origins.values() for node in origin.nodes}

    def run(self) -> None:
        kernels = sorted(
            self._optimized.running_nodes, key=lambda kernel: not self.origins[kernel].inserted
        )
        open_ended = [kernel for kernel in kernels if not self._take_ends(kernel)]
        self._taken |= {
            twin
            for twins in _twins(self._file)
            if self._taken.intersection(twins) and twins[0].op_type != "DequantizeLinear"
            for twin in twins
        }
        for kernel in open_ended:
            self._take_epilogue(kernel)
        # In the file's order, so that a node which several share goes to the same one at any level.
        place = {node: number for number, node in enumerate(self._file.running_nodes)}
        for kernel in sorted(
            kernels, key=lambda s: min(map(place.__getitem__, self.origins[s].nodes), default=0)
        ):
            self._take_prologue(kernel)
        for kernel in reversed(self._optimized.running_nodes):
            self._finish(kernel)
        for kernel in self._optimized.running_nodes:
            self._place(kernel)

    def _take(self, kernel: Node, node: Node) -> None:
        self.origins[kernel].nodes.append(node)
        self._taken.add(node)

    def _ends(self, kernel: Node) -> Iterator[Node]:
        """The file's nodes whose results it gives, perhaps once they are converted back."""
        for value in kernel.present_outputs():
            if known := self._marks.values_in(value.name):
                yield from _producers(known)
            else:
                for consumer in value.consumers():
                    if self.origins[consumer].inserted:
                        yield from self._ends(consumer)

    def _take_ends(self, kernel: Node) -> bool:
        origin, ends = self.origins[kernel], list(dict.fromkeys(self._ends(kernel)))
        if origin.inserted:  # Unless it is one of the file's own, which was moved or merged.
            does = kernel.op_type.replace("ReorderOutput", "Transpose")
            ends = [end for end in ends if end.op_type == does and end not in self._taken]
            origin.inserted = not ends
        for node in ends:
            if node not in self._taken or not (origin.nodes or origin.inserted):
                self._take(kernel, node)
        return bool(ends) or origin.inserted

    def _take_epilogue(self, kernel: Node) -> None:
        nodes, spare = self.origins[kernel].nodes, len(kernel.varying_inputs()) - 1
        while nodes and len(following := nodes[-1].successors()) == 1:
            (node,) = following
            spare -= len(node.varying_inputs()) - 1
            fits = node.category in _EPILOGUES
            if node in self._taken or spare < 0 or not (fits or node.op_type == "QuantizeLinear"):
                return
            self._take(kernel, node)

    def _take_prologue(self, kernel: Node) -> None:
        multiplies = may_have_macs(kernel.category)
        stack = [*self.origins[kernel].nodes]
        while stack:
            for node in stack.pop().predecessors():
                gone = node.role != "data" or node.bodies
                foreign = has_macs(node.category) and not multiplies
                if not (node in self._taken or gone or foreign):
                    self._take(kernel, node)
                    stack.append(node)

    def _finish(self, kernel: Node) -> None:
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

    def _place(self, kernel: Node) -> None:
        if (origin := self.origins[kernel]).inserted and not origin.beside:
            gives_end = any(self._marks.values_in(v.name) for v in kernel.present_outputs())
            after = kernel.op_type in _AFTER_THEIR_NODE or (
                gives_end
                and not any(self._marks.values_in(v.name) for v in kernel.present_inputs())
            )
            origin.beside = self._nearest(kernel, downstream=not after)
            origin.beside = origin.beside or self._nearest(kernel, downstream=after)


def trace_origins(marks: Marks, optimized: Graph) -> dict[Node, KernelOrigin]:
    mapper = _Mapper(marks, optimized)
    mapper.run()
    return mapper.origins
