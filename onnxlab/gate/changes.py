"""The reasons that come from a cell's comparisons: slowdowns, drift, and undecided results."""

from collections.abc import Iterator

from onnxlab.gate.cells import GatedCell, is_no_slower
from onnxlab.gate.wording import paired_clause
from onnxlab.schema import wording
from onnxlab.schema.gate import Reason
from onnxlab.schema.outputs import Drift
from onnxlab.schema.results import Comparison, ReferenceSide

_REFERENCE_NAMES: dict[ReferenceSide, str] = {
    "base": "the baseline",
    "pinned": "the pinned baseline",
    "head": "the version that it was built on",
}


def reference_name(cell: GatedCell, side: ReferenceSide) -> str:
    """Return what a message calls the reference on that side."""
    if side != "base" or cell.run.kind == "check":
        return _REFERENCE_NAMES[side]
    return f"the runtime {cell.run.old_runtime}" if cell.run.old_runtime else "the base"


def accept_hint(cell: GatedCell, what: str = "If that is intended") -> str:
    """Return the hint that says how to accept a check. A plain comparison gets none."""
    command = f"onnxlab accept {cell.run.id} --reason '...'"
    return f"{what}: {command}" if cell.run.kind == "check" else ""


def _change(comparison: Comparison) -> str:
    text, details = wording.change(comparison.change_pct), paired_clause(comparison)
    if comparison.change_low_pct is not None:
        interval = wording.change_interval(comparison)
        details += f", {comparison.confidence * 100:.4g}% interval {interval}"
    return f"{text} ({details.removeprefix(', ')})" if details else text


def is_like_head(cell: GatedCell) -> bool:
    """Return whether a cell is shown to be no slower than the version that it was built on."""
    versus = cell.comparison("head")
    return cell.is_copy_of("head") or bool(versus and is_no_slower(versus))


def _slower(cell: GatedCell, side: ReferenceSide, comparison: Comparison) -> Reason:
    code = "slower_than_pinned" if side == "pinned" else "slower"
    text = f"slower than {reference_name(cell, side)} by {_change(comparison)}"
    text += f", past the threshold of {comparison.threshold_pct:g}%."
    if comparison.inputs_differ:
        text += f" Each was timed on its own inputs, which differ: {comparison.inputs_differ}."
    reason = cell.reason("fail", code, text, accept_hint(cell), against=side)
    versus = cell.comparison("head")
    if versus and is_like_head(cell):
        reason.inherited = True
    elif versus and versus.change_pct is not None:
        reason.message += f" Against {_REFERENCE_NAMES['head']} it is {_change(versus)}."
        if versus.verdict != "slower" and cell.landed:
            reason.inherited = reason.origin_unknown = True
        elif versus.verdict != "slower":
            reason.effect, reason.code = "undecided", "inconclusive"
            reason.message += " That does not tell whether this change caused the slowdown."
    return reason


def _inconclusive(cell: GatedCell, side: ReferenceSide, comparison: Comparison) -> Reason:
    text = f"{_change(comparison)} against {reference_name(cell, side)} is inconclusive"
    if comparison.detectable_pct is None:
        text, hint = f"{text}, since one round gives no interval.", "Leave out --effort quick."
    else:
        text += f" after {comparison.rounds} rounds. A slowdown of "
        text += f"{comparison.detectable_pct:.1f}% would have been seen nine times in ten."
        hint = "Use --effort thorough, fewer --threads, a wider --threshold or a quieter host."
    inherited = is_like_head(cell)
    return cell.reason("undecided", "inconclusive", text, hint, against=side, inherited=inherited)


def _against(cell: GatedCell, side: ReferenceSide) -> Iterator[Reason]:
    comparison = cell.comparison(side)
    if comparison is None or is_no_slower(comparison):
        return
    if comparison.verdict == "slower":
        yield _slower(cell, side, comparison)
    elif comparison.verdict == "inconclusive":
        yield _inconclusive(cell, side, comparison)
    elif comparison.verdict == "incomparable":  # From a worker of 0.1.0. This must not pass.
        text = f"not compared, as no inputs suit both it and {reference_name(cell, side)}."
        hint = "Upgrade that host's worker, which will then time each on its own inputs."
        yield cell.reason("error", "not_measured", text, hint, against=side)


def _is_past(drift: Drift | None, limit: float) -> bool:
    return drift is not None and drift.size > limit


def _drift(cell: GatedCell, limit: float) -> Iterator[Reason]:
    comparison, versus = cell.comparison("base"), cell.comparison("head")
    if not comparison or not (drift := comparison.drift) or not _is_past(drift, limit):
        return
    how = drift.note or f"by {drift.size * 100:.4g}%"
    text = f"the output {drift.output} differs from that of {reference_name(cell, 'base')} ({how})"
    if comparison.inputs_differ:
        text = f"its outputs cannot be compared, as the inputs differ ({comparison.inputs_differ})"
    text += f", and --max-drift is {limit * 100:g}%."
    inherited = bool(versus and versus.drift and not _is_past(versus.drift, limit))
    yield cell.reason("fail", "drift", text, accept_hint(cell), against="base", inherited=inherited)


def change_reasons(cell: GatedCell) -> Iterator[Reason]:
    """Yield a cell's reasons against the baseline and the pinned version."""
    sides: tuple[ReferenceSide, ...] = ("base", "pinned")
    for side in sides:
        for reason in _against(cell, side):
            reason.excuse = "same_bytes" if cell.is_copy_of(side) else None
            yield reason
    if (limit := cell.run.spec.max_drift) is not None and not cell.is_copy_of("base"):
        yield from _drift(cell, limit)
