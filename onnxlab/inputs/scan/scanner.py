"""Scans a graph for what it says about its inputs: which axes share a size, and their roles."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from onnxlab.inputs.scan.axis_trace import MAX_CHANNELS, trace_axis
from onnxlab.inputs.scan.axis_uses import AxisUse
from onnxlab.inputs.scan.constants import weight_shape
from onnxlab.inputs.scan.dataflow import Dataflow
from onnxlab.inputs.scan.graph_scan import (
    SEQUENCE_LENGTH,
    Axis,
    GraphScan,
    ScannedInput,
    SizeSymbol,
    work_operands,
)
from onnxlab.inputs.scan.operands import CONVOLUTIONS, RECURRENT
from onnxlab.inputs.scan.roles import USUAL_SIZES, AxisRole, role_by_name
from onnxlab.inputs.scan.value_trace import trace_values
from onnxlab.inputs.scan.value_uses import find_value_uses
from onnxlab.schema.signature import Declared, Signature

_LIKELY_RANKS = (2, 4, 3, 1, 0, 5)
_PLACEHOLDER = re.compile(
    r"dyn(amic)?(_?(dim|axis|size))?|unk(nown)?|any|var(iable)?", re.IGNORECASE
)
_IMAGE_SIZE_KEY = re.compile(r"imgsz|(image|img|input)_?(size|shape)|resolution", re.IGNORECASE)
_LARGEST_STATED_SIDE = 4096


def likely_ranks(flow: Dataflow, name: str) -> list[int]:
    """Return the ranks to try for an input that declares none, the likeliest first."""
    from_graph = []
    for arrival in trace_values(flow, name, 0):
        node = arrival.node
        if not arrival.transform.keeps_last_axis or arrival.position:
            continue
        if node.op_type in CONVOLUTIONS:
            from_graph.append(len(weight_shape(flow, node.input(CONVOLUTIONS[node.op_type])) or ()))
        elif window := node.attribute("kernel_shape"):
            from_graph.append(len(window) + 2)
        elif node.op_type == "Transpose":
            from_graph.append(len(node.attribute("perm", ())))
        elif node.op_type in RECURRENT or node.op_type == "NonMaxSuppression":
            from_graph.append(3)
    return list(dict.fromkeys([*filter(None, from_graph), *_LIKELY_RANKS]))


def _scan_input(flow: Dataflow, declared: Declared) -> ScannedInput:
    name, shape = declared.name, declared.shape or []
    value = flow.inputs[name]
    axes = [
        Axis(name, position, dim, tuple(trace_axis(flow, value, position, len(shape))))
        for position, dim in enumerate(shape)
    ]
    return ScannedInput(declared, axes, find_value_uses(flow, declared))


def _is_a_set(axis: Axis, inputs: dict[str, ScannedInput]) -> bool:
    """Whether another input picks entries along the axis, as a graph's edges pick its nodes."""
    return _meets_values_used_as(axis.used_as("indexed"), "index", inputs)


def _meets_values_used_as(
    axis_uses: list[AxisUse], kind: str, inputs: dict[str, ScannedInput]
) -> bool:
    """Whether some input's values are used as `kind` at the node of one of these uses."""
    uses = (use for input_ in inputs.values() for use in input_.used_as(kind))
    return bool(axis_uses) and not {axis_use.node for axis_use in axis_uses}.isdisjoint(
        use.node for use in uses
    )


def _role_by_layout(axis: Axis, inputs: dict[str, ScannedInput]) -> AxisRole | None:
    """Guess a role from the axis's position in its shape. None for a batch or a sequence alike."""
    input_, position = inputs[axis.input], axis.position
    dims = [each.dim for each in input_.axes]
    colours = [isinstance(dim, int) and dim <= MAX_CHANNELS for dim in dims]
    free = sum(each.free for each in input_.axes[1:])
    if len(dims) == 1:
        per_item = input_.used_as("length", "last_position") or input_.declared.dtype == "string"
        return "batch" if per_item or input_.named_like("len") else None
    if len(dims) == 3 and input_.declared.dtype == "uint8" and colours[2]:
        return "image"
    if position == 0:
        unbatched = axis.used_as("unbatched") and not free
        return "sequence" if unbatched or _is_a_set(axis, inputs) else "batch"
    if input_.is_float and len(dims) == 2 and role_by_name(input_.name) == "audio":
        return "audio"
    stacked = len(dims) > 2 and isinstance(dims[0], int) and dims[0] > 1
    if position == 1 and stacked and not (free == 2 and 3 in (dims[0], dims[-1])):
        return None  # Caches and states are stacked in front of their batch.
    if len(dims) == 4 and free == 3 and position == 1:
        return "channels"
    if free >= 2 and (len(dims) == 4 or (len(dims) == 3 and dims[0] == 3)):
        return "image"
    return "volume" if len(dims) == 5 and free >= 3 else "sequence"


def _role(axes: list[Axis], inputs: dict[str, ScannedInput]) -> AxisRole | None:
    """Choose the role of axes that share a size. None if it could be the batch or a sequence.

    The graph outranks the axes' name, and the name outranks their position.
    """
    for axis in axes:
        if _meets_values_used_as(axis.used_as("cut"), "offsets", inputs):
            return "bagged"
        if (input_ := inputs[axis.input]).used_as("offsets") and axis is input_.axes[-1]:
            return "bags"
    from_name = role_by_name(axes[0].dim) if isinstance(axes[0].dim, str) else None
    from_layout = [_role_by_layout(axis, inputs) for axis in axes]
    from_graph = [use.kind for axis in axes for use in axis.uses]
    role = next(
        (role for kind in from_graph for role in USUAL_SIZES if role == kind and role != "past"),
        None,
    )
    if role == "image" and all(len(inputs[axis.input].axes) <= 2 for axis in axes):
        return "audio"  # A waveform, convolved as an image of one row.
    if role:
        return role
    # `n` or `samples` in front is the batch, unless the graph treats it as a set of things.
    if (
        from_name in ("batch", "audio")
        and all(axis.position == 0 for axis in axes)
        and any(from_layout)
    ):
        return from_name if "batch" in str(axes[0]).lower() else next(filter(None, from_layout))
    if from_name == "sequence" and "audio" in from_layout:
        return "audio"
    if from_name == "batch" and len(str(axes[0])) == 1 and any(from_layout):
        from_name = None
    return from_name or max(
        from_layout, key=lambda role: (role not in (None, "batch"), role is not None)
    )


def _predicts_durations(flow: Dataflow, inputs: dict[str, ScannedInput]) -> bool:
    """Whether ids lead to rounded numbers that set how many frames are made."""
    sources = flow.upstream(work_operands(flow), by_shape=False)
    rounded = (n for n in flow.nodes if n.op_type in ("Ceil", "Round") and n.outputs[0] in sources)
    behind = flow.inputs_behind((node.input(0) for node in rounded), by_shape=False)
    return any(name in behind and input_.used_as("index") for name, input_ in inputs.items())


def _has_one_name_for_all_axes(input_: ScannedInput) -> bool:
    """Whether the exporter gave all free axes one name, such as `dynamic`, which ties nothing.

    Only a matrix of numbers, such as a graph's adjacency, is likely to be square.
    """
    first, *rest = [axis.dim for axis in input_.axes] or [None]
    if not isinstance(first, str) or first not in rest:
        return False
    return len(rest) > 1 or bool(input_.used_as("index") or _PLACEHOLDER.fullmatch(first))


def _with_stated_sides(flow: Dataflow, symbols: list[SizeSymbol]) -> list[SizeSymbol]:
    """Take the image size from the metadata, where exporters such as Ultralytics note it."""
    notes = (
        each for each in flow.graph.model.metadata_props if _IMAGE_SIZE_KEY.fullmatch(each.key)
    )
    numbers = [int(each) for note in notes for each in re.findall(r"\d{1,9}", note.value)]
    sides = [each for each in numbers if MAX_CHANNELS < each <= _LARGEST_STATED_SIDE][-2:]
    images = [each for each in symbols if each.role == "image"][:2]
    if len(images) == 1 and len(set(sides)) > 1:
        return symbols  # The metadata does not say which side is the free one.
    stated = dict(zip(images, sides * 2, strict=False))
    return [replace(each, stated=stated[each]) if each in stated else each for each in symbols]


def _symbols(
    flow: Dataflow, inputs: dict[str, ScannedInput], *, tied: bool
) -> Iterator[SizeSymbol]:
    """Group the free axes that share a size, and give each group its role."""
    groups: dict[object, list[Axis]] = defaultdict(list)
    meaningless = {
        input_.axes[0].dim for input_ in inputs.values() if _has_one_name_for_all_axes(input_)
    }
    for input_ in inputs.values():
        if input_.declared.kind == "sequence":
            yield SizeSymbol((Axis(input_.name, SEQUENCE_LENGTH, None),), "count")
        for axis in (axis for axis in input_.axes if axis.free):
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
            yield SizeSymbol(tuple(axes), "features", exact[0])
        elif widest and (
            widest.node.domain == "ai.onnx.ml" or widest.size > USUAL_SIZES[role].sizes[0]
        ):
            yield SizeSymbol(tuple(axes), "features", widest)
        else:
            yield SizeSymbol(tuple(axes), role)


def scan_graph(
    flow: Dataflow, signature: Signature, ranks: dict[str, int], *, tied: bool = True
) -> GraphScan:
    """Scan the graph from each of its inputs.

    `ranks` has a rank for each input that declares none. With `tied`, axes of one name share a
    size.
    """
    ranked = [replace(d, shape=[None] * ranks[d.name]) if d.shape is None else d for d in signature]
    inputs = {declared.name: _scan_input(flow, declared) for declared in ranked}
    symbols = list(_symbols(flow, inputs, tied=tied))
    return GraphScan(flow, inputs, _with_stated_sides(flow, symbols))
