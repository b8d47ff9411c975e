"""Has PyTorch write the ONNX model, and checks that it has the opset and axes asked for."""

import logging
import re
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import onnx
import torch

from onnxlab.errors import InputError
from onnxlab.export.source import Source, as_input_error, named_leaves
from onnxlab.model.protos import standard_opset

Axes = Mapping[tuple[str, int], str]
"""The names of the dynamic axes, by their input and their number."""

_HINT = (
    "forward must not branch on its tensors' values, fix a dynamic axis or use an operation that "
    "ONNX lacks. Rewrite that part, or try fewer --dynamic axes or another --opset."
)


def named_outputs(source: Source, returned: Any) -> dict[str, Any]:
    """Flatten what the module returned, under the names that the ONNX outputs get."""
    found = {}
    for key, leaf in named_leaves(returned):
        if isinstance(leaf, torch.Tensor | bool | int | float):
            name = f"output_{key}".removesuffix("_") if not key or key[0].isdigit() else key
            found[f"{name}_output" if name in source.tensors else name] = leaf
        elif leaf is not None:
            message = f"The model returns a {type(leaf).__name__}, which ONNX cannot hold."
            hint = "Return only tensors, in tuples or dicts. In transformers, set use_cache=False."
            raise InputError("export_failed", message, hint)
    if not found:
        raise InputError("export_failed", "The model returns no tensor.", "Return its results.")
    return found


def dynamic_sizes(source: Source, program: Any) -> dict[tuple[str, int], Any]:
    """Return the size of each dynamic axis as a sympy expression, by its input and its number."""
    fed = set(program.graph_signature.user_inputs)
    values = (n.meta["val"] for n in program.graph.nodes if n.op == "placeholder" and n.name in fed)
    traced = (value for value in values if isinstance(value, torch.Tensor))
    return {
        (name, axis): size.node.expr
        for name, tensor in zip(source.tensors, traced, strict=True)
        for axis, size in enumerate(tensor.shape)
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    }


def _to_trace(source: Source, axes: Collection[tuple[str, int]]) -> dict[str, Any]:
    """Return the exporter's arguments for tracing the module, with these axes dynamic."""
    tensors, shapes = dict(source.tensors), torch.export.ShapesCollection()
    for name, axis in axes:
        if tensors[name].shape[axis] == 1:  # PyTorch would take a size of 1 for a constant.
            tensors[name] = torch.cat([tensors[name]] * 2, axis)
    args, kwargs = source.arguments(tensors)
    copies = [leaf for _, leaf in named_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    for name, tensor in zip(tensors, copies, strict=True):
        shapes[tensor] = {axis: torch.export.Dim.DYNAMIC for each, axis in axes if each == name}
    dynamic = shapes.dynamic_shapes(source.module, args, kwargs) if axes else None
    return {"model": source.module, "args": args, "kwargs": kwargs, "dynamic_shapes": dynamic}


def _exporter_arguments(source: Source, axes: Axes) -> dict[str, Any]:
    if not (program := source.program):
        return _to_trace(source, axes)
    if all(size.is_Symbol for size in program.range_constraints):
        return {"model": program}
    # PyTorch cannot convert an archive that has a derived size, such as 2*half, as it is.
    return _to_trace(source, dynamic_sizes(source, program))


def _name_axes(model: onnx.ModelProto, axes: Axes) -> None:
    """Replace PyTorch's symbols, such as s0, by the names that the user gave the axes."""
    inputs = {each.name: each.type.tensor_type.shape.dim for each in model.graph.input}
    symbols: dict[str, str] = {}
    for (name, axis), wanted in axes.items():
        if not (symbol := inputs[name][axis].dim_param):
            message = f"Axis {axis} of {name} is fixed at {inputs[name][axis].dim_value}."
            hint = "An exported program keeps the axes that torch.export.export was given as "
            raise InputError("axis_fixed", message, f"{hint}dynamic_shapes. Or give a factory.")
        if symbol.isidentifier() and symbols.setdefault(symbol, wanted) != wanted:
            message = f"The model needs {symbols[symbol]} and {wanted} to be of one size."
            raise InputError("axes_tied", message, "Give the two axes the same name.")
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        for dim in (each for each in value.type.tensor_type.shape.dim if each.dim_param):
            dim.dim_param = re.sub(
                r"\w+", lambda word: symbols.get(word[0], word[0]), dim.dim_param
            )


def convert(source: Source, outputs: list[str], axes: Axes, opset: int | None, path: Path) -> Any:
    """Write the ONNX model, and return the exported program, which knows the sizes it takes."""
    # Neither this log nor the warnings below say anything about the user's model.
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)
    with (
        as_input_error("export_failed", "PyTorch cannot export the model", _HINT),
        warnings.catch_warnings(action="ignore", category=FutureWarning),
    ):
        names = {"input_names": [*source.tensors], "output_names": outputs}
        written = torch.onnx.export(
            **_exporter_arguments(source, axes), **names, opset_version=opset, verbose=False
        )
        written.save(path)
    model = onnx.load(path, format="protobuf", load_external_data=False)
    if opset and (made := standard_opset(model)) != opset:  # PyTorch only warns.
        message = f"PyTorch cannot write this model in opset {opset}, and fell back to {made}."
        raise InputError("opset_unreachable", message, f"Use --opset {made}.")
    _name_axes(model, axes)
    onnx.save(model, path, format="protobuf")
    return source.program or written.exported_program
