"""Accepts what a check found as intended, or withdraws that acceptance."""

from sqlalchemy.orm import Session

from onnxlab.errors import InputError
from onnxlab.gate.allowances import allowances_for
from onnxlab.schema.gate import UNACCEPTABLE, Acceptance, Gate
from onnxlab.schema.runs import Run
from onnxlab_api.access import audit
from onnxlab_api.access.permissions import Caller
from onnxlab_api.alerts import check_alerts
from onnxlab_api.context import Lab
from onnxlab_api.gate import approvals, baselines, names, rechecks
from onnxlab_api.runs import conclusion, documents
from onnxlab_api.runs.service import find_run
from onnxlab_api.watch import points
from onnxlab_db.database import now
from onnxlab_db.tables import AcceptanceRow, RunRow, VersionRow

_ABOUT_WHAT_FOLLOWS = ("baseline_kept", "recheck_planned")


def _refusal(message: str, hint: str = "") -> InputError:
    return InputError("nothing_to_accept", message, hint)


def _require_acceptable(gate: Gate) -> None:
    if absolute := [reason for reason in gate.reasons if reason.code in UNACCEPTABLE]:
        raise _refusal(f"This cannot be accepted. {absolute[0].message}", absolute[0].hint)


def _check_of(run: RunRow) -> VersionRow:
    if run.version is None and run.kind == "check":
        raise _refusal(f"The name that the run {run.id} checked has been removed.")
    if run.version is None:
        raise _refusal(f"The run {run.id} is not a check.", "`onnxlab check` gates a version.")
    return run.version


def _gate_of(run: Run) -> Gate:
    if run.gate is None or run.state == "cancelled":
        hint = "Accept a check that has ended with a verdict."
        raise _refusal(f"The run {run.id} is {run.state}.", hint)
    if run.gate.outcome == "pass":
        raise _refusal(f"The run {run.id} passed, so there is nothing to accept.")
    _require_acceptable(run.gate)
    return run.gate


def _accept_landing(session: Session, check: VersionRow, gate: Gate) -> None:
    version = check.original
    names.require_usable(session, check)
    for later in rechecks.checks_of(session, version):
        if later.id > check.id and later.run.gate:
            _require_acceptable(Gate.model_validate(later.run.gate))
    gate.notes = [note for note in gate.notes if note.code not in _ABOUT_WHAT_FOLLOWS]
    baselines.approve(session, version, gate, accepted=True)
    conclusion.follow_up(session, check, gate)
    if gate.became_baseline:
        points.after_promotion(session, version)


def _require_unmerged(session: Session, change: VersionRow) -> VersionRow | None:
    """Refuse a change that has been merged and judged. Return its landing if that is undecided."""
    landing = approvals.landing_of(session, change)
    if landing and landing.run.gate:
        message = f"The change that the run {change.run_id} checked has been merged since."
        raise _refusal(message, f"The run {landing.run_id} checked it on {change.target_branch}.")
    return landing


def accept_version(session: Session, caller: Caller, check: VersionRow, reason: str) -> None:
    """Accept a check. A landed version is approved at once, and a pull request may then land.

    Accepting twice changes nothing.
    """
    caller.require_advancing("accept a slowdown")
    run, version = documents.run(session, check.run), check.original
    if (gate := _gate_of(run)).acceptance:
        return
    gate.acceptance = acceptance = Acceptance(
        run=run.id,
        reason=reason,
        by=caller.name or caller.id,
        at=now(session),
        allowances=list(allowances_for(run, gate.reasons)),
    )
    row = AcceptanceRow(document=acceptance.model_dump(mode="json"), created_at=acceptance.at)
    if version.approved:
        raise _refusal(f"The version that the run {run.id} checked is a baseline already.")
    audit.record(session, caller, "accepted", version.name.name, f"Run {run.id}: {reason}")
    if version.landed:
        _accept_landing(session, check, gate)
        check_alerts.after_acceptance(session, version, acceptance)
    elif not acceptance.allowances:
        hint = "Only a measured slowdown, a lost cell or drift can be accepted."
        raise _refusal(
            f"The run {run.id} found no measured change to accept. {gate.reasons[0].message}", hint
        )
    else:
        landing = _require_unmerged(session, check)
        names.require_measured(session, check)
        row.landed_as, check.run.gate = (
            landing.id if landing else None,
            gate.model_dump(mode="json"),
        )
    row.version = check
    session.add(row)


def effect_of(session: Session, check: VersionRow) -> str:
    """Say what accepting a check would do. Raise InputError if it cannot be accepted."""
    _gate_of(documents.run(session, check.run))
    if check.original.landed:
        return baselines.effect_of_accepting(session, check.original)
    return (
        "Accepting approves this change up to its measured size, so that it can land. "
        "The baseline moves to it only when it lands."
    )


def effect_on_run(lab: Lab, project_id: int, run_id: str) -> str:
    """Return `effect_of` for the check with this run id."""
    with lab.database.read() as session:
        return effect_of(session, _check_of(find_run(session, project_id, run_id)))


def accept_run(lab: Lab, caller: Caller, run_id: str, reason: str) -> Run:
    with lab.database.write() as session:
        row = find_run(session, caller.project_id, run_id)
        accept_version(session, caller, _check_of(row), reason)
        return documents.run(session, row)


def withdraw(lab: Lab, caller: Caller, run_id: str) -> Run:
    """Take back the acceptance of a change that has not landed."""
    caller.require_advancing("withdraw an acceptance")
    with lab.database.write() as session:
        row = find_run(session, caller.project_id, run_id)
        found = session.get(AcceptanceRow, row.version.id) if row.version else None
        if found and (found.landed_as or found.version.original.landed):
            message = f"What the run {row.id} approved has landed, so it cannot be withdrawn."
            hint = "To compare later versions with an earlier one, use `onnxlab names pin`."
            raise InputError("already_landed", message, hint)
        if found and row.gate:
            name = found.version.name.name
            audit.record(session, caller, "acceptance_withdrawn", name, f"Run {row.id}")
            session.delete(found)
            row.gate = row.gate | {"acceptance": None}
        return documents.run(session, row)
