"""Output shapes of onnxruntime's own operators, and of the standard ones that onnx has no rule for.

Operators are keyed by type alone, since onnxruntime repeats a type across its domains.
"""

import operator
from collections.abc import Sequence
from typing import Any

import onnx

from onnxlab.inspection.known import ABSENT, UNKNOWN, Known, NotKnownError, at
from onnxlab.inspection.sequences import ShapeRule
from onnxlab.inspection.standard import infer

_FLOAT = onnx.TensorProto.FLOAT
_OPSET = 17


def _shapes_as(op_type: str, operands: Sequence[Known], a: dict[str, Any], n: int = 1) -> list[Any]:
    """The shapes that a standard operator would give, with the attributes that it has too."""
    schema = onnx.defs.get_schema(op_type, _OPSET)
    node = onnx.helper.make_node(
        op_type,
        [f"x{index}" for index in range(len(operands))],
        [f"y{index}" for index in range(n)],
        **{name: value for name, value in a.items() if name in schema.attributes and value != []},
    )
    outputs = infer(schema, node, [Known(_FLOAT, each.sizes) for each in operands])
    return [output.sizes for output in outputs]


def _as(op_type: str, *operands: int, dtype: int = 0, channels_last: bool = False) -> ShapeRule:
    def rule(x: Sequence[Known], a: dict[str, Any]) -> list[Known]:
        first, *rest = (x[index] for index in operands)
        sizes = first.sizes
        if last := channels_last or a.get("channels_last"):
            sizes = (sizes[0], sizes[-1], *sizes[1:-1])
        if channels_last and rest:
            kernel = rest[0].sizes
            rest = [Known(_FLOAT, (kernel[0], kernel[-1], *kernel[1:-1]))]
        (shape,) = _shapes_as(op_type, [Known(_FLOAT, sizes), *rest], a)
        return [Known(dtype or first.dtype, (shape[0], *shape[2:], shape[1]) if last else shape)]

    return rule


def _like_first(x: Sequence[Known], _: object) -> list[Known]:
    return [x[0].without_value()]


def _with_width(x: Known, width: int) -> Known:
    return Known(x.dtype, (*x.sizes[:-1], width))


def matmul_operand(operand: Known, a: dict[str, Any], side: str) -> Known:
    """As FusedMatMul sees its input A or B."""
    sizes = operand.sizes
    if a.get(f"transBatch{side}"):
        sizes = (*sizes[1:-1], sizes[0], sizes[-1])
    if a.get(f"trans{side}") and len(sizes) > 1:
        sizes = (*sizes[:-2], sizes[-1], sizes[-2])
    return Known(operand.dtype, sizes)


def _fused_matmul(x: Sequence[Known], a: dict[str, Any]) -> list[Known]:
    return _as("MatMul", 0, 1)([matmul_operand(x[0], a, "A"), matmul_operand(x[1], a, "B")], {})


def _quantized_lstm(x: Sequence[Known], a: dict[str, Any]) -> list[Known]:
    weights = [matmul_operand(each, {"transB": 1}, "B") for each in x[1:3]]
    return [Known(_FLOAT, shape) for shape in _shapes_as("LSTM", [x[0], *weights], a, 3)]


def _quantized_gemm(x: Sequence[Known], a: dict[str, Any]) -> list[Known]:
    return _as("Gemm", 0, 3, dtype=_FLOAT if at(x, 8) is ABSENT else x[8].dtype)(x, a)


def projection_widths(weight: Known, a: dict[str, Any]) -> list[int]:
    """Of the query, key and value that Attention makes from its input."""
    return list(a.get("qkv_hidden_sizes") or [weight.sizes[1] // 3] * 3)


def cached_length(past: Known, a: dict[str, Any]) -> int:
    if past is ABSENT:
        return 0
    if a.get("past_present_share_buffer"):
        raise NotKnownError
    return past.sizes[-2]


def _attention(past_index: int, dtype_index: int) -> ShapeRule:
    def rule(x: Sequence[Known], a: dict[str, Any]) -> list[Known]:
        (batch, length, _), width = x[0].sizes, projection_widths(x[1], a)[2]
        total, heads = length + cached_length(at(x, past_index), a), a["num_heads"]
        shapes = (batch, length, width), (2, batch, heads, total, width // heads)
        return [Known(x[dtype_index].dtype, shape) for shape in shapes]

    return rule


def multi_head_sizes(x: Sequence[Known], a: dict[str, Any]) -> tuple[int, int, int]:
    """The keys that each query meets, and the width of one head's key and of its value."""
    query, key, value, heads = x[0].sizes, at(x, 1), at(x, 2), a["num_heads"]
    if at(x, 8) is not ABSENT:
        raise NotKnownError
    key_width = query[-1] if len(query) == 5 else query[-1] // heads
    length = query[1] if key is ABSENT else key.sizes[2 if len(key.sizes) == 4 else 1]
    value_width = key_width
    if value is not ABSENT:
        value_width = value.sizes[-1] // (1 if len(value.sizes) == 4 else heads)
    return length + cached_length(at(x, 6), a), key_width, value_width


def _multi_head(x: Sequence[Known], a: dict[str, Any]) -> list[Known]:
    (batch, length, *_), heads = x[0].sizes, a["num_heads"]
    total, key_width, value_width = multi_head_sizes(x, a)
    caches = [(batch, heads, total, width) for width in (key_width, value_width)]
    return [Known(x[0].dtype, shape) for shape in [(batch, length, heads * value_width), *caches]]


def _group_query(x: Sequence[Known], a: dict[str, Any]) -> list[Known]:
    (batch, length, width), heads, shared = x[0].sizes, a["num_heads"], a["kv_num_heads"]
    head = width // (heads + 2 * shared if x[1] is ABSENT else heads)
    total = None if x[6].value is None else max(x[6].value.item(), cached_length(x[3], a))
    cache = Known(x[0].dtype, (batch, shared, total, head))
    return [Known(x[0].dtype, (batch, length, heads * head)), cache, cache]


def _embedding(x: Sequence[Known], _: object, dtype: int = 0) -> list[Known]:
    embedded = Known(dtype or x[2].dtype, (*x[0].sizes, x[2].sizes[1]))
    return [embedded, Known(onnx.TensorProto.INT32, x[0].sizes[:1]), embedded]


def _gather_blocks(x: Sequence[Known], a: dict[str, Any]) -> list[Known]:
    sizes = list(x[0].sizes)
    if x[0].dtype == onnx.TensorProto.UINT8:
        sizes[-1] *= 8 // a.get("bits", 4)
    axis = range(len(sizes))[a.get("gather_axis", 0)]
    return [Known(x[2].dtype, (*sizes[:axis], *x[1].sizes, *sizes[axis + 1 :]))]


def _reorder_output(x: Sequence[Known], a: dict[str, Any]) -> list[Known]:
    (batch, _, *image), channels = x[0].sizes, a["channels"]
    shape = (batch, *image, channels) if a.get("channels_last") else (batch, channels, *image)
    return [Known(x[0].dtype, shape)]


def _reorder_input(x: Sequence[Known], a: dict[str, Any]) -> list[Known]:
    sizes = x[0].sizes
    return [
        Known(x[0].dtype, (sizes[0], sizes[-1], *sizes[1:-1]) if a.get("channels_last") else sizes)
    ]


_SHAPE_KEEPING = """
    Gelu FastGelu QuickGelu BiasGelu BiasAdd BiasSoftmax GroupNorm SkipGroupNorm GroupNormalization
    LayerNormalization SimplifiedLayerNormalization MeanVarianceNormalization RotaryEmbedding Trilu
    QLinearSigmoid QLinearLeakyRelu QLinearSoftmax MemcpyFromHost MemcpyToHost ImageScaler Affine
    Scaler Imputer Normalizer BatchNormalization InstanceNormalization Dropout Relu LeakyRelu PRelu
    Sigmoid Tanh Clip
"""
_POOLS = ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
RULES: dict[str, ShapeRule] = {
    **dict.fromkeys(_SHAPE_KEEPING.split(), _like_first),
    **{name: _as(name, 0) for name in _POOLS},
    **dict.fromkeys(["Conv", "FusedConv"], _as("Conv", 0, 1)),
    "NhwcConv": _as("Conv", 0, 1, channels_last=True),
    "NhwcMaxPool": _as("MaxPool", 0, channels_last=True),
    "QLinearConv": _as("Conv", 0, 3),
    "QLinearAveragePool": _as("AveragePool", 0),
    "QLinearGlobalAveragePool": _as("GlobalAveragePool", 0),
    **dict.fromkeys(["QLinearAdd", "QLinearMul"], _as("Add", 0, 3)),
    "QLinearConcat": lambda x, a: _as("Concat", *range(2, len(x), 3))(x, a),
    "QuantizeLinear": lambda x, _: [Known(at(x, 2).dtype or onnx.TensorProto.UINT8, x[0].shape)],
    "DequantizeLinear": lambda x, _: [Known(x[1].dtype, x[0].shape)],
    "FusedGemm": _as("Gemm", 0, 1),
    "QGemm": _quantized_gemm,
    **dict.fromkeys(["FusedMatMul", "TransposeMatMul", "FusedMatMulActivation"], _fused_matmul),
    **dict.fromkeys(["DynamicQuantizeMatMul", "GemmFastGelu"], _as("MatMul", 0, 1)),
    "MatMulIntegerToFloat": lambda x, a: _as("MatMul", 0, 1, dtype=x[2].dtype)(x, a),
    "MatMulInteger16": _as("MatMul", 0, 1, dtype=onnx.TensorProto.INT32),
    **dict.fromkeys(["MatMulNBits", "MatMulBnb4"], lambda x, a: [_with_width(x[0], a["N"])]),
    "DynamicQuantizeLSTM": _quantized_lstm,
    "Attention": _attention(past_index=4, dtype_index=0),
    "QAttention": _attention(past_index=8, dtype_index=2),
    "MultiHeadAttention": _multi_head,
    "GroupQueryAttention": _group_query,
    "EmbedLayerNormalization": _embedding,
    "QEmbedLayerNormalization": lambda x, a: _embedding(x, a, _FLOAT),
    **dict.fromkeys(
        ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"],
        lambda x, _: [x[0].without_value(), UNKNOWN, UNKNOWN, x[0].without_value()],
    ),
    "BiasSplitGelu": lambda x, _: [_with_width(x[0], x[0].sizes[-1] // 2)],
    "GatherBlockQuantized": _gather_blocks,
    "ReorderInput": _reorder_input,
    "ReorderOutput": _reorder_output,
    "Upsample": lambda x, a: [Known(x[0].dtype, tuple(map(operator.mul, x[0].sizes, a["scales"])))],
    "LinearRegressor": lambda x, a: [
        Known(_FLOAT, (*(x[0].sizes[:-1] or [1]), a.get("targets", 1)))
    ],
}
