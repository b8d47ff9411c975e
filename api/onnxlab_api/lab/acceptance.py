"""Approving what a check found."""

from sqlalchemy.orm import Session

from onnxlab.errors import InputError
from onnxlab.gate.allowances import allowances_for
from onnxlab.gate.documents import Acceptance, Gate
from onnxlab.runs import Run
from onnxlab_api.lab import baselines, documents, history, names
from onnxlab_api.lab.access import Caller
from onnxlab_api.lab.alerts import gate as gate_alerts
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.runs import find_run
from onnxlab_api.lab.watch import points
from onnxlab_db.database import now
from onnxlab_db.tables import AcceptanceRow, VersionRow

_ABSOLUTE = ("over_budget", "wrong_outputs")


def _refusal(message: str, hint: str = "") -> InputError:
    return InputError("nothing_to_accept", message, hint)


def _gate_of(run: Run) -> Gate:
    if run.gate is None or run.state == "cancelled":
        hint = "Accept a check that has ended with a verdict."
        raise _refusal(f"The run {run.id} is {run.state}.", hint)
    if run.gate.outcome == "pass":
        raise _refusal(f"The run {run.id} passed, so there is nothing to accept.")
    if absolute := [reason for reason in run.gate.reasons if reason.code in _ABSOLUTE]:
        raise _refusal(f"This cannot be accepted. {absolute[0].message}", absolute[0].hint)
    return run.gate


def accept_version(session: Session, caller: Caller, version: VersionRow, reason: str) -> None:
    """Accepting twice changes nothing. The caller commits."""
    caller.require_advancing("accept a slowdown")
    run = documents.run(session, version.run)
    if (gate := _gate_of(run)).acceptance:
        return
    gate.acceptance = acceptance = Acceptance(
        run=run.id,
        reason=reason,
        by=caller.name or caller.id,
        at=now(session),
        allowances=list(allowances_for(run, gate.reasons)),
    )
    if gate.became_baseline:
        raise _refusal(f"The run {run.id} is a baseline already.")
    if version.landed:
        names.require_usable(session, version)
        gate.notes = [note for note in gate.notes if note.code != "baseline_kept"]
        baselines.advance(session, version, gate, accepted=True)
    elif not acceptance.allowances:
        hint = "Only a measured slowdown, a lost cell, drift or a new signature can be accepted."
        raise _refusal(f"The run {run.id} has no size to approve. {gate.reasons[0].message}", hint)
    elif history.has_landed(session, version):
        raise _refusal(f"The change that the run {run.id} checked has been merged since.")
    else:
        names.require_measured(session, version)
    document = acceptance.model_dump(mode="json")
    session.add(AcceptanceRow(version=version, document=document, created_at=acceptance.at))
    version.run.gate = gate.model_dump(mode="json")
    if version.landed:
        gate_alerts.after_acceptance(session, version, acceptance)
        points.after_acceptance(session, version)


def accept_run(lab: Lab, caller: Caller, run_id: str, reason: str) -> Run:
    with lab.database.write() as session:
        row = find_run(session, caller.project_id, run_id)
        if row.version is None:
            raise _refusal(f"The run {row.id} is no check.", "`onnxlab check` gates a version.")
        accept_version(session, caller, row.version, reason)
        return documents.run(session, row)


def withdraw(lab: Lab, caller: Caller, run_id: str) -> Run:
    caller.require_advancing("withdraw an acceptance")
    with lab.database.write() as session:
        row = find_run(session, caller.project_id, run_id)
        found = session.get(AcceptanceRow, row.version.id) if row.version else None
        if found and (found.landed_as or found.version.landed):
            message = f"What the run {row.id} approved has landed, so it cannot be withdrawn."
            hint = "To hold later versions to an earlier one, pin that."
            raise InputError("already_landed", message, hint)
        if found and row.gate:
            session.delete(found)
            row.gate = row.gate | {"acceptance": None}
        return documents.run(session, row)
