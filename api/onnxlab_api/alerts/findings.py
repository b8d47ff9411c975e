"""What a failed check found, which commit is to blame, and whether a later check clears it."""

from dataclasses import dataclass
from itertools import takewhile

from onnxlab.gate.cells import GatedCell, cells_by_key, ratio_of
from onnxlab.report.lab.hardware import hardware_label
from onnxlab.schema.alerts import AlertFinding, MetricChange
from onnxlab.schema.gate import INCREASE_CODES, Reason
from onnxlab.schema.metrics import COMPARED_METRICS
from onnxlab.schema.results import Comparison
from onnxlab.schema.runs import Run
from onnxlab_api.gate import commits
from onnxlab_api.suites.history import was_unchanged_at
from onnxlab_db.tables import VersionRow
from onnxlab_db.tables.series import ChangePointRow

_DOUBTS = {
    "slower": ("inconclusive", "not_measured"),
    "slower_than_pinned": ("inconclusive",),
    "increased": ("inconclusive", "not_measured"),
    "increased_since_pinned": ("inconclusive", "not_measured"),
    "over_budget": ("budget_undecided",),
    "drift": ("not_measured",),
    "quality": ("quality_undecided", "not_measured"),
}
"""For each rule, the reasons that leave open whether it is still broken."""


def _failures(run: Run) -> list[tuple[Reason, GatedCell]]:
    cells, reasons = cells_by_key(run), run.gate.reasons if run.gate else ()
    return [(reason, cells[reason.cell]) for reason in reasons if reason.effect == "fail"]


def has_own_failures(run: Run) -> bool:
    """Return whether a check has a failure that it did not inherit from an earlier commit."""
    return any(not reason.inherited for reason, _ in _failures(run))


def may_have_own_failures(run: Run) -> bool:
    """Return whether a check has a failure that is not known to be inherited."""
    return any(not reason.inherited or reason.origin_unknown for reason, _ in _failures(run))


def has_new_failures(run: Run) -> bool:
    """Return whether a failure is shown to be new since the version that this was built on.

    A slowdown is not, if that version gave no timing.
    """
    return any(
        not reason.inherited and (reason.code not in INCREASE_CODES or cell.comparison("head"))
        for reason, cell in _failures(run)
    )


def metric_change(of: Comparison | ChangePointRow) -> MetricChange:
    """Return the figures of a change in another metric than the latency."""
    metric = COMPARED_METRICS[of.metric]
    return MetricChange(
        metric=of.metric,
        unit=metric.unit,
        base_value=of.base_value,
        candidate_value=of.candidate_value,
        change_pct=of.change_pct,
        change_low_pct=None if metric.of_model else of.change_low_pct,
        change_high_pct=None if metric.of_model else of.change_high_pct,
    )


def _finding(reason: Reason, cell: GatedCell) -> AlertFinding:
    compared = cell.comparison_for(reason) if reason.code in INCREASE_CODES else None
    change = None if reason.metric else compared
    step = cell.comparison("head")  # What the branch had before is not this version's doing.
    own = step if change and step and step.verdict == "slower" else change
    return AlertFinding(
        rule=reason.code,
        message=reason.message,
        change_pct=change and change.change_pct,
        change_low_pct=change and change.change_low_pct,
        change_high_pct=change and change.change_high_pct,
        base_ms=change and change.base_value,
        candidate_ms=change and change.candidate_value,
        increase=metric_change(compared) if compared and reason.metric else None,
        host=cell.result.host,
        hardware=hardware_label(cell.job.environment.host) if cell.job.environment else None,
        cell=reason.cell,
        result=reason.result,
        causes=own.causes if own else [],
        unexplained_ms=own and own.unexplained_ms,
    )


def worst_first(run: Run) -> list[AlertFinding]:
    """Return a check's failures: new before inherited ones, and broken cells before slow ones."""

    def rank(pair: tuple[Reason, AlertFinding]) -> tuple[bool, bool, float, float]:
        reason, finding = pair
        broken = reason.code in ("wrong_outputs", "cell_lost")
        increase_pct = finding.increase and finding.increase.change_pct
        return reason.inherited, not broken, -(finding.change_pct or 0), -(increase_pct or 0)

    pairs = [(reason, _finding(reason, cell)) for reason, cell in _failures(run)]
    return without_repeats([finding for _, finding in sorted(pairs, key=rank)])


def without_repeats(findings: list[AlertFinding]) -> list[AlertFinding]:
    """Keep the first of the findings that say the same, as those on a file's size do."""
    first: dict[object, AlertFinding] = {}
    for each in findings:
        first.setdefault(each.message if each.increase else id(each), each)
    return [*first.values()]


def _is_undone(reason: Reason, cell: GatedCell, again: GatedCell) -> bool:
    """Return whether a branch that this version made worse still is back at its earlier figure."""
    total, step = cell.comparison_for(reason), cell.comparison_for(reason, "head")
    now, side = again.comparison_for(reason), reason.against or "base"
    references = {r.model.id for each in (cell, again) for r in each.run.rivals if r.side == side}
    if not (total and step and now and (high := ratio_of(now).high)) or len(references) > 1:
        return False
    before = ratio_of(total).value / ratio_of(step).value
    return step.verdict == "slower" and high <= before * (1 + now.threshold_pct / 100)


def _is_gone(reason: Reason, cell: GatedCell, again: GatedCell | None) -> bool:
    if not (again and again.result.state == "ok" and (gate := again.run.gate)):
        return False
    if reason.code in INCREASE_CODES and _is_undone(reason, cell, again):
        return True
    return not any(
        (other.cell, other.against, other.budget) == (reason.cell, reason.against, reason.budget)
        and other.metric == reason.metric
        and other.code in (reason.code, *_DOUBTS.get(reason.code, ()))
        and other.excuse != "same_bytes"
        for other in (*gate.reasons, *gate.excused)
    )


def are_gone(run: Run, later: Run) -> bool:
    """Return whether a later check clears a run's failures, by measuring their cells again."""
    cells = cells_by_key(later)
    failures = _failures(run)
    own = [(reason, cell) for reason, cell in failures if not reason.inherited] or failures
    return all(_is_gone(reason, cell, cells.get(reason.cell)) for reason, cell in own)


@dataclass(frozen=True)
class Blame:
    """The commits that may have caused a failure."""

    suspects: list[VersionRow]
    """The versions that changed the model while it got worse, the oldest first."""

    @property
    def version(self) -> VersionRow:
        """The version that the alert names, which is the last suspect."""
        return self.suspects[-1]

    @property
    def after_commit(self) -> str | None:
        """The last commit that is cleared, if more than one commit follows it."""
        first = self.suspects[0]
        if first.previous is None:
            return None
        near = (first.built_commit, *commits.ancestry_of(first).first_parents[:1])
        skipped = len(near) > 1 and first.previous.built_commit not in near
        skipped = skipped and not was_unchanged_at(first.previous, near[1])
        return first.previous.commit if skipped or self.suspects[1:] else None


def blame_for(check: VersionRow, run: Run) -> Blame | None:
    """Find who is to blame for a failed check, by the order of commits as it is known now.

    Return None if the same model has passed since.
    """
    base, head = check.run.reference_version("base"), check.run.reference_version("head")
    last = check.original
    clear = head if head and has_new_failures(run) else base
    if head and not may_have_own_failures(run):
        last = head
    between = [*takewhile(lambda v: v is not clear and not v.approved, commits.lineage(last))]
    if suspects := [each for each in reversed(between) if not commits.has_unchanged_model(each)]:
        return Blame(suspects if base else suspects[-1:])
    # An unchanged model can fail too, as on a new budget.
    passed_since = between and between[-1].previous is not clear
    return None if passed_since or not between else Blame([last])
