"""Multiply-accumulates: one for each term of each dot product. A bias adds none."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from onnxlab.inspection import fused
from onnxlab.inspection.known import ABSENT, MALFORMED, Known, NotKnownError, Step, at
from onnxlab.model.operators import may_have_macs

Formula = Callable[[Sequence[Known], Sequence[Known], dict[str, Any]], int]
"""From a node's inputs, outputs and attributes."""


def _conv(weight: int) -> Formula:
    """Each output element meets one filter, whose depth is already divided by the groups."""
    return lambda x, y, _: y[0].size * math.prod(x[weight].sizes[1:])


def _conv_transpose(x: Sequence[Known], *_: object) -> int:
    """Here it is each input element that meets one filter."""
    return x[0].size * math.prod(x[1].sizes[1:])


def _matmul(x: Sequence[Known], y: Sequence[Known], a: dict[str, Any]) -> int:
    return y[0].size * fused.matmul_operand(x[0], a, "A").sizes[-1]


def _einsum(x: Sequence[Known], _: object, a: dict[str, Any]) -> int:
    """Operands are contracted in pairs, from the left."""
    left, arrow, result = a["equation"].decode().replace(" ", "").partition("->")
    sizes: dict[str | int, int] = {}
    terms = []
    for term, operand in zip(left.split(","), x, strict=True):
        before, _, after = term.partition("...")
        axes = [*before, *range(len(before + after) - len(operand.sizes), 0), *after]
        for axis, size in zip(axes, operand.sizes, strict=True):
            sizes[axis] = sizes.get(axis, 1) if size == 1 else size
        terms.append(set(axes))
    kept = {
        axis
        for axis in sizes
        if isinstance(axis, int) or (axis in result if arrow else left.count(axis) == 1)
    }
    total, held = 0, terms[0]
    for index, axes_of_next in enumerate(terms[1:], 2):
        held = held | axes_of_next
        total += math.prod(sizes[axis] for axis in held)
        held &= kept.union(*terms[index:])
    return total


def _recurrent(x: Sequence[Known], *_: object) -> int:
    """Each step of each row meets all of W and R, which hold every gate and direction."""
    return math.prod(x[0].sizes[:2]) * (x[1].size + x[2].size)


def _attention(x: Sequence[Known], y: Sequence[Known], a: dict[str, Any]) -> int:
    keys = x[1].sizes[-2] + fused.cached_length(at(x, 4), a)
    return keys * (x[0].size + y[0].size)


def _projecting_attention(past: int) -> Formula:
    def formula(x: Sequence[Known], _: object, a: dict[str, Any]) -> int:
        (batch, length, _), (query, _, value) = x[0].sizes, fused.projection_widths(x[1], a)
        keys = length + fused.cached_length(at(x, past), a)
        return batch * length * (x[1].size + keys * (query + value))

    return formula


def _multi_head(x: Sequence[Known], _: object, a: dict[str, Any]) -> int:
    keys, key_width, value_width = fused.multi_head_sizes(x, a)
    return int(math.prod(x[0].sizes[:2]) * a["num_heads"] * keys * (key_width + value_width))


def _group_query(x: Sequence[Known], y: Sequence[Known], _: object) -> int:
    """The cache may be a longer buffer, so only `total_sequence_length` says how much is in use."""
    keys = x[0].sizes[1] if x[3] is ABSENT else x[6].array.item()
    return int(2 * y[0].size * keys)


def _linear_model(x: Sequence[Known], _: object, a: dict[str, Any]) -> int:
    return math.prod(x[0].sizes[:-1]) * len(a["coefficients"])


_MATMULS = """MatMul Gemm MatMulInteger QLinearMatMul FusedGemm QGemm FusedMatMul TransposeMatMul
    FusedMatMulActivation DynamicQuantizeMatMul MatMulIntegerToFloat MatMulInteger16 GemmFastGelu
    MatMulNBits MatMulBnb4"""
_CONVS = ("Conv", "ConvInteger", "DeformConv", "FusedConv", "NhwcConv", "NhwcFusedConv")
_FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(_CONVS, _conv(1)),
    "QLinearConv": _conv(3),
    **dict.fromkeys(["ConvTranspose", "ConvTransposeWithDynamicPads"], _conv_transpose),
    **dict.fromkeys(_MATMULS.split(), _matmul),
    "Einsum": _einsum,
    **dict.fromkeys(["RNN", "LSTM", "GRU", "DynamicQuantizeLSTM"], _recurrent),
    "Attention": _projecting_attention(past=4),
    "QAttention": _projecting_attention(past=8),
    "MultiHeadAttention": _multi_head,
    "GroupQueryAttention": _group_query,
    **dict.fromkeys(["LinearClassifier", "LinearRegressor"], _linear_model),
}


def step_macs(step: Step) -> int:
    """Over all the times that it runs. Raises NotKnownError, with the reason."""
    node = step.node
    if step.entered or not step.times or not may_have_macs(node.category):
        return 0
    formula = None if node.category in ("custom", "function") else _FORMULAS.get(node.op_type)
    if node.op_type == "Attention" and not node.domain:
        formula = _attention
    if formula is None:
        followed = node.category == "function" or node.operator in ("If", "Loop", "Scan")
        cause = next((each.cause for each in step.outputs if each.cause), "") if followed else ""
        raise NotKnownError(cause or "there is no formula for it")
    if step.doubt:
        raise NotKnownError(step.doubt)
    try:
        return step.times * formula(step.inputs, step.outputs, node.attribute_values())
    except NotKnownError as error:
        raise NotKnownError(str(error) or "a size depends on the data") from error
    except MALFORMED as error:
        raise NotKnownError("its inputs or attributes are malformed") from error
