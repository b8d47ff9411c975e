"""How far two correct runs of a model may differ, which follows from its coarsest arithmetic."""

from typing import NamedTuple

import onnx

from onnxlab.model.graph import all_nodes, all_tensors


class Precision(NamedTuple):
    name: str
    tolerance: float


FLOAT32 = Precision("float32", 1e-3)
FLOAT16 = Precision("float16", 3e-2)
BFLOAT16 = Precision("bfloat16", 1e-1)
INT8 = Precision("int8", 2.5e-1)

_BY_TYPE: dict[int, Precision] = {
    onnx.TensorProto.FLOAT16: FLOAT16,
    onnx.TensorProto.BFLOAT16: BFLOAT16,
}
_QUANTIZING = ("Quantize", "QLinear", "QGemm", "QAttention", "NBits")


def model_precision(model: onnx.ModelProto) -> Precision:
    types = {tensor.data_type for tensor in all_tensors(model)}
    types |= {
        value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)
    }
    for node in all_nodes(model):
        # Fusing a quantized pattern moves roundings, and each one can flip a whole step.
        if any(word.lower() in node.op_type.lower() for word in _QUANTIZING):
            return INT8
        if node.op_type == "Cast":
            types |= {attribute.i for attribute in node.attribute if attribute.name == "to"}
    found = [_BY_TYPE.get(type_, FLOAT32) for type_ in types]
    return max(found, key=lambda precision: precision.tolerance, default=FLOAT32)
