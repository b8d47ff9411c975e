"""Traces shapes through a model from given inputs, node by node, as an inference would.

Unlike symbolic shape inference, this takes only the branch that the inputs choose, counts a loop's
trips, and notices sizes that a kernel would refuse.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from onnxlab.inspection.shapes import control_flow, runtime_ops, sequence_ops
from onnxlab.inspection.shapes.folding import fold_values
from onnxlab.inspection.shapes.kernel_checks import require_runnable
from onnxlab.inspection.shapes.standard_ops import find_schema, infer_outputs
from onnxlab.inspection.shapes.tensor_info import (
    ABSENT,
    MALFORMED,
    MAX_VALUE_ELEMENTS,
    UNKNOWN,
    NodeVisit,
    NotKnownError,
    TensorInfo,
    info_of_type,
)
from onnxlab.inspection.weights import Weights
from onnxlab.model.graph import Body, Graph, Node, Value
from onnxlab.model.protos import element_count, text

MAX_REPEATS = 100_000
"""The most visits to nodes that were visited before. Past half of it no loop is unrolled, and past
all of it no body is entered."""
_MAX_DEPTH = 50
_MAX_FLOATS = 64
"""Larger float tensors are weights, and are not read. Smaller ones may be a Resize's scales."""


class _Tracer:
    def __init__(self, graph: Graph, weights: Weights, axis_sizes: dict[str, int]) -> None:
        self.visits: list[NodeVisit] = []
        self._graph = graph
        self._weights = weights
        self._axis_sizes = axis_sizes
        self._repeats = self._depth = 0
        self._entered: set[Body] = set()
        self._infos: dict[Value | None, TensorInfo] = {None: ABSENT}

    def run(self, body: Body, inputs: Iterable[tuple[Value, TensorInfo]]) -> list[TensorInfo]:
        """Visit each node of a body once, and return the body's outputs."""
        if body in self._entered:
            self._repeats += len(body) + 1
        else:
            self._entered.add(body)
            self._infos.update((each, self._stored(each)) for each in body.initializers.values())
        self._infos.update(inputs)
        for node in body:
            self._infos.update(zip(node.outputs, self._visit(node), strict=True))
        for call in self._graph.inlined_calls.get(body, ()):
            given, made = self._look_up(call.inputs), self._look_up(call.outputs)
            self.visits.append(NodeVisit(call.in_file, given, made, entered=True))
        return self._look_up(body.outputs)

    def _look_up(self, values: Iterable[Value | None]) -> list[TensorInfo]:
        return [self._infos.get(value, UNKNOWN) for value in values]

    def _stored(self, value: Value) -> TensorInfo:
        if value.sparse is not None:
            return TensorInfo(value.sparse.values.data_type, tuple(value.sparse.dims))
        if (tensor := value.stored) is None:
            raise ValueError("it holds no value")
        most = _MAX_FLOATS if tensor.data_type == onnx.TensorProto.FLOAT else MAX_VALUE_ELEMENTS
        array = None
        if element_count(tensor) <= most and self._weights.is_readable(tensor):
            empty = np.empty(0, onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
            array = next(self._weights.pieces(tensor), empty).reshape(tensor.dims)
        return TensorInfo(tensor.data_type, tuple(tensor.dims), array)

    def _visit(self, node: Node) -> list[TensorInfo]:
        inputs, count, entered = self._look_up(node.inputs), len(node.outputs), False
        failure = refusal = ""
        try:
            if node.category == "function":  # Only one that could not be inlined is still here.
                raise NotKnownError(
                    f"the function of {node.label} is damaged, or nests or repeats too much"
                )
            if node.operator in control_flow.RULES:
                outputs, entered = self._enter(node, inputs), True
            else:
                outputs = self._outputs(node, inputs)
                require_runnable(node, inputs)
        except NotKnownError as error:
            outputs, failure = [], str(error)
        except MALFORMED as error:
            outputs = []
            failure = refusal = f"{node.label} does not accept its inputs ({error})"
        outputs = (outputs + [UNKNOWN] * count)[:count]
        if not all(each.is_shape_known for each in outputs):
            why_unknown = (
                next((each.why_unknown for each in inputs if each.why_unknown), "") or failure
            )
            why_unknown = (
                why_unknown or f"the shape of what {node.label} gives is known only in a run"
            )
            outputs = [
                o if o.is_shape_known or o.why_unknown else replace(o, why_unknown=why_unknown)
                for o in outputs
            ]
        self.visits.append(NodeVisit(node, inputs, outputs, entered, refusal))
        return outputs

    def _outputs(self, node: Node, inputs: list[TensorInfo]) -> list[TensorInfo]:
        if node.operator == "Constant":
            return [self._stored(value) for value in node.outputs[:1]]
        if rule := sequence_ops.RULES.get(node.operator):
            return rule(inputs, node.attribute_values())
        schema = find_schema(node)
        if schema and schema.has_type_and_shape_inference_function:
            outputs = infer_outputs(schema, node.proto, inputs)
            return fold_values(node, inputs, outputs) if outputs and not node.domain else outputs
        if node.category != "custom" and (rule := runtime_ops.RULES.get(node.op_type)):
            return rule(inputs, node.attribute_values())
        # Declared shapes are the last resort, since they go stale when an axis is made free.
        outputs = [
            info_of_type(each.declared or onnx.TypeProto(), self._axis_sizes)
            for each in node.outputs
        ]
        why_unknown = f"there is no rule for the shapes of {node.operator}"
        return [
            each if each.is_shape_known else replace(each, why_unknown=why_unknown)
            for each in outputs
        ]

    def _enter(self, node: Node, inputs: list[TensorInfo]) -> list[TensorInfo]:
        def trace_body(body: Body, given: Sequence[TensorInfo]) -> list[TensorInfo]:
            return self.run(body, zip(body.inputs, given, strict=False))

        if self._repeats > MAX_REPEATS or self._depth >= _MAX_DEPTH:
            raise NotKnownError(f"{node.label} nests or repeats too much to be followed")
        owner = control_flow.ControlNode(
            node, trace_body, self.visits, lambda: self._repeats < MAX_REPEATS // 2
        )
        self._depth += 1
        try:
            return control_flow.RULES[node.operator](owner, inputs, node.attribute_values())
        finally:
            self._depth -= 1


def trace(
    graph: Graph, weights: Weights, inputs: Mapping[str, TensorInfo], axis_sizes: dict[str, int]
) -> list[NodeVisit]:
    """Return a visit for each node of an inlined graph that runs, and for each call that it had.

    `axis_sizes` has the sizes of the inputs' named axes.
    """
    tracer, given = _Tracer(graph, weights, axis_sizes), {text(n): k for n, k in inputs.items()}
    tracer.run(graph.main, ((v, given[v.name]) for v in graph.main.inputs if v.name in given))
    return tracer.visits
