"""Chooses a shape and values for each input."""

import re

import onnx

from onnxlab.errors import InputError
from onnxlab.inputs.overrides import Given
from onnxlab.inputs.plan import InputPlan, PlannedInput, Scenario, Values
from onnxlab.model.graph import all_nodes, signature
from onnxlab.model.signature import Declared

_RESHAPING = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


def _free_size(declared: Declared, axis: int) -> tuple[int, str]:
    shape = declared.shape or []
    if axis == 0 and len(shape) > 1:
        return 1, "a batch of one"
    if len(shape) == 4:
        return (3, "colour channels") if axis == 1 and shape[3] != 3 else (224, "a common image")
    return 128, "a common sequence length"


def _table_rows(model: onnx.ModelProto, name: str) -> int | None:
    """The rows of the smallest table that an input indexes."""
    tables = {tensor.name: tensor.dims[0] for tensor in model.graph.initializer if tensor.dims}
    carriers, rows = {name}, []
    for node in all_nodes(model):
        if node.op_type in _RESHAPING and node.input[0] in carriers:
            carriers.add(node.output[0])
        if node.op_type == "Gather" and node.input[1] in carriers and node.input[0] in tables:
            rows.append(tables[node.input[0]])
    return min(rows, default=None)


def _values(model: onnx.ModelProto, declared: Declared) -> tuple[Values, str, bool]:
    if "float" in declared.dtype:
        return Values(kind="uniform", low=0, high=1), "nothing limits them", False
    if rows := _table_rows(model, declared.name):
        return Values(kind="integers", high=rows - 1), f"they index a table of {rows} rows", False
    if re.search("mask", declared.name, re.IGNORECASE):
        return Values(kind="constant", items=[1]), "a mask that hides nothing", True
    return Values(kind="constant", items=[1]), "valid for most integers", True


def _plan_input(model: onnx.ModelProto, declared: Declared, given: Given) -> PlannedInput:
    shape, reasons, guessed = list(given.shapes.get(declared.name, [])), [], False
    if declared.name in given.shapes:
        reasons.append("given")
    elif declared.shape is None or declared.kind != "tensor":
        message = f"The shape of {declared.name!r} cannot be worked out."
        raise InputError("no_inputs", message, "Set it with --shape.")
    else:
        for axis, dim in enumerate(declared.shape):
            if isinstance(dim, int):
                shape.append(dim)
                continue
            size, reason = _free_size(declared, axis)
            if dim in given.dims:
                size, reason = given.dims[dim], "given"
            shape.append(size)
            reasons.append(f"{dim or f'axis {axis}'}={size}: {reason}")
            guessed |= reason != "given"
    values, values_reason, values_guessed = _values(model, declared)
    return PlannedInput(
        name=declared.name,
        dtype=declared.dtype,
        shape=shape,
        shape_reason="; ".join(reasons) or "fixed by the model",
        shape_guessed=guessed,
        values=values,
        values_reason=values_reason,
        values_guessed=values_guessed,
    )


def plan_inputs(model: onnx.ModelProto, points: list[Given]) -> InputPlan:
    inputs = signature(model)
    scenarios = [
        Scenario(
            name=given.label or "default", inputs=[_plan_input(model, d, given) for d in inputs]
        )
        for given in points
    ]
    return InputPlan(scenarios=scenarios)
