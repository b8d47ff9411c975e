"""Makes the survey of a model's inputs: which axes share a size, and what each stands for."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from onnxlab.inputs.axis_trace import MOST_CHANNELS, trace_axis
from onnxlab.inputs.axis_uses import Use
from onnxlab.inputs.constants import weight_shape
from onnxlab.inputs.dataflow import Dataflow
from onnxlab.inputs.graph_scan import COUNT, Axis, Input, InputSurvey, Symbol, steering_values
from onnxlab.inputs.needs import find_needs
from onnxlab.inputs.operands import CONVOLUTIONS, RECURRENT
from onnxlab.inputs.roles import USUAL, AxisRole, role_by_name
from onnxlab.inputs.value_trace import trace_values
from onnxlab.schema.signature import Declared, Signature

_LIKELY_RANKS = (2, 4, 3, 1, 0, 5)
_PLACEHOLDER = re.compile(
    r"dyn(amic)?(_?(dim|axis|size))?|unk(nown)?|any|var(iable)?", re.IGNORECASE
)
_IMAGE_SIZE_KEY = re.compile(r"imgsz|(image|img|input)_?(size|shape)|resolution", re.IGNORECASE)
_LARGEST_STATED_SIDE = 4096


def likely_ranks(flow: Dataflow, name: str) -> list[int]:
    """For an input that declares none."""
    told = []
    for arrival in trace_values(flow, name, 0):
        node = arrival.node
        if not arrival.route.whole or arrival.position:
            continue
        if node.op in CONVOLUTIONS:
            told.append(len(weight_shape(flow, node.operand(CONVOLUTIONS[node.op])) or ()))
        elif window := node.get("kernel_shape"):
            told.append(len(window) + 2)
        elif node.op == "Transpose":
            told.append(len(node.get("perm", ())))
        elif node.op in RECURRENT or node.op == "NonMaxSuppression":
            told.append(3)
    return list(dict.fromkeys([*filter(None, told), *_LIKELY_RANKS]))


def _input(flow: Dataflow, declared: Declared) -> Input:
    name, shape = declared.name, declared.shape or []
    axes = [
        Axis(name, position, dim, tuple(trace_axis(flow, name, position, len(shape))))
        for position, dim in enumerate(shape)
    ]
    return Input(declared, axes, find_needs(flow, declared))


def _is_a_set(axis: Axis, inputs: dict[str, Input]) -> bool:
    """Whether another input picks from it, as a graph's edges pick its nodes."""
    return _is_needed_at(axis.used_as("indexed"), "index", inputs)


def _is_needed_at(uses: list[Use], kind: str, inputs: dict[str, Input]) -> bool:
    needs = (need for owner in inputs.values() for need in owner.needed(kind))
    return bool(uses) and not {use.node for use in uses}.isdisjoint(need.node for need in needs)


def _role_by_layout(axis: Axis, inputs: dict[str, Input]) -> AxisRole | None:
    """None where it could be the batch or a sequence."""
    owner, position = inputs[axis.input], axis.position
    dims = [each.dim for each in owner.axes]
    colours = [isinstance(dim, int) and dim <= MOST_CHANNELS for dim in dims]
    free = sum(each.free for each in owner.axes[1:])
    if len(dims) == 1:
        per_item = owner.needed("length", "last_position") or owner.declared.dtype == "string"
        return "batch" if per_item or owner.named_like("len") else None
    if len(dims) == 3 and owner.declared.dtype == "uint8" and colours[2]:
        return "image"
    if position == 0:
        unbatched = axis.used_as("unbatched") and not free
        return "sequence" if unbatched or _is_a_set(axis, inputs) else "batch"
    if owner.is_float and len(dims) == 2 and role_by_name(owner.name) == "audio":
        return "audio"
    stacked = len(dims) > 2 and isinstance(dims[0], int) and dims[0] > 1
    if position == 1 and stacked and not (free == 2 and 3 in (dims[0], dims[-1])):
        return None  # Caches and states are stacked in front of their batch.
    if len(dims) == 4 and free == 3 and position == 1:
        return "channels"
    if free >= 2 and (len(dims) == 4 or (len(dims) == 3 and dims[0] == 3)):
        return "image"
    return "volume" if len(dims) == 5 and free >= 3 else "sequence"


def _role(axes: list[Axis], inputs: dict[str, Input]) -> AxisRole | None:
    """The graph outranks the name, and the name outranks the axis's position."""
    for axis in axes:
        if _is_needed_at(axis.used_as("cut"), "offsets", inputs):
            return "bagged"
        if (owner := inputs[axis.input]).needed("offsets") and axis is owner.axes[-1]:
            return "bags"
    named = role_by_name(axes[0].dim) if isinstance(axes[0].dim, str) else None
    placed = [_role_by_layout(axis, inputs) for axis in axes]
    told = [use.kind for axis in axes for use in axis.uses]
    role = next((role for kind in told for role in USUAL if role == kind and role != "past"), None)
    if role == "image" and all(len(inputs[axis.input].axes) <= 2 for axis in axes):
        return "audio"  # A waveform, convolved as an image of one row.
    if role:
        return role
    # `n` or `samples` in front is the batch, unless the graph treats it as a set of things.
    if named in ("batch", "audio") and all(axis.position == 0 for axis in axes) and any(placed):
        return named if "batch" in str(axes[0]).lower() else next(filter(None, placed))
    if named == "sequence" and "audio" in placed:
        return "audio"
    if named == "batch" and len(str(axes[0])) == 1 and any(placed):
        named = None
    return named or max(placed, key=lambda role: (role not in (None, "batch"), role is not None))


def _predicts_durations(flow: Dataflow, inputs: dict[str, Input]) -> bool:
    """Whether ids lead to rounded numbers that set how many frames are made."""
    sources = steering_values(flow)
    rounded = (n for n in flow.nodes if n.op in ("Ceil", "Round") and n.outputs[0] in sources)
    sources = flow.upstream((node.operand(0) for node in rounded), by_shape=False)
    return any(name in sources and owner.needed("index") for name, owner in inputs.items())


def _names_any_axis(owner: Input) -> bool:
    """Some exporters give every free axis one name, such as `dynamic`. Only a matrix of numbers,
    such as a graph's adjacency, is likely to be square."""
    first, *rest = [axis.dim for axis in owner.axes] or [None]
    if not isinstance(first, str) or first not in rest:
        return False
    return len(rest) > 1 or bool(owner.needed("index") or _PLACEHOLDER.fullmatch(first))


def _with_stated_sides(flow: Dataflow, symbols: list[Symbol]) -> list[Symbol]:
    """Exporters such as Ultralytics note the height and width that a model was trained at."""
    notes = (each for each in flow.model.metadata_props if _IMAGE_SIZE_KEY.fullmatch(each.key))
    numbers = [int(each) for note in notes for each in re.findall(r"\d{1,9}", note.value)]
    sides = [each for each in numbers if MOST_CHANNELS < each <= _LARGEST_STATED_SIDE][-2:]
    images = [each for each in symbols if each.role == "image"][:2]
    if len(images) == 1 and len(set(sides)) > 1:
        return symbols  # It does not say which side is the free one.
    stated = dict(zip(images, sides * 2, strict=False))
    return [replace(each, stated=stated[each]) if each in stated else each for each in symbols]


def _symbols(flow: Dataflow, inputs: dict[str, Input], *, tied: bool) -> Iterator[Symbol]:
    groups: dict[object, list[Axis]] = defaultdict(list)
    meaningless = {owner.axes[0].dim for owner in inputs.values() if _names_any_axis(owner)}
    for owner in inputs.values():
        if owner.declared.kind == "sequence":
            yield Symbol((Axis(owner.name, COUNT, None),), "count")
        for axis in (axis for axis in owner.axes if axis.free):
            shared = tied and axis.dim is not None and axis.dim not in meaningless
            groups[axis.dim if shared else axis].append(axis)
    roles = [_role(axes, inputs) for axes in groups.values()]
    has_batch = "batch" in roles
    speaks = _predicts_durations(flow, inputs)
    for axes, role in zip(groups.values(), roles, strict=True):
        if role is None:
            batched = has_batch and not any(_is_a_set(axis, inputs) for axis in axes)
            role = "batch" if batched else "sequence"
        role = "speech" if speaks and role == "sequence" else role
        exact = [use for axis in axes for use in axis.used_as("exactly")]
        least = [use for axis in axes for use in axis.used_as("at_least")]
        widest = max(least, key=lambda use: use.size, default=None)
        if exact:
            yield Symbol(tuple(axes), "features", exact[0])
        elif widest and (widest.node.domain == "ai.onnx.ml" or widest.size > USUAL[role].sizes[0]):
            yield Symbol(tuple(axes), "features", widest)
        else:
            yield Symbol(tuple(axes), role)


def survey(
    flow: Dataflow, signature: Signature, ranks: dict[str, int], *, tied: bool = True
) -> InputSurvey:
    """`ranks` has one for each input that declares none. With `tied`, axes of one name share
    a size."""
    ranked = [replace(d, shape=[None] * ranks[d.name]) if d.shape is None else d for d in signature]
    inputs = {declared.name: _input(flow, declared) for declared in ranked}
    symbols = list(_symbols(flow, inputs, tied=tied))
    return InputSurvey(flow, inputs, _with_stated_sides(flow, symbols))
