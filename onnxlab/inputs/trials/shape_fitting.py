"""Finds by shape inference the sizes at which a failing node's operands fit each other.

onnxruntime's error often gives no numbers for this, and the sizes need not be square.
"""

import bisect
import functools
from collections.abc import Iterator

import onnx

from onnxlab.inputs.scan.constants import weight_shape
from onnxlab.inputs.scan.dataflow import Dataflow, describe
from onnxlab.inputs.scan.graph_scan import SizeSymbol
from onnxlab.inputs.scan.operands import PRODUCTS, op_set
from onnxlab.inputs.sizes.sizing import Size
from onnxlab.inputs.trials.proposal import Proposal
from onnxlab.model.graph import Node, Value

_LONGEST = 2**20
_LONGEST_SIDE = 2048
_MATCHING = op_set("Add Concat Div MatMul Mul Sub")
_MAX_SYMBOLS = 4
_NARROW, _USUAL_WIDTH = 8, 32
"""A product over fewer features than the first does little, and is widened to the second."""
_HEIGHTS = (224, 256, 192, 160, 128, 112, 96, 80, 64, 48, 40, 32, 28, 24, 16, 8, 240, 320, 480)


def features_taken(flow: Dataflow, node: Node) -> int | None:
    """Return how wide a matrix product's weights need its input to be. None for other nodes."""
    shape = (
        weight_shape(flow, node.input(PRODUCTS[node.op_type])) if node.op_type in PRODUCTS else None
    )
    return shape[-1 if node.attribute("transB", 0) else -2] if shape and len(shape) > 1 else None


class ShapeFitter:
    """Searches input sizes by bisection, with shape inference in place of trial runs."""

    def __init__(self, proposal: Proposal, node: Node) -> None:
        self._proposal = proposal
        self._node = node
        self._wanted = features_taken(proposal.flow, node)
        self._reason = f"the weights of {describe(node)} fit it"

    def fit_weights(self, symbols: list[SizeSymbol]) -> Iterator[Proposal]:
        """Yield sizes at which a product's input is as wide as its weights need.

        `symbols` are one axis, or two that span an image, which is square if that fits.
        """
        if not self._wanted or len(symbols) > 2 or not self._width(self._proposal):
            return
        side = self._least_wide_enough(
            self._proposal, symbols, _LONGEST_SIDE if symbols[1:] else _LONGEST
        )
        yield from self._exact(self._proposal, symbols, side)
        # Any height and width that fit cost about the same, so the squarest landscape goes first.
        for height in (
            sorted(_HEIGHTS, key=lambda h: (h > side, abs(h - side))) if symbols[1:] else ()
        ):
            start, last = self._at(self._proposal, symbols[:1], height), symbols[1:]
            yield from self._exact(start, last, self._least_wide_enough(start, last, _LONGEST_SIDE))

    def match_operands(self, symbols: list[SizeSymbol]) -> Iterator[Proposal]:
        """Yield sizes at which two computed operands agree, though they come from different inputs.

        The input that is nearer to the node is made to fit first, through any offset or stride.
        """
        flow, node = self._proposal.flow, self._node
        if node.op_type not in _MATCHING or len(node.inputs) < 2:
            return
        sources = {operand: flow.upstream([operand]) for operand in node.inputs}
        near, *_, far = sorted(sources, key=lambda operand: len(sources[operand])) * 2
        own = {}  # For each of the two, the symbols that reach it and not the other.
        for operand, other in ((near, far), (far, near)):
            alone = sources[operand] - sources[other]
            own[operand] = [
                s for s in symbols if all(flow.inputs[a.input] in alone for a in s.axes)
            ]
        if not (own[near] or own[far]):
            return
        for moved, kept in ((near, far), (far, near)):
            proposal: Proposal | None = self._proposal
            for ours, theirs, wanted in self._disagreements(moved, kept):
                if proposal and wanted < _NARROW and node.op_type == "MatMul":
                    wider = self._resized_to_give(proposal, own[kept], kept, theirs, _USUAL_WIDTH)
                    proposal, wanted = (wider, _USUAL_WIDTH) if wider else (proposal, wanted)
                proposal = proposal and self._resized_to_give(
                    proposal, own[moved], moved, ours, wanted
                )
            if proposal and proposal is not self._proposal:
                yield proposal

    def _disagreements(
        self, moved: Value | None, kept: Value | None
    ) -> Iterator[tuple[int, int, int]]:
        """Yield each pair of axes that must agree and do not, with the size in the kept operand.

        The axes are counted from the end.
        """
        node, shapes = self._node, self._operand_shapes(self._proposal)
        ours, theirs = shapes.get(moved, []), shapes.get(kept, [])
        pairs = [(-n, -n) for n in range(1, 1 + min(len(ours), len(theirs)))]
        if node.op_type == "MatMul":
            inner = -1, -min(2, len(shapes.get(node.input(1), [])))
            pairs = [inner if moved == node.input(0) else inner[::-1]] if pairs else []
        for mine, other in pairs:
            joined = node.op_type == "Concat" and node.attribute("axis") in (mine, mine + len(ours))
            broadcast = node.op_type not in ("Concat", "MatMul") and 1 in (
                ours[mine],
                theirs[other],
            )
            if ours[mine] and theirs[other] not in (0, ours[mine]) and not (joined or broadcast):
                yield mine, other, theirs[other]

    def _resized_to_give(
        self,
        start: Proposal,
        symbols: list[SizeSymbol],
        value: Value | None,
        axis: int,
        wanted: int,
    ) -> Proposal | None:
        """Change one of the symbols so that `value` is `wanted` long along the axis, if any can."""
        for symbol in symbols[:_MAX_SYMBOLS]:

            def at(size: int, symbol: SizeSymbol = symbol) -> Proposal:
                return start.resized(
                    [symbol], Size(size, f"{describe(self._node)} needs it to fit", True)
                )

            def length(size: int) -> int:
                shape = self._operand_shapes(at(size)).get(value, [])
                return shape[axis] if len(shape) >= -axis else 0

            if length(_LONGEST_SIDE) != length(2 * _LONGEST_SIDE):
                size = bisect.bisect_left(range(_LONGEST), wanted, 1, key=length)
                if length(size) == wanted:
                    return at(size)
        return None

    def _at(self, start: Proposal, symbols: list[SizeSymbol], size: int) -> Proposal:
        return start.resized(symbols, Size(size, self._reason, guessed=True))

    def _least_wide_enough(self, start: Proposal, symbols: list[SizeSymbol], longest: int) -> int:
        """Return the least size at which the layer's input is wide enough."""

        def width(size: int) -> int:
            return self._width(self._at(start, symbols, size))

        return bisect.bisect_left(range(longest), self._wanted or 0, 1, key=width)

    def _exact(self, start: Proposal, symbols: list[SizeSymbol], size: int) -> list[Proposal]:
        """Return the proposal at this size or the next even one, if that gives the exact width.

        Strides map several sizes to one width, of which an even one is the likeliest.
        """
        proposals = (self._at(start, symbols, each) for each in (size + size % 2, size))
        return [proposal for proposal in proposals if self._width(proposal) == self._wanted][:1]

    @functools.cached_property
    def _model(self) -> onnx.ModelProto:
        """A copy of the model without the shapes that the exporter noted."""
        model = onnx.ModelProto()
        model.CopyFrom(self._proposal.flow.graph.model)
        model.graph.ClearField("value_info")
        model.graph.ClearField("output")
        return model

    def _width(self, proposal: Proposal) -> int:
        return (self._operand_shapes(proposal).get(self._node.input(0)) or [0])[-1]

    def _operand_shapes(self, proposal: Proposal) -> dict[Value | None, list[int]]:
        """Infer the shapes of the node's operands under a proposal. An unknown size is 0."""
        inputs = proposal.scan.inputs
        for value in self._model.graph.input:
            if value.name in inputs and value.type.HasField("tensor_type"):
                shape = [proposal.sizing.of(axis).value for axis in inputs[value.name].axes]
                element = value.type.tensor_type.elem_type
                value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shape))
        try:
            inferred = onnx.shape_inference.infer_shapes(self._model, data_prop=True)
        except onnx.shape_inference.InferenceError:
            return {}
        main = proposal.flow.graph.main
        operands = {each.name: each for each in self._node.present_inputs() if each.graph is main}
        return {
            operands[each.name]: [dim.dim_value for dim in each.type.tensor_type.shape.dim]
            for each in (*inferred.graph.input, *inferred.graph.value_info)
            if each.name in operands
        }
