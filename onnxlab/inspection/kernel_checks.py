"""What a kernel demands of its inputs' sizes, where the rule for its outputs' shapes does not."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxlab.inspection.known import ABSENT, Known, NotKnownError, at
from onnxlab.model.ir_graph import Node

Check = Callable[[Sequence[Known], dict[str, Any]], None]
"""Given a node's inputs and attributes, it raises ValueError if a run would fail."""


def _same(what: str, given: int, needed: int) -> None:
    if given != needed:
        raise ValueError(f"{what} is {given}, and must be {needed}")


def _window_fits(x: Known, kernel: Sequence[int], a: dict[str, Any], steps_short: int) -> None:
    """It is refused once the input is `steps_short` strides smaller than the window."""
    if a.get("auto_pad", b"").startswith(b"SAME"):
        return
    rank = len(kernel)
    pads = a.get("pads") or [0] * 2 * rank
    strides, dilations = (a.get(name) or [1] * rank for name in ("strides", "dilations"))
    for axis, size in enumerate(x.sizes[2:]):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        if span - size - pads[axis] - pads[rank + axis] >= steps_short * strides[axis]:
            raise ValueError(f"axis {axis + 2} has the size {size}, under its window of {span}")


def _conv(weight: int) -> Check:
    def check(x: Sequence[Known], a: dict[str, Any]) -> None:
        _, depth, *kernel = x[weight].sizes
        if not a.get("channels_last") and len(x[0].sizes) == len(kernel) + 2:
            _same("the number of channels", x[0].sizes[1], depth * a.get("group", 1))
            _window_fits(x[0], kernel, a, steps_short=1)

    return check


def _pool(x: Sequence[Known], a: dict[str, Any]) -> None:
    """Unlike a convolution, it may give an empty output."""
    _window_fits(x[0], a["kernel_shape"], a, steps_short=2)


def _channels(x: Sequence[Known], _: object) -> None:
    _same("the number of channels", x[0].sizes[1], x[1].sizes[0])


def _broadcast(one: Sequence[int], other: Sequence[int]) -> None:
    if any(1 not in (m, n) and m != n for m, n in zip(one[::-1], other[::-1], strict=False)):
        raise ValueError(f"{list(one)} and {list(other)} cannot be broadcast together")


def _gemm_bias(x: Sequence[Known], a: dict[str, Any]) -> None:
    rows, columns = x[0].sizes[a.get("transA", 0)], x[1].sizes[1 - a.get("transB", 0)]
    _broadcast((rows, columns), at(x, 2).sizes)


def _scale(x: Sequence[Known], a: dict[str, Any]) -> None:
    if x[1].size != math.prod(x[0].sizes[a.get("axis", -1) :]):
        _broadcast(x[0].sizes, x[1].sizes)


def _width(needed: Callable[[Sequence[Known], dict[str, Any]], int]) -> Check:
    return lambda x, a: _same("the last axis", x[0].sizes[-1], needed(x, a))


def _einsum(x: Sequence[Known], a: dict[str, Any]) -> None:
    sizes: dict[str, int] = {}
    terms = a["equation"].decode().replace(" ", "").partition("->")[0].split(",")
    for term, operand in zip(terms, x, strict=True):
        before, _, after = term.partition("...")
        first = zip(before, operand.sizes, strict=False)
        for index, size in (*first, *zip(after[::-1], operand.sizes[::-1], strict=False)):
            if size != 1:
                _same(f"the index {index}", size, sizes.setdefault(index, size))


def _recurrent(x: Sequence[Known], a: dict[str, Any]) -> None:
    _same("the last axis", x[0].sizes[-1], x[1].sizes[-1])
    batch = 0 if a.get("layout") else 1
    for state in (each for each in x[5:7] if each is not ABSENT):
        _same("the batch", x[0].sizes[batch], state.sizes[batch])


def _attention(x: Sequence[Known], _: object) -> None:
    if len(x[0].sizes) == len(x[1].sizes) == 4:
        _same("the width of a query's head", x[0].sizes[-1], x[1].sizes[-1])
    _same("the number of values", x[2].sizes[-2], x[1].sizes[-2])


def _scaler(x: Sequence[Known], a: dict[str, Any]) -> None:
    if len(a["scale"]) > 1:
        _same("the number of features", x[0].sizes[:2][-1], len(a["scale"]))


def _linear_model(x: Sequence[Known], a: dict[str, Any]) -> None:
    """onnxruntime accepts fewer features than there are coefficients for."""
    most = len(a["coefficients"]) // (len(a.get("intercepts", ())) or a.get("targets", 1))
    if (features := x[0].sizes[-1]) > most:
        raise ValueError(f"there are {features} features, and coefficients for {most}")


def _gather(x: Sequence[Known], a: dict[str, Any]) -> None:
    size, indices = x[0].sizes[a.get("axis", 0)], x[1].array
    if (outside := indices[(indices >= size) | (indices < -size)]).size:
        raise ValueError(f"the index {outside.max()} is outside an axis of {size}")


def _divisible(sizes: Sequence[int], by: int) -> None:
    if any(size % by for size in sizes):
        raise ValueError(f"{list(sizes)} cannot be divided by {by}")


def _pad(x: Sequence[Known], a: dict[str, Any]) -> None:
    if a.get("mode") == b"reflect" and at(x, 3) is ABSENT:
        widths = np.reshape(a.get("pads") or x[1].array, (2, -1)).max(axis=0)
        for size, width in zip(x[0].sizes, widths, strict=True):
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
    "PRelu": lambda x, _: _broadcast(x[0].sizes, x[1].sizes),
    "com.microsoft.MatMulNBits": _width(lambda _, a: a["K"]),
    "com.microsoft.Attention": _width(lambda x, _: x[1].sizes[0]),
    "com.microsoft.QAttention": _width(lambda x, _: x[1].sizes[0]),
    "Attention": _attention,
    "Einsum": _einsum,
    **dict.fromkeys(["RNN", "GRU", "LSTM"], _recurrent),
    "ai.onnx.ml.Scaler": _scaler,
    **dict.fromkeys(["ai.onnx.ml.LinearClassifier", "ai.onnx.ml.LinearRegressor"], _linear_model),
    "Gather": _gather,
    "SpaceToDepth": lambda x, a: _divisible(x[0].sizes[2:], a["blocksize"]),
    "DepthToSpace": lambda x, a: _divisible(x[0].sizes[1:2], a["blocksize"] ** 2),
    "Pad": _pad,
}


def require_runnable(node: Node, inputs: Sequence[Known]) -> None:
    """Raises ValueError if the kernel would refuse the inputs. Unknown sizes pass."""
    if check := _CHECKS.get(node.operator):
        with contextlib.suppress(NotKnownError):
            check(inputs, node.attribute_values())
