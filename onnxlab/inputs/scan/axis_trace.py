"""Follows one axis of an input down the graph, until operators tell what it is."""

from collections import deque
from dataclasses import replace

from onnxlab.inputs.scan.axis_uses import AxisPlace, AxisUse, use_of
from onnxlab.inputs.scan.constants import integers, weight_shape
from onnxlab.inputs.scan.dataflow import LINK, Dataflow
from onnxlab.inputs.scan.operands import CONVOLUTIONS, PRODUCTS, op_set
from onnxlab.model.graph import Node, Value

MAX_CHANNELS = 4
"""The most channels that a picture has."""
_MAX_PLACES = 300
_BROADCASTING = op_set(
    "Add And BiasGelu Div Equal Greater GreaterOrEqual LayerNormalization Less LessOrEqual Max "
    "Mean Min Mod Mul Or Pow PRelu RMSNormalization SimplifiedLayerNormalization Sub Sum Where "
    "Xor"
)
_SAME_SHAPE = op_set(
    f"{LINK} Abs AveragePool BatchNormalization Cast CastLike Ceil Clip Cos CumSum "
    "DequantizeLinear Dropout DynamicQuantizeLinear Elu Erf Exp FastGelu Floor Gelu HardSigmoid "
    "HardSwish Identity Imputer InstanceNormalization LeakyRelu Log LogSoftmax LpNormalization "
    "MatMulNBits MaxPool Neg Normalizer Not OptionalGetElement QuantizeLinear Reciprocal Relu "
    "Round Scaler Sigmoid Sin Softmax Softplus Sqrt Tanh"
)
_SAME_RANK = frozenset({"Expand", "Pad", "Resize", "Tile", "Upsample"})
_ABOUT_LENGTH = ("exactly", "at_least", "joined", "indexed", "cut", "past")
"""The kinds of use that hold for the input only while the axis has kept its length."""


def _without(place: AxisPlace, axes: list[int]) -> AxisPlace | None:
    """Return the place once these axes are removed, or None if it is one of them."""
    gone = {axis % place.rank for axis in axes}
    if place.axis in gone:
        return None
    axis = place.axis - sum(each < place.axis for each in gone)
    return replace(place, axis=axis, rank=place.rank - len(gone))


def _stacks_images(flow: Dataflow, node: Node, rank: int) -> bool:
    """Whether a Reshape merges the front axes, and leaves channels, height and width."""
    if target := integers(flow, node, 1, "shape"):
        return rank > len(target) == 4 and min(target[1:]) > 0 and target[1] <= MAX_CHANNELS
    parts = (each for each in flow.producers(node.input(1)) if each.op_type == "Concat")
    users = (each for each, _ in flow.uses(node.outputs[0]) if each.op_type in CONVOLUTIONS)
    kernels = (weight_shape(flow, each.input(CONVOLUTIONS[each.op_type])) or [] for each in users)
    pictures = any(len(kernel) == 4 and kernel[1] <= MAX_CHANNELS for kernel in kernels)
    return rank == 5 and (pictures or any(len(each.inputs) == 4 for each in parts))


def _reshaped(flow: Dataflow, node: Node, place: AxisPlace) -> AxisPlace | None:
    """Follow an axis through a Reshape, where it is clear which axis it becomes."""
    if _stacks_images(flow, node, place.rank):
        if place.from_end >= -3:
            return replace(place.at_rank(4), intact=False)
        return AxisPlace(place.value, 0, 4, intact=False, folded=place.axis > 0)
    target = integers(flow, node, 1, "shape") or []
    if target[place.axis : place.axis + 1] == [0]:
        return replace(place, rank=len(target))
    if place.from_end != -1:
        return None
    if target.count(-1) == 1 and set(target) <= {-1, 1}:
        return AxisPlace(
            place.value, target.index(-1), len(target), place.intact and place.rank == 1
        )
    return replace(place.at_rank(len(target) or place.rank), intact=False)


def _gathered(flow: Dataflow, node: Node, position: int, place: AxisPlace) -> AxisPlace | None:
    """Follow an axis of a Gather's data or of its indices."""
    other, along = weight_shape(flow, node.input(1 - position)), node.attribute("axis", 0)
    if position:
        return replace(place, rank=place.rank + len(other) - 1) if other and not along else None
    if other is None or along in (place.axis, place.from_end):
        return None
    return _without(place, [along]) if not other else place if len(other) == 1 else None


def _place_after(flow: Dataflow, node: Node, position: int, place: AxisPlace) -> AxisPlace | None:
    """Return the axis's place in the node's output, or None if it is lost there."""
    op, named = node.op_type, (place.axis, place.from_end)
    if op in _BROADCASTING:
        ranks = (len(weight_shape(flow, operand) or ()) for operand in node.inputs)
        return place.at_rank(max(place.rank, *ranks))
    if op in ("Concat", "Split"):
        return replace(place, intact=False) if node.attribute("axis", 0) in named else place
    if op == "Gather":
        return _gathered(flow, node, position, place)
    if position:
        return None
    if op in _SAME_SHAPE:
        return place
    if op in PRODUCTS:
        return None if place.from_end == -1 else place
    if op in _SAME_RANK:
        return replace(place, intact=False)
    if op == "Slice":
        cut = integers(flow, node, 3, "axes")
        return place if cut and not {*cut} & {*named} else replace(place, intact=False)
    if op == "Reshape":
        return _reshaped(flow, node, place)
    if op == "Transpose":
        order = node.attribute("perm") or [*range(place.rank)][::-1]
        place = place.at_rank(len(order))
        return replace(place, axis=order.index(place.axis)) if place.axis in order else None
    axes = integers(flow, node, 1, "axes")
    if op == "Unsqueeze" and axes:
        rank = place.rank + len(axes)
        kept = [axis for axis in range(rank) if axis not in axes and axis - rank not in axes]
        return replace(place, axis=kept[place.axis], rank=rank)
    if axes and (op == "Squeeze" or op.startswith("Reduce")):
        rest = _without(place, axes)
        return place if rest and op != "Squeeze" and node.attribute("keepdims", 1) else rest
    return None


def _broadcast_use(flow: Dataflow, node: Node, place: AxisPlace) -> AxisUse | None:
    """A weight that is longer than 1 along the axis fixes its length."""
    for operand in node.inputs if node.op_type in _BROADCASTING else ():
        shape = weight_shape(flow, operand) or []
        if len(shape) >= -place.from_end and shape[place.from_end] > 1:
            return AxisUse("exactly", node, shape[place.from_end])
    return None


def trace_axis(flow: Dataflow, value: Value, axis: int, rank: int) -> list[AxisUse]:
    """Return what the operators after `value` tell about one of its axes, the nearest first."""
    seen: set[Value] = set()
    uses, waiting = [], deque([AxisPlace(value, axis, rank)])
    while waiting and len(seen) < _MAX_PLACES:
        if (place := waiting.popleft()).value in seen or not 0 <= place.axis < place.rank:
            continue
        seen.add(place.value)
        for node, position in flow.uses(place.value):
            use = use_of(flow, node, position, place) or _broadcast_use(flow, node, place)
            if use and (place.intact or use.kind not in _ABOUT_LENGTH):
                uses.append(use)
            if use and use.kind not in ("joined", "exactly", "cut"):
                continue
            if after := _place_after(flow, node, position, place):
                if node.op_type == "Unsqueeze" and axis == 0 and place.axis == 0 < after.axis:
                    uses.append(AxisUse("unbatched", node))
                outputs = node.outputs if node.op_type == "Split" else node.outputs[:1]
                waiting += [replace(after, value=output) for output in outputs]
    return uses
