"""Checks what a kernel demands of its inputs' sizes, where the operator's shape rule does not."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxlab.inspection.shapes.tensor_info import ABSENT, NotKnownError, TensorInfo, input_at
from onnxlab.model.graph import Node

Check = Callable[[Sequence[TensorInfo], dict[str, Any]], None]
"""Takes a node's inputs and attributes, and raises ValueError if an inference would fail."""


def _require_equal(what: str, given: int, needed: int) -> None:
    if given != needed:
        raise ValueError(f"{what} is {given}, and must be {needed}")


def _window_fits(
    image: TensorInfo, kernel: Sequence[int], attrs: dict[str, Any], steps_short: int
) -> None:
    """Refuse an image that is smaller than the window by `steps_short` strides or more."""
    if attrs.get("auto_pad", b"").startswith(b"SAME"):
        return
    rank = len(kernel)
    pads = attrs.get("pads") or [0] * 2 * rank
    strides, dilations = (attrs.get(name) or [1] * rank for name in ("strides", "dilations"))
    for axis, size in enumerate(image.sizes[2:]):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        if span - size - pads[axis] - pads[rank + axis] >= steps_short * strides[axis]:
            raise ValueError(f"axis {axis + 2} has the size {size}, under its window of {span}")


def _conv(weight: int) -> Check:
    """Return the check of a convolution that has its weights at this index."""

    def check(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> None:
        _, depth, *kernel = inputs[weight].sizes
        if not attrs.get("channels_last") and len(inputs[0].sizes) == len(kernel) + 2:
            _require_equal(
                "the number of channels", inputs[0].sizes[1], depth * attrs.get("group", 1)
            )
            _window_fits(inputs[0], kernel, attrs, steps_short=1)

    return check


def _pool(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> None:
    """Check a pooling's window. Unlike a convolution, a pooling may give an empty output."""
    _window_fits(inputs[0], attrs["kernel_shape"], attrs, steps_short=2)


def _channels(inputs: Sequence[TensorInfo], _: object) -> None:
    _require_equal("the number of channels", inputs[0].sizes[1], inputs[1].sizes[0])


def _broadcast(one: Sequence[int], other: Sequence[int]) -> None:
    if any(1 not in (m, n) and m != n for m, n in zip(one[::-1], other[::-1], strict=False)):
        raise ValueError(f"{list(one)} and {list(other)} cannot be broadcast together")


def _gemm_bias(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> None:
    rows, columns = (
        inputs[0].sizes[attrs.get("transA", 0)],
        inputs[1].sizes[1 - attrs.get("transB", 0)],
    )
    _broadcast((rows, columns), input_at(inputs, 2).sizes)


def _scale(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> None:
    if inputs[1].size != math.prod(inputs[0].sizes[attrs.get("axis", -1) :]):
        _broadcast(inputs[0].sizes, inputs[1].sizes)


def _width(needed: Callable[[Sequence[TensorInfo], dict[str, Any]], int]) -> Check:
    return lambda inputs, attrs: _require_equal(
        "the last axis", inputs[0].sizes[-1], needed(inputs, attrs)
    )


def _einsum(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> None:
    sizes: dict[str, int] = {}
    terms = attrs["equation"].decode().replace(" ", "").partition("->")[0].split(",")
    for term, operand in zip(terms, inputs, strict=True):
        before, _, after = term.partition("...")
        first = zip(before, operand.sizes, strict=False)
        for index, size in (*first, *zip(after[::-1], operand.sizes[::-1], strict=False)):
            if size != 1:
                _require_equal(f"the index {index}", size, sizes.setdefault(index, size))


def _recurrent(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> None:
    _require_equal("the last axis", inputs[0].sizes[-1], inputs[1].sizes[-1])
    batch = 0 if attrs.get("layout") else 1
    for state in (each for each in inputs[5:7] if each is not ABSENT):
        _require_equal("the batch", inputs[0].sizes[batch], state.sizes[batch])


def _attention(inputs: Sequence[TensorInfo], _: object) -> None:
    if len(inputs[0].sizes) == len(inputs[1].sizes) == 4:
        _require_equal("the width of a query's head", inputs[0].sizes[-1], inputs[1].sizes[-1])
    _require_equal("the number of values", inputs[2].sizes[-2], inputs[1].sizes[-2])


def _scaler(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> None:
    if len(attrs["scale"]) > 1:
        _require_equal("the number of features", inputs[0].sizes[:2][-1], len(attrs["scale"]))


def _linear_model(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> None:
    """onnxruntime accepts fewer features than there are coefficients for."""
    most = len(attrs["coefficients"]) // (
        len(attrs.get("intercepts", ())) or attrs.get("targets", 1)
    )
    if (features := inputs[0].sizes[-1]) > most:
        raise ValueError(f"there are {features} features, and coefficients for {most}")


def _gather(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> None:
    size, indices = inputs[0].sizes[attrs.get("axis", 0)], inputs[1].array
    if (outside := indices[(indices >= size) | (indices < -size)]).size:
        raise ValueError(f"the index {outside.max()} is outside an axis of {size}")


def _divisible(sizes: Sequence[int], by: int) -> None:
    if any(size % by for size in sizes):
        raise ValueError(f"{list(sizes)} cannot be divided by {by}")


def _pad(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> None:
    if attrs.get("mode") == b"reflect" and input_at(inputs, 3) is ABSENT:
        widths = np.reshape(attrs.get("pads") or inputs[1].array, (2, -1)).max(axis=0)
        for size, width in zip(inputs[0].sizes, widths, strict=True):
            if width >= size > 0:
                raise ValueError(f"an axis of {size} cannot be reflected by {width}")


_CHECKS: dict[str, Check] = {
    **dict.fromkeys(["Conv", "ConvInteger", "com.microsoft.FusedConv"], _conv(1)),
    **dict.fromkeys(["QLinearConv", "com.microsoft.QLinearConv"], _conv(3)),
    **dict.fromkeys(["MaxPool", "AveragePool", "LpPool"], _pool),
    **dict.fromkeys(["ConvTranspose", "InstanceNormalization"], _channels),
    **dict.fromkeys(["Gemm", "com.microsoft.FusedGemm"], _gemm_bias),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization"], _scale),
    "SimplifiedLayerNormalization": _scale,
    "PRelu": lambda inputs, _: _broadcast(inputs[0].sizes, inputs[1].sizes),
    "com.microsoft.MatMulNBits": _width(lambda _, attrs: attrs["K"]),
    "com.microsoft.Attention": _width(lambda inputs, _: inputs[1].sizes[0]),
    "com.microsoft.QAttention": _width(lambda inputs, _: inputs[1].sizes[0]),
    "Attention": _attention,
    "Einsum": _einsum,
    **dict.fromkeys(["RNN", "GRU", "LSTM"], _recurrent),
    "ai.onnx.ml.Scaler": _scaler,
    **dict.fromkeys(["ai.onnx.ml.LinearClassifier", "ai.onnx.ml.LinearRegressor"], _linear_model),
    "Gather": _gather,
    "SpaceToDepth": lambda inputs, attrs: _divisible(inputs[0].sizes[2:], attrs["blocksize"]),
    "DepthToSpace": lambda inputs, attrs: _divisible(inputs[0].sizes[1:2], attrs["blocksize"] ** 2),
    "Pad": _pad,
}


def require_runnable(node: Node, inputs: Sequence[TensorInfo]) -> None:
    """Raise ValueError if the node's kernel would refuse these inputs. Unknown sizes pass."""
    if check := _CHECKS.get(node.operator):
        with contextlib.suppress(NotKnownError):
            check(inputs, node.attribute_values())
