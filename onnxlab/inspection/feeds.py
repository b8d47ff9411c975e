"""Chooses the inputs at which a model is followed."""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx

from onnxlab.document import Notice
from onnxlab.errors import InputError
from onnxlab.inputs.overrides import Given, sweep
from onnxlab.inputs.plan import PlannedInput
from onnxlab.inputs.planner import plan_inputs
from onnxlab.inspection.documents import CountedAt
from onnxlab.inspection.known import Known, of_type
from onnxlab.inspection.sites import text
from onnxlab.model.graph import signature
from onnxlab.spec import Spec

FEW_ELEMENTS = 8


@dataclass(frozen=True)
class Feeds:
    inputs: dict[str, Known]
    named: dict[str, int]
    """The sizes of the named axes."""
    counted_at: CountedAt


def _one_point(model: onnx.ModelProto, spec: Spec) -> Given:
    points = sweep(signature(model), spec.dims, spec.shapes, spec.values)
    if len(points) > 1:
        message = f"An inspection counts at one set of shapes, and {len(points)} are given."
        raise InputError("several_shapes", message, "Give each axis one size, as in batch=8.")
    return points[0]


def _is_few(known: Known) -> bool:
    return known.settled and known.size <= FEW_ELEMENTS


def _as_planned(declared: Known, planned: PlannedInput) -> Known:
    known = Known(declared.dtype, tuple(planned.shape))
    if not (planned.values.kind == "constant" and _is_few(known)) or planned.dtype == "string":
        return known
    dtype = onnx.helper.tensor_dtype_to_np_dtype(known.dtype)
    flat = np.resize(planned.values.items, math.prod(planned.shape))
    return replace(known, value=flat.astype(dtype).reshape(planned.shape))


def choose_feeds(model: onnx.ModelProto, spec: Spec) -> Feeds:
    """The planner's first scenario. Only the spec's dims, shapes and values are used."""
    given, declared = _one_point(model, spec), signature(model)
    types = {value.name: value.type for value in model.graph.input}
    inputs = {each.name: of_type(types[each.name], given.dims) for each in declared}
    inputs |= {name: replace(inputs[name], shape=shape) for name, shape in given.shapes.items()}
    scenario, guessed, problem = None, False, None
    if any(not known.settled or _is_few(known) for known in inputs.values()):
        try:
            first = plan_inputs(model, [given]).scenarios[0]
        except InputError as error:
            if spec.values:
                raise
            problem = Notice.of(error)
        else:
            scenario = None if first.name in ("default", given.label) else first.name
            for planned in first.inputs:
                if types[planned.name].HasField("tensor_type"):
                    known = inputs[planned.name] = _as_planned(inputs[planned.name], planned)
                    guessed |= planned.shape_guessed
                    guessed |= planned.values_guessed and known.value is not None
    named = {
        dim: size
        for each in declared
        for dim, size in zip(each.shape or [], inputs[each.name].shape or [], strict=False)
        if isinstance(dim, str) and size is not None
    }
    counted_at = CountedAt(
        scenario=scenario,
        shapes={text(n): None if k.shape is None else list(k.shape) for n, k in inputs.items()},
        values={
            text(n): k.value.ravel().tolist() for n, k in inputs.items() if k.value is not None
        },
        guessed=guessed,
        problem=problem,
    )
    for name, known in inputs.items():
        if not known.settled:
            inputs[name] = replace(known, cause=f"the shape of the input {name!r} is not known")
    return Feeds(inputs, named, counted_at)
