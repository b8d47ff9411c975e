"""Tables of what each operand of ONNX's and onnxruntime's operators means.

Teaching the planner a new operator mostly takes one more entry here.
"""

from typing import Literal, NamedTuple

Meaning = Literal[
    "length",  # How much of a time axis is valid.
    "parts",  # The sizes into which a Split cuts.
    "regions",  # Boxes to crop from an image.
    "trips",  # How often a Loop runs.
    "total",  # Cached and new tokens together.
    "last_position",
    "past",  # How many tokens are cached.
    "positions",
    "mask",
    "shape",
    "image_size",
    "scales",
    "axes",
    "most_tokens",
    "least_tokens",
    "divisor",
    "positive",
    "share",  # Between 0 and 1.
    "data",  # What the operator computes on.
]
"""What an operand stands for."""
Operand = tuple[str, int]
"""An operator's type, and the position of one of its inputs."""


def op_set(names: str) -> frozenset[str]:
    """Return the set of the operators in a list that is separated by spaces."""
    return frozenset(names.split())


GENERATORS = frozenset({"BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"})
"""The operators that generate a whole sequence of tokens by calling their body."""
RECURRENT = frozenset({"DynamicQuantizeLSTM", "GRU", "LSTM", "RNN"})
CONVOLUTIONS = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}
"""The convolutions, each with the position of its weights."""
PRODUCTS = {
    "DynamicQuantizeMatMul": 1,
    "FusedGemm": 1,
    "FusedMatMul": 1,
    "Gemm": 1,
    "MatMul": 1,
    "MatMulInteger": 1,
    "MatMulIntegerToFloat": 1,
    "QLinearMatMul": 3,
}
"""The matrix products, each with the position of its right-hand factor."""
_BEAMS = ("BeamSearch", "WhisperBeamSearch")
_GREEDY = ("GreedySearch", "Sampling")

_BY_MEANING: dict[Meaning, list[Operand]] = {
    "length": [("Range", 1), ("ReverseSequence", 1), ("Slice", 2), *((op, 4) for op in RECURRENT)],
    "parts": [("Split", 1)],
    "regions": [("RoiAlign", 1)],
    "trips": [("Loop", 0)],
    "total": [("GroupQueryAttention", 6), ("SparseAttention", 7), ("SparseAttention", 8)],
    "last_position": [("GroupQueryAttention", 5)],
    "past": [
        ("MultiHeadAttention", 8),
        ("DecoderMaskedMultiHeadAttention", 7),
        ("DecoderMaskedSelfAttention", 6),
    ],
    "positions": [("EmbedLayerNormalization", 8), ("GroupQueryAttention", 9)],
    "mask": [
        ("Attention", 3),
        ("EmbedLayerNormalization", 7),
        ("MultiHeadAttention", 4),
        ("QAttention", 5),
        *((op, position) for op in _BEAMS for position in (7, 8, 9)),
        *((op, position) for op in _GREEDY for position in (4, 5, 6)),
    ],
    "shape": [("ConstantOfShape", 0), ("Expand", 1), ("Reshape", 1)],
    "image_size": [("AffineGrid", 1), ("CenterCropPad", 1), ("Col2Im", 1), ("Resize", 3)],
    "scales": [("Resize", 2), ("Upsample", 1)],
    "axes": [
        ("CumSum", 1),
        ("Slice", 3),
        ("Squeeze", 1),
        ("Unsqueeze", 1),
        *((f"Reduce{how}", 1) for how in ("Max", "Mean", "Min", "Prod", "Sum")),
    ],
    "most_tokens": [(op, 1) for op in GENERATORS],
    "least_tokens": [(op, 2) for op in GENERATORS],
    "divisor": [("Div", 1), ("Mod", 1), ("Reciprocal", 0)],
    "positive": [("Acosh", 0), ("BatchNormalization", 4), ("Log", 0), ("Sqrt", 0)],
    "share": [("Bernoulli", 0), ("NonMaxSuppression", 0), ("NonMaxSuppression", 1)],
    "data": [
        (op, 0) for op in (*CONVOLUTIONS, *PRODUCTS, *RECURRENT, "DequantizeLinear", "Resize")
    ],
}
MEANINGS: dict[Operand, Meaning] = {
    operand: meaning for meaning, operands in _BY_MEANING.items() for operand in operands
}


class OperatorParameter(NamedTuple):
    """An operand that tunes its operator, such as the `k` of a TopK."""

    what: str
    usual: tuple[float, ...]
    """The common values, the likeliest first."""


PARAMETERS: dict[Operand, OperatorParameter] = {
    ("Clip", 1): OperatorParameter("lower bound", (0,)),
    ("Clip", 2): OperatorParameter("upper bound", (6,)),
    ("DequantizeLinear", 1): OperatorParameter("scale", (0.05,)),
    ("DequantizeLinear", 2): OperatorParameter("zero point", (0,)),
    ("Dropout", 1): OperatorParameter("ratio", (0,)),
    ("Dropout", 2): OperatorParameter("training mode", (0,)),
    ("Loop", 1): OperatorParameter("condition", (1,)),
    ("NonMaxSuppression", 2): OperatorParameter("most boxes", (100,)),
    ("NonMaxSuppression", 3): OperatorParameter("overlap threshold", (0.5,)),
    ("NonMaxSuppression", 4): OperatorParameter("score threshold", (0.25, 0)),
    ("OneHot", 1): OperatorParameter("depth", (16,)),
    ("Pad", 1): OperatorParameter("padding", (1, 0)),
    ("Pow", 1): OperatorParameter("exponent", (2,)),
    ("QuantizeLinear", 1): OperatorParameter("scale", (0.05,)),
    ("QuantizeLinear", 2): OperatorParameter("zero point", (0,)),
    ("Range", 0): OperatorParameter("start", (0,)),
    ("Range", 2): OperatorParameter("step", (1,)),
    ("RoiAlign", 2): OperatorParameter("batch indices", (0,)),
    ("STFT", 1): OperatorParameter("frame step", (160,)),
    ("STFT", 3): OperatorParameter("frame length", (400,)),
    ("SequenceAt", 1): OperatorParameter("position", (0,)),
    ("Slice", 1): OperatorParameter("start", (0,)),
    ("Slice", 4): OperatorParameter("step", (1,)),
    ("TensorScatter", 2): OperatorParameter("write position", (0,)),
    ("Tile", 1): OperatorParameter("repeats", (2, 1)),
    ("TopK", 1): OperatorParameter("k", (10, 5, 2, 1)),
    ("Trilu", 1): OperatorParameter("diagonal", (0,)),
    **{(op, 3): OperatorParameter("beams", (4, 1)) for op in _BEAMS},
    **{(op, 4): OperatorParameter("returned sequences", (1,)) for op in _BEAMS},
    **{(op, 5): OperatorParameter("length penalty", (1,)) for op in _BEAMS},
    **{(op, 6): OperatorParameter("repetition penalty", (1,)) for op in _BEAMS},
    **{(op, 11): OperatorParameter("logits processor", (0,)) for op in _BEAMS},
    **{(op, 3): OperatorParameter("repetition penalty", (1,)) for op in _GREEDY},
}

INDICES: dict[Operand, int] = {
    ("ArrayFeatureExtractor", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
    ("EmbedLayerNormalization", 8): 3,
    ("Gather", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("GatherElements", 1): 0,
    ("GatherND", 1): 0,
    ("NegativeLogLikelihoodLoss", 1): 0,
    ("QEmbedLayerNormalization", 0): 2,
    ("QEmbedLayerNormalization", 1): 4,
    ("Scatter", 1): 0,
    ("ScatterElements", 1): 0,
    ("ScatterND", 1): 0,
    ("SoftmaxCrossEntropyLoss", 1): 0,
}
"""The operands that are indices, each with the position of the operand that it indexes."""

CACHES: dict[tuple[str, str], tuple[int, ...]] = {
    ("", "Attention"): (4, 5),
    ("com.microsoft", "Attention"): (4,),
    ("com.microsoft", "DecoderMaskedMultiHeadAttention"): (5, 6),
    ("com.microsoft", "DecoderMaskedSelfAttention"): (4,),
    ("com.microsoft", "GroupQueryAttention"): (3, 4),
    ("com.microsoft", "MultiHeadAttention"): (6, 7),
    ("com.microsoft", "QAttention"): (8,),
    ("com.microsoft", "SparseAttention"): (3, 4),
}
"""By domain and operator: the operands that hold past tokens along their last axis but one."""

WRITING_IN_PLACE = op_set(
    "DecoderMaskedMultiHeadAttention DecoderMaskedSelfAttention GroupQueryAttention SparseAttention"
)
"""The operators whose cache may have a fixed size, of which another operand says how much is
filled."""

WORK_OPERANDS = {"ConstantOfShape": 0, "Expand": 1, "Loop": 0, "Range": 1, "Resize": 3, "Tile": 1}
"""By operator: the position of the operand that sets how much work follows."""

TREES = frozenset({"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"})
IMAGE_DECODERS = frozenset({"DecodeImage", "ImageDecoder"})
IMAGE_FILE_BYTES = 2**20
"""The length of an image decoder's input, which leaves room for the picture that it is fed."""

VOCABULARIES = (
    "cats_strings",
    "cats_int64s",
    "classes_strings",
    "keys_strings",
    "keys_int64s",
    "keys_floats",
    "keys_tensor",
    "pool_strings",
    "pool_int64s",
    "string_vocabulary",
    "int64_vocabulary",
)
"""The attributes in which encoders list the values that they know."""
