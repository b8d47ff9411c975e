"""Makes the constants of a cut-out graph: new ones, except for those that give it its structure."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from onnxlab.errors import MeasureError
from onnxlab.inputs.scan.operands import MEANINGS
from onnxlab.inspection.weights import Weights
from onnxlab.model.graph import Node, Value
from onnxlab.model.protos import byte_count, dtype_name, element_bits, element_count

_SMALL = 16
"""The most whole numbers that are taken for a shape, axes, pads or the bounds of a slice."""
_STRUCTURE = ("shape", "parts", "scales", "axes", "image_size")
_LEARNED = ("convolution", "matrix product", "normalization", "recurrent", "attention")
"""The categories of the operators whose constants are weights even if they are single numbers."""
_OF_FORMULAS = (
    *(0.044715, 1.702, math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi)),
    *(size**power for size in range(2, 513) for power in (0.5, -0.5)),
)
"""The numbers by which onnxruntime's fusions know a GELU, a hard swish or an attention's scale."""
_MOST_BYTES = 512 * 2**20
_SCALE = 1 / 64
_LARGEST_BIAS = 100

Uses = list[tuple[Node, int]]


def cannot_cut(why: str) -> MeasureError:
    return MeasureError("cannot_cut", why)


def _is_quantized(node: Node) -> bool:
    marks = ("QLinear", "uantize", "Integer", "NBits", "QGemm", "QAttention", "QEmbed", "QMoE")
    return any(mark in node.op_type for mark in marks)


def _is_float(tensor: onnx.TensorProto) -> bool:
    return "float" in dtype_name(tensor.data_type)


def _quantized_part(tensor: onnx.TensorProto, node: Node, place: int) -> str | None:
    """Return what a constant is to a quantized operator, unless it is plain weights."""
    is_data = place == 0 and node.op_type.endswith("uantizeLinear")
    is_zero_point = place == 2 and node.op_type.endswith("uantizeLinear")
    if not _is_quantized(node):
        return None
    if _is_float(tensor):
        return None if is_data else "scale"
    if is_zero_point or (element_bits(tensor.data_type) <= 8 and not (is_data or tensor.dims[1:])):
        return "zero point"
    is_bias = tensor.data_type == onnx.TensorProto.INT32 and "NBits" not in node.op_type
    return "bias" if is_bias else None


def final_uses(value: Value, among: Collection[Node]) -> Iterator[tuple[Node, int]]:
    """Yield the operands that a value is to some nodes, past those that only hand it on."""
    for node, place in (use for use in value.uses() if use[0] in among):
        if node.operator in ("Identity", "Cast"):
            yield from [*final_uses(node.outputs[0], among)] or [(node, place)]
        else:
            yield node, place


def only_gives_structure(uses: Uses) -> bool:
    """Return whether a tensor is nothing but a shape, axes or the scales of a Resize."""
    return bool(uses) and all(MEANINGS.get((n.op_type, place)) in _STRUCTURE for n, place in uses)


def _unless_learned(single: Any) -> Any:
    """Keep a number that a person would write, and round any other to one digit.

    Nothing else tells an epsilon from the bias of one output, or from the scale of some weights.
    """
    number = float(single.item())
    usual = [float(f"{number:.2g}"), *(math.copysign(each, number) for each in _OF_FORMULAS)]
    if number.is_integer() or (np.array(usual).astype(single.dtype) == single.ravel()).any():
        return single
    return np.full(single.shape, float(f"{number:.1g}"))


def _is_structure(tensor: onnx.TensorProto, uses: Uses) -> bool:
    if only_gives_structure(uses):
        return True
    if element_bits(tensor.data_type) > 8 and not _is_float(tensor):
        return element_count(tensor) <= _SMALL and len(tensor.dims) <= 1
    is_learned = any(node.category in _LEARNED or _is_quantized(node) for node, _ in uses)
    return element_count(tensor) <= 1 and not is_learned


@dataclass
class Constants:
    """Makes the constants of one cut, and notes what they keep of the original's."""

    weights: Weights
    copied: list[Any] = field(default_factory=list)
    """The arrays that were taken over, as they are or rounded."""
    ranges: list[tuple[int, int]] = field(default_factory=list)
    """For each table of whole numbers, the original's smallest and largest."""
    zero_points: bool = False
    _random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    _bytes: int = 0

    def _read(self, tensor: onnx.TensorProto) -> Any:
        if not element_count(tensor):
            return np.zeros(tensor.dims, onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
        return np.concatenate([*self.weights.pieces(tensor)]).reshape(tensor.dims)

    def _zero_point(self, tensor: onnx.TensorProto) -> int:
        """Kernels and fusions depend on whether it is 0 or the type's least or middle value."""
        self.zero_points, half = True, 2 ** (element_bits(tensor.data_type) - 1)
        values = np.unique(self._read(tensor).astype(np.int64))
        usual = 1 + half * dtype_name(tensor.data_type).startswith("u")
        return int(values[0]) if len(values) == 1 and abs(values[0]) in (0, half) else usual

    def _made_up(self, tensor: onnx.TensorProto, uses: Uses) -> Any:
        shape, name = tuple(tensor.dims), dtype_name(tensor.data_type)
        parts = {_quantized_part(tensor, node, place) for node, place in uses}
        if "scale" in parts:
            # That of a bias is the product of the scales of its operator's two factors.
            data = (node.input(0) for node, _ in uses)
            of_bias = any(d and d.stored and d.stored.data_type == tensor.INT32 for d in data)
            return np.full(shape, _SCALE**2 if of_bias else _SCALE)
        if "zero point" in parts:
            return np.full(shape, self._zero_point(tensor))
        if "bias" in parts:
            return self._random.integers(-_LARGEST_BIAS, _LARGEST_BIAS, shape)
        if _is_structure(tensor, uses):
            values = self._read(tensor)
            if _is_float(tensor) and values.size and not only_gives_structure(uses):
                values = _unless_learned(values)
            self.copied.append(values)
            return values
        if _is_float(tensor):
            meanings = {MEANINGS.get((node.op_type, place)) for node, place in uses}
            uniform = self._random.random(shape, np.float32)
            if meanings & {"positive", "divisor"}:
                return uniform + 0.5
            return (2 * uniform - 1) / math.sqrt(math.prod(shape[1:]) or 1)
        if (bits := element_bits(tensor.data_type)) <= 8:
            bits = 1 if name == "bool" else bits
            low = -(2 ** (bits - 1)) if name.startswith("int") else 0
            return self._random.integers(low, low + 2**bits, shape, np.int16)
        values = self._read(tensor)  # They may be indices, which must stay within their axis.
        self.ranges.append(bounds := (int(values.min()), int(values.max())))
        return self._random.integers(*bounds, shape, endpoint=True)

    def make(self, value: Value, uses: Iterable[tuple[Node, int]], name: str) -> onnx.TensorProto:
        """Return what stands in for a stored tensor, given the operands that it is in the cut."""
        tensor = value.stored
        if tensor is None or not element_bits(tensor.data_type):
            raise cannot_cut("It has sparse or text constants, which cannot be made up.")
        self._bytes += byte_count(tensor)
        if self._bytes > _MOST_BYTES:
            raise cannot_cut(f"Its weights would take more than {_MOST_BYTES >> 20} MiB.")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        values = self._made_up(tensor, [*uses])
        return onnx.numpy_helper.from_array(np.asarray(values).astype(dtype), name)
