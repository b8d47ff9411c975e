"""A suite's gate: how its models share the risk of a false alarm, its outcome, and its worst."""

from onnxlab.schema.gate import EXIT_STATUSES
from onnxlab.schema.results import LATENCY, Comparison
from onnxlab.schema.runs import Run
from onnxlab.schema.suites import Suite, SuiteModel

_BROKEN = ("wrong_outputs", "cell_lost")
_MOST_MEASUREMENTS = 8
"""An inconclusive check is repeated on a second host, and so is each of its three rechecks."""


def risk_shares(measured_models: int, *, is_repeat: bool) -> int:
    """Return into how many shares a check's risk of a false alarm is divided, for one measurement.

    On a noisy host a model is measured again, and each repeat could raise a false alarm too. So
    all the repeats that a model can get have less risk than its first measurement.
    """
    return measured_models * (_MOST_MEASUREMENTS if is_repeat else 1)


def worst_comparison(run: Run | None) -> Comparison | None:
    """Return the comparison of latency that speaks for a check, if it has one.

    That is the largest change among the cells that decided its outcome, or else among all that
    count. A cell on an advisory host, or one that was emulated, does not.
    """
    if run is None:
        return None
    required = {job.id for job in run.jobs if not job.advisory}
    counted = {r.id for r in run.results if r.job in required and not (r.emulated or r.simulated)}
    found = [
        each
        for each in run.comparisons
        if each.metric == LATENCY and each.candidate in counted and each.against == "base"
    ]
    gate = run.gate
    at_fault = {each.result for each in gate.reasons if each.effect == gate.outcome} if gate else ()
    return max(
        (each for each in found if each.change_pct is not None),
        key=lambda each: (each.candidate in at_fault, each.change_pct),
        default=None,
    )


def _rank(model: SuiteModel) -> tuple[object, ...]:
    worst, broken = (
        worst_comparison(model.check),
        any(each.code in _BROKEN for each in model.reasons),
    )
    gravity = [*EXIT_STATUSES].index(model.outcome or "error")
    change_pct = (worst.change_pct if worst else None) or 0
    counts = bool(model.exit_status)
    return (
        gravity,
        not counts,
        model.exit_status or 0,  # Bad input, with 2, goes before what could not be measured.
        model.unchanged,
        not broken,
        not model.error,
        -change_pct,
        model.name,
    )


def conclude_suite(suite: Suite) -> None:
    """Give a suite whose checks have all ended its outcome, and sort its models."""
    suite.models.sort(key=_rank)
    worst = suite.models[0]
    suite.outcome, suite.exit_status = worst.outcome, worst.exit_status
