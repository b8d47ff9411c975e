"""Decides which landed versions the lab must check again, and when.

A verdict is *outdated* if it was reached against other models than those before its commit: an
earlier commit has arrived late, or has been accepted or decided since. A verdict is *in doubt* if
the measurement was inconclusive, or did not take place.
"""

from datetime import datetime, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.schema.gate import Acceptance, Gate
from onnxlab.schema.results import ReferenceSide
from onnxlab_api.gate import commits, references
from onnxlab_api.runs.placement import HostRequirements, HostSnapshot, known_hosts
from onnxlab_db.database import now
from onnxlab_db.tables import JobRow, VersionRow

_PAUSES = (timedelta(minutes=2), timedelta(minutes=30), timedelta(hours=4))
"""The pause before each further try at a verdict that is in doubt."""
_LONGEST_WAIT_FOR_QUIET = timedelta(hours=6)


def hosts_for(session: Session, job: JobRow) -> list[HostSnapshot]:
    """Return the available hosts that could measure again what a job measured."""
    project_id, wants = job.run.project_id, HostRequirements(on=job.wants["on"])
    return [h for h in known_hosts(session) if h.available and h.fits(project_id, job.pool, wants)]


def is_overdue(session: Session, due_at: datetime | None) -> bool:
    """Return whether a measurement has waited so long for a quiet host that a busy one must do."""
    return due_at is not None and due_at < now(session) - _LONGEST_WAIT_FOR_QUIET


def checks_of(session: Session, version: VersionRow) -> list[VersionRow]:
    """Return a version's own check, and then the lab's rechecks of it."""
    query = select(VersionRow).filter_by(recheck_of_id=version.id).order_by(VersionRow.id)
    return [version, *session.scalars(query)]


def accepted_at(checks: list[VersionRow]) -> datetime | None:
    """Return when one of these checks was accepted, if any was."""
    found = (each.run.gate["acceptance"] for each in checks if each.run.gate)
    return next((Acceptance.model_validate(each).at for each in found if each), None)


def _measured_against(check: VersionRow) -> dict[ReferenceSide, int]:
    return {
        reference.side: reference.model.id
        for reference in check.run.rivals
        if reference.side != "pinned"
    }


def is_outdated(session: Session, version: VersionRow) -> bool:
    """Return whether a version's last check was against other references than it has now."""
    last = (checks := checks_of(session, version))[-1]
    if accepted_at(checks) or not (version.approved or last.run.state == "done"):
        return False
    had, wanted = _measured_against(last), references.wanted(version)
    sides: tuple[ReferenceSide, ...] = ("base",) if version.approved else ("base", "head")
    if all(had.get(s) == (wanted[s].run.model_id if s in wanted else None) for s in sides):
        return False
    if version.approved and (base := wanted.get("base")) and last.run.ended_at:
        # Accepting an old commit must not take back a pass that its successor had by then.
        accepted = accepted_at(checks_of(session, base))
        if accepted and base.run.created_at < last.run.created_at < last.run.ended_at < accepted:
            return False
    if version.previous and commits.has_unchanged_model(
        version
    ):  # The other's check speaks for both.
        return version.approved and not version.previous.approved
    return True


def _is_in_doubt(check: VersionRow) -> bool:
    version, gate = check.original, Gate.model_validate(check.run.gate)
    if gate.outcome == "error":  # Whoever cancels a check of their own wants no verdict.
        return check is not version or check.run.state != "cancelled"
    previous = version.previous if commits.has_unchanged_model(version) else None
    if version.approved or (previous and previous.run.state != "cancelled"):
        return False  # A model that has not changed is measured again as the version before.
    return any(reason.code == "inconclusive" or reason.origin_unknown for reason in gate.reasons)


def plan(session: Session, changed: VersionRow) -> list[VersionRow]:
    """Schedule rechecks after a landed version's verdict. Return the versions now outdated."""
    outdated = []
    for version in (changed, *commits.after(session, changed)):
        checks = checks_of(session, version)
        if (last := checks[-1]).run.gate is None:
            continue
        if is_outdated(session, version):
            version.recheck_due_at = now(session)
            outdated.append(version)
        elif version is changed:
            tries = sum(_measured_against(each) == _measured_against(last) for each in checks[1:])
            again = tries < len(_PAUSES) and not accepted_at(checks) and _is_in_doubt(last)
            version.recheck_due_at = now(session) + _PAUSES[tries] if again else None
    return outdated


def request_recheck(session: Session, version: VersionRow) -> None:
    """Schedule a recheck of a version that an alert suspects, unless it has had one."""
    checks = checks_of(session, version)
    if version.run.gate and version.run.gate["outcome"] != "fail" and not checks[1:]:
        version.recheck_due_at = now(session)
