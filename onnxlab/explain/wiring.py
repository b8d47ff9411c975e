"""Which node feeds which, through all of a model's subgraphs."""

from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import onnx
import onnx.inliner

from onnxlab.inspection.operators import category
from onnxlab.inspection.sites import Body, Layout, Site

_SHAPE_READERS = ("Shape", "Size")


@dataclass(eq=False, slots=True)
class Value:
    name: str
    producer: Site | None = None
    stored: onnx.TensorProto | None = None
    constant: bool = False
    """The same in every inference."""
    consumers: list[Site] = field(default_factory=list)
    is_output: bool = False


def inlined(model: onnx.ModelProto) -> Layout:
    """With each call replaced by its function's nodes, as onnxruntime does first of all. Those keep
    the labels that they have in the file, so several may share one."""
    layout = Layout(model)
    if not model.functions:
        return layout
    for site in layout.sites:
        site.node.doc_string = site.label
    try:
        layout = Layout(onnx.inliner.inline_local_functions(model))
    except (RuntimeError, onnx.checker.ValidationError):  # The calls then stand for their bodies.
        return layout
    for site in layout.sites:
        site.label = site.node.doc_string or site.label
    return layout


class Wiring:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.sites: list[Site] = []
        """Each after those that feed it, and after those in its bodies. No Constant is one."""
        self.inputs: dict[Site, list[Value | None]] = {}
        self.outputs: dict[Site, list[Value | None]] = {}
        self.body_inputs: dict[Body, list[Value]] = {}
        self.body_outputs: dict[Body, list[Value]] = {}
        self.constant: set[Site] = set()
        """Those that only prepare weights."""
        self.about_shapes: set[Site] = set()
        """Those that compute from shapes and constants alone."""
        self._read(layout.main, ChainMap())

    def _read(self, body: Body, outer: ChainMap[str, Value]) -> None:
        assert isinstance(body.proto, onnx.GraphProto)
        scope = outer.new_child()
        for name, tensor in body.initializers.items():
            dense = tensor if isinstance(tensor, onnx.TensorProto) else None
            scope[name] = Value(name, stored=dense, constant=True)
        fed = [each.name for each in body.proto.input if each.name not in scope.maps[0]]
        self.body_inputs[body] = [Value(name) for name in fed]
        scope.update({value.name: value for value in self.body_inputs[body]})
        # onnxruntime takes nodes in any order, so every name is known before any is looked up.
        for site in body.sites:
            self.outputs[site] = [Value(name, site) if name else None for name in site.outputs]
            scope.update({value.name: value for value in self.outputs[site] if value})
        self.body_outputs[body] = [scope.get(o.name) or Value(o.name) for o in body.proto.output]
        for value in self.body_outputs[body]:
            value.is_output = True
        for site in body.sites:
            self.inputs[site] = [scope.get(name) for name in site.inputs]
        for site in self._in_order(body):
            for inner in site.bodies.values():
                self._read(inner, scope)
            self._add(site)

    def _in_order(self, body: Body) -> Iterator[Site]:
        seen: set[Site] = set()
        for root in body.sites:
            stack = [(root, False)]
            while stack:
                site, ready = stack.pop()
                if ready:
                    yield site
                elif site not in seen:
                    seen.add(site)
                    stack.append((site, True))
                    stack += [(p, False) for p in self.producers(site) if p.home is body]

    def _add(self, site: Site) -> None:
        given, made = self.given(site), self.made(site)
        if site.operator == "Constant":
            for value in made:
                value.producer, value.constant, value.stored = None, True, _held_by(site.node)
            return
        self.sites.append(site)
        for value in given:
            value.consumers.append(site)
        if site.bodies or category(self.layout, site) == "random":
            return
        if all(value.constant for value in given):
            self.constant.add(site)
            for value in made:
                value.constant = True
        elif site.operator in _SHAPE_READERS or all(
            value.constant or value.producer in self.about_shapes for value in given
        ):
            self.about_shapes.add(site)

    def given(self, site: Site) -> list[Value]:
        return [value for value in self.inputs[site] if value]

    def made(self, site: Site) -> list[Value]:
        return [value for value in self.outputs[site] if value]

    def live_inputs(self, site: Site) -> list[Value]:
        return [value for value in self.given(site) if not value.constant]

    def producers(self, site: Site) -> list[Site]:
        return [value.producer for value in self.given(site) if value.producer]

    def consumers(self, site: Site) -> list[Site]:
        return list(dict.fromkeys(each for value in self.made(site) for each in value.consumers))

    def weights(self, values: Iterable[Value]) -> Iterator[onnx.TensorProto]:
        """The stored tensors that the constant ones of these are, or are prepared from."""
        stack, seen = [value for value in values if value.constant][::-1], set()
        while stack:
            if (value := stack.pop()) not in seen:
                seen.add(value)
                if value.stored is not None:
                    yield value.stored
                elif value.producer:
                    stack += self.given(value.producer)[::-1]


def _held_by(constant: onnx.NodeProto) -> onnx.TensorProto | None:
    value = onnx.helper.get_attribute_value(constant.attribute[0]) if constant.attribute else None
    if isinstance(value, onnx.TensorProto):
        return value
    items: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(item, int | float) for item in items):
        return None
    whole = all(isinstance(item, int) for item in items)
    dtype = onnx.TensorProto.INT64 if whole else onnx.TensorProto.FLOAT
    return onnx.helper.make_tensor("", dtype, [len(items)] if items is value else [], items)
