"""Chooses the inputs at which a model is followed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from onnxlab.errors import InputError
from onnxlab.inputs.generate import generate
from onnxlab.inputs.overrides import Given, sweep
from onnxlab.inputs.planner import plan_inputs
from onnxlab.inputs.search import TrialOutcome
from onnxlab.inspection.known import Known, of_type
from onnxlab.model.graph import signature, text
from onnxlab.model.ir_graph import Graph
from onnxlab.schema.document import Notice
from onnxlab.schema.input_plan import PlannedInput, Scenario
from onnxlab.schema.inspection import CountedAt
from onnxlab.schema.spec import Spec

FEW_ELEMENTS = 8


@dataclass(frozen=True)
class Feeds:
    inputs: dict[str, Known]
    named: dict[str, int]
    """The sizes of the named axes."""
    counted_at: CountedAt


def _is_few(known: Known) -> bool:
    return known.settled and known.size <= FEW_ELEMENTS


def _with_value(known: Known, value: Any) -> Known:
    numbers = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return replace(known, value=value) if numbers and _is_few(known) else known


def _as_planned(declared: Known, planned: PlannedInput) -> Known:
    """Random values are left unknown: a count must not hang on one draw."""
    if planned.keys is not None or planned.values.kind == "absent":
        return declared
    if planned.length is not None:
        item = Known(_element_type(planned), tuple(planned.shape))
        return Known(items=(item,) * planned.length)
    known = Known(_element_type(planned), tuple(planned.shape))
    if (
        planned.values.kind not in ("constant", "ramp", "rising")
        or planned.values.columns
        or not _is_few(known)
    ):
        return known
    return _with_value(known, generate(Scenario(name="", inputs=[planned]))[planned.name])


def _element_type(planned: PlannedInput) -> int:
    dtype = np.dtype(object if planned.dtype == "string" else planned.dtype)
    return onnx.helper.np_dtype_to_tensor_dtype(dtype)


def _shape(known: Known) -> list[int | None] | None:
    if known.items:
        return [len(known.items), *known.items[0].sizes]
    return None if known.shape is None else list(known.shape)


class Chooser:
    """Only the spec's dims, shapes and values are used."""

    def __init__(self, graph: Graph, spec: Spec) -> None:
        model = graph.model
        self._model, self._signature = model, signature(model)
        self._given = given = self._one_point(spec)
        self._values_given = bool(spec.values)
        types = {value.name: value.type for value in model.graph.input}
        self._declared = {d.name: of_type(types[d.name], given.dims) for d in self._signature}
        for name, shape in given.shapes.items():
            self._declared[name] = replace(self._declared[name], shape=shape)

    def first_guess(self) -> Feeds:
        if all(known.settled and not _is_few(known) for known in self._declared.values()):
            return self._feeds(self._declared)
        try:
            return self._planned(plan_inputs(self._model, [self._given]).scenarios[0])
        except InputError as error:
            if self._values_given:
                raise
            return self._feeds(self._declared, problem=Notice.of(error))

    def searched(self, judge: Callable[[Feeds], TrialOutcome]) -> Feeds:
        """The planner's search, with `judge` in place of a trial run."""

        def trial(scenario: Scenario, _: Mapping[str, Any]) -> TrialOutcome:
            return judge(self._planned(scenario))

        return self._planned(plan_inputs(self._model, [self._given], trial).scenarios[0])

    def _one_point(self, spec: Spec) -> Given:
        points = sweep(self._signature, spec.dims, spec.shapes, spec.values)
        if len(points) > 1:
            message = f"An inspection counts at one set of shapes, and {len(points)} are given."
            raise InputError("several_shapes", message, "Give each axis one size, as in batch=8.")
        return points[0]

    def _planned(self, scenario: Scenario) -> Feeds:
        inputs = {
            each.name: _as_planned(self._declared[each.name], each) for each in scenario.inputs
        }
        guessed = any(
            each.shape_guessed or (each.values_guessed and inputs[each.name].value is not None)
            for each in scenario.inputs
        )
        name = None if scenario.name in ("default", self._given.label) else scenario.name
        return self._feeds(inputs, scenario=name, guessed=guessed)

    def _feeds(self, inputs: Mapping[str, Known], **remarks: Any) -> Feeds:
        named = {
            dim: size
            for each in self._signature
            for dim, size in zip(each.shape or [], inputs[each.name].shape or [], strict=False)
            if isinstance(dim, str) and size is not None
        }
        shapes = {text(name): _shape(known) for name, known in inputs.items()}
        values = {
            text(n): k.value.ravel().tolist() for n, k in inputs.items() if k.value is not None
        }
        explained = {
            name: known
            if known.settled
            else replace(known, cause=f"the shape of the input {name!r} is not known")
            for name, known in inputs.items()
        }
        return Feeds(explained, named, CountedAt(shapes=shapes, values=values, **remarks))
