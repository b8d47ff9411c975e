"""A graph as the things that survive a new export: operators, attributes, shapes and wires."""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from onnxlab.errors import InputError
from onnxlab.explain.wiring import Value, Wiring
from onnxlab.inspection.known import UNKNOWN, Known, NotKnownError, of_array
from onnxlab.inspection.macs import step_macs
from onnxlab.inspection.operators import category, has_macs
from onnxlab.inspection.sites import Site, text
from onnxlab.inspection.standard import find_schema
from onnxlab.inspection.steps import Step
from onnxlab.inspection.trace import trace
from onnxlab.inspection.weights import Weights
from onnxlab.model.graph import element_count
from onnxlab.model.skeleton import has_data
from onnxlab.probe.values import RawTensor

_FEW = 8
"""Up to this many integers are a setting, such as axes. More numbers than this are weights."""
_LONG_LIST = 64
_NEUTRAL = {"pads": 0, "strides": 1, "dilations": 1}
_INTEGERS = (onnx.TensorProto.INT64, onnx.TensorProto.BOOL)


def _attribute(attribute: onnx.AttributeProto) -> object:
    """Without what training sets, such as a forest's thresholds."""
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return value.data_type, *value.dims
    if not isinstance(value, list):
        return (
            text(value)
            if isinstance(value, bytes)
            else value
            if isinstance(value, int | float)
            else None
        )
    plain = attribute.type in (attribute.INTS, attribute.STRINGS) and len(value) <= _LONG_LIST
    return tuple(value) if plain else len(value)


def _weight_form(tensor: onnx.TensorProto) -> object:
    if tensor.data_type in _INTEGERS and element_count(tensor) <= _FEW and has_data(tensor):
        with contextlib.suppress(ValueError):
            return repr(onnx.numpy_helper.to_array(tensor).tolist())
    return tensor.data_type, *tensor.dims


class Structure:
    def __init__(self, wiring: Wiring, weights: Weights, steps: Iterable[Step]) -> None:
        self.wiring, self._weights = wiring, weights
        self.nodes = [site for site in wiring.sites if site not in wiring.constant]
        self._steps: dict[Site, list[Step]] = defaultdict(list)
        for step in steps:
            self._steps[step.site].append(step)
        self._digests: dict[int, tuple[onnx.TensorProto, bytes]] = {}

    @classmethod
    def on_feed(cls, wiring: Wiring, weights: Weights, feed: Mapping[str, Any]) -> "Structure":
        inputs = {name: _known(value) for name, value in feed.items()}
        return cls(wiring, weights, trace(wiring.layout, weights, inputs, {}))

    @cached_property
    def up(self) -> dict[Site, list[Site | Value]]:
        """What feeds each node, in order: a node, or else an input of its graph. A body's last
        nodes feed its owner."""
        wiring, found = self.wiring, {}
        for site in self.nodes:
            ends = [value for body in site.bodies.values() for value in wiring.body_outputs[body]]
            values = [value for value in (*wiring.given(site), *ends) if not value.constant]
            found[site] = [value.producer or value for value in values]
        return found

    @cached_property
    def down(self) -> dict[Site | Value, list[Site]]:
        found: dict[Site | Value, list[Site]] = defaultdict(list)
        for site, sources in self.up.items():
            for source in dict.fromkeys(sources):
                found[source].append(site)
        return found

    def neighbours(self, site: Site) -> list[Site]:
        return [*(each for each in self.up[site] if isinstance(each, Site)), *self.down[site]]

    def owner(self, site: Site) -> Site | None:
        """Itself or, for one that prepares weights, the first node to use them."""
        while site in self.wiring.constant:
            if not (consumers := self.wiring.consumers(site)):
                return None
            site = consumers[0]
        return site

    def stored(self, site: Site) -> list[onnx.TensorProto]:
        return list(self.wiring.weights(self.wiring.given(site)))

    def chief_weight(self, site: Site) -> onnx.TensorProto | None:
        large = (tensor for tensor in self.stored(site) if element_count(tensor) > _FEW)
        return max(large, key=element_count, default=None)

    def settings(self, site: Site) -> dict[str, object]:
        """Its attributes, but for those that only spell out a default."""
        schema = find_schema(site.domain, site.op_type, site.home.opsets.get(site.domain, 1))
        known = schema.attributes if schema and site.node.attribute else {}
        defaults = {
            n: _attribute(a.default_value) for n, a in known.items() if a.default_value.name
        }
        given = {each.name: _attribute(each) for each in site.node.attribute}
        if self.family(site) == "convolution":
            given.pop("kernel_shape", None)  # The weights have it.
        return {
            name: value
            for name, value in given.items()
            if value != defaults.get(name)
            and not (isinstance(value, tuple) and set(value) == {_NEUTRAL.get(name)})
        }

    @cached_property
    def form(self) -> dict[Site, int]:
        """Equal for nodes that differ at most in their names and the values of their weights."""
        return {
            site: hash(
                (
                    site.operator,
                    *sorted(self.settings(site).items()),
                    *map(_weight_form, self.stored(site)),
                )
            )
            for site in self.nodes
        }

    def family(self, site: Site) -> str:
        """Equal for an operator and its quantized and fused forms."""
        kind = category(self.wiring.layout, site)
        return kind if has_macs(kind) else site.op_type.removeprefix("QLinear")

    def multiplies(self, site: Site) -> bool:
        return has_macs(category(self.wiring.layout, site))

    def fingerprint(self, site: Site) -> bytes | None:
        """Of the start of its largest weight."""
        if (tensor := self.chief_weight(site)) is None or not self._weights.readable(tensor):
            return None
        if id(tensor) not in self._digests:  # The entry keeps the tensor alive, and its id its own.
            try:
                data = next(self._weights.pieces(tensor))[: 2**14].tobytes()
            except InputError:
                return None
            self._digests[id(tensor)] = tensor, hashlib.sha256(data).digest()
        return self._digests[id(tensor)][1]

    def output(self, site: Site) -> Known:
        steps = self._steps.get(site)
        return steps[0].outputs[0] if steps and steps[0].outputs else UNKNOWN

    def runs(self, site: Site) -> int:
        return sum(step.times for step in self._steps.get(site, ()))

    def macs(self, sites: Iterable[Site]) -> int | None:
        try:
            return sum(step_macs(step) for site in sites for step in self._steps.get(site, ()))
        except NotKnownError:
            return None

    def bulk(self, site: Site) -> int:
        """Its parameters, without a bias."""
        weight = self.chief_weight(site)
        listed = sum(len(each.floats) for each in site.node.attribute)
        return listed + (0 if weight is None else element_count(weight))

    def parameters(self, sites: Iterable[Site]) -> int:
        """Shared weights count once. A forest keeps its own in attributes."""
        sites = list(sites)
        tensors = {id(tensor): tensor for site in sites for tensor in self.stored(site)}
        listed = sum(len(each.floats) for site in sites for each in site.node.attribute)
        return listed + sum(count for count in map(element_count, tensors.values()) if count > _FEW)


def _known(value: Any) -> Known:
    if isinstance(value, RawTensor):
        return Known(value.element_type, value.shape)
    if isinstance(value, list):
        return Known(items=tuple(map(_known, value)))
    if not isinstance(value, np.ndarray):
        return UNKNOWN
    return of_array(value) if value.size <= _FEW else of_array(value).without_value()
