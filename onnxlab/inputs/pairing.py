"""Pairs the inputs and outputs of two versions of a model, and says how their signatures differ.

A new export may rename, reorder or retype them, and a comparison must still feed both versions the
same data and hold the right outputs against each other.
"""

import itertools
import re
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx

from onnxlab.errors import listing
from onnxlab.inputs.overrides import shape_fits
from onnxlab.model.graph import Graph, Node, Value
from onnxlab.model.protos import declared_outputs, signature, text
from onnxlab.schema.signature import Declared, Signature, dims_text

Pairing = list[tuple[Declared, Declared]]
"""One model's inputs or outputs, each with its counterpart in the other model."""
Distance = Callable[[str, str], float]
"""How unlike two inputs or outputs are, given their names in the first model and in the second."""
_Neighbourhood = dict[Hashable, float]
"""The operators and weights near an input or output, by which it is known under another name.
Each counts half as much for every node that lies between."""

_NEIGHBOURHOOD_DEPTH = 32
_CONVERTIBLE = ({"float16", "float32", "float64"}, {"int32", "int64"})
_NUMBERED = re.compile(r"(onnx::\w+_)?\d+")
"""What an exporter calls a value that has no name. Another export may give it to another value."""


def shapes_agree(one: Declared, other: Declared) -> bool:
    """Whether some tensor has both declared shapes."""
    return other.shape is None or shape_fits(one, other.shape)


def can_feed(lead: Declared, other: Declared) -> bool:
    """Whether a value for `lead` can be fed to `other`, at most converted to another width."""
    types = {lead.dtype, other.dtype}
    convertible = lead.kind == "tensor" and any(types <= family for family in _CONVERTIBLE)
    if (lead.kind, lead.key_dtype) != (other.kind, other.key_dtype):
        return False
    return (len(types) == 1 or convertible) and shapes_agree(lead, other)


def _without_names(declared: Declared) -> object:
    """Return what is declared of an input or output, without its name or its free axes' names."""
    sizes = declared.shape and [dim if isinstance(dim, int) else None for dim in declared.shape]
    return declared.kind, declared.dtype, sizes, declared.optional


def _misfit(old: Declared, new: Declared) -> tuple[bool, ...]:
    """Return a key by which the more alike of two pairs sorts first."""
    other_rank = len(old.shape or ()) != len(new.shape or ())
    other_form = _without_names(old) != _without_names(new)
    return not can_feed(old, new), other_form, other_rank, old.dtype != new.dtype


def pair_up(before: Signature, after: Signature, apart: Distance) -> Pairing:
    """Pair by name, and what is left over by type and shape, then by `apart`, and then in order.

    Two that do not fit each other are paired only if both models have the same number.
    """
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


def _marks_of(node: Node, position: int | None) -> Iterator[Hashable]:
    """Yield what identifies a node: its type and, of each weight, the name, shape and contents."""
    yield node.op_type, position
    for value in node.present_inputs():
        if weight := value.stored:
            yield from (value.name, tuple(weight.dims), hash(weight.raw_data))


def _neighbourhood(start: Value, *, downstream: bool) -> _Neighbourhood:
    found: _Neighbourhood = {}
    front, seen = [start], {start}
    for depth in range(_NEIGHBOURHOOD_DEPTH):
        reached: list[tuple[Node, int | None]]
        if downstream:
            reached = [use for value in front for use in value.uses()]
            onward = (value for node, _ in reached for value in node.outputs)
        else:
            reached = [(node, value.index()) for value in front if (node := value.producer())]
            onward = (value for node, _ in reached for value in node.present_inputs())
        for node, position in reached:
            for mark in _marks_of(node, position):
                found.setdefault(mark, 0.5**depth)
        front = [value for value in dict.fromkeys(onward) if value not in seen]
        seen.update(front)
    return found


def _distance(ours: _Neighbourhood, theirs: _Neighbourhood) -> float:
    """Return 0 for the same neighbourhoods, up to 1 for two with nothing in common."""
    both = [(ours.get(each, 0), theirs.get(each, 0)) for each in ours | theirs]
    return 1 - sum(map(min, both)) / sum(map(max, both)) if both else 0


def _graph_distance(
    before: onnx.ModelProto, after: onnx.ModelProto, *, of_inputs: bool
) -> Distance:
    """Return the distance by neighbourhood. The graphs are read only if names leave a choice."""

    @cache
    def values(side: int) -> dict[str, Value]:
        main = Graph((before, after)[side]).main
        return {value.name: value for value in (main.inputs if of_inputs else main.outputs)}

    @cache
    def around(side: int, name: str) -> _Neighbourhood:
        return _neighbourhood(values(side)[text(name)], downstream=of_inputs)

    return lambda old, new: _distance(around(0, old), around(1, new))


def paired_inputs(before: onnx.ModelProto, after: onnx.ModelProto) -> Pairing:
    """Return each input of `before` that `after` still has, with its counterpart there."""
    apart = _graph_distance(before, after, of_inputs=True)
    return pair_up(signature(before), signature(after), apart)


def paired_outputs(
    before: onnx.ModelProto, after: onnx.ModelProto, known: Mapping[str, str] = {}
) -> Pairing:
    """Return each output of `before` that `after` still has, with its counterpart there.

    `known` holds the new names that running both models has shown, which outrank the graphs.
    """
    in_graphs = _graph_distance(before, after, of_inputs=False)

    def apart(old: str, new: str) -> float:
        return -1 if known.get(old) == new else in_graphs(old, new)

    return pair_up(declared_outputs(before), declared_outputs(after), apart)


def pair_for_feeding(lead: onnx.ModelProto, other: onnx.ModelProto) -> Pairing | None:
    """Return the pairing by which `other` can be fed the lead's feeds, or None if there is none."""
    pairs = paired_inputs(lead, other)
    served = {theirs.name for _, theirs in pairs}
    if all(each.name in served or each.optional for each in signature(other)):
        return pairs if all(can_feed(*each) for each in pairs) else None
    return None


def translate(feed: Mapping[str, Any], pairs: Pairing) -> dict[str, Any]:
    """Return a feed for the first model of a pairing in the second's names and types."""
    return {
        theirs.name: np.asarray(value).astype(theirs.dtype) if ours.dtype != theirs.dtype else value
        for ours, theirs in pairs
        if (value := feed.get(ours.name)) is not None
    }


def with_axes_fixed_like(
    model: onnx.ModelProto, pairs: Pairing, given: Collection[str]
) -> onnx.ModelProto:
    """Return a copy of the model in which the axes that its counterpart fixes are fixed too.

    The axes and inputs that are named in `given` stay as they are.
    """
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


def _describe_type(declared: Declared) -> str:
    shape = "of any shape" if declared.shape is None else dims_text(declared.shape)
    tensor = f"{'optional ' * declared.optional}{declared.dtype} {shape}"
    return tensor if declared.kind == "tensor" else f"a {declared.kind} of {tensor}"


def _differences(before: Signature, after: Signature, pairs: Pairing, noun: str) -> Iterator[str]:
    for old, new in pairs:
        if old.name != new.name:
            yield f"{noun} {old.name} is now called {new.name}."
        if _without_names(old) != _without_names(new):
            yield f"{noun} {new.name} was {_describe_type(old)} and is {_describe_type(new)}."
    olds, news = ([two[side].name for two in pairs] for side in (0, 1))
    for each in before:
        if each.name not in olds:
            yield f"{noun} {each.name} ({_describe_type(each)}) is gone."
    for each in after:
        if each.name not in news:
            yield f"{noun} {each.name} ({_describe_type(each)}) is new."
    if news != [each.name for each in after if each.name in news]:
        order = listing((each.name for each in after), 6)
        yield f"The {noun.lower()}s are now in another order: {order}."


def signature_changes(
    before: onnx.ModelProto, after: onnx.ModelProto, known_outputs: Mapping[str, str] = {}
) -> list[str]:
    """Return a sentence for each input or output that was renamed, changed, removed or added."""
    inputs = signature(before), signature(after), paired_inputs(before, after)
    pairs = paired_outputs(before, after, known_outputs)
    outputs = declared_outputs(before), declared_outputs(after), pairs
    return [*_differences(*inputs, "Input"), *_differences(*outputs, "Output")]
