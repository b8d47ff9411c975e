"""Which of one model's inputs and outputs stand for another's, and how two signatures differ."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx

from onnxlab.errors import listing
from onnxlab.inputs.surroundings import Features, Surroundings, distance
from onnxlab.model.graph import declared_outputs, signature
from onnxlab.schema.signature import Declared, Signature, dims_text

Pairing = list[tuple[Declared, Declared]]
"""One model's inputs or outputs, each with its counterpart in the other model."""
Distance = Callable[[str, str], float]
"""How unlike two inputs or outputs are, given their names in the first model and in the second."""

_CONVERTIBLE = ({"float16", "float32", "float64"}, {"int32", "int64"})
_NUMBERED = re.compile(r"(onnx::\w+_)?\d+")
"""What an exporter calls a value that has no name. Another export may give it to another value."""


def shapes_agree(one: Declared, other: Declared) -> bool:
    """Whether some tensor has both declared shapes."""
    if one.shape is None or other.shape is None:
        return True
    return len(one.shape) == len(other.shape) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int))
        for a, b in zip(one.shape, other.shape, strict=True)
    )


def can_feed(lead: Declared, other: Declared) -> bool:
    types = {lead.dtype, other.dtype}
    convertible = lead.kind == "tensor" and any(types <= family for family in _CONVERTIBLE)
    if (lead.kind, lead.key_dtype) != (other.kind, other.key_dtype):
        return False
    return (len(types) == 1 or convertible) and shapes_agree(lead, other)


def _essence(declared: Declared) -> object:
    """Without the names of free axes."""
    sizes = declared.shape and [dim if isinstance(dim, int) else None for dim in declared.shape]
    return declared.kind, declared.dtype, sizes, declared.optional


def _misfit(old: Declared, new: Declared) -> tuple[bool, ...]:
    other_rank = len(old.shape or ()) != len(new.shape or ())
    other_form = _essence(old) != _essence(new)
    return not can_feed(old, new), other_form, other_rank, old.dtype != new.dtype


def pair_up(before: Signature, after: Signature, apart: Distance) -> Pairing:
    """Pair by name; those left over by type and shape, then the nearest, then in their order.
    Two that do not fit each other are paired only if both models have as many left."""
    olds, news = ({each.name: each for each in side} for side in (before, after))
    renaming = olds.keys() - news.keys() and news.keys() - olds.keys()
    kept = (name for name in olds if name in news and not (renaming and _NUMBERED.fullmatch(name)))
    found = {name: name for name in kept}
    left = [[each for each in side if each.name not in found] for side in (before, after)]
    choices = list(itertools.product(*left))
    if choices[1:]:
        choices.sort(key=lambda two: (_misfit(*two), apart(two[0].name, two[1].name)))
    for old, new in choices:
        free = old.name not in found and new.name not in found.values()
        if free and (len(olds) == len(news) or can_feed(old, new)):
            found[old.name] = new.name
    return [(old, news[found[name]]) for name, old in olds.items() if name in found]


def _in_the_graphs(before: onnx.ModelProto, after: onnx.ModelProto, *, of_inputs: bool) -> Distance:
    """The graphs are read only if names leave a choice."""

    @cache
    def graph(side: int) -> Surroundings:
        return Surroundings((before, after)[side], of_inputs=of_inputs)

    @cache
    def features(side: int, name: str) -> Features:
        return graph(side).features(name)

    return lambda old, new: distance(features(0, old), features(1, new))


def paired_inputs(before: onnx.ModelProto, after: onnx.ModelProto) -> Pairing:
    apart = _in_the_graphs(before, after, of_inputs=True)
    return pair_up(signature(before), signature(after), apart)


def paired_outputs(
    before: onnx.ModelProto, after: onnx.ModelProto, known: Mapping[str, str] = {}
) -> Pairing:
    """`known` holds the new names that running both models has shown, which beat the graphs."""
    in_graphs = _in_the_graphs(before, after, of_inputs=False)

    def apart(old: str, new: str) -> float:
        return -1 if known.get(old) == new else in_graphs(old, new)

    return pair_up(declared_outputs(before), declared_outputs(after), apart)


def pair(lead: onnx.ModelProto, other: onnx.ModelProto) -> Pairing | None:
    """Each of the lead's inputs that the other model takes, with the other's. None if no feed for
    the lead can serve the other too."""
    pairs = paired_inputs(lead, other)
    served = {theirs.name for _, theirs in pairs}
    if all(each.name in served or each.optional for each in signature(other)):
        return pairs if all(can_feed(*each) for each in pairs) else None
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
    tensor = f"{'optional ' * declared.optional}{declared.dtype} {shape}"
    return tensor if declared.kind == "tensor" else f"a {declared.kind} of {tensor}"


def _differences(before: Signature, after: Signature, pairs: Pairing, noun: str) -> Iterator[str]:
    for old, new in pairs:
        if old.name != new.name:
            yield f"{noun} {old.name} is now called {new.name}."
        if _essence(old) != _essence(new):
            yield f"{noun} {new.name} was {_form(old)} and is {_form(new)}."
    olds, news = ([two[side].name for two in pairs] for side in (0, 1))
    for each in before:
        if each.name not in olds:
            yield f"{noun} {each.name} ({_form(each)}) is gone."
    for each in after:
        if each.name not in news:
            yield f"{noun} {each.name} ({_form(each)}) is new."
    if news != [each.name for each in after if each.name in news]:
        order = listing((each.name for each in after), 6)
        yield f"The {noun.lower()}s are now in another order: {order}."


def signature_changes(
    before: onnx.ModelProto, after: onnx.ModelProto, known_outputs: Mapping[str, str] = {}
) -> list[str]:
    inputs = signature(before), signature(after), paired_inputs(before, after)
    pairs = paired_outputs(before, after, known_outputs)
    outputs = declared_outputs(before), declared_outputs(after), pairs
    return [*_differences(*inputs, "Input"), *_differences(*outputs, "Output")]
