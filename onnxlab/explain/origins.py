"""Which nodes of the file each node of an optimized graph stands for.

The marks in a node's name, and on its outputs, give it its first nodes. The file's nodes that are
then left over were fused into a neighbour, and the flow of data says into which.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnxlab.explain.marks import Marks
from onnxlab.explain.wiring import Value, Wiring
from onnxlab.inspection.operators import category, has_macs, may_multiply
from onnxlab.inspection.sites import Site, text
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
    nodes: list[Site] = field(default_factory=list)
    """The chief one first."""
    inserted: bool = False
    beside: Site | None = None


def by_name(marks: Marks, name: str, op_type: str) -> KernelOrigin:
    nodes = marks.nodes_in(name)
    if op_type in CONVERSIONS and all(site.op_type != op_type for site in nodes):
        return KernelOrigin(inserted=True, beside=nodes[0] if nodes else None)
    # A change of layout names a node after its output.
    return KernelOrigin(nodes or [v.producer for v in marks.values_in(name) if v.producer])


def _twins(wiring: Wiring) -> Iterator[list[Site]]:
    """Nodes that compute the same from the same, of which onnxruntime keeps one."""
    same: dict[Value, object] = {}
    groups: dict[object, list[Site]] = defaultdict(list)

    def identity(value: Value | None) -> object:
        tensor = value.stored if value else None
        if tensor is None or not has_data(tensor) or tensor.ByteSize() > _MOST_SHARED_BYTES:
            return same.get(value, value) if value else None
        fields = (tensor.raw_data, *tensor.float_data, *tensor.int32_data, *tensor.int64_data)
        return tensor.data_type, tuple(tensor.dims), fields

    for site in wiring.sites:
        if not site.bodies:
            attributes = sorted(each.SerializeToString() for each in site.node.attribute)
            key = site.operator, tuple(attributes), tuple(map(identity, wiring.inputs[site]))
            groups[key].append(site)
            same |= {v: (groups[key][0], place) for place, v in enumerate(wiring.made(site))}
    return (sites for sites in groups.values() if sites[1:])


class _Mapper:
    def __init__(self, marks: Marks, optimized: Wiring) -> None:
        self._marks, self._file, self._optimized = marks, marks.wiring, optimized
        self.origins = {s: by_name(marks, text(s.node.name), s.op_type) for s in optimized.sites}
        self._taken = {node for origin in self.origins.values() for node in origin.nodes}

    def run(self) -> None:
        sites = sorted(self._optimized.sites, key=lambda site: not self.origins[site].inserted)
        open_ended = [site for site in sites if not self._take_ends(site)]
        self._taken |= {
            twin
            for twins in _twins(self._file)
            if self._taken.intersection(twins) and twins[0].op_type != "DequantizeLinear"
            for twin in twins
        }
        for site in open_ended:
            self._take_epilogue(site)
        # In the file's order, so that a node which several share goes to the same one at any level.
        place = {node: number for number, node in enumerate(self._file.sites)}
        for site in sorted(
            sites, key=lambda s: min(map(place.__getitem__, self.origins[s].nodes), default=0)
        ):
            self._take_prologue(site)
        for site in reversed(self._optimized.sites):
            self._finish(site)
        for site in self._optimized.sites:
            self._place(site)

    def _take(self, site: Site, node: Site) -> None:
        self.origins[site].nodes.append(node)
        self._taken.add(node)

    def _ends(self, site: Site) -> Iterator[Site]:
        """The file's nodes whose results it gives, perhaps once they are converted back."""
        for value in self._optimized.made(site):
            if known := self._marks.values_in(value.name):
                yield from (each.producer for each in known if each.producer)
            else:
                for consumer in value.consumers:
                    if self.origins[consumer].inserted:
                        yield from self._ends(consumer)

    def _take_ends(self, site: Site) -> bool:
        origin, ends = self.origins[site], list(dict.fromkeys(self._ends(site)))
        if origin.inserted:  # Unless it is one of the file's own, which was moved or merged.
            does = site.op_type.replace("ReorderOutput", "Transpose")
            ends = [end for end in ends if end.op_type == does and end not in self._taken]
            origin.inserted = not ends
        for node in ends:
            if node not in self._taken or not (origin.nodes or origin.inserted):
                self._take(site, node)
        return bool(ends) or origin.inserted

    def _take_epilogue(self, site: Site) -> None:
        nodes, spare = self.origins[site].nodes, len(self._optimized.live_inputs(site)) - 1
        while nodes and len(following := self._file.consumers(nodes[-1])) == 1:
            (node,) = following
            spare -= len(self._file.live_inputs(node)) - 1
            fits = category(self._file.layout, node) in _EPILOGUES
            if node in self._taken or spare < 0 or not (fits or node.op_type == "QuantizeLinear"):
                return
            self._take(site, node)

    def _take_prologue(self, site: Site) -> None:
        multiplies = may_multiply(category(self._optimized.layout, site))
        file, stack = self._file, [*self.origins[site].nodes]
        while stack:
            for node in file.producers(stack.pop()):
                gone = node in file.constant or node in file.about_shapes or node.bodies
                foreign = has_macs(category(file.layout, node)) and not multiplies
                if not (node in self._taken or gone or foreign):
                    self._take(site, node)
                    stack.append(node)

    def _finish(self, site: Site) -> None:
        origin = self.origins[site]
        if not (origin.nodes or origin.inserted):
            # An operator with no kernel becomes several, of which only the last has marks.
            consumers = self._optimized.consumers(site)
            for consumer in consumers:
                nodes = self.origins[consumer].nodes
                origin.nodes += [n for n in nodes[:1] if n.op_type != consumer.op_type]
                if self.origins[consumer].inserted:
                    consumers += self._optimized.consumers(consumer)

        def rank(node: Site) -> tuple[bool, bool, bool]:
            kind = category(self._file.layout, node)
            return not has_macs(kind), node.op_type != site.op_type, node.op_type in CONVERSIONS

        working = [node for node in origin.nodes if node.op_type not in _NO_WORK]
        origin.nodes = sorted(dict.fromkeys(working or origin.nodes), key=rank)

    def _nearest(self, site: Site, *, downstream: bool) -> Site | None:
        step = self._optimized.consumers if downstream else self._optimized.producers
        while neighbours := step(site):
            if nodes := self.origins[site := neighbours[0]].nodes:
                return nodes[0]
        return None

    def _place(self, site: Site) -> None:
        if (origin := self.origins[site]).inserted and not origin.beside:
            gives_end = any(self._marks.values_in(v.name) for v in self._optimized.made(site))
            after = site.op_type in _AFTER_THEIR_NODE or (
                gives_end and not any(map(self._marks.values_in, site.inputs))
            )
            origin.beside = self._nearest(site, downstream=not after)
            origin.beside = origin.beside or self._nearest(site, downstream=after)


def trace_origins(marks: Marks, optimized: Wiring) -> dict[Site, KernelOrigin]:
    mapper = _Mapper(marks, optimized)
    mapper.run()
    return mapper.origins
