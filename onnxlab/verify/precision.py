"""Works out how far two correct runs of a model may differ, from its coarsest arithmetic."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import onnx

from onnxlab.model.protos import all_nodes, all_tensors, declared, dtype_name, subgraphs
from onnxlab.providers.catalog import provider_named
from onnxlab.providers.provider import is_on
from onnxlab.schema.outputs import FLOAT32_TOLERANCE


class Precision(NamedTuple):
    """A kind of arithmetic, and the relative error that the output check allows it."""

    name: str
    tolerance: float
    stepped: bool = False
    """Whether rounding is so coarse that two correct runs put single elements whole steps apart."""


FLOAT32 = Precision("float32", FLOAT32_TOLERANCE)
TF32 = Precision("tf32", 1e-2)
FLOAT16 = Precision("float16", 3e-2)
BFLOAT16 = Precision("bfloat16", 1e-1)
APPROXIMATE_GELU = Precision("approximate Gelu", 1e-1)
FLOAT8 = Precision("float8", 2.5e-1, stepped=True)
INT8 = Precision("int8", 2.5e-1, stepped=True)

# Integer types are not here: a uint8 image or mask is exact. Quantization shows in the operators.
_BY_TYPE = {"float16": FLOAT16, "bfloat16": BFLOAT16}
_SMALL_FLOAT = re.compile(r"float[468]_")
_TYPE_ATTRIBUTES = {"to", "dtype", "output_dtype"}
# Fusing a quantized pattern moves roundings, and each one can flip a whole step.
_QUANTIZING = re.compile(r"[Qq]uantize|^Q[A-Z]|Integer|NBits|Bnb4|FpQ4")
_MATRIX_PRODUCT = re.compile(r"MatMul|Conv|Gemm|Einsum|Attention|LSTM|GRU|RNN")
GELU_OPTION = "optimization.enable_gelu_approximation"
_ARM_BFLOAT16_OPTION = "mlas.enable_gemm_fastmath_arm64_bfloat16"
_BY_NAME = {each.name: each for each in (TF32, FLOAT16, BFLOAT16, INT8)}
_KEEPING_SCALE = {
    *("Cast", "Concat", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Mul"),
    *("ReduceMax", "Reshape", "Slice", "Split", "Squeeze", "TopK", "Transpose", "Unsqueeze"),
}

PROBABILITY_SCALE = 1e-3
"""The least size on which a probability is judged. onnxruntime approximates Sigmoid to about 1e-7
however small its result, which is several percent of a detector's scores for an empty image."""


def _coarsest(found: Iterable[Precision]) -> Precision:
    return max(found, key=lambda precision: precision.tolerance)


class Arithmetic(NamedTuple):
    """What a model computes in, before a provider or an option lowers its precision."""

    coarsest: Precision
    has_matrix_products: bool
    has_gelu: bool = False
    """Whether the model has a Gelu, as an operator or spelled out with Erf."""

    def on(self, provider: str, options: Mapping[str, str] | None = None) -> Precision:
        """Return the precision on a provider. `options` are the provider's and the session's."""
        options = options or {}
        reduced = (_BY_NAME[name] for name in provider_named(provider).reduced_precisions(options))
        # Only matrix products are computed in TF32.
        found = [each for each in reduced if each != TF32 or self.has_matrix_products]
        if is_on(options.get(_ARM_BFLOAT16_OPTION)):
            found.append(BFLOAT16)
        if self.has_gelu and is_on(options.get(GELU_OPTION)):
            found.append(APPROXIMATE_GELU)
        return _coarsest([self.coarsest, *found])


def _types(model: onnx.ModelProto) -> Iterator[str]:
    """Yield the element types that the model declares, stores or casts to."""
    graphs = [model.graph]
    for node in all_nodes(model):
        graphs += subgraphs(node)
        yield from (dtype_name(a.i) for a in node.attribute if a.name in _TYPE_ATTRIBUTES)
    for graph in graphs:
        yield from (declared(v.name, v.type).dtype for v in (*graph.input, *graph.output))
    yield from map(dtype_name, {tensor.data_type for tensor in all_tensors(model)})


def model_arithmetic(model: onnx.ModelProto) -> Arithmetic:
    """Read a model's arithmetic from its types and its operators."""
    operators = {node.op_type for node in all_nodes(model)}
    found = [
        FLOAT8 if _SMALL_FLOAT.match(name) else _BY_TYPE.get(name, FLOAT32)
        for name in set(_types(model))
    ]
    found.append(INT8 if any(map(_QUANTIZING.search, operators)) else FLOAT32)
    return Arithmetic(
        _coarsest(found),
        has_matrix_products=any(map(_MATRIX_PRODUCT.search, operators)),
        has_gelu=any(name.endswith(("Erf", "Gelu")) for name in operators),
    )


def joint_arithmetic(models: Iterable[onnx.ModelProto]) -> Arithmetic:
    """Return the arithmetic of several graphs that work as one model."""
    precisions, products, gelus = zip(*map(model_arithmetic, models), strict=True)
    return Arithmetic(_coarsest(precisions), any(products), any(gelus))


def probabilities(graph: onnx.GraphProto) -> frozenset[str]:
    """Return the outputs that come from a Sigmoid, at most rearranged or multiplied since."""
    found: set[str] = set()
    for node in graph.node:
        passed_on = node.op_type in _KEEPING_SCALE and not found.isdisjoint(node.input)
        if passed_on or node.op_type == "Sigmoid":
            found.update(node.output)
    return frozenset(found & {value.name for value in graph.output})
