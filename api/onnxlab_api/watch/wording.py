"""Describes series and their change points in words."""

from onnxlab.gate.wording import from_to
from onnxlab.report.lab.alerts import increase_headline
from onnxlab.report.lab.series import conditions_label
from onnxlab.schema.document import Notice
from onnxlab.schema.metrics import COMPARED_METRICS
from onnxlab.schema.results import LATENCY, ComparedMetric, Comparison
from onnxlab.schema.series import Conditions, SetupChange
from onnxlab.stats.change_points import MIN_HISTORY, MIN_LEVEL, Step
from onnxlab_api.alerts.findings import metric_change
from onnxlab_api.watch import identity, runtime_changes
from onnxlab_db.tables.series import ChangePointRow, RuntimeChangeRow, SeriesRow

_SOURCES = {
    "alone": "`onnxlab watch now` and `onnxlab watch set` add to it.",
    "interleaved": "Landed checks add to it.",
    None: "Landed checks add to it, as do `onnxlab watch now` and `onnxlab watch set`.",
}
_FINDINGS = {
    "wrong_outputs": "Its outputs were right, and are now wrong.",
    "model_cleared": "An interleaved comparison cleared the model.",
    "quality_lost": "",
    None: "",
}


def subject(series: SeriesRow) -> str:
    """Return what a message calls a series."""
    return conditions_label(Conditions(**series.configuration))


def cell(series: SeriesRow) -> str:
    """Return the key of a series' cell, as a gate's reasons have it."""
    of = Conditions(**series.configuration)
    return f"{series.pool}/{of.cell_name(of.scenario)}"


def figure_name(metric: ComparedMetric) -> str:
    """Return how a sentence about a metric of a series begins."""
    return "The median" if metric == LATENCY else f"The {COMPARED_METRICS[metric].label}"


def status(series: SeriesRow, metric: ComparedMetric = LATENCY) -> Notice:
    """Say how small a step the series would find, or why it can find none yet."""
    threshold_pct, points = identity.sensitivity(series, metric)
    if COMPARED_METRICS[metric].of_model:
        over = f" of over {threshold_pct:.1f}%" if threshold_pct else ""
        return Notice(code="watching", message=f"A step{over} would be found at once.")
    if threshold_pct is not None:
        message = f"A step of over {threshold_pct:.1f}% would be found within three points."
        return Notice(code="watching", message=message, hint="A smaller one takes longer.")
    has = f"it has {points} of the {MIN_HISTORY} usable points that it needs"
    if points >= MIN_HISTORY:
        has = f"its new level has fewer than {MIN_LEVEL} points"
    message = f"The history is too short to decide anything: {has}."
    hint = _SOURCES[identity.timing_of_series(series)]
    return Notice(code="history_too_short", message=message, hint=hint)


def _percent(change: ChangePointRow | Comparison) -> str:
    text = f"{change.change_pct:+.1f}%"
    if change.change_low_pct is not None and change.change_high_pct is not None:
        text += f" ({change.change_low_pct:+.1f}% to {change.change_high_pct:+.1f}%)"
    return text


def runtime_comparison(change: RuntimeChangeRow) -> str:
    """Say how a new onnxruntime compares with the one before, or why that is not known."""
    if found := runtime_changes.comparison_of(change):
        verdict = "as fast" if found.verdict == "same" else found.verdict
        lead = f"Interleaved with {change.before}, onnxruntime {change.after} is {verdict}"
        return f"{lead}: {_percent(found)}."
    lead = f"onnxruntime {change.after} is"
    if change.due_at:
        return f"{lead} yet to be compared with {change.before}. {change.problem}".strip()
    return (
        f"{lead} not compared with {change.before}, so only the series can tell. {change.problem}"
    )


def _size(change: ChangePointRow) -> str:
    if change.change_pct is None:
        return "" if change.finding else "The baseline no longer runs."
    text = f"{figure_name(change.metric)} changed by {_percent(change)}"
    text += from_to(change.base_value, change.candidate_value, COMPARED_METRICS[change.metric].unit)
    if change.runtime_change:
        return f"{text}, with both versions of onnxruntime interleaved."
    if change.interleaved:
        return f"{text}, with both versions interleaved."
    if step := change.step and Step(**change.step):
        text += f"; this series' threshold was {step.threshold_pct:.1f}%"
    return f"{text}."


def headline(change: ChangePointRow) -> str:
    """Return what an alert's title says of the name."""
    if change.metric != LATENCY:
        return increase_headline(metric_change(change))
    if change.change_pct is not None:
        return f"is {change.change_pct:.1f}% slower"
    if change.finding == "quality_lost":
        return "has lost quality"
    return "gives wrong outputs" if change.finding == "wrong_outputs" else "no longer runs"


def message(change: ChangePointRow) -> str:
    """Say how large a change is, and what else changed with it."""
    changed = "; ".join(str(SetupChange(**each)) for each in change.changed)
    cause = f"What changed: {changed}." if changed else "Nothing that is recorded changed."
    return " ".join(filter(None, [_size(change), _FINDINGS[change.finding], change.note, cause]))
