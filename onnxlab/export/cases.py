"""The cases on which an export is checked: the example, and a second size of each dynamic axis."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch

from onnxlab.export import conversion
from onnxlab.export.source import Source, error_text
from onnxlab.probe.values import RawTensor
from onnxlab.schema.document import Notice
from onnxlab.schema.export import SizeCheck


class Case(NamedTuple):
    """One feed, with PyTorch's outputs for it and the record of how onnxruntime's compare."""

    check: SizeCheck
    feed: dict[str, Any]
    expected: dict[str, Any]


def _probe_value(leaf: Any) -> Any:
    """Convert a tensor or a number of PyTorch's to what a probe reads."""
    if not isinstance(leaf, torch.Tensor):
        return np.asarray(leaf)
    tensor = leaf.detach().contiguous()
    if tensor.dtype == torch.bfloat16:
        data = tensor.view(torch.int16).numpy().tobytes()
        return RawTensor(onnx.TensorProto.BFLOAT16, tuple(tensor.shape), data)
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).numpy().copy()


def case_of(
    source: Source, tensors: Mapping[str, Any], axis: str | None = None, size: int | None = None
) -> Case:
    """Run the module on these tensors. `axis` and `size` say how they differ from the example."""
    outputs = conversion.named_outputs(source, source.run(tensors))
    shapes = {name: list(tensor.shape) for name, tensor in tensors.items()}
    feed, expected = ({n: _probe_value(v) for n, v in each.items()} for each in (tensors, outputs))
    return Case(SizeCheck(axis=axis, size=size, shapes=shapes), feed, expected)


def _example_sizes(source: Source, formulas: Mapping[tuple[str, int], Any]) -> dict[Any, int]:
    """Return each symbol's value in the example. An axis is linear in its symbol, as in 2*s0+1."""
    sizes = {}
    for (name, axis), formula in formulas.items():
        if len(formula.free_symbols) == 1:
            (symbol,) = formula.free_symbols
            slope, offset = formula.coeff(symbol), formula.subs(symbol, 0)
            if slope:
                sizes[symbol] = int((source.tensors[name].shape[axis] - offset) / slope)
    return sizes


def _resized(source: Source, sizes: Mapping[tuple[str, int], int]) -> dict[str, Any]:
    """Resize the example by repeating or dropping its values, the only ones known to be valid."""
    tensors = dict(source.tensors)
    for (name, axis), size in sizes.items():
        picks = torch.arange(size) % tensors[name].shape[axis]
        tensors[name] = tensors[name].index_select(axis, picks)
    return tensors


def other_cases(source: Source, program: Any, axes: conversion.Axes) -> Iterator[Case]:
    """Yield a case for each dynamic axis, at another size that PyTorch itself runs at."""
    formulas, groups = conversion.dynamic_sizes(source, program), defaultdict(list)
    known = _example_sizes(source, formulas)
    names = {str(formulas[place]): name for place, name in axes.items() if place in formulas}
    for symbol in known:
        groups[names.get(str(symbol), str(symbol))].append(symbol)
    for name, symbols in groups.items():
        now, why = known[symbols[0]], "The exported program allows no other size."
        ranges = [program.range_constraints[s] for s in symbols if s in program.range_constraints]
        # An odd size shows most faults, so it comes first. PyTorch writes a minimum of 0 as 2.
        for size in dict.fromkeys((now + 1, 2 * now, now - 1, now // 2)):
            if size in (0, now) or any(size > r.upper or 2 < r.lower > size for r in ranges):
                continue
            chosen = known | dict.fromkeys(symbols, size)
            try:
                sizes = {place: int(formula.subs(chosen)) for place, formula in formulas.items()}
                case = case_of(source, _resized(source, sizes), name, size)
                break
            except Exception as error:
                why = f"At {size}: {error_text(error)}"
        else:
            message = f"PyTorch itself ran at no other size of {name} that was tried. {why}"
            hint = "Give axes that must be equal one name, or check with bench's --expected."
            notice = Notice(code="no_second_size", message=message, hint=hint)
            case = Case(SizeCheck(axis=name, error=notice), {}, {})
        yield case
