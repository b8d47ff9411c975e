"""The reasons that come from a cell's comparisons: slowdowns, increases, drift, and doubt."""

import itertools
from collections.abc import Iterator

from onnxlab.gate.cells import GatedCell, is_no_slower
from onnxlab.gate.wording import change_in_words
from onnxlab.schema.gate import Reason, increase_code
from onnxlab.schema.metrics import COMPARED_METRICS, TRACKED_METRICS
from onnxlab.schema.outputs import Drift
from onnxlab.schema.results import LATENCY, ComparedMetric, Comparison, ReferenceSide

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


def is_like_head(cell: GatedCell, metric: ComparedMetric = LATENCY) -> bool:
    """Return whether a cell is shown to be no worse than the version that it was built on."""
    versus = cell.comparison("head", metric)
    return cell.is_copy_of("head") or bool(versus and is_no_slower(versus))


def _about(side: ReferenceSide, metric: ComparedMetric) -> dict[str, object]:
    return {"against": side, "metric": None if metric == LATENCY else metric}


def _worse(cell: GatedCell, side: ReferenceSide, comparison: Comparison) -> Reason:
    metric, reference = comparison.metric, reference_name(cell, side)
    if metric == LATENCY:
        text, noun = f"slower than {reference}", "slowdown"
    else:
        text, noun = f"{COMPARED_METRICS[metric].label} is above that of {reference}", "increase"
    text += f" by {change_in_words(comparison)}"
    text += f", past the threshold of {comparison.threshold_pct:g}%."
    if comparison.inputs_differ and not COMPARED_METRICS[metric].of_model:
        text += f" Each was timed on its own inputs, which differ: {comparison.inputs_differ}."
    code = increase_code(metric, side)
    reason = cell.reason("fail", code, text, accept_hint(cell), **_about(side, metric))
    versus = cell.comparison("head", metric)
    if versus and is_like_head(cell, metric):
        reason.inherited = True
    elif versus and versus.change_pct is not None:
        reason.message += f" Against {_REFERENCE_NAMES['head']} it is {change_in_words(versus)}."
        if versus.verdict != "slower" and cell.landed:
            reason.inherited = reason.origin_unknown = True
        elif versus.verdict != "slower":
            reason.effect, reason.code = "undecided", "inconclusive"
            reason.message += f" That does not tell whether this change caused the {noun}."
    return reason


def _inconclusive(cell: GatedCell, side: ReferenceSide, comparison: Comparison) -> Reason:
    metric, change = comparison.metric, change_in_words(comparison)
    what, flag = "A slowdown", "--threshold"
    if metric != LATENCY:
        change = f"a change in {COMPARED_METRICS[metric].label} of {change}"
        what, flag = "An increase", "--max-increase"
    text = f"{change} against {reference_name(cell, side)} is inconclusive"
    if comparison.detectable_pct is None:
        text, hint = f"{text}, since one round gives no interval.", "Leave out --effort quick."
    else:
        text += f" after {comparison.rounds} rounds. {what} of "
        text += f"{comparison.detectable_pct:.1f}% would have been seen nine times in ten."
        hint = f"Use --effort thorough, fewer --threads, a wider {flag} or a quieter host."
    about = _about(side, metric) | {"inherited": is_like_head(cell, metric)}
    return cell.reason("undecided", "inconclusive", text, hint, **about)


def _against(cell: GatedCell, side: ReferenceSide, metric: ComparedMetric) -> Iterator[Reason]:
    comparison = cell.comparison(side, metric)
    if metric != LATENCY and not (comparison and comparison.limited):
        latency = cell.comparison(side)
        is_due = COMPARED_METRICS[metric].is_own_in(cell.result.loop)
        if latency and latency.base and is_due:  # An older worker. This must not pass.
            text = f"the limit on {COMPARED_METRICS[metric].label} was not checked."
            hint = f"Upgrade the worker of {cell.result.host}, which knows no such limits."
            yield cell.reason("error", "not_measured", text, hint, **_about(side, metric))
        return
    if comparison is None or is_no_slower(comparison):
        return
    if comparison.verdict == "slower":
        yield _worse(cell, side, comparison)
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
    limited = (key for key in TRACKED_METRICS if key in cell.run.spec.max_increase_pct)
    for metric, side in itertools.product((LATENCY, *limited), sides):
        for reason in _against(cell, side, metric):
            reason.excuse = "same_bytes" if cell.is_copy_of(side) else None
            yield reason
    if (limit := cell.run.spec.max_drift) is not None and not cell.is_copy_of("base"):
        yield from _drift(cell, limit)
