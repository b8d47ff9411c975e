"""Finds the sizes that a dense layer's weights were made for, by shape inference.

onnxruntime's error gives no numbers for this, and the sizes need not be square.
"""

import bisect
import functools
from collections.abc import Iterator

import onnx

from onnxlab.inputs.constants import weight_shape
from onnxlab.inputs.dataflow import Dataflow, Node
from onnxlab.inputs.draft import Draft
from onnxlab.inputs.operands import PRODUCTS
from onnxlab.inputs.sizing import Size
from onnxlab.inputs.survey import Symbol

_LONGEST = 2**20
_LONGEST_SIDE = 2048
_HEIGHTS = (224, 256, 192, 160, 128, 112, 96, 80, 64, 48, 40, 32, 28, 24, 16, 8, 240, 320, 480)


def features_taken(flow: Dataflow, node: Node) -> int | None:
    """How wide a matrix product's weights need its input to be."""
    shape = weight_shape(flow, node.operand(PRODUCTS[node.op])) if node.op in PRODUCTS else None
    return shape[-1 if node.get("transB", 0) else -2] if shape and len(shape) > 1 else None


class Fitting:
    def __init__(self, draft: Draft, node: Node) -> None:
        self._draft = draft
        self._value = node.operand(0)
        self._wanted = features_taken(draft.phase.survey.flow, node)
        self._reason = f"the weights of {node} fit it"

    def drafts(self, symbols: list[Symbol]) -> Iterator[Draft]:
        """For one axis, or for two that span an image: square if that fits."""
        if not self._wanted or len(symbols) > 2 or not self._width(self._draft):
            return
        side = self._solve(self._draft, symbols, _LONGEST_SIDE if symbols[1:] else _LONGEST)
        yield from self._exact(self._draft, symbols, side)
        # Any height and width that fit cost about the same, so the squarest landscape goes first.
        for height in (
            sorted(_HEIGHTS, key=lambda h: (h > side, abs(h - side))) if symbols[1:] else ()
        ):
            start, last = self._at(self._draft, symbols[:1], height), symbols[1:]
            yield from self._exact(start, last, self._solve(start, last, _LONGEST_SIDE))

    def _at(self, start: Draft, symbols: list[Symbol], size: int) -> Draft:
        return start.resized(symbols, Size(size, self._reason, guessed=True))

    def _solve(self, start: Draft, symbols: list[Symbol], longest: int) -> int:
        """The least size at which the layer's input is wide enough."""

        def width(size: int) -> int:
            return self._width(self._at(start, symbols, size))

        return bisect.bisect_left(range(longest), self._wanted or 0, 1, key=width)

    def _exact(self, start: Draft, symbols: list[Symbol], size: int) -> list[Draft]:
        """Strides map several sizes to one width, of which an even one is the likeliest."""
        drafts = (self._at(start, symbols, each) for each in (size + size % 2, size))
        return [draft for draft in drafts if self._width(draft) == self._wanted][:1]

    @functools.cached_property
    def _model(self) -> onnx.ModelProto:
        """Without the shapes that the exporter noted."""
        model = onnx.ModelProto()
        model.CopyFrom(self._draft.phase.survey.flow.model)
        model.graph.ClearField("value_info")
        model.graph.ClearField("output")
        return model

    def _width(self, draft: Draft) -> int:
        inputs = draft.phase.survey.inputs
        for value in self._model.graph.input:
            if value.name in inputs and value.type.HasField("tensor_type"):
                shape = [draft.sizing.of(axis).value for axis in inputs[value.name].axes]
                element = value.type.tensor_type.elem_type
                value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shape))
        try:
            inferred = onnx.shape_inference.infer_shapes(self._model, data_prop=True)
        except onnx.shape_inference.InferenceError:
            return 0
        found = (each for each in inferred.graph.value_info if each.name == self._value)
        dims = [dim.dim_value for each in found for dim in each.type.tensor_type.shape.dim]
        return int(dims[-1]) if dims else 0
