"""Counts multiply-accumulates (MACs): one for each term of each dot product. A bias adds none."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from onnxlab.inspection.shapes import runtime_ops
from onnxlab.inspection.shapes.tensor_info import (
    ABSENT,
    MALFORMED,
    NodeVisit,
    NotKnownError,
    TensorInfo,
    input_at,
)
from onnxlab.model.operators import may_have_macs

Formula = Callable[[Sequence[TensorInfo], Sequence[TensorInfo], dict[str, Any]], int]
"""Gives the MACs of one run of a node, from its inputs, outputs and attributes."""


def _conv(weight: int) -> Formula:
    """Each output element meets one filter, whose depth is already divided by the groups."""
    return lambda inputs, outputs, _: outputs[0].size * math.prod(inputs[weight].sizes[1:])


def _conv_transpose(inputs: Sequence[TensorInfo], *_: object) -> int:
    """In a transposed convolution, each input element meets one filter."""
    return inputs[0].size * math.prod(inputs[1].sizes[1:])


def _matmul(
    inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], attrs: dict[str, Any]
) -> int:
    return outputs[0].size * runtime_ops.matmul_operand(inputs[0], attrs, "A").sizes[-1]


def _einsum(inputs: Sequence[TensorInfo], _: object, attrs: dict[str, Any]) -> int:
    """Operands are contracted in pairs, from the left."""
    left, arrow, result = attrs["equation"].decode().replace(" ", "").partition("->")
    sizes: dict[str | int, int] = {}
    terms = []
    for term, operand in zip(left.split(","), inputs, strict=True):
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


def _recurrent(inputs: Sequence[TensorInfo], *_: object) -> int:
    """Each step of each row meets all of W and R, which hold every gate and direction."""
    return math.prod(inputs[0].sizes[:2]) * (inputs[1].size + inputs[2].size)


def _attention(
    inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], attrs: dict[str, Any]
) -> int:
    keys = inputs[1].sizes[-2] + runtime_ops.cached_length(input_at(inputs, 4), attrs)
    return keys * (inputs[0].size + outputs[0].size)


def _projecting_attention(past: int) -> Formula:
    def formula(inputs: Sequence[TensorInfo], _: object, attrs: dict[str, Any]) -> int:
        (batch, length, _), (query, _, value) = (
            inputs[0].sizes,
            runtime_ops.projection_widths(inputs[1], attrs),
        )
        keys = length + runtime_ops.cached_length(input_at(inputs, past), attrs)
        return batch * length * (inputs[1].size + keys * (query + value))

    return formula


def _multi_head(inputs: Sequence[TensorInfo], _: object, attrs: dict[str, Any]) -> int:
    keys, key_width, value_width = runtime_ops.multi_head_sizes(inputs, attrs)
    return int(
        math.prod(inputs[0].sizes[:2]) * attrs["num_heads"] * keys * (key_width + value_width)
    )


def _group_query(inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], _: object) -> int:
    """The cache may be a longer buffer, so only `total_sequence_length` says how much is in use."""
    keys = inputs[0].sizes[1] if inputs[3] is ABSENT else inputs[6].array.item()
    return int(2 * outputs[0].size * keys)


def _linear_model(inputs: Sequence[TensorInfo], _: object, attrs: dict[str, Any]) -> int:
    return math.prod(inputs[0].sizes[:-1]) * len(attrs["coefficients"])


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


def visit_macs(visit: NodeVisit) -> int:
    """Return the MACs of a visit over all the times that it runs.

    Raises NotKnownError, with the reason.
    """
    node = visit.node
    if visit.entered or not visit.times or not may_have_macs(node.category):
        return 0
    formula = None if node.category in ("custom", "function") else _FORMULAS.get(node.op_type)
    if node.op_type == "Attention" and not node.domain:
        formula = _attention
    if formula is None:
        followed = node.category == "function" or node.operator in ("If", "Loop", "Scan")
        why_unknown = (
            next((each.why_unknown for each in visit.outputs if each.why_unknown), "")
            if followed
            else ""
        )
        raise NotKnownError(why_unknown or "there is no formula for it")
    if visit.doubt:
        raise NotKnownError(visit.doubt)
    try:
        return visit.times * formula(visit.inputs, visit.outputs, node.attribute_values())
    except NotKnownError as error:
        raise NotKnownError(str(error) or "a size depends on the data") from error
    except MALFORMED as error:
        raise NotKnownError("its inputs or attributes are malformed") from error
