"""Turns a run that has ended into its gate: an outcome, and the reasons for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnxlab.gate import missing_results
from onnxlab.gate.allowances import AcceptedChanges, with_excuses
from onnxlab.gate.budgets import over_budgets, unused_budgets
from onnxlab.gate.cells import GatedCell, gated_cells, is_of_model
from onnxlab.gate.changes import change_reasons
from onnxlab.gate.quality import quality_reasons
from onnxlab.gate.wording import output_remarks
from onnxlab.schema.gate import EXIT_STATUSES, Gate, Outcome, Reason
from onnxlab.schema.runs import Job, Run


@dataclass(frozen=True)
class History:
    """What a check's gate depends on besides its run."""

    landed: bool = False
    """Whether the candidate is on its target branch."""
    accepted: Sequence[AcceptedChanges] = ()
    """The accepted changes in the candidate. If unknown, several guesses, the likeliest first."""
    baseline_results: missing_results.BaselineResults = ()


def _stand_in(cells: list[GatedCell]) -> str:
    """Say what the cells ran on in place of real hardware."""
    ways = ("on a simulated device" if c.result.simulated else "under an emulator" for c in cells)
    return " or ".join(dict.fromkeys(ways))


def _of_cell(cell: GatedCell, history: History) -> Iterator[Reason]:
    result = cell.result
    if result.error:
        yield from missing_results.failed_cell_reasons(cell, result.error, history.baseline_results)
        return
    if result.outputs and result.wrong:
        errors = [text for text, tone in output_remarks(result.outputs) if tone == "error"]
        said = " ".join(errors[:3])
        hint = (
            "Wrong outputs cannot be accepted: fix the model, or check another optimization level."
        )
        inherited = any(each.wrong for each in cell.counterparts("head"))
        yield cell.reason(
            "fail", "wrong_outputs", f"wrong outputs. {said}", hint, inherited=inherited
        )
    yield from missing_results.failed_base_reasons(cell, history.baseline_results)
    yield from quality_reasons(cell)
    for reason in (*change_reasons(cell), *over_budgets(cell)):
        if cell.emulated and reason.code != "drift" and not is_of_model(reason.metric):
            reason.excuse = "advisory"
            reason.message += (
                f" It ran {_stand_in([cell])}, so its figures do not affect the outcome."
            )
        yield reason


def _of_job(run: Run, job: Job, history: History) -> Iterator[Reason]:
    cells = gated_cells(run, job, landed=history.landed)
    found = [reason for cell in cells for reason in _of_cell(cell, history)]
    for reason in (*found, *missing_results.job_reasons(run, job, history.baseline_results)):
        if job.advisory:
            reason.excuse = "advisory"
        elif reason.inherited and not history.landed:
            reason.excuse = reason.excuse or "inherited"
        yield reason


def _of_run(run: Run, cells: list[GatedCell]) -> Iterator[Reason]:
    measured = [cell for cell in cells if not (cell.result.error or cell.job.advisory)]
    if measured and all(cell.emulated for cell in measured):
        message = (
            f"Every required cell ran {_stand_in(measured)}, so nothing is known of its speed."
        )
        hint = "Require a host with the real hardware, with --on or the policy's `on`."
        yield Reason(effect="undecided", code="emulated", message=message, hint=hint)
    else:
        yield from unused_budgets(run, cells)
    if run.version and not run.rivals and any(not cell.result.error for cell in cells):
        message = f"{run.version.name} had no baseline on {run.version.target_branch}"
        message += ", so its speed was compared with nothing."
        yield Reason(effect="undecided", code="no_baseline", message=message)


def _weight(reasons: list[Reason]) -> tuple[int, int, int]:
    counted = [reason for reason in reasons if not reason.excuse]
    own = [reason for reason in counted if not reason.inherited]
    return sum(reason.effect == "fail" for reason in own), len(own), len(counted)


def decide(run: Run, history: History | None = None) -> Gate:
    """Return a run's gate. The gravest reason that has no excuse gives the outcome."""
    history = history or History()
    cells = [cell for job in run.jobs for cell in gated_cells(run, job, landed=history.landed)]
    found = [reason for job in run.jobs for reason in _of_job(run, job, history)]
    found += _of_run(run, cells)
    tried = [(with_excuses(each, cells, found), each) for each in history.accepted]
    passed_under = None
    if tried:
        reasons, best = min(tried, key=lambda pair: _weight(pair[0]))
        passed_under = best.since_base[0] if _weight(reasons) < _weight(found) else None
        found = reasons
    for reason in found if history.landed else ():
        if reason.inherited and reason.effect == "fail" and not reason.origin_unknown:
            reason.message += " An earlier commit brought this, and it has not been fixed."
    found.sort(key=lambda reason: [*EXIT_STATUSES].index(reason.effect))
    reasons = [reason for reason in found if not reason.excuse]
    outcome: Outcome = reasons[0].effect if reasons else "pass"
    return Gate(
        outcome=outcome,
        exit_status=1 if run.spec.strict and outcome == "undecided" else EXIT_STATUSES[outcome],
        reasons=reasons,
        excused=[reason for reason in found if reason.excuse],
        passed_under=passed_under,
    )
