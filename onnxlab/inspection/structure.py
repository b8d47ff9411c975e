"""Finds the patterns in a graph's wiring that cost time."""

from collections import ChainMap, Counter
from collections.abc import MutableMapping
from typing import Literal

from onnxlab.inspection.sites import Body, Layout, Site

WorksOn = Literal["constant", "shape", "data"]
"""What a node works on: only stored values, the sizes of tensors, or the inputs' data."""

_SIZE_ARITHMETIC = {
    *("Gather", "Slice", "Split", "Concat", "Unsqueeze", "Squeeze", "Reshape", "Transpose", "Cast"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Floor", "Ceil", "Min", "Max", "ReduceProd"),
    *("Equal", "Less", "Greater", "Not", "Where", "ConstantOfShape", "Identity"),
}
_RESHAPING = {"Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_ABSORBING = {"Conv", "ConvTranspose", "Gemm"}


def _role(site: Site, names: MutableMapping[str, WorksOn]) -> WorksOn:
    read = {names.get(name, "data") for name in site.inputs if name}
    if site.bodies:
        return "data"
    if read <= {"constant"}:
        return "constant"
    sizing = "data" not in read and site.operator in _SIZE_ARITHMETIC
    return "shape" if sizing or site.operator in ("Shape", "Size") else "data"


class Patterns:
    def __init__(self, layout: Layout) -> None:
        self._sites = layout.sites
        self._roles: dict[Site, WorksOn] = {}
        self._names: dict[Body, MutableMapping[str, WorksOn]] = {}
        self._makers = {(s.home, name): s for s in layout.sites for name in s.outputs if name}
        self._readers = Counter(name for site in layout.sites for name in site.inputs)
        self._readers.update(output.name for output in layout.model.graph.output)
        for body in layout.bodies:
            own: dict[str, WorksOn] = dict.fromkeys(body.initializers, "constant")
            names = ChainMap(own, self._names[body.owner.home]) if body.owner else own
            self._names[body] = names
            for site in body.sites:
                role = self._roles[site] = _role(site, names)
                own.update(dict.fromkeys(site.outputs, role))

    def with_role(self, role: WorksOn) -> list[Site]:
        return [site for site in self._sites if self._roles[site] == role]

    def rearranging(self) -> list[Site]:
        """A weight's Transpose is folded at load, and a size's Unsqueeze is plumbing."""
        return [site for site in self.with_role("data") if site.operator in _RESHAPING]

    def transposed_twice(self) -> list[Site]:
        second = (site for site in self.rearranging() if site.operator == "Transpose")
        return [site for site in second if self._sole_source(site, {"Transpose"})]

    def foldable_batch_norms(self) -> list[Site]:
        """One that follows an activation or a sum, as in DenseNet, has nothing to fold into."""
        return [
            site
            for site in self._sites
            if site.operator == "BatchNormalization"
            and (source := self._sole_source(site, _ABSORBING))
            and self._has_constant_weights(source)
            and self._has_constant_weights(site)
        ]

    def _has_constant_weights(self, site: Site) -> bool:
        return all(self._names[site.home].get(n) == "constant" for n in site.inputs[1:] if n)

    def _sole_source(self, site: Site, operators: set[str]) -> Site | None:
        """The maker of the first input, if it is of those types and has no other reader."""
        name = next(iter(site.inputs), "")
        source = self._makers.get((site.home, name))
        return (
            source if source and source.operator in operators and self._readers[name] == 1 else None
        )
