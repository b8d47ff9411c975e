"""What an operator says of one axis of its operand: what it stands for, or how long it must be."""

from dataclasses import dataclass, replace
from typing import Literal

from onnxlab.inputs.constants import integers, weight_shape
from onnxlab.inputs.dataflow import Dataflow, Node
from onnxlab.inputs.needs import indexed_axis
from onnxlab.inputs.operands import (
    CACHES,
    CONVOLUTIONS,
    IMAGE_DECODERS,
    IMAGE_FILE_BYTES,
    PRODUCTS,
    RECURRENT,
    TABLES,
)
from onnxlab.inputs.roles import AxisRole

_POOLS = frozenset({"AveragePool", "LpPool", "MaxPool"})
_BY_CHANNEL = frozenset({"BatchNormalization", "InstanceNormalization"})
_MOST_COLOURS = 3


@dataclass(frozen=True)
class Place:
    """Where an input's axis lies in some value."""

    value: str
    axis: int
    rank: int
    intact: bool = True
    """Its length is still the input's."""
    folded: bool = False
    """It has been merged into the axis in front of it."""

    @property
    def from_end(self) -> int:
        return self.axis - self.rank

    def at_rank(self, rank: int) -> "Place":
        """Broadcasting adds axes in front, and the trace cannot always see it happen."""
        return replace(self, axis=self.from_end + rank, rank=rank)


@dataclass(frozen=True)
class Use:
    kind: AxisRole | Literal["exactly", "at_least", "joined", "indexed", "cut", "unbatched"]
    node: Node
    size: int = 0


def _windowed(node: Node, place: Place, spatial: int, channels: int | None) -> Use | None:
    axis = place.at_rank(spatial + 2).axis
    if axis == 1:
        return Use("exactly", node, channels) if channels else None
    if axis < 1:
        return Use("frames" if place.folded else "batch", node)
    if spatial == 1:
        return Use("audio" if channels == 1 else "sequence", node)
    if spatial == 2:
        return Use("feature_map" if (channels or 0) > _MOST_COLOURS else "image", node)
    return Use("volume", node)


def _convolved(flow: Dataflow, node: Node, place: Place) -> Use | None:
    shape = weight_shape(flow, node.operand(CONVOLUTIONS[node.op]))
    if not shape or len(shape) < 3:
        return _windowed(node, place, len(node.get("kernel_shape", ())) or place.rank - 2, None)
    channels = shape[0] if node.op == "ConvTranspose" else shape[1] * node.get("group", 1)
    return _windowed(node, place, len(shape) - 2, channels)


def _multiplied(flow: Dataflow, node: Node, position: int, place: Place) -> Use | None:
    left = position == 0
    mine, theirs = ("transA", "transB") if left else ("transB", "transA")
    shape = weight_shape(flow, node.operand(PRODUCTS[node.op] if left else 0))
    inner = -1 if left != bool(node.get(mine, 0)) else -2
    if shape and place.from_end == max(inner, -place.rank):
        other = -2 if left != bool(node.get(theirs, 0)) else -1
        return Use("exactly", node, shape[max(other, -len(shape))])
    return None


def _recurrent(flow: Dataflow, node: Node, position: int, place: Place) -> Use | None:
    time, batch = (1, 0) if node.get("layout", 0) else (0, 1)
    axis = place.at_rank(3).axis
    if position == 4 or axis == batch:
        return Use("batch", node)
    if position == 0 and axis == time:
        return Use("sequence", node)
    if shape := weight_shape(flow, node.operand(2 if position else 1)):
        return Use("exactly", node, shape[0 if axis == time else -1])
    return None


def _features(node: Node) -> Use | None:
    """The width of the table that a classic model was fitted to."""
    if ids := node.get("nodes_featureids"):
        return Use("at_least", node, max(ids) + 1)
    listed = node.get("scale" if node.op == "Scaler" else "imputed_value_floats", ())
    width = len(listed) if len(listed) > 1 else 0
    if node.op in ("LinearClassifier", "LinearRegressor"):
        width = len(node.get("coefficients", ())) // (len(node.get("intercepts", ())) or 1)
    if vectors := node.get("n_supports", 0) or sum(node.get("vectors_per_class", ())):
        width = len(node.get("support_vectors", ())) // vectors
    return Use("exactly", node, width) if width else None


def _indexed(flow: Dataflow, node: Node, place: Place) -> Use | None:
    if indexed_axis(node) not in (place.axis, place.from_end):
        return None
    picked = integers(flow, node, 1, "indices")
    return Use("at_least", node, max(picked) + 1) if picked else Use("indexed", node)


def _cut(flow: Dataflow, node: Node, place: Place) -> Use | None:
    """Where another value says how to cut the axis. The size is its number among those cut."""
    by, axes = (
        (1, [node.get("axis", 0)]) if node.op == "Split" else (2, integers(flow, node, 3, "axes"))
    )
    if node.operand(by) and integers(flow, node, by, "") is None:
        for number, axis in enumerate(axes or range(place.rank)):
            if axis in (place.axis, place.from_end):
                return Use("cut", node, number)
    return None


def _is_blank(flow: Dataflow, value: str) -> bool:
    """Whether it is a grid of a fixed size, rather than a tensor that is being updated."""
    made = (node for node in flow.producers.get(value, ()) if node.op == "ConstantOfShape")
    return bool(weight_shape(flow, value)) or any(integers(flow, node, 0, "") for node in made)


def use_of(flow: Dataflow, node: Node, position: int, place: Place) -> Use | None:
    op, last = node.op, place.from_end == -1
    if position in CACHES.get((node.domain, op), ()):
        return Use("past", node) if place.from_end == -2 else None
    if op in RECURRENT and position in (0, 4, 5, 6):
        return _recurrent(flow, node, position, place)
    if op in PRODUCTS and position in (0, PRODUCTS[op]):
        return _multiplied(flow, node, position, place)
    if op == "Concat" and node.get("axis") in (place.axis, place.from_end):
        return Use("joined", node, position)
    if op == "NonMaxSuppression" and position < 2:
        if place.axis == 1 + position:
            return Use("boxes", node)
        return Use("exactly", node, 4) if last else Use("batch", node)
    if (op, position) == ("RoiAlign", 1) and place.axis == 0:
        return Use("boxes", node)
    if (op, position, place.axis) == ("ScatterND", 1, 0) and _is_blank(flow, node.operand(0)):
        return Use("points", node) if place.rank > 1 else None
    if position:
        return None
    if op in ("Slice", "Split"):
        return _cut(flow, node, place)
    if op in CONVOLUTIONS:
        return _convolved(flow, node, place)
    if op in _POOLS:
        return _windowed(node, place, len(node.get("kernel_shape", ())), None)
    if op in _BY_CHANNEL and place.axis == 1 and (shape := weight_shape(flow, node.operand(1))):
        return Use("exactly", node, shape[0])
    if op == "MatMulNBits" and last:
        return Use("exactly", node, node.get("K", 1))
    if op in IMAGE_DECODERS and last:
        return Use("at_least", node, IMAGE_FILE_BYTES)
    if op == "STFT" and place.axis == 1:
        return Use("audio", node)
    if TABLES.get((op, 1)) == 0:
        return _indexed(flow, node, place)
    if op == "Squeeze" and {place.axis, place.from_end} & {
        *(integers(flow, node, 1, "axes") or ())
    }:
        return Use("exactly", node, 1)
    return _features(node) if node.domain == "ai.onnx.ml" and last else None
