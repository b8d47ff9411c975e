"""The MACs and bytes of a kernel's calls, from the shapes that it really had."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import onnx

from onnxlab.explain.events import Call, Tensor, Timed
from onnxlab.inspection.known import ABSENT, MALFORMED, UNKNOWN, Known, NotKnownError, Step
from onnxlab.inspection.macs import step_macs
from onnxlab.model.graph import element_bits
from onnxlab.model.ir_graph import Node

PeakKind = Literal["fp32", "int8"]

_NO_DATA = {
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Shape", "Size"),
    *("If", "Loop", "Scan"),
}
"""They pass a buffer on, or leave the work to their bodies."""
_READS_A_PART = {
    *("Gather", "GatherElements", "GatherND", "GatherBlockQuantized", "Slice", "Compress", "Crop"),
    *("EmbedLayerNormalization", "QEmbedLayerNormalization", "Resize", "Upsample", "GridSample"),
    *("RoiAlign", "ArrayFeatureExtractor", "RotaryEmbedding", "Transpose"),
}
_WRITES_A_PART = {"ScatterND", "ScatterElements", "Scatter", "TensorScatter"}
_INT8 = ("QLinear", "Integer", "QGemm", "DynamicQuantize", "QAttention", "NBits")
_TYPE_NAMES = {"bool": "BOOL", "mlfloat16": "FLOAT16"}


@dataclass(frozen=True)
class Work:
    """In one inference."""

    macs: int | None
    arithmetic: PeakKind | None
    """None for one that no calibration covers."""
    weight_bytes: int
    data_bytes: int
    footprint: int
    """The bytes of its largest call, which decide what cache they can come from."""

    @property
    def bytes(self) -> int:
        return self.weight_bytes + self.data_bytes


def is_int8(op_type: str) -> bool:
    return any(part in op_type for part in _INT8)


def _known(tensor: Tensor) -> Known:
    name = _TYPE_NAMES.get(tensor.dtype.lower(), tensor.dtype.upper().removesuffix("_T"))
    return Known(getattr(onnx.TensorProto, name, onnx.TensorProto.UNDEFINED), tensor.shape)


def _inputs(node: Node, call: Call) -> Iterator[Known]:
    listed = [*map(_known, call.inputs)]
    for value in node.inputs:
        if value is None:
            yield ABSENT
        elif value.stored is None:
            yield listed.pop(0) if listed else UNKNOWN
        else:
            yield (stored := Known(value.stored.data_type, tuple(value.stored.dims)))
            del listed[: stored in listed[:1]]


def _bytes(known: Known) -> int:
    return (
        known.size * element_bits(known.dtype) // 8 if known is not ABSENT and known.settled else 0
    )


def _taps_on_the_image(node: Node, x: Sequence[Known], y: Sequence[Known]) -> float:
    """The share of a convolution's terms that fall on its input. Kernels skip the padding."""
    a, kernel = node.attribute_values(), x[3 if node.op_type == "QLinearConv" else 1].sizes[2:]
    last = a.get("channels_last") or node.op_type.startswith("Nhwc")
    sizes, made = (each.sizes[1:-1] if last else each.sizes[2:] for each in (x[0], y[0]))
    share, ones = 1.0, [1] * len(kernel)
    axes = zip(sizes, made, kernel, a.get("strides", ones), a.get("dilations", ones), strict=True)
    for axis, (size, steps, taps, stride, dilation) in enumerate(axes):
        padding = max(0, (steps - 1) * stride + (taps - 1) * dilation + 1 - size)
        before = a["pads"][axis] if "pads" in a else padding // 2
        starts = (tap * dilation - before for tap in range(taps))
        inside = (
            min(steps, -((start - size) // stride)) - max(0, -(start // stride)) for start in starts
        )
        share *= sum(max(0, count) for count in inside) / (steps * taps)
    return share


def _macs(node: Node, x: list[Known], y: list[Known]) -> int | None:
    try:
        macs = step_macs(Step(node, x, y, entered=bool(node.bodies)))
        padded = macs and node.category == "convolution" and "Transpose" not in node.op_type
        return round(macs * _taps_on_the_image(node, x, y)) if padded else macs
    except (NotKnownError, *MALFORMED):
        return None


def _traffic(node: Node, x: list[Known], y: list[Known]) -> tuple[int, int]:
    """Of weights, and of everything else."""
    written = sum(map(_bytes, y))
    if node.op_type in _NO_DATA:
        return 0, 0
    if node.op_type in _WRITES_A_PART:
        return 0, 2 * _bytes(x[-1])
    # One tensor that is given twice is read once.
    read = {value: _bytes(k) for value, k in zip(node.inputs, x, strict=True) if value}
    if node.op_type in _READS_A_PART:
        return 0, written + min(written, sum(read.values()))
    weights = sum(size for value, size in read.items() if value.is_constant)
    data, a = sum(read.values()) - weights, node.attribute_values()
    for stride, taps in zip(a.get("strides", ()), a.get("kernel_shape", ()), strict=False):
        data = data * min(stride, taps) // max(stride, 1)
    return weights, data + written


def work_of(node: Node, timed: Timed) -> Work:
    inferences = len(timed.self_us)
    macs: list[int | None] = []
    weights = data = footprint = 0
    for call, count in timed.calls.items():
        x, y = [*_inputs(node, call)], [*map(_known, call.outputs)]
        each = _macs(node, x, y)
        macs.append(each and each * count)
        own_weights, own_data = _traffic(node, x, y)
        weights, data = weights + own_weights * count, data + own_data * count
        footprint = max(footprint, own_weights + own_data)
    plain = bool(x) and x[0].dtype == onnx.TensorProto.FLOAT
    return Work(
        macs=None if None in macs else math.ceil(sum(filter(None, macs)) / inferences),
        arithmetic="int8" if is_int8(node.op_type) else "fp32" if plain else None,
        weight_bytes=weights // inferences,
        data_bytes=data // inferences,
        footprint=footprint,
    )
