"""Recognizes a decoder with a key-value cache, and the axes that count its tokens."""

from dataclasses import dataclass, replace

from onnxlab.inputs.scan.axis_uses import AxisUse
from onnxlab.inputs.scan.constants import weight_shape
from onnxlab.inputs.scan.dataflow import LINK, Dataflow
from onnxlab.inputs.scan.graph_scan import Axis, GraphScan, ScannedInput, SizeSymbol
from onnxlab.inputs.scan.operands import WRITING_IN_PLACE, op_set
from onnxlab.inputs.scan.roles import AxisRole
from onnxlab.model.graph import Node, Value

_PASSES_CACHE_ON = op_set(
    f"{LINK} Cast Concat Div Expand Identity Mul Reshape Slice Transpose Unsqueeze"
)
_ATTENDING = ("MatMul", "Einsum", "Attention")
_FURTHEST = 8


@dataclass(frozen=True)
class Decoder:
    """A model that takes new tokens and a cache of the past ones."""

    scan: GraphScan
    """The scan, in which the roles `past`, `new` and `total` have been given out."""
    tokens: Axis | None
    """The axis that counts the new tokens, which may be fixed."""
    joins: list[Node]
    """The nodes at which the caches meet the new tokens."""
    slots: int | None
    """How many tokens fit, if the caches have a fixed size."""


def _is_kept_or_attended(flow: Dataflow, value: Value, depth: int = _FURTHEST) -> bool:
    """Whether a value becomes an output or feeds attention, as an extended cache does."""
    if value in flow.outputs.values():
        return True
    for node, _ in flow.uses(value):
        weighted = any(weight_shape(flow, each) for each in node.inputs)
        if node.op_type.endswith(_ATTENDING) and not weighted:
            return True
        if (
            depth
            and node.op_type in _PASSES_CACHE_ON
            and _is_kept_or_attended(flow, node.outputs[0], depth - 1)
        ):
            return True
    return False


def _cache_join(flow: Dataflow, input_: ScannedInput, axis: Axis) -> AxisUse | None:
    """Return the use at which new tokens are added to this axis, if the axis is a cache's."""
    if not axis.free:
        return next(
            (use for use in axis.used_as("past") if use.node.op_type in WRITING_IN_PLACE), None
        )
    if not (axis.position or input_.named_like("past|cache")):
        return None
    for use in axis.used_as("past", "joined"):
        if use.kind == "past":
            return use
        appended_to = use.size == 0 and weight_shape(flow, use.node.input(1)) is None
        # Two inputs set end to end are not a cache and its continuation.
        computed = flow.producer(use.node.input(1)) is not None
        hinted = input_.named_like("past|cache") or "past" in str(axis)
        kept = computed and len(input_.axes) > 2 and _is_kept_or_attended(flow, use.node.outputs[0])
        if appended_to and (hinted or kept):
            return use
    return None


def _could_be_mask(input_: ScannedInput) -> bool:
    if len(input_.axes) < 2 or input_.used_as("index", "positions") or input_.named_like("pos"):
        return False
    return (
        not input_.is_float
        or bool(input_.used_as("mask", "unmasking"))
        or input_.named_like("mask")
    )


def _regroup(scan: GraphScan, roles: dict[Axis, AxisRole]) -> GraphScan:
    """Split the symbols by these roles, whatever their names.

    Exporters often give a mask's axis the name of the ids' axis, though their sizes differ.
    """
    symbols = []
    for symbol in scan.symbols:
        for role in dict.fromkeys(roles.get(axis) for axis in symbol.axes):
            axes = tuple(axis for axis in symbol.axes if roles.get(axis) == role)
            symbols.append(SizeSymbol(axes, role) if role else replace(symbol, axes=axes))
    return replace(scan, symbols=symbols)


def find_decoder(scan: GraphScan) -> Decoder | None:
    """Return the decoder that the model is, or None if no input is a cache."""
    flow, inputs = scan.flow, scan.inputs
    joins = {
        axis: use.node
        for input_ in inputs.values()
        for axis in input_.axes
        if (use := _cache_join(flow, input_, axis))
    }
    if not joins:
        return None
    first = min(joins.values(), key=lambda node: node.position)
    sources = flow.inputs_behind([first.input(int(first.op_type == "Concat"))], by_shape=False)
    caches = {axis.input for axis in joins}
    others = [input_ for input_ in inputs.values() if input_.name not in caches]
    feeding = [input_ for input_ in others if input_.name in sources and not _could_be_mask(input_)]
    timed = [symbol for symbol in scan.symbols if symbol.role == "sequence"]
    counting = [axis for symbol in timed for axis in symbol.axes]
    tokens = [axis for input_ in feeding for axis in input_.axes if axis in counting]
    new_dims = {axis.dim for axis in tokens} - {None}
    past_dims = {axis.dim for axis in joins} - {None}

    roles: dict[Axis, AxisRole] = dict.fromkeys(tokens, "new")
    roles |= {axis: "past" for axis in counting if axis.dim in past_dims}
    roles |= {axis: "new" for axis in counting if axis.dim in new_dims}
    # An axis that some other input has before its last counts an encoder's states.
    encoded = {axis.dim for input_ in others for axis in input_.axes[:-1] if axis not in roles}
    for input_ in others:
        if not input_.axes or (last := input_.axes[-1]) not in counting or input_ in feeding:
            continue
        for_encoder = last.dim in encoded - {None} or input_.named_like("encoder|cross")
        if input_.used_as("positions") or input_.named_like("pos"):
            roles[last] = "new"
        elif not for_encoder and (_could_be_mask(input_) or last not in roles):
            roles[last] = "total"
            roles |= {axis: "new" for axis in input_.axes[1:-1] if axis in counting}
    roles |= dict.fromkeys(joins, "past")
    fixed = (
        input_.axes[1] for input_ in feeding if len(input_.axes) > 1 and not input_.axes[1].free
    )
    slots = min((axis.dim for axis in joins if isinstance(axis.dim, int)), default=None)
    counter = next(iter(tokens), next(fixed, None))
    return Decoder(_regroup(scan, roles), counter, [*joins.values()], slots)
