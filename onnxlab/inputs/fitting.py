"""Finds by shape inference the sizes at which a failing node's operands fit each other.

onnxruntime's error often gives no numbers for this, and the sizes need not be square.
"""

import bisect
import functools
from collections.abc import Iterator

import onnx

from onnxlab.inputs.constants import weight_shape
from onnxlab.inputs.dataflow import Dataflow, Node, op_set
from onnxlab.inputs.draft import Draft
from onnxlab.inputs.graph_scan import Symbol
from onnxlab.inputs.operands import PRODUCTS
from onnxlab.inputs.sizing import Size

_LONGEST = 2**20
_LONGEST_SIDE = 2048
_MATCHING = op_set("Add Concat Div MatMul Mul Sub")
_MOST_SYMBOLS = 4
_NARROW, _USUAL_WIDTH = 8, 32
"""A product over fewer features than the first does little, and is widened to the second."""
_HEIGHTS = (224, 256, 192, 160, 128, 112, 96, 80, 64, 48, 40, 32, 28, 24, 16, 8, 240, 320, 480)


def features_taken(flow: Dataflow, node: Node) -> int | None:
    """How wide a matrix product's weights need its input to be."""
    shape = weight_shape(flow, node.operand(PRODUCTS[node.op])) if node.op in PRODUCTS else None
    return shape[-1 if node.get("transB", 0) else -2] if shape and len(shape) > 1 else None


class Fitting:
    def __init__(self, draft: Draft, node: Node) -> None:
        self._draft = draft
        self._node = node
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

    def matched(self, symbols: list[Symbol]) -> Iterator[Draft]:
        """For two computed operands that must agree along some axes, though they come from
        different inputs: the nearer input is made to fit, through any offset or stride."""
        flow, node = self._draft.phase.survey.flow, self._node
        if node.op not in _MATCHING or len(node.inputs) < 2:
            return
        sources = {name: flow.upstream([name]) for name in node.inputs}
        near, *_, far = sorted(sources, key=lambda name: len(sources[name])) * 2
        own = {
            name: [
                s for s in symbols if all(a.input in sources[name] - sources[other] for a in s.axes)
            ]
            for name, other in ((near, far), (far, near))
        }
        if not (own[near] or own[far]):
            return
        for moved, kept in ((near, far), (far, near)):
            draft: Draft | None = self._draft
            for ours, theirs, wanted in self._disagreements(moved, kept):
                if draft and wanted < _NARROW and node.op == "MatMul":
                    wider = self._made(draft, own[kept], kept, theirs, _USUAL_WIDTH)
                    draft, wanted = (wider, _USUAL_WIDTH) if wider else (draft, wanted)
                draft = draft and self._made(draft, own[moved], moved, ours, wanted)
            if draft and draft is not self._draft:
                yield draft

    def _disagreements(self, moved: str, kept: str) -> Iterator[tuple[int, int, int]]:
        """The axis of each operand, counted from the end, and its size in the one that is kept."""
        node, shapes = self._node, self._shapes(self._draft)
        ours, theirs = shapes.get(moved, []), shapes.get(kept, [])
        pairs = [(-n, -n) for n in range(1, 1 + min(len(ours), len(theirs)))]
        if node.op == "MatMul":
            inner = -1, -min(2, len(shapes.get(node.operand(1), [])))
            pairs = [inner if moved == node.operand(0) else inner[::-1]] if pairs else []
        for mine, other in pairs:
            joined = node.op == "Concat" and node.get("axis") in (mine, mine + len(ours))
            broadcast = node.op not in ("Concat", "MatMul") and 1 in (ours[mine], theirs[other])
            if ours[mine] and theirs[other] not in (0, ours[mine]) and not (joined or broadcast):
                yield mine, other, theirs[other]

    def _made(
        self, start: Draft, symbols: list[Symbol], value: str, axis: int, wanted: int
    ) -> Draft | None:
        """With one of the symbols changed, so that the value has that size along the axis."""
        for symbol in symbols[:_MOST_SYMBOLS]:

            def at(size: int, symbol: Symbol = symbol) -> Draft:
                return start.resized([symbol], Size(size, f"{self._node} needs it to fit", True))

            def length(size: int) -> int:
                shape = self._shapes(at(size)).get(value, [])
                return shape[axis] if len(shape) >= -axis else 0

            if length(_LONGEST_SIDE) != length(2 * _LONGEST_SIDE):
                size = bisect.bisect_left(range(_LONGEST), wanted, 1, key=length)
                if length(size) == wanted:
                    return at(size)
        return None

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
        return (self._shapes(draft).get(self._node.operand(0)) or [0])[-1]

    def _shapes(self, draft: Draft) -> dict[str, list[int]]:
        """Of the node's operands. An unknown size is 0."""
        inputs = draft.phase.survey.inputs
        for value in self._model.graph.input:
            if value.name in inputs and value.type.HasField("tensor_type"):
                shape = [draft.sizing.of(axis).value for axis in inputs[value.name].axes]
                element = value.type.tensor_type.elem_type
                value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shape))
        try:
            inferred = onnx.shape_inference.infer_shapes(self._model, data_prop=True)
        except onnx.shape_inference.InferenceError:
            return {}
        return {
            each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim]
            for each in (*inferred.graph.input, *inferred.graph.value_info)
            if each.name in self._node.inputs
        }
