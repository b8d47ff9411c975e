"""Which of one model's inputs can stand for another's, and how two signatures differ."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from onnxlab.model.signature import Declared, Signature, dims_text

Pairing = list[tuple[Declared, Declared]]
"""Each of the lead's inputs that the other model takes, with the other's."""

_CONVERTIBLE = ({"float16", "float32", "float64"}, {"int32", "int64"})


def _by_name_or_place(lead: Signature, other: Signature) -> Pairing:
    """Exporters number what has no name, so those that are left over go by their order."""
    named = {each.name: each for each in lead}
    pairs = [(named.pop(each.name), each) for each in other if each.name in named]
    rest = [each for each in other if all(each is not paired for _, paired in pairs)]
    return (
        pairs + list(zip(named.values(), rest, strict=True)) if len(rest) == len(named) else pairs
    )


def _can_feed(lead: Declared, other: Declared) -> bool:
    types = {lead.dtype, other.dtype}
    convertible = lead.kind == "tensor" and any(types <= family for family in _CONVERTIBLE)
    if (lead.kind, lead.key_dtype) != (other.kind, other.key_dtype):
        return False
    if len(types) > 1 and not convertible:
        return False
    if lead.shape is None or other.shape is None:
        return True
    return len(lead.shape) == len(other.shape) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int))
        for a, b in zip(lead.shape, other.shape, strict=True)
    )


def pair(lead: Signature, other: Signature) -> Pairing | None:
    """None if no feed for the lead can serve the other too."""
    pairs = _by_name_or_place(lead, other)
    served = {theirs.name for _, theirs in pairs}
    if all(each.name in served or each.optional for each in other):
        return pairs if all(_can_feed(*each) for each in pairs) else None
    return None


def translate(feed: Mapping[str, Any], pairs: Pairing) -> dict[str, Any]:
    """The lead's feed, in the other's names and types."""
    return {
        theirs.name: np.asarray(value).astype(theirs.dtype) if ours.dtype != theirs.dtype else value
        for ours, theirs in pairs
        if (value := feed.get(ours.name)) is not None
    }


def narrowed(model: onnx.ModelProto, pairs: Pairing, given: Collection[str]) -> onnx.ModelProto:
    """A copy in which the axes that the other model fixes are fixed too, save for the axes and
    inputs whose sizes were `given`."""
    sizes: dict[object, int] = {
        ours if isinstance(ours, str) else (lead.name, axis): theirs
        for lead, other in pairs
        if lead.kind == "tensor" and lead.name not in given
        for axis, (ours, theirs) in enumerate(
            zip(lead.shape or [], other.shape or [], strict=False)
        )
        if isinstance(theirs, int) and not isinstance(ours, int) and ours not in given
    }
    if not sizes:
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for value in (each for each in copy.graph.input if each.name not in given):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if (size := sizes.get(dim.dim_param, sizes.get((value.name, axis)))) is not None:
                dim.dim_value = size
    return copy


def _form(declared: Declared) -> str:
    shape = "of any shape" if declared.shape is None else dims_text(declared.shape)
    tensor = f"{declared.dtype} {shape}"
    return tensor if declared.kind == "tensor" else f"a {declared.kind} of {tensor}"


def _essence(declared: Declared) -> object:
    """Without the names of free axes."""
    sizes = declared.shape and [dim if isinstance(dim, int) else None for dim in declared.shape]
    return declared.kind, declared.dtype, sizes


def differences(before: Signature, after: Signature, noun: str) -> Iterator[str]:
    """`noun` is `Input` or `Output`."""
    pairs = _by_name_or_place(before, after)
    for old, new in pairs:
        if old.name != new.name:
            yield f"{noun} {old.name} is now called {new.name}."
        if _essence(old) != _essence(new):
            yield f"{noun} {new.name} was {_form(old)} and is {_form(new)}."
    for each in before:
        if all(each is not old for old, _ in pairs):
            yield f"{noun} {each.name} ({_form(each)}) is gone."
    for each in after:
        if all(each is not new for _, new in pairs):
            yield f"{noun} {each.name} ({_form(each)}) is new."
