"""What follows from a run's end, in the same transaction: its gate, baseline, alerts and series."""

from sqlalchemy.orm import Session

from onnxlab.gate.decision import History, decide
from onnxlab.jobs.kinds import KINDS
from onnxlab.schema.gate import Gate
from onnxlab.schema.results import Measurement
from onnxlab.schema.runs import Run
from onnxlab_api.alerts import check_alerts
from onnxlab_api.gate import approvals, baselines, names, notes, rechecks, references
from onnxlab_api.runs import documents
from onnxlab_api.watch import points
from onnxlab_db.tables import JobRow, RunRow, VersionRow


def _history(session: Session, check: VersionRow) -> History:
    baseline_results, version = [], check.original
    if base := check.run.reference_version("base"):
        for each in rechecks.checks_of(session, base):
            earlier = documents.run(session, each.run)
            pools = {job.id: job.pool for job in earlier.jobs}
            ran = (r for r in earlier.results if r.side == "candidate" and not r.error)
            baseline_results += [(pools[result.job or ""], result) for result in ran]
    # A head that has been approved meanwhile is nothing for its branch to fail on.
    head = check.run.reference_version("head")
    landed = (version.landed or version.overtaken) and not (head and head.approved)
    return History(
        landed=landed,
        accepted=approvals.accepted_changes(session, check),
        baseline_results=baseline_results,
    )


def is_inconclusive(session: Session, job: JobRow, measurement: Measurement) -> bool:
    """Return whether noise alone would leave a check undecided with this job's measurement."""
    noisy = any(each.verdict == "inconclusive" for each in measurement.comparisons)
    if not noisy or job.run.spec["effort"] == "quick" or not (check := job.run.version):
        return False
    run = documents.run(session, job.run)
    run.results = [each.model_copy(update={"job": job.id}) for each in measurement.results]
    run.comparisons = measurement.comparisons
    done = {"state": "done", "environment": measurement.environment}
    run.jobs = [each.model_copy(update=done) for each in run.jobs if each.id == job.id]
    gate = decide(run, _history(session, check))
    return gate.outcome == "undecided" and any(r.code == "inconclusive" for r in gate.reasons)


def follow_up(session: Session, check: VersionRow, gate: Gate) -> None:
    """Store a landed version's gate, and bring the checks that were built on it up to date."""
    check.run.gate = gate.model_dump(mode="json")
    outdated = rechecks.plan(session, check.original)
    gate.notes += notes.of_rechecks(check.original, outdated)
    check.run.gate = gate.model_dump(mode="json")
    references.refresh(session, check)


def _conclude_landing(session: Session, check: VersionRow, run: Run, gate: Gate) -> None:
    version, branch = check.original, check.target_branch
    before = names.baseline(session, version.name, branch)
    baselines.after_check(session, check, gate)
    if gate.passed_under and (version.approved or gate.outcome == "fail"):
        approvals.spend(session, version, gate.passed_under)
    follow_up(session, check, gate)
    run.version = documents.version(check)
    check_alerts.after_check(session, check, run)
    if (baseline := names.baseline(session, version.name, branch)) not in (None, before, check):
        assert baseline
        points.after_promotion(session, baseline)


def _has_no_figure(run: RunRow) -> bool:
    done = (job.attempts[-1] for job in run.jobs if job.state == "done")
    return all(result.state != "ok" for attempt in done for result in attempt.results)


def conclude(session: Session, row: RunRow) -> None:
    """Decide the gate of a run whose last job has ended, and do all that follows from it."""
    row.failed = row.state != "cancelled" and _has_no_figure(row)
    kind = KINDS[row.kind]
    if not (kind.gated or kind.of_version):
        return
    run, check = documents.run(session, row), row.version
    if kind.gated:
        run.gate = gate = decide(run, _history(session, check) if check else None)
        row.failed |= row.state == "done" and gate.outcome in ("fail", "error")
        gate.notes += notes.of_run(run)
        if check:
            check.waits_for = None
            gate.notes += notes.of_check(session, check, gate)
        row.gate = gate.model_dump(mode="json")
        if check and check.original.landed:
            _conclude_landing(session, check, run, gate)
    points.after_run(session, row, run)
