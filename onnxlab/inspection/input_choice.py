"""Chooses the input shapes, and the few small input values, at which a model is traced."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from onnxlab.errors import InputError
from onnxlab.inputs.generate import generate
from onnxlab.inputs.overrides import GivenInputs, sweep
from onnxlab.inputs.planner import plan_inputs
from onnxlab.inputs.trials.trial import TrialOutcome
from onnxlab.inspection.shapes.tensor_info import TensorInfo, info_of_type
from onnxlab.model.graph import Graph
from onnxlab.model.protos import signature, text
from onnxlab.schema.document import Notice
from onnxlab.schema.input_plan import PlannedInput, Scenario
from onnxlab.schema.inspection import CountedAt
from onnxlab.schema.spec import Spec

FEW_ELEMENTS = 8
"""An input with no more elements than this may be a size or a flag, so its value is traced too."""


@dataclass(frozen=True)
class ChosenInputs:
    """What is known of each input when a trace begins, and how a document reports that."""

    inputs: dict[str, TensorInfo]
    axis_sizes: dict[str, int]
    """The sizes of the named axes."""
    counted_at: CountedAt


def _is_tiny(info: TensorInfo) -> bool:
    return info.is_shape_known and info.size <= FEW_ELEMENTS


def _with_value(info: TensorInfo, value: Any) -> TensorInfo:
    numbers = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return replace(info, value=value) if numbers and _is_tiny(info) else info


def _as_planned(declared: TensorInfo, planned: PlannedInput) -> TensorInfo:
    """Return what a plan says of an input.

    Random values are left unknown, since a count must not depend on one draw.
    """
    if planned.keys is not None or planned.values.kind == "absent":
        return declared
    if planned.length is not None:
        item = TensorInfo(_element_type(planned), tuple(planned.shape))
        return TensorInfo(items=(item,) * planned.length)
    info = TensorInfo(_element_type(planned), tuple(planned.shape))
    if (
        planned.values.kind not in ("constant", "ramp", "rising")
        or planned.values.columns
        or not _is_tiny(info)
    ):
        return info
    return _with_value(info, generate(Scenario(name="", inputs=[planned]))[planned.name])


def _element_type(planned: PlannedInput) -> int:
    dtype = np.dtype(object if planned.dtype == "string" else planned.dtype)
    return onnx.helper.np_dtype_to_tensor_dtype(dtype)


def _shape(info: TensorInfo) -> list[int | None] | None:
    if info.items:
        return [len(info.items), *info.items[0].sizes]
    return None if info.shape is None else list(info.shape)


class InputChooser:
    """Chooses inputs from what the model declares, what the spec gives, and the planner."""

    def __init__(self, graph: Graph, spec: Spec) -> None:
        model = graph.model
        self._graph, self._signature = graph, signature(model)
        self._given = given = self._single_point(spec)
        self._values_given = bool(spec.values)
        types = {value.name: value.type for value in model.graph.input}
        self._declared = {d.name: info_of_type(types[d.name], given.dims) for d in self._signature}
        for name, shape in given.shapes.items():
            self._declared[name] = replace(self._declared[name], shape=shape)

    def first_guess(self) -> ChosenInputs:
        """Return the declared shapes if they say all that matters, and else the planner's guess."""
        if all(info.is_shape_known and not _is_tiny(info) for info in self._declared.values()):
            return self._chosen(self._declared)
        try:
            return self._planned(plan_inputs(self._graph, [self._given]).scenarios[0])
        except InputError as error:
            if self._values_given:
                raise
            return self._chosen(self._declared, problem=Notice.of(error))

    def search(self, try_inputs: Callable[[ChosenInputs], TrialOutcome]) -> ChosenInputs:
        """Run the planner's search, with `try_inputs` in place of a trial inference."""

        def trial(scenario: Scenario, _: Mapping[str, Any]) -> TrialOutcome:
            return try_inputs(self._planned(scenario))

        return self._planned(plan_inputs(self._graph, [self._given], trial).scenarios[0])

    def _single_point(self, spec: Spec) -> GivenInputs:
        points = sweep(self._signature, spec.dims, spec.shapes, spec.values)
        if len(points) > 1:
            message = f"An inspection counts at one set of shapes, and {len(points)} are given."
            raise InputError("several_shapes", message, "Give each axis one size, as in batch=8.")
        return points[0]

    def _planned(self, scenario: Scenario) -> ChosenInputs:
        inputs = {
            each.name: _as_planned(self._declared[each.name], each) for each in scenario.inputs
        }
        guessed = any(
            each.shape_guessed or (each.values_guessed and inputs[each.name].value is not None)
            for each in scenario.inputs
        )
        name = None if scenario.name in ("default", self._given.label) else scenario.name
        return self._chosen(inputs, scenario=name, guessed=guessed)

    def _chosen(self, inputs: Mapping[str, TensorInfo], **remarks: Any) -> ChosenInputs:
        axis_sizes = {
            dim: size
            for each in self._signature
            for dim, size in zip(each.shape or [], inputs[each.name].shape or [], strict=False)
            if isinstance(dim, str) and size is not None
        }
        shapes = {text(name): _shape(info) for name, info in inputs.items()}
        values = {
            text(n): k.value.ravel().tolist() for n, k in inputs.items() if k.value is not None
        }
        explained = {
            name: info
            if info.is_shape_known
            else replace(info, why_unknown=f"the shape of the input {name!r} is not known")
            for name, info in inputs.items()
        }
        return ChosenInputs(
            explained, axis_sizes, CountedAt(shapes=shapes, values=values, **remarks)
        )
