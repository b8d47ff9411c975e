"""Says what kind of work each operator does, and who defines it."""

from functools import lru_cache

import onnx

from onnxlab.model.domains import STANDARD

_RUNTIME_DOMAINS = {"com.microsoft", "com.microsoft.nchwc", "com.ms.internal.nhwc"}
# onnxruntime registers these in the standard domain, which never had them or has dropped them.
_RUNTIME_TYPES = {
    *("SimplifiedLayerNormalization", "MemcpyFromHost", "MemcpyToHost", "ImageScaler", "Affine"),
    *("Crop", "DynamicSlice", "ParametricSoftplus", "Scale", "ScaledTanh"),
}

_TYPES = {
    "convolution": """Conv ConvTranspose ConvInteger QLinearConv DeformConv FusedConv NhwcConv
        NhwcFusedConv ConvTransposeWithDynamicPads CausalConvWithState""",
    "matrix product": """MatMul Gemm Einsum MatMulInteger QLinearMatMul FusedGemm FusedMatMul QGemm
        TransposeMatMul FusedMatMulActivation DynamicQuantizeMatMul MatMulIntegerToFloat
        GemmFastGelu MatMulInteger16 MatMulNBits MatMulBnb4 GroupedMatMul MoE QMoE LinearClassifier
        LinearRegressor SVMClassifier SVMRegressor""",
    "attention": """Attention QAttention MultiHeadAttention GroupQueryAttention LinearAttention
        PackedAttention PackedMultiHeadAttention DecoderMaskedMultiHeadAttention PagedAttention
        SparseAttention LongformerAttention FlexAttention""",
    "recurrent": "RNN LSTM GRU DynamicQuantizeLSTM AttnLSTM",
    "signal": "DFT STFT Rfft Irfft",
    "normalization": """BatchNormalization InstanceNormalization LayerNormalization LRN GroupNorm
        GroupNormalization RMSNormalization LpNormalization MeanVarianceNormalization SkipGroupNorm
        SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization
        EmbedLayerNormalization QEmbedLayerNormalization Normalizer""",
    "activation": """Relu LeakyRelu PRelu Elu Selu Celu Gelu Sigmoid HardSigmoid HardSwish Swish
        Tanh Mish Softplus Softsign ThresholdedRelu Shrink Clip Softmax LogSoftmax Hardmax GeGLU
        SwiGLU FastGelu QuickGelu BiasGelu BiasSplitGelu BiasSoftmax QLinearSigmoid QLinearLeakyRelu
        QLinearSoftmax ParametricSoftplus ScaledTanh""",
    "elementwise": """Add Sub Mul Div Pow Mod Neg Abs Sign Sqrt Reciprocal Exp Expm1 Log Log1p Erf
        Floor Ceil Round Min Max Sum Mean Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh And
        Or Xor Not Equal Less LessOrEqual Greater GreaterOrEqual IsInf IsNaN Where BitShift
        BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Dropout RotaryEmbedding BiasAdd QLinearAdd
        QLinearMul QLinearWhere ImageScaler Affine Scale Scaler Imputer Binarizer""",
    "pooling": """MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool GlobalLpPool MaxRoiPool
        MaxUnpool RoiAlign NhwcMaxPool QLinearAveragePool QLinearGlobalAveragePool""",
    "reduction": """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
        ReduceProd ReduceSum ReduceSumSquare ArgMax ArgMin CumSum CumProd LogCumSumExp TopK NonZero
        Unique NonMaxSuppression QLinearReduceMean NegativeLogLikelihoodLoss
        SoftmaxCrossEntropyLoss""",
    "resampling": "Resize Upsample GridSample AffineGrid CropAndResize",
    "layout": """Transpose Reshape Flatten Squeeze Unsqueeze DepthToSpace SpaceToDepth Col2Im
        ReorderInput ReorderOutput ExpandDims""",
    "data movement": """Gather GatherElements GatherND GatherBlockQuantized Scatter ScatterElements
        ScatterND TensorScatter Slice Split Concat QLinearConcat Pad Tile Expand Compress Identity
        Trilu OneHot ReverseSequence CenterCropPad Crop DynamicSlice MemcpyFromHost MemcpyToHost
        SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
        SplitToSequence ConcatFromSequence Optional OptionalGetElement OptionalHasElement""",
    "shape and constant": """Shape Size Constant ConstantOfShape Range EyeLike BlackmanWindow
        HammingWindow HannWindow MelWeightMatrix""",
    "conversion": """Cast CastLike BitCast QuantizeLinear DequantizeLinear DynamicQuantizeLinear
        DequantizePacked Pack Unpack ImageDecoder""",
    "random": "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial",
    "control flow": "If Loop Scan SequenceMap BeamSearch GreedySearch Sampling WhisperBeamSearch",
    "trees": "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor",
    "text and tables": """StringConcat StringNormalizer StringSplit RegexFullMatch TfIdfVectorizer
        Tokenizer MurmurHash3 ArrayFeatureExtractor CastMap CategoryMapper DictVectorizer ZipMap
        FeatureVectorizer LabelEncoder OneHotEncoder""",
}
_CATEGORIES = {name: category for category, names in _TYPES.items() for name in names.split()}
_MULTIPLYING = {"convolution", "matrix product", "attention", "recurrent", "signal"}
_OPAQUE = {"control flow", "function", "custom", "other"}


def qualified(domain: str, op_type: str) -> str:
    """Return an operator's type, led by its domain unless that is the standard one."""
    return op_type if domain in ("", STANDARD) else f"{domain}.{op_type}"


def is_runtime_only(domain: str, op_type: str) -> bool:
    """Return whether an operator is one of onnxruntime's own. The standard domain is empty."""
    return domain in _RUNTIME_DOMAINS if domain else op_type in _RUNTIME_TYPES


@lru_cache(1024)
def category(domain: str, op_type: str) -> str:
    """Return the kind of work that an operator does, or `custom` if nobody defines it.

    A node that calls one of the model's functions has the category `function` instead.
    """
    if is_runtime_only(domain, op_type) or onnx.defs.has(op_type, domain):
        return _CATEGORIES.get(op_type, "other")
    return "custom"


def has_macs(category: str) -> bool:
    """Return whether the operators of a category do multiply-accumulates."""
    return category in _MULTIPLYING


def may_have_macs(category: str) -> bool:
    """Return whether the operators of a category do multiply-accumulates, or may hide some."""
    return has_macs(category) or category in _OPAQUE
