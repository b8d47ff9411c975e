"""Recognizes a decoder with a cache, and which axes count its past, new and total tokens."""

from dataclasses import dataclass, replace

from onnxlab.inputs.axis_uses import Use
from onnxlab.inputs.constants import weight_shape
from onnxlab.inputs.dataflow import LINK, Dataflow, Node, op_set
from onnxlab.inputs.graph_scan import Axis, Input, InputSurvey, Symbol
from onnxlab.inputs.operands import WRITING_IN_PLACE
from onnxlab.inputs.roles import AxisRole

_PASSING = op_set(f"{LINK} Cast Concat Div Expand Identity Mul Reshape Slice Transpose Unsqueeze")
_ATTENDING = ("MatMul", "Einsum", "Attention")
_FURTHEST = 8


@dataclass(frozen=True)
class Decoder:
    survey: InputSurvey
    """With the roles `past`, `new` and `total` given out."""
    tokens: Axis | None
    """Counts the new tokens. It may be fixed."""
    joins: list[Node]
    """Where the caches meet the new tokens."""
    slots: int | None
    """How many tokens fit, if the caches have a fixed size."""


def _is_kept_or_attended(flow: Dataflow, value: str, depth: int = _FURTHEST) -> bool:
    if value in flow.outputs:
        return True
    for node, _ in flow.uses.get(value, ()):
        weighted = any(weight_shape(flow, name) for name in node.inputs)
        if node.op.endswith(_ATTENDING) and not weighted:
            return True
        if depth and node.op in _PASSING and _is_kept_or_attended(flow, node.outputs[0], depth - 1):
            return True
    return False


def _join(flow: Dataflow, owner: Input, axis: Axis) -> Use | None:
    if not axis.free:
        return next((use for use in axis.used_as("past") if use.node.op in WRITING_IN_PLACE), None)
    if not (axis.position or owner.named_like("past|cache")):
        return None
    for use in axis.used_as("past", "joined"):
        if use.kind == "past":
            return use
        appended_to = use.size == 0 and weight_shape(flow, use.node.operand(1)) is None
        # Two inputs set end to end are not a cache and its continuation.
        computed = use.node.operand(1) in flow.producers
        hinted = owner.named_like("past|cache") or "past" in str(axis)
        kept = computed and len(owner.axes) > 2 and _is_kept_or_attended(flow, use.node.outputs[0])
        if appended_to and (hinted or kept):
            return use
    return None


def _could_be_mask(owner: Input) -> bool:
    if len(owner.axes) < 2 or owner.needed("index", "positions") or owner.named_like("pos"):
        return False
    return not owner.is_float or bool(owner.needed("mask", "unmasking")) or owner.named_like("mask")


def _regroup(survey: InputSurvey, roles: dict[Axis, AxisRole]) -> InputSurvey:
    """Exporters often give a mask's axis the name of the ids' axis, so names do not bind here."""
    symbols = []
    for symbol in survey.symbols:
        for role in dict.fromkeys(roles.get(axis) for axis in symbol.axes):
            axes = tuple(axis for axis in symbol.axes if roles.get(axis) == role)
            symbols.append(Symbol(axes, role) if role else replace(symbol, axes=axes))
    return replace(survey, symbols=symbols)


def find_decoder(survey: InputSurvey) -> Decoder | None:
    flow, inputs = survey.flow, survey.inputs
    joins = {
        axis: use.node
        for owner in inputs.values()
        for axis in owner.axes
        if (use := _join(flow, owner, axis))
    }
    if not joins:
        return None
    first = min(joins.values(), key=lambda node: node.order)
    sources = flow.upstream([first.operand(int(first.op == "Concat"))], by_shape=False)
    caches = {axis.input for axis in joins}
    others = [owner for owner in inputs.values() if owner.name not in caches]
    feeding = [owner for owner in others if owner.name in sources and not _could_be_mask(owner)]
    timed = [symbol for symbol in survey.symbols if symbol.role == "sequence"]
    counting = [axis for symbol in timed for axis in symbol.axes]
    tokens = [axis for owner in feeding for axis in owner.axes if axis in counting]
    new_dims = {axis.dim for axis in tokens} - {None}
    past_dims = {axis.dim for axis in joins} - {None}

    roles: dict[Axis, AxisRole] = dict.fromkeys(tokens, "new")
    roles |= {axis: "past" for axis in counting if axis.dim in past_dims}
    roles |= {axis: "new" for axis in counting if axis.dim in new_dims}
    # An axis that some other input has before its last counts an encoder's states.
    encoded = {axis.dim for owner in others for axis in owner.axes[:-1] if axis not in roles}
    for owner in others:
        if not owner.axes or (last := owner.axes[-1]) not in counting or owner in feeding:
            continue
        for_encoder = last.dim in encoded - {None} or owner.named_like("encoder|cross")
        if owner.needed("positions") or owner.named_like("pos"):
            roles[last] = "new"
        elif not for_encoder and (_could_be_mask(owner) or last not in roles):
            roles[last] = "total"
            roles |= {axis: "new" for axis in owner.axes[1:-1] if axis in counting}
    roles |= dict.fromkeys(joins, "past")
    fixed = (owner.axes[1] for owner in feeding if len(owner.axes) > 1 and not owner.axes[1].free)
    slots = min((axis.dim for axis in joins if isinstance(axis.dim, int)), default=None)
    counter = next(iter(tokens), next(fixed, None))
    return Decoder(_regroup(survey, roles), counter, [*joins.values()], slots)
