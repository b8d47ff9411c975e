"""Notices made-up inputs on which a model runs, but skips most of its work."""

from collections.abc import Mapping

from onnxlab.inputs.draft import Draft
from onnxlab.inputs.graph_scan import Symbol
from onnxlab.inputs.roles import AxisRole, role_by_name

_LARGEST_TRIVIAL: dict[AxisRole, int] = {
    "sequence": 1,
    "speech": 1,
    "audio": 4,
    "image": 4,
    "volume": 2,
    "points": 4,
    "boxes": 1,
}
_SELECTING = frozenset({"Compress", "NonMaxSuppression", "NonZero"})


def _is_surely_a_sequence(draft: Draft, symbol: Symbol) -> bool:
    """Any axis with no other role counts as a sequence, though it may truly hold one number."""
    owner = draft.phase.survey.inputs[symbol.axes[0].input]
    named = role_by_name(str(symbol)) == "sequence"
    return bool(named or symbol.reason or symbol.used_as("sequence") or owner.needed("index"))


def shrunk_axis(draft: Draft) -> str | None:
    """Words an axis that only ran at a trivial size."""
    for symbol, size in draft.sizes.items():
        trivial = size.value <= _LARGEST_TRIVIAL.get(symbol.role, -1) and not size.broadcast
        if trivial and (symbol.role != "sequence" or _is_surely_a_sequence(draft, symbol)):
            return f"{symbol} of {symbol.axes[0].input} is only {size.value}, as nothing larger ran"
    return None


def empty_output(draft: Draft, flaws: Mapping[str, str]) -> str | None:
    """Words an output that is empty because of what was made up. An output that is always empty,
    such as an unused cache, does not count."""
    flow, inputs = draft.phase.survey.flow, draft.scenario.inputs
    empty = [name for name, flaw in flaws.items() if flaw == "empty"]
    if not empty or any(0 in each.shape for each in inputs):
        return None
    made_up = flow.downstream(each.name for each in inputs if not draft.given.has_values(each.name))
    selections = (n for n in flow.nodes if n.op in _SELECTING and not made_up.isdisjoint(n.inputs))
    selected = flow.downstream(name for node in selections for name in node.outputs)
    for name in empty:
        if name in selected or (name in made_up and flow.outputs <= set(empty)):
            return f"the output {name} is empty"
    return None
