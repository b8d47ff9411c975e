"""Follows a model from given input shapes, node by node, as a run would."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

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
    Step,
    of_type,
)
from onnxlab.inspection.standard import find_schema, infer
from onnxlab.inspection.weights import Weights
from onnxlab.model.graph import element_count, text
from onnxlab.model.ir_graph import Body, Graph, Node, Value

MAX_REPEATS = 100_000
"""The most visits to nodes that were visited before. Past half of it no loop is unrolled, and past
all of it no body is entered."""
_MAX_DEPTH = 50
_MAX_FLOATS = 64


class _Tracer:
    def __init__(self, graph: Graph, weights: Weights, named: dict[str, int]) -> None:
        self.steps: list[Step] = []
        self._graph = graph
        self._weights = weights
        self._named = named
        self._repeats = self._depth = 0
        self._entered: set[Body] = set()
        self._infos: dict[Value | None, Known] = {None: ABSENT}

    def run(self, body: Body, inputs: Iterable[tuple[Value, Known]]) -> list[Known]:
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
            self.steps.append(Step(call.in_file, given, made, entered=True))
        return self._look_up(body.outputs)

    def _look_up(self, values: Iterable[Value | None]) -> list[Known]:
        return [self._infos.get(value, UNKNOWN) for value in values]

    def _stored(self, value: Value) -> Known:
        if value.sparse is not None:
            return Known(value.sparse.values.data_type, tuple(value.sparse.dims))
        if (tensor := value.stored) is None:
            raise ValueError("it holds no value")
        most = _MAX_FLOATS if tensor.data_type == onnx.TensorProto.FLOAT else MAX_VALUE_ELEMENTS
        array = None
        if element_count(tensor) <= most and self._weights.readable(tensor):
            empty = np.empty(0, onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
            array = next(self._weights.pieces(tensor), empty).reshape(tensor.dims)
        return Known(tensor.data_type, tuple(tensor.dims), array)

    def _visit(self, node: Node) -> list[Known]:
        inputs, count, entered = self._look_up(node.inputs), len(node.outputs), False
        failure = refusal = ""
        try:
            if node.category == "function":  # Only one that could not be inlined is still here.
                raise NotKnownError(
                    f"the function of {node.label} is damaged, or nests or repeats too much"
                )
            if node.operator in control.RULES:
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
        if not all(each.settled for each in outputs):
            cause = next((each.cause for each in inputs if each.cause), "") or failure
            cause = cause or f"the shape of what {node.label} gives is known only in a run"
            outputs = [o if o.settled or o.cause else replace(o, cause=cause) for o in outputs]
        self.steps.append(Step(node, inputs, outputs, entered, refusal))
        return outputs

    def _outputs(self, node: Node, inputs: list[Known]) -> list[Known]:
        if node.operator == "Constant":
            return [self._stored(value) for value in node.outputs[:1]]
        if rule := sequences.RULES.get(node.operator):
            return rule(inputs, node.attribute_values())
        schema = find_schema(node)
        if schema and schema.has_type_and_shape_inference_function:
            outputs = infer(schema, node.proto, inputs)
            return fold(node, inputs, outputs) if outputs and not node.domain else outputs
        if node.category != "custom" and (rule := fused.RULES.get(node.op_type)):
            return rule(inputs, node.attribute_values())
        # Declared shapes are the last resort, since they go stale when an axis is made free.
        outputs = [of_type(each.declared or onnx.TypeProto(), self._named) for each in node.outputs]
        cause = f"there is no rule for the shapes of {node.operator}"
        return [each if each.settled else replace(each, cause=cause) for each in outputs]

    def _enter(self, node: Node, inputs: list[Known]) -> list[Known]:
        def follow(body: Body, given: Sequence[Known]) -> list[Known]:
            return self.run(body, zip(body.inputs, given, strict=False))

        if self._repeats > MAX_REPEATS or self._depth >= _MAX_DEPTH:
            raise NotKnownError(f"{node.label} nests or repeats too much to be followed")
        walk = control.Walk(node, follow, self.steps, lambda: self._repeats < MAX_REPEATS // 2)
        self._depth += 1
        try:
            return control.RULES[node.operator](walk, inputs, node.attribute_values())
        finally:
            self._depth -= 1


def trace(
    graph: Graph, weights: Weights, inputs: Mapping[str, Known], named: dict[str, int]
) -> list[Step]:
    """Return a visit for each node of an inlined graph that runs, and for each call that it had.

    `named` has the sizes of the inputs' named axes.
    """
    tracer, given = _Tracer(graph, weights, named), {text(n): k for n, k in inputs.items()}
    tracer.run(graph.main, ((v, given[v.name]) for v in graph.main.inputs if v.name in given))
    return tracer.steps
