"""Names that can be found again in whatever onnxruntime makes of them.

No API says which nodes a fusion came from, but new names are built round old ones. So a profiled
copy calls each node and each computed tensor by a mark, which also needs no escaping in JSON.
"""

import re

import onnx

from onnxlab.explain.wiring import Value, Wiring, inlined
from onnxlab.inspection.sites import Layout, Site, text

_MARK = re.compile(r"oxl([NT])(\d+)x")


def _values(wiring: Wiring) -> list[Value]:
    return [value for site in wiring.sites for value in wiring.made(site)]


def marked(model: onnx.ModelProto) -> onnx.ModelProto:
    """Uses `model` up."""
    wiring = Wiring(inlined(model))
    names = {value: f"oxlT{number}x" for number, value in enumerate(_values(wiring))}
    for number, site in enumerate(wiring.sites):
        node = site.node
        node.name = f"oxlN{number}x"
        for field, values in ((node.input, wiring.inputs), (node.output, wiring.outputs)):
            for place, value in enumerate(values[site]):
                if value in names:
                    field[place] = names[value]
    for body, outputs in wiring.body_outputs.items():
        assert isinstance(body.proto, onnx.GraphProto)
        for declared, value in zip(body.proto.output, outputs, strict=True):
            if value in names:
                declared.name = names[value]
        own = {v.name: names[v] for site in body.sites for v in wiring.made(site) if v in names}
        for declared in body.proto.value_info:
            if declared.name in own:
                declared.name = own[declared.name]
    return wiring.layout.model


class Marks:
    """Reads the marks that `marked` gave to a copy of the wiring's model."""

    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self._values = _values(wiring)

    def _numbers(self, name: str, kind: str, limit: int) -> list[int]:
        found = (int(number) for each, number in _MARK.findall(name) if each == kind)
        return [number for number in found if number < limit]

    def nodes_in(self, name: str) -> list[Site]:
        sites = self.wiring.sites
        return [sites[number] for number in self._numbers(name, "N", len(sites))]

    def values_in(self, name: str) -> list[Value]:
        return [self._values[number] for number in self._numbers(name, "T", len(self._values))]

    def restored(self, name: str) -> str:
        def original(found: re.Match[str]) -> str:
            names = [site.label for site in self.nodes_in(found[0])]
            names += [text(value.name) for value in self.values_in(found[0])]
            return names[0] if names else found[0]

        return _MARK.sub(original, name)

    def restore(self, optimized: onnx.ModelProto) -> None:
        """Gives an optimized graph the file's names back, as far as they stay unique: the nodes of
        a subgraph may have moved out of it."""
        layout = Layout(optimized)
        graphs = [b.proto for b in layout.bodies if isinstance(b.proto, onnx.GraphProto)]
        declared = [each for g in graphs for each in (*g.output, *g.input, *g.initializer)]
        declared += [each for graph in graphs for each in graph.value_info]
        used = [name for site in layout.sites for name in (*site.inputs, *site.outputs)]
        values = self._unique([*(each.name for each in declared), *used])
        nodes = self._unique([site.node.name for site in layout.sites])
        for each in declared:
            each.name = values[each.name]
        for site in layout.sites:
            site.node.name = nodes[site.node.name]
            if _MARK.search(about := text(site.node.doc_string)):
                site.node.doc_string = self.restored(about)
            site.node.input[:] = [values[name] for name in site.inputs]
            site.node.output[:] = [values[name] for name in site.outputs]

    def _unique(self, names: list[str]) -> dict[str, str]:
        new = {name: name for name in names if not _MARK.search(name)}
        taken = set(new)
        for name in names:
            if name not in new:
                restored = self.restored(name)
                new[name] = name if restored in taken else restored
                taken.add(new[name])
        return new


class OwnNames(Marks):
    """For a file that cannot be edited, and is optimized already."""

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._named = {text(site.node.name): site for site in wiring.sites if site.node.name}

    def nodes_in(self, name: str) -> list[Site]:
        return [self._named[name]] if name in self._named else []
