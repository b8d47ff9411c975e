"""Follows a model from given input shapes, node by node, as a run would."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from onnxlab.inspection import control, fused, sequences
from onnxlab.inspection.folding import fold
from onnxlab.inspection.kernel_checks import require_runnable
from onnxlab.inspection.known import (
    ABSENT,
    MALFORMED,
    MAX_VALUE_ELEMENTS,
    UNKNOWN,
    Known,
    NotKnownError,
    of_array,
    of_type,
)
from onnxlab.inspection.operators import category
from onnxlab.inspection.sites import STANDARD, Body, Layout, Site, attributes
from onnxlab.inspection.standard import find_schema, infer
from onnxlab.inspection.steps import Step
from onnxlab.inspection.weights import Weights
from onnxlab.model.graph import element_count

MAX_REPEATS = 100_000
"""Visits to nodes seen before. Past half, no loop is unrolled; past all, no body is entered."""
_MAX_DEPTH = 50
_MAX_FLOATS = 64
_PLAIN_CONSTANTS = {"value_int": "int64", "value_ints": "int64"}
_PLAIN_CONSTANTS |= {"value_float": "float32", "value_floats": "float32"}


@dataclass(frozen=True)
class _Frame:
    scope: MutableMapping[str, Known]
    arguments: Mapping[str, onnx.AttributeProto]
    """The attributes with which the enclosing function was called."""
    depth: int


def _with_arguments(
    node: onnx.NodeProto, arguments: Mapping[str, onnx.AttributeProto]
) -> onnx.NodeProto:
    if not any(each.ref_attr_name for each in node.attribute):
        return node
    bound = onnx.NodeProto(
        op_type=node.op_type, domain=node.domain, input=node.input, output=node.output
    )
    for each in node.attribute:
        if source := arguments.get(each.ref_attr_name) if each.ref_attr_name else each:
            bound.attribute.append(source)
            bound.attribute[-1].name = each.name
    return bound


class _Tracer:
    def __init__(self, layout: Layout, weights: Weights, named: dict[str, int]) -> None:
        self.steps: list[Step] = []
        self._layout = layout
        self._weights = weights
        self._named = named
        self._repeats = 0
        self._stored: dict[Body, dict[str, Known]] = {}
        self._declared: dict[Body, dict[str, onnx.TypeProto]] = {}

    def run(self, body: Body, inputs: Mapping[str, Known], outer: _Frame) -> list[Known]:
        if body in self._stored:
            self._repeats += len(body.sites) + 1
        else:
            self._stored[body] = {name: self._tensor(t) for name, t in body.initializers.items()}
        own = {"": ABSENT, **self._stored[body], **inputs}
        frame = _Frame(
            ChainMap(own, outer.scope) if outer.scope else own, outer.arguments, outer.depth + 1
        )
        for site in body.sites:
            own.update(zip(site.outputs, self._visit(site, frame), strict=True))
            own[""] = ABSENT
        names = (each if isinstance(each, str) else each.name for each in body.proto.output)
        return [frame.scope.get(name, UNKNOWN) for name in names]

    def _tensor(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Known:
        if isinstance(tensor, onnx.SparseTensorProto):
            return Known(tensor.values.data_type, tuple(tensor.dims))
        most = _MAX_FLOATS if tensor.data_type == onnx.TensorProto.FLOAT else MAX_VALUE_ELEMENTS
        value = None
        if element_count(tensor) <= most and self._weights.readable(tensor):
            empty = np.empty(0, onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
            value = next(self._weights.pieces(tensor), empty).reshape(tensor.dims)
        return Known(tensor.data_type, tuple(tensor.dims), value)

    def _visit(self, site: Site, frame: _Frame) -> list[Known]:
        node = _with_arguments(site.node, frame.arguments) if frame.depth > 1 else site.node
        inputs = [frame.scope.get(name, UNKNOWN) for name in site.inputs]
        kind, entered = category(self._layout, site), False
        failure = refusal = ""
        try:
            if kind == "function" or site.operator in control.RULES:
                outputs, entered = self._enter(site, node, inputs, frame), True
            else:
                outputs = self._outputs(site, node, inputs, kind)
                require_runnable(site.operator, node, inputs)
        except NotKnownError as error:
            outputs, failure = [], str(error)
        except MALFORMED as error:
            outputs = []
            failure = refusal = f"{site.label} does not accept its inputs ({error})"
        outputs = (outputs + [UNKNOWN] * len(site.outputs))[: len(site.outputs)]
        if not all(each.settled for each in outputs):
            cause = next((each.cause for each in inputs if each.cause), "") or failure
            cause = cause or f"the shape of what {site.label} gives is known only in a run"
            outputs = [o if o.settled or o.cause else replace(o, cause=cause) for o in outputs]
        self.steps.append(Step(site, node, kind, inputs, outputs, entered, refusal))
        return outputs

    def _outputs(
        self, site: Site, node: onnx.NodeProto, inputs: list[Known], kind: str
    ) -> list[Known]:
        if site.operator == "Constant":
            return [self._constant(node.attribute[0])]
        if rule := sequences.RULES.get(site.operator):
            return rule(inputs, attributes(node))
        schema = find_schema(site.domain, site.op_type, site.home.opsets.get(site.domain, 1))
        if schema and schema.has_type_and_shape_inference_function:
            outputs = infer(schema, node, inputs)
            return fold(node, inputs, outputs) if outputs and site.domain == STANDARD else outputs
        if kind != "custom" and (rule := fused.RULES.get(site.op_type)):
            return rule(inputs, attributes(node))
        outputs = [self._as_declared(site.home, name) for name in site.outputs]
        cause = f"there is no rule for the shapes of {site.operator}"
        return [each if each.settled else replace(each, cause=cause) for each in outputs]

    def _constant(self, attribute: onnx.AttributeProto) -> Known:
        value = onnx.helper.get_attribute_value(attribute)
        if dtype := _PLAIN_CONSTANTS.get(attribute.name):
            return of_array(np.array(value, dtype))
        if attribute.name in ("value_string", "value_strings"):
            return Known(onnx.TensorProto.STRING, np.shape(value))
        return self._tensor(value)

    def _as_declared(self, body: Body, name: str) -> Known:
        """Only where there is no rule: declared shapes go stale when an axis is freed."""
        if body not in self._declared:
            outputs = body.proto.output if isinstance(body.proto, onnx.GraphProto) else []
            self._declared[body] = {v.name: v.type for v in (*body.proto.value_info, *outputs)}
        return of_type(self._declared[body].get(name, onnx.TypeProto()), self._named)

    def _enter(
        self, site: Site, node: onnx.NodeProto, inputs: list[Known], frame: _Frame
    ) -> list[Known]:
        def follow(body: Body, given: Sequence[Known], outer: _Frame = frame) -> list[Known]:
            names = [each if isinstance(each, str) else each.name for each in body.proto.input]
            return self.run(body, dict(zip(names, given, strict=False)), outer)

        if self._repeats > MAX_REPEATS or frame.depth > _MAX_DEPTH:
            raise NotKnownError(f"{site.label} nests or repeats too much to be followed")
        if function := self._layout.called(site):
            assert isinstance(function.proto, onnx.FunctionProto)
            arguments = {
                each.name: each for each in (*function.proto.attribute_proto, *node.attribute)
            }
            padded = [*inputs, *[ABSENT] * len(function.proto.input)]
            return follow(function, padded, _Frame({}, arguments, frame.depth))
        walk = control.Walk(site, follow, self.steps, lambda: self._repeats < MAX_REPEATS // 2)
        return control.RULES[site.operator](walk, inputs, attributes(node))


def trace(
    layout: Layout, weights: Weights, inputs: Mapping[str, Known], named: dict[str, int]
) -> list[Step]:
    """A step for each node that runs. `named` has the sizes of the inputs' named axes."""
    tracer = _Tracer(layout, weights, named)
    tracer.run(layout.main, inputs, _Frame({}, {}, 0))
    return tracer.steps
