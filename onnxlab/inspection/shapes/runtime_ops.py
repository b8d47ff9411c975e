"""Output shapes of onnxruntime's own operators, and of the standard ones that onnx has no rule for.

Operators are keyed by type alone, since onnxruntime repeats a type across its domains.
"""

import operator
from collections.abc import Sequence
from typing import Any

import onnx

from onnxlab.inspection.shapes.sequence_ops import ShapeRule
from onnxlab.inspection.shapes.standard_ops import infer_outputs
from onnxlab.inspection.shapes.tensor_info import (
    ABSENT,
    UNKNOWN,
    NotKnownError,
    TensorInfo,
    input_at,
)

_FLOAT = onnx.TensorProto.FLOAT
_OPSET = 17


def _standard_shapes(
    op_type: str, operands: Sequence[TensorInfo], attrs: dict[str, Any], output_count: int = 1
) -> list[Any]:
    """Return the shapes that a standard operator gives, ignoring attributes that it lacks."""
    schema = onnx.defs.get_schema(op_type, _OPSET)
    node = onnx.helper.make_node(
        op_type,
        [f"x{index}" for index in range(len(operands))],
        [f"y{index}" for index in range(output_count)],
        **{
            name: value
            for name, value in attrs.items()
            if name in schema.attributes and value != []
        },
    )
    outputs = infer_outputs(schema, node, [TensorInfo(_FLOAT, each.sizes) for each in operands])
    return [output.sizes for output in outputs]


def _like(op_type: str, *operands: int, dtype: int = 0, channels_last: bool = False) -> ShapeRule:
    """Return the rule of an operator that acts like a standard one on the inputs at these indices.

    The output has the type of the first of them, unless `dtype` is given.
    """

    def rule(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> list[TensorInfo]:
        first, *rest = (inputs[index] for index in operands)
        sizes = first.sizes
        if last := channels_last or attrs.get("channels_last"):
            sizes = (sizes[0], sizes[-1], *sizes[1:-1])
        if channels_last and rest:
            kernel = rest[0].sizes
            rest = [TensorInfo(_FLOAT, (kernel[0], kernel[-1], *kernel[1:-1]))]
        (shape,) = _standard_shapes(op_type, [TensorInfo(_FLOAT, sizes), *rest], attrs)
        return [
            TensorInfo(dtype or first.dtype, (shape[0], *shape[2:], shape[1]) if last else shape)
        ]

    return rule


def _like_first(inputs: Sequence[TensorInfo], _: object) -> list[TensorInfo]:
    return [inputs[0].without_value()]


def _with_width(info: TensorInfo, width: int) -> TensorInfo:
    return TensorInfo(info.dtype, (*info.sizes[:-1], width))


def matmul_operand(operand: TensorInfo, attrs: dict[str, Any], side: str) -> TensorInfo:
    """Return input A or B as FusedMatMul sees it, after the transposes in its attributes."""
    sizes = operand.sizes
    if attrs.get(f"transBatch{side}"):
        sizes = (*sizes[1:-1], sizes[0], sizes[-1])
    if attrs.get(f"trans{side}") and len(sizes) > 1:
        sizes = (*sizes[:-2], sizes[-1], sizes[-2])
    return TensorInfo(operand.dtype, sizes)


def _fused_matmul(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> list[TensorInfo]:
    return _like("MatMul", 0, 1)(
        [matmul_operand(inputs[0], attrs, "A"), matmul_operand(inputs[1], attrs, "B")], {}
    )


def _quantized_lstm(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> list[TensorInfo]:
    weights = [matmul_operand(each, {"transB": 1}, "B") for each in inputs[1:3]]
    return [
        TensorInfo(_FLOAT, shape)
        for shape in _standard_shapes("LSTM", [inputs[0], *weights], attrs, 3)
    ]


def _quantized_gemm(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> list[TensorInfo]:
    return _like("Gemm", 0, 3, dtype=_FLOAT if input_at(inputs, 8) is ABSENT else inputs[8].dtype)(
        inputs, attrs
    )


def projection_widths(weight: TensorInfo, attrs: dict[str, Any]) -> list[int]:
    """Return the widths of the query, key and value that Attention makes from its input."""
    return list(attrs.get("qkv_hidden_sizes") or [weight.sizes[1] // 3] * 3)


def cached_length(past: TensorInfo, attrs: dict[str, Any]) -> int:
    """Return how many tokens a key-value cache holds. A shared buffer's shape does not say."""
    if past is ABSENT:
        return 0
    if attrs.get("past_present_share_buffer"):
        raise NotKnownError
    return past.sizes[-2]


def _attention(past_index: int, dtype_index: int) -> ShapeRule:
    def rule(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> list[TensorInfo]:
        (batch, length, _), width = inputs[0].sizes, projection_widths(inputs[1], attrs)[2]
        total, heads = (
            length + cached_length(input_at(inputs, past_index), attrs),
            attrs["num_heads"],
        )
        shapes = (batch, length, width), (2, batch, heads, total, width // heads)
        return [TensorInfo(inputs[dtype_index].dtype, shape) for shape in shapes]

    return rule


def multi_head_sizes(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> tuple[int, int, int]:
    """Return how many keys each query meets, and the widths of one head's key and value."""
    query, key, value, heads = (
        inputs[0].sizes,
        input_at(inputs, 1),
        input_at(inputs, 2),
        attrs["num_heads"],
    )
    if input_at(inputs, 8) is not ABSENT:
        raise NotKnownError
    key_width = query[-1] if len(query) == 5 else query[-1] // heads
    length = query[1] if key is ABSENT else key.sizes[2 if len(key.sizes) == 4 else 1]
    value_width = key_width
    if value is not ABSENT:
        value_width = value.sizes[-1] // (1 if len(value.sizes) == 4 else heads)
    return length + cached_length(input_at(inputs, 6), attrs), key_width, value_width


def _multi_head(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> list[TensorInfo]:
    (batch, length, *_), heads = inputs[0].sizes, attrs["num_heads"]
    total, key_width, value_width = multi_head_sizes(inputs, attrs)
    caches = [(batch, heads, total, width) for width in (key_width, value_width)]
    return [
        TensorInfo(inputs[0].dtype, shape)
        for shape in [(batch, length, heads * value_width), *caches]
    ]


def _group_query(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> list[TensorInfo]:
    (batch, length, width), heads, shared = (
        inputs[0].sizes,
        attrs["num_heads"],
        attrs["kv_num_heads"],
    )
    head = width // (heads + 2 * shared if inputs[1] is ABSENT else heads)
    total = (
        None
        if inputs[6].value is None
        else max(inputs[6].value.item(), cached_length(inputs[3], attrs))
    )
    cache = TensorInfo(inputs[0].dtype, (batch, shared, total, head))
    return [TensorInfo(inputs[0].dtype, (batch, length, heads * head)), cache, cache]


def _embedding(inputs: Sequence[TensorInfo], _: object, dtype: int = 0) -> list[TensorInfo]:
    embedded = TensorInfo(dtype or inputs[2].dtype, (*inputs[0].sizes, inputs[2].sizes[1]))
    return [embedded, TensorInfo(onnx.TensorProto.INT32, inputs[0].sizes[:1]), embedded]


def _gather_blocks(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> list[TensorInfo]:
    sizes = list(inputs[0].sizes)
    if inputs[0].dtype == onnx.TensorProto.UINT8:
        sizes[-1] *= 8 // attrs.get("bits", 4)
    axis = range(len(sizes))[attrs.get("gather_axis", 0)]
    return [TensorInfo(inputs[2].dtype, (*sizes[:axis], *inputs[1].sizes, *sizes[axis + 1 :]))]


def _reorder_output(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> list[TensorInfo]:
    (batch, _, *image), channels = inputs[0].sizes, attrs["channels"]
    shape = (batch, *image, channels) if attrs.get("channels_last") else (batch, channels, *image)
    return [TensorInfo(inputs[0].dtype, shape)]


def _reorder_input(inputs: Sequence[TensorInfo], attrs: dict[str, Any]) -> list[TensorInfo]:
    sizes = inputs[0].sizes
    return [
        TensorInfo(
            inputs[0].dtype,
            (sizes[0], sizes[-1], *sizes[1:-1]) if attrs.get("channels_last") else sizes,
        )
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
    **{name: _like(name, 0) for name in _POOLS},
    **dict.fromkeys(["Conv", "FusedConv"], _like("Conv", 0, 1)),
    "NhwcConv": _like("Conv", 0, 1, channels_last=True),
    "NhwcMaxPool": _like("MaxPool", 0, channels_last=True),
    "QLinearConv": _like("Conv", 0, 3),
    "QLinearAveragePool": _like("AveragePool", 0),
    "QLinearGlobalAveragePool": _like("GlobalAveragePool", 0),
    **dict.fromkeys(["QLinearAdd", "QLinearMul"], _like("Add", 0, 3)),
    "QLinearConcat": lambda inputs, attrs: _like("Concat", *range(2, len(inputs), 3))(
        inputs, attrs
    ),
    "QuantizeLinear": lambda inputs, _: [
        TensorInfo(input_at(inputs, 2).dtype or onnx.TensorProto.UINT8, inputs[0].shape)
    ],
    "DequantizeLinear": lambda inputs, _: [TensorInfo(inputs[1].dtype, inputs[0].shape)],
    "FusedGemm": _like("Gemm", 0, 1),
    "QGemm": _quantized_gemm,
    **dict.fromkeys(["FusedMatMul", "TransposeMatMul", "FusedMatMulActivation"], _fused_matmul),
    **dict.fromkeys(["DynamicQuantizeMatMul", "GemmFastGelu"], _like("MatMul", 0, 1)),
    "MatMulIntegerToFloat": lambda inputs, attrs: _like("MatMul", 0, 1, dtype=inputs[2].dtype)(
        inputs, attrs
    ),
    "MatMulInteger16": _like("MatMul", 0, 1, dtype=onnx.TensorProto.INT32),
    **dict.fromkeys(
        ["MatMulNBits", "MatMulBnb4"], lambda inputs, attrs: [_with_width(inputs[0], attrs["N"])]
    ),
    "DynamicQuantizeLSTM": _quantized_lstm,
    "Attention": _attention(past_index=4, dtype_index=0),
    "QAttention": _attention(past_index=8, dtype_index=2),
    "MultiHeadAttention": _multi_head,
    "GroupQueryAttention": _group_query,
    "EmbedLayerNormalization": _embedding,
    "QEmbedLayerNormalization": lambda inputs, attrs: _embedding(inputs, attrs, _FLOAT),
    **dict.fromkeys(
        ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"],
        lambda inputs, _: [inputs[0].without_value(), UNKNOWN, UNKNOWN, inputs[0].without_value()],
    ),
    "BiasSplitGelu": lambda inputs, _: [_with_width(inputs[0], inputs[0].sizes[-1] // 2)],
    "GatherBlockQuantized": _gather_blocks,
    "ReorderInput": _reorder_input,
    "ReorderOutput": _reorder_output,
    "Upsample": lambda inputs, attrs: [
        TensorInfo(inputs[0].dtype, tuple(map(operator.mul, inputs[0].sizes, attrs["scales"])))
    ],
    "LinearRegressor": lambda inputs, attrs: [
        TensorInfo(_FLOAT, (*(inputs[0].sizes[:-1] or [1]), attrs.get("targets", 1)))
    ],
}
