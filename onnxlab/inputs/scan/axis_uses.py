"""Reads from one operator what an axis of its operand stands for, or how long it must be."""

from dataclasses import dataclass, replace
from typing import Literal

from onnxlab.inputs.scan.constants import integers, weight_shape
from onnxlab.inputs.scan.dataflow import Dataflow, describe
from onnxlab.inputs.scan.operands import (
    CACHES,
    CONVOLUTIONS,
    IMAGE_DECODERS,
    IMAGE_FILE_BYTES,
    INDICES,
    PRODUCTS,
    RECURRENT,
)
from onnxlab.inputs.scan.roles import AxisRole
from onnxlab.inputs.scan.value_uses import indexed_axis
from onnxlab.model.graph import Node, Value

_POOLS = frozenset({"AveragePool", "LpPool", "MaxPool"})
_BY_CHANNEL = frozenset({"BatchNormalization", "InstanceNormalization"})
_MAX_COLOURS = 3


@dataclass(frozen=True)
class AxisPlace:
    """Where an axis of one of the model's inputs lies in a value further down the graph."""

    value: Value
    axis: int
    rank: int
    intact: bool = True
    """Whether the axis is still as long as in the input."""
    folded: bool = False
    """Whether the axis has been merged into the one in front of it."""

    @property
    def from_end(self) -> int:
        return self.axis - self.rank

    def at_rank(self, rank: int) -> "AxisPlace":
        """Return the same place, counted from the end, in a value of another rank.

        Broadcasting adds axes in front, and the trace cannot always see it happen.
        """
        return replace(self, axis=self.from_end + rank, rank=rank)


@dataclass(frozen=True)
class AxisUse:
    """What one node tells about an axis: its role, or one of the facts below."""

    kind: (
        AxisRole
        | Literal[
            "exactly",  # The axis must be `size` long.
            "at_least",  # The axis must be `size` long or longer.
            "joined",  # The axis is concatenated, as the operand at the position `size`.
            "indexed",  # A computed value picks entries along it.
            "cut",  # A computed value slices or splits it, as number `size` of the axes cut.
            "unbatched",  # The model adds a batch axis in front of it.
        ]
    )
    node: Node
    size: int = 0

    @property
    def operator(self) -> str:
        """The node, as a message names it."""
        return describe(self.node)


def _window_use(node: Node, place: AxisPlace, spatial: int, channels: int | None) -> AxisUse | None:
    """Read an axis of a convolution's or a pooling's input, which has `spatial` spatial axes."""
    axis = place.at_rank(spatial + 2).axis
    if axis == 1:
        return AxisUse("exactly", node, channels) if channels else None
    if axis < 1:
        return AxisUse("frames" if place.folded else "batch", node)
    if spatial == 1:
        return AxisUse("audio" if channels == 1 else "sequence", node)
    if spatial == 2:
        return AxisUse("feature_map" if (channels or 0) > _MAX_COLOURS else "image", node)
    return AxisUse("volume", node)


def _convolution_use(flow: Dataflow, node: Node, place: AxisPlace) -> AxisUse | None:
    shape = weight_shape(flow, node.input(CONVOLUTIONS[node.op_type]))
    if not shape or len(shape) < 3:
        return _window_use(
            node, place, len(node.attribute("kernel_shape", ())) or place.rank - 2, None
        )
    channels = (
        shape[0] if node.op_type == "ConvTranspose" else shape[1] * node.attribute("group", 1)
    )
    return _window_use(node, place, len(shape) - 2, channels)


def _product_use(flow: Dataflow, node: Node, position: int, place: AxisPlace) -> AxisUse | None:
    """The inner axis of a matrix product must be as long as that of its weights."""
    left = position == 0
    own_flag, other_flag = ("transA", "transB") if left else ("transB", "transA")
    shape = weight_shape(flow, node.input(PRODUCTS[node.op_type] if left else 0))
    inner = -1 if left != bool(node.attribute(own_flag, 0)) else -2
    if shape and place.from_end == max(inner, -place.rank):
        other = -2 if left != bool(node.attribute(other_flag, 0)) else -1
        return AxisUse("exactly", node, shape[max(other, -len(shape))])
    return None


def _recurrent_use(flow: Dataflow, node: Node, position: int, place: AxisPlace) -> AxisUse | None:
    """Read an axis of the input, the lengths or the initial state of an RNN, GRU or LSTM."""
    time, batch = (1, 0) if node.attribute("layout", 0) else (0, 1)
    axis = place.at_rank(3).axis
    if position == 4 or axis == batch:
        return AxisUse("batch", node)
    if position == 0 and axis == time:
        return AxisUse("sequence", node)
    if shape := weight_shape(flow, node.input(2 if position else 1)):
        return AxisUse("exactly", node, shape[0 if axis == time else -1])
    return None


def _feature_count(node: Node) -> AxisUse | None:
    """Work out how many features a classic model (`ai.onnx.ml`) was fitted to."""
    if ids := node.attribute("nodes_featureids"):
        return AxisUse("at_least", node, max(ids) + 1)
    listed = node.attribute("scale" if node.op_type == "Scaler" else "imputed_value_floats", ())
    width = len(listed) if len(listed) > 1 else 0
    if node.op_type in ("LinearClassifier", "LinearRegressor"):
        width = len(node.attribute("coefficients", ())) // (
            len(node.attribute("intercepts", ())) or 1
        )
    if vectors := node.attribute("n_supports", 0) or sum(node.attribute("vectors_per_class", ())):
        width = len(node.attribute("support_vectors", ())) // vectors
    return AxisUse("exactly", node, width) if width else None


def _index_use(flow: Dataflow, node: Node, place: AxisPlace) -> AxisUse | None:
    """Constant indices set a least length. Computed ones only show that the axis is indexed."""
    if indexed_axis(node) not in (place.axis, place.from_end):
        return None
    picked = integers(flow, node, 1, "indices")
    return AxisUse("at_least", node, max(picked) + 1) if picked else AxisUse("indexed", node)


def _cut_use(flow: Dataflow, node: Node, place: AxisPlace) -> AxisUse | None:
    """Recognize an axis that a Slice or a Split cuts where a computed value says."""
    by, axes = (
        (1, [node.attribute("axis", 0)])
        if node.op_type == "Split"
        else (2, integers(flow, node, 3, "axes"))
    )
    if node.input(by) and integers(flow, node, by) is None:
        for number, axis in enumerate(axes or range(place.rank)):
            if axis in (place.axis, place.from_end):
                return AxisUse("cut", node, number)
    return None


def _is_fixed_grid(flow: Dataflow, value: Value | None) -> bool:
    """Whether a scatter writes into a grid of a fixed size, and not into a computed tensor."""
    made = (node for node in flow.producers(value) if node.op_type == "ConstantOfShape")
    return bool(weight_shape(flow, value)) or any(integers(flow, node, 0) for node in made)


def use_of(flow: Dataflow, node: Node, position: int, place: AxisPlace) -> AxisUse | None:
    """Return what a node tells about the axis at `place` in its operand number `position`."""
    op, last = node.op_type, place.from_end == -1
    if position in CACHES.get((node.domain, op), ()):
        return AxisUse("past", node) if place.from_end == -2 else None
    if op in RECURRENT and position in (0, 4, 5, 6):
        return _recurrent_use(flow, node, position, place)
    if op in PRODUCTS and position in (0, PRODUCTS[op]):
        return _product_use(flow, node, position, place)
    if op == "Concat" and node.attribute("axis") in (place.axis, place.from_end):
        return AxisUse("joined", node, position)
    if op == "NonMaxSuppression" and position < 2:
        if place.axis == 1 + position:
            return AxisUse("boxes", node)
        return AxisUse("exactly", node, 4) if last else AxisUse("batch", node)
    if (op, position) == ("RoiAlign", 1) and place.axis == 0:
        return AxisUse("boxes", node)
    if (op, position, place.axis) == ("ScatterND", 1, 0) and _is_fixed_grid(flow, node.input(0)):
        return AxisUse("points", node) if place.rank > 1 else None
    if position:
        return None
    if op in ("Slice", "Split"):
        return _cut_use(flow, node, place)
    if op in CONVOLUTIONS:
        return _convolution_use(flow, node, place)
    if op in _POOLS:
        return _window_use(node, place, len(node.attribute("kernel_shape", ())), None)
    if op in _BY_CHANNEL and place.axis == 1 and (shape := weight_shape(flow, node.input(1))):
        return AxisUse("exactly", node, shape[0])
    if op == "MatMulNBits" and last:
        return AxisUse("exactly", node, node.attribute("K", 1))
    if op in IMAGE_DECODERS and last:
        return AxisUse("at_least", node, IMAGE_FILE_BYTES)
    if op == "STFT" and place.axis == 1:
        return AxisUse("audio", node)
    if INDICES.get((op, 1)) == 0:
        return _index_use(flow, node, place)
    if op == "Squeeze" and {place.axis, place.from_end} & {
        *(integers(flow, node, 1, "axes") or ())
    }:
        return AxisUse("exactly", node, 1)
    return _feature_count(node) if node.domain == "ai.onnx.ml" and last else None
