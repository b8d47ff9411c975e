"""What accepting a run approves, and which reasons of a later run that covers."""

from collections.abc import Iterator

from onnxlab.gate.cells import GatedCell, gated_cells, ratio_of
from onnxlab.gate.documents import Acceptance, Allowance, Reason
from onnxlab.results import Comparison
from onnxlab.runs import Run
from onnxlab.stats.sequential import beyond
from onnxlab.stats.verdicts import judge

_SIZED = ("slower", "slower_than_pinned", "inconclusive")
_WAIVED = ("cell_lost", "drift", "incomparable")


def _cells(run: Run) -> dict[str | None, GatedCell]:
    return {cell.result.id: cell for job in run.jobs for cell in gated_cells(run, job)}


def _size_code(reason: Reason) -> str:
    return "slower_than_pinned" if reason.against == "pinned" else "slower"


def allowances_for(run: Run, reasons: list[Reason]) -> Iterator[Allowance]:
    cells = _cells(run)
    for reason in reasons:
        if reason.code in _WAIVED:
            yield Allowance(code=reason.code, cell=reason.cell)
        elif reason.code in _SIZED and reason.against:
            # Only its own share: what it inherited was not put up for approval.
            found = (cells[reason.result].comparison(side) for side in (reason.against, "head"))
            highs = (each.change_high_pct for each in found if each)
            if sizes := [high for high in highs if high is not None]:
                yield Allowance(code=_size_code(reason), cell=reason.cell, up_to_pct=min(sizes))


def _is_within(comparison: Comparison | None, allowed_pct: float) -> bool:
    if comparison is None or comparison.change_high_pct is None:
        return False
    rest = beyond(ratio_of(comparison), allowed_pct)
    # A measurement that could not even see a slowdown has to rule the larger one out.
    most = rest.value if comparison.verdict == "slower" else rest.high
    return most is not None and most <= 1 + comparison.threshold_pct / 100


def _sized(reason: Reason, cell: GatedCell, allowed_pct: float, *, landed: bool) -> Reason:
    comparison, versus = cell.comparison(reason.against or "base"), cell.comparison("head")
    if _is_within(comparison, allowed_pct):
        return reason.model_copy(update={"excuse": "accepted"})
    if _is_within(versus, allowed_pct):
        return reason.model_copy(
            update={"inherited": True, "excuse": None if landed else "accepted"}
        )
    message = f"{reason.message} Up to {allowed_pct:+.1f}% was accepted."
    if (
        comparison
        and judge(beyond(ratio_of(comparison), allowed_pct), comparison.threshold_pct) != "slower"
    ):
        update = {"message": message, "effect": "undecided", "code": "inconclusive"}
        return reason.model_copy(update=update)
    return reason.model_copy(update={"message": message})


def under(acceptance: Acceptance, run: Run, reasons: list[Reason], *, landed: bool) -> list[Reason]:
    cells = _cells(run)

    def covered(reason: Reason) -> Reason:
        mine = [each for each in acceptance.allowances if each.cell == reason.cell]
        if reason.excuse:
            return reason
        if reason.code in _WAIVED and any(each.code == reason.code for each in mine):
            return reason.model_copy(update={"excuse": "accepted"})
        codes = ("slower", _size_code(reason)) if reason.code in _SIZED else ()
        if sizes := [each.up_to_pct or 0 for each in mine if each.code in codes]:
            return _sized(reason, cells[reason.result], max(sizes), landed=landed)
        return reason

    return [covered(reason) for reason in reasons]
