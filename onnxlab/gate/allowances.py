"""Works out what accepting a run approves, and which reasons of a later run that excuses."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from onnxlab.gate.cells import GatedCell, cells_by_key, gated_cells, ratio_of
from onnxlab.schema.gate import (
    INCREASE_CODES,
    Acceptance,
    Allowance,
    Reason,
    figure_key,
    increase_code,
)
from onnxlab.schema.quality import Quality, deciding
from onnxlab.schema.results import LATENCY, ComparedMetric, Comparison
from onnxlab.schema.runs import Run
from onnxlab.stats.sequential import beyond_allowance
from onnxlab.stats.verdicts import judge

_SLOWDOWN_CODES = (*INCREASE_CODES, "inconclusive")
_WAIVABLE_CODES = ("cell_lost", "drift")
_QUALITY_CODES = ("quality", "quality_undecided")


@dataclass(frozen=True)
class AcceptedChanges:
    """The accepted changes that a version contains, with one acceptance for each change."""

    since_base: Sequence[Acceptance]
    """The changes that the baseline lacks, the likeliest cause of a slowdown first."""
    since_head: Sequence[Acceptance]
    """Those of them that the head lacks too, and so are this version's own."""


def _cells_by_result(run: Run) -> dict[str | None, GatedCell]:
    return {cell.result.id: cell for job in run.jobs for cell in gated_cells(run, job)}


def _size_code(reason: Reason) -> str:
    return increase_code(reason.metric or LATENCY, reason.against)


def _key(of: Reason | Allowance) -> str:
    return figure_key(of.cell or "", of.metric or LATENCY)


def _quality_of(reason: Reason, cell: GatedCell) -> Quality | None:
    comparison = cell.comparison(reason.against or "base")
    return deciding(comparison.quality) if comparison else None


def allowances_for(run: Run, reasons: list[Reason]) -> Iterator[Allowance]:
    """Yield what accepting these reasons allows: a change up to a size, a lost cell or drift."""
    cells = _cells_by_result(run)
    for reason in reasons:
        if reason.code in _WAIVABLE_CODES:
            yield Allowance(code=reason.code, cell=reason.cell)
        elif reason.code in _QUALITY_CODES:
            quality = _quality_of(reason, cells[reason.result])
            most = quality.loss_high if quality and not quality.planned else None
            yield Allowance(code="quality", cell=reason.cell, up_to_loss=most)
        elif reason.code in _SLOWDOWN_CODES and reason.against:
            # Only its own share: what it inherited was not put up for approval.
            cell = cells[reason.result]
            found = cell.comparison_for(reason), cell.comparison_for(reason, "head")
            highs = (each.change_high_pct for each in found if each)
            if sizes := [high for high in highs if high is not None]:
                about = {"cell": reason.cell, "metric": reason.metric}
                yield Allowance(code=_size_code(reason), up_to_pct=min(sizes), **about)


def _is_within(comparison: Comparison | None, allowed_pct: float) -> bool:
    if comparison is None or comparison.change_high_pct is None:
        return False
    rest = beyond_allowance(ratio_of(comparison), allowed_pct)
    # If the verdict is not `slower`, test the interval's upper end instead of the estimate.
    most = rest.value if comparison.verdict == "slower" else rest.high
    return most is not None and most <= 1 + comparison.threshold_pct / 100


def allowed_slowdowns(
    acceptances: Iterable[Acceptance], codes: Collection[str] = _SLOWDOWN_CODES
) -> dict[str, float]:
    """Return by `figure_key` the allowed increases in percent. Those of two changes compound."""
    factors: dict[str, float] = defaultdict(lambda: 1)
    for acceptance in acceptances:
        sized = (each for each in acceptance.allowances if each.code in codes)
        largest = dict(sorted((_key(each), each.up_to_pct or 0) for each in sized))
        for cell, percent in largest.items():
            factors[cell] *= 1 + percent / 100
    return {cell: (factor - 1) * 100 for cell, factor in factors.items()}


def _used(cell: GatedCell, metric: ComparedMetric, allowed_pct: float) -> float:
    """Return how much of an allowance a version needs for what it adds to its head."""
    step = cell.comparison("head", metric)
    if step is None or step.change_high_pct is None:
        return allowed_pct
    return min(allowed_pct, max(0, step.change_high_pct))


def as_landed(acceptance: Acceptance, landing: Run) -> Acceptance:
    """Return an acceptance with each allowance capped at the slowdown measured at the merge."""
    cells = cells_by_key(landing)
    used = acceptance.model_copy(deep=True)
    for each in used.allowances:
        if each.up_to_pct and (cell := cells.get(each.cell or "")):
            each.up_to_pct = _used(cell, each.metric or LATENCY, each.up_to_pct)
    return used


def _excuse_slowdown(reason: Reason, cell: GatedCell, accepted: AcceptedChanges) -> Reason:
    metric = reason.metric or LATENCY
    codes = increase_code(metric, "base"), _size_code(reason)
    total_pct, own_pct = (
        allowed_slowdowns(each, codes).get(_key(reason))
        for each in (accepted.since_base, accepted.since_head)
    )
    if total_pct is None:
        return reason
    comparison, step = cell.comparison_for(reason), cell.own_step(metric)
    explained = own_pct is not None and _is_within(step, own_pct)
    # A change may not use an earlier change's unused allowance.
    if step and step.verdict == "slower" and not explained and own_pct != total_pct:
        return reason
    # Nor may its own unused allowance cover a slowdown that it has inherited.
    if own_pct is not None:
        total_pct = ((100 + total_pct) / (100 + own_pct)) * (
            100 + _used(cell, metric, own_pct)
        ) - 100
    if _is_within(comparison, total_pct):
        return reason.model_copy(update={"excuse": "accepted"})
    if explained:
        return reason.model_copy(
            update={"inherited": True, "excuse": None if cell.landed else "accepted"}
        )
    message = f"{reason.message} Up to {total_pct:+.1f}% was accepted."
    if (
        comparison
        and judge(beyond_allowance(ratio_of(comparison), total_pct), comparison.threshold_pct)
        != "slower"
    ):
        update = {"message": message, "effect": "undecided", "code": "inconclusive"}
        return reason.model_copy(update=update)
    return reason.model_copy(update={"message": message})


def with_excuses(
    accepted: AcceptedChanges, cells: Iterable[GatedCell], reasons: list[Reason]
) -> list[Reason]:
    """Return the reasons, with an excuse on each that the accepted changes cover."""
    by_result: dict[str | None, GatedCell] = {cell.result.id: cell for cell in cells}

    def allowances(reason: Reason, code: str) -> list[Allowance]:
        """An earlier change's acceptance covers only what this version has inherited from it."""
        acceptances = accepted.since_base if reason.inherited else accepted.since_head
        every = (each for one in acceptances for each in one.allowances)
        return [each for each in every if (each.code, each.cell) == (code, reason.cell)]

    def is_waived(reason: Reason) -> bool:
        if reason.code not in _QUALITY_CODES:
            return reason.code in _WAIVABLE_CODES and bool(allowances(reason, reason.code))
        sizes = [each.up_to_loss for each in allowances(reason, "quality")]
        quality = _quality_of(reason, by_result[reason.result])
        if not quality or quality.planned or quality.loss_high is None:
            return None in sizes
        return any(size is not None and (quality.loss or 0) <= size for size in sizes)

    def covered(reason: Reason) -> Reason:
        if reason.excuse:
            return reason
        if is_waived(reason):
            return reason.model_copy(update={"excuse": "accepted"})
        return (
            _excuse_slowdown(reason, by_result[reason.result], accepted)
            if reason.code in _SLOWDOWN_CODES
            else reason
        )

    return [covered(reason) for reason in reasons]
