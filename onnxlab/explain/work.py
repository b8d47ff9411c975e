"""Counts a kernel's MACs and bytes at its real shapes, and compares them with the host's peaks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx

from onnxlab.explain.events import Call, KernelTimes, Tensor
from onnxlab.inspection.macs import visit_macs
from onnxlab.inspection.shapes.tensor_info import (
    ABSENT,
    MALFORMED,
    UNKNOWN,
    NodeVisit,
    NotKnownError,
    TensorInfo,
)
from onnxlab.model.graph import Node
from onnxlab.model.protos import element_bits
from onnxlab.schema.calibration import PeakKind, Peaks
from onnxlab.schema.profiles import Bound

VIEWS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"}
"""The first output of these operators shares its first input's memory."""
_NO_DATA = {*VIEWS, "Shape", "Size", "If", "Loop", "Scan"}
"""These operators pass a buffer on, or leave the work to their bodies."""
_READS_A_PART = {
    *("Gather", "GatherElements", "GatherND", "GatherBlockQuantized", "Slice", "Compress", "Crop"),
    *("EmbedLayerNormalization", "QEmbedLayerNormalization", "Resize", "Upsample", "GridSample"),
    *("RoiAlign", "ArrayFeatureExtractor", "RotaryEmbedding", "Transpose"),
}
_WRITES_A_PART = {"ScatterND", "ScatterElements", "Scatter", "TensorScatter"}
_INT8 = ("QLinear", "Integer", "QGemm", "DynamicQuantize", "QAttention", "NBits")
_TYPE_NAMES = {"bool": "BOOL", "mlfloat16": "FLOAT16"}
MAX_CREDIBLE_SHARE = 1.1
"""A kernel that seems to reach more of the peak than this was counted or calibrated wrongly."""
_RESOLUTION_MS = 0.001
_MIN_BOUND_SHARE = 0.1
"""Where neither roof accounts for this much of a kernel's time, something else does."""


@dataclass(frozen=True)
class Work:
    """The arithmetic and the memory traffic of one kernel in one inference."""

    macs: int | None
    arithmetic: PeakKind | None
    """The peak that applies to its MACs, or None if calibration measures none for their type."""
    weight_bytes: int
    data_bytes: int
    footprint: int
    """The bytes of its largest call, which decide what cache they can come from."""

    @property
    def bytes(self) -> int:
        return self.weight_bytes + self.data_bytes


def is_int8(op_type: str) -> bool:
    return any(part in op_type for part in _INT8)


def _info_of(tensor: Tensor) -> TensorInfo:
    name = _TYPE_NAMES.get(tensor.dtype.lower(), tensor.dtype.upper().removesuffix("_T"))
    return TensorInfo(getattr(onnx.TensorProto, name, onnx.TensorProto.UNDEFINED), tensor.shape)


def _input_infos(node: Node, call: Call) -> Iterator[TensorInfo]:
    """Yield a node's inputs, from the call's shapes and the weights that the profiler left out."""
    listed = [*map(_info_of, call.inputs)]
    for value in node.inputs:
        if value is None:
            yield ABSENT
        elif value.stored is None:
            yield listed.pop(0) if listed else UNKNOWN
        else:
            yield (stored := TensorInfo(value.stored.data_type, tuple(value.stored.dims)))
            del listed[: stored in listed[:1]]


def _bytes(info: TensorInfo) -> int:
    return (
        info.size * element_bits(info.dtype) // 8
        if info is not ABSENT and info.is_shape_known
        else 0
    )


def tensor_bytes(tensor: Tensor) -> int:
    """Return a profiled tensor's size, which is 0 for text."""
    return _bytes(_info_of(tensor))


def _share_off_padding(
    node: Node, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
) -> float:
    """Return the share of a convolution's terms that are not padding, which kernels skip."""
    attrs, kernel = (
        node.attribute_values(),
        inputs[3 if node.op_type == "QLinearConv" else 1].sizes[2:],
    )
    last = attrs.get("channels_last") or node.op_type.startswith("Nhwc")
    sizes, made = (each.sizes[1:-1] if last else each.sizes[2:] for each in (inputs[0], outputs[0]))
    share, ones = 1.0, [1] * len(kernel)
    axes = zip(
        sizes, made, kernel, attrs.get("strides", ones), attrs.get("dilations", ones), strict=True
    )
    for axis, (size, steps, taps, stride, dilation) in enumerate(axes):
        padding = max(0, (steps - 1) * stride + (taps - 1) * dilation + 1 - size)
        before = attrs["pads"][axis] if "pads" in attrs else padding // 2
        starts = (tap * dilation - before for tap in range(taps))
        inside = (
            min(steps, -((start - size) // stride)) - max(0, -(start // stride)) for start in starts
        )
        share *= sum(max(0, count) for count in inside) / (steps * taps)
    return share


def _macs(node: Node, inputs: list[TensorInfo], outputs: list[TensorInfo]) -> int | None:
    try:
        macs = visit_macs(NodeVisit(node, inputs, outputs, entered=bool(node.bodies)))
        padded = macs and node.category == "convolution" and "Transpose" not in node.op_type
        return round(macs * _share_off_padding(node, inputs, outputs)) if padded else macs
    except (NotKnownError, *MALFORMED):
        return None


def _bytes_moved(
    node: Node, inputs: list[TensorInfo], outputs: list[TensorInfo]
) -> tuple[int, int]:
    """Return the bytes of weights that a call reads, and all other bytes that it moves."""
    written = sum(map(_bytes, outputs))
    if node.op_type in _NO_DATA:
        return 0, 0
    if node.op_type in _WRITES_A_PART:
        return 0, 2 * _bytes(inputs[-1])
    # One tensor that is given twice is read once.
    read = {value: _bytes(k) for value, k in zip(node.inputs, inputs, strict=True) if value}
    if node.op_type in _READS_A_PART:
        return 0, written + min(written, sum(read.values()))
    weights = sum(size for value, size in read.items() if value.is_constant)
    data, attrs = sum(read.values()) - weights, node.attribute_values()
    for stride, taps in zip(attrs.get("strides", ()), attrs.get("kernel_shape", ()), strict=False):
        data = data * min(stride, taps) // max(stride, 1)
    return weights, data + written


def work_of(node: Node, timed: KernelTimes) -> Work:
    """Return the mean work in one inference of a node of the optimized graph."""
    inferences = len(timed.self_us)
    macs: list[int | None] = []
    weights = data = footprint = 0
    for call, count in timed.calls.items():
        inputs, outputs = [*_input_infos(node, call)], [*map(_info_of, call.outputs)]
        each = _macs(node, inputs, outputs)
        macs.append(each and each * count)
        own_weights, own_data = _bytes_moved(node, inputs, outputs)
        weights, data = weights + own_weights * count, data + own_data * count
        footprint = max(footprint, own_weights + own_data)
    plain = bool(inputs) and inputs[0].dtype == onnx.TensorProto.FLOAT
    return Work(
        macs=None if None in macs else math.ceil(sum(filter(None, macs)) / inferences),
        arithmetic="int8" if is_int8(node.op_type) else "fp32" if plain else None,
        weight_bytes=weights // inferences,
        data_bytes=data // inferences,
        footprint=footprint,
    )


def roofline_bound(
    work: Work, ms: float, calls: float, peaks: Peaks, all_weight_bytes: int
) -> tuple[Bound, float] | None:
    """Return what limits a kernel and its share of that peak, or None if no peak applies."""
    gmacs = {"fp32": peaks.fp32_gmacs, "int8": peaks.int8_gmacs, None: None}[work.arithmetic]
    if work.macs is None or (work.macs and not gmacs) or not peaks.bandwidth:
        return None
    compute_ms = work.macs / gmacs / 1e6 if gmacs else 0
    # Between two reads of a weight, all the others have passed through the caches.
    weights_ms = work.weight_bytes / peaks.gb_per_s(all_weight_bytes) / 1e6
    memory_ms = max(work.bytes / peaks.gb_per_s(work.footprint) / 1e6, weights_ms)
    share = max(compute_ms, memory_ms) / max(ms, _RESOLUTION_MS * calls)
    if share < _MIN_BOUND_SHARE:
        return "overhead", share
    return "compute" if compute_ms >= memory_ms else "memory", share
