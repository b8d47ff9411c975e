"""Finds, acknowledges and accepts alerts."""

from collections.abc import Collection

from sqlalchemy import select, tuple_
from sqlalchemy.orm import Session

from onnxlab.errors import InputError, NotFoundError
from onnxlab.schema.alerts import UNRESOLVED, Alert, AlertPage, AlertState, StateChange
from onnxlab_api.access import audit
from onnxlab_api.access.permissions import Caller
from onnxlab_api.alerts import lifecycle
from onnxlab_api.alerts.check_alerts import evidence_of
from onnxlab_api.context import Lab
from onnxlab_api.gate import acceptance, names
from onnxlab_db.database import now
from onnxlab_db.tables import NameRow
from onnxlab_db.tables.alerts import AlertRow


def _find(session: Session, project_id: int, alert_id: str) -> AlertRow:
    row = session.get(AlertRow, alert_id.strip().lower())
    if row is None or row.name.project_id != project_id:
        hint = "`onnxlab alerts` or GET /api/v1/alerts lists the alerts of your token's project."
        raise NotFoundError("unknown_alert", f"There is no alert {alert_id!r}.", hint)
    return row


def get_alert(lab: Lab, project_id: int, alert_id: str) -> Alert:
    with lab.database.read() as session:
        return lifecycle.alert_document(_find(session, project_id, alert_id))


def list_alerts(
    lab: Lab,
    project_id: int,
    limit: int,
    before: str | None = None,
    states: Collection[AlertState] = (),
    name: str | None = None,
) -> AlertPage:
    query = select(AlertRow).join(AlertRow.name).where(NameRow.project_id == project_id)
    query = query.order_by(AlertRow.opened_at.desc(), AlertRow.id.desc()).limit(limit + 1)
    with lab.database.read() as session:
        if states:
            query = query.where(AlertRow.state.in_(states))
        if name:
            query = query.where(NameRow.id == names.find_name(session, project_id, name).id)
        else:
            query = query.where(NameRow.archived_at.is_(None))
        if before:
            last = _find(session, project_id, before)
            query = query.where(tuple_(AlertRow.opened_at, AlertRow.id) < (last.opened_at, last.id))
        found = [lifecycle.alert_summary(row) for row in session.scalars(query)]
    return AlertPage(alerts=found[:limit], next=found[limit - 1].id if found[limit:] else None)


def acknowledge(lab: Lab, caller: Caller, alert_id: str) -> Alert:
    """Record that somebody is looking into an alert. Only an open alert changes."""
    with lab.database.write() as session:
        row = _find(session, caller.project_id, alert_id)
        if row.state == "open":
            step = StateChange(at=now(session), by=caller.name or caller.id)
            row.state, row.acknowledged = "acknowledged", step.model_dump(mode="json")
        return lifecycle.alert_document(row)


def effect_of_accepting(lab: Lab, project_id: int, alert_id: str) -> str:
    """Say what accepting an alert would do. Raise InputError if its check cannot be accepted."""
    with lab.database.read() as session:
        if (row := _find(session, project_id, alert_id)).version:
            return acceptance.effect_of(session, evidence_of(session, row))
    return "Accepting closes the alert and takes this change as normal. The baseline stays."


def accept(lab: Lab, caller: Caller, alert_id: str, reason: str) -> Alert:
    """Close an alert as accepted. If a check opened it, that check is accepted too."""
    caller.require_advancing("accept an alert")
    with lab.database.write() as session:
        row = _find(session, caller.project_id, alert_id)
        if row.state == "resolved":
            message = f"The alert {row.id} is resolved, so there is nothing to accept."
            raise InputError("alert_resolved", message, f"`onnxlab alerts show {row.id}` says why.")
        if row.version and row.state in UNRESOLVED:
            acceptance.accept_version(session, caller, evidence_of(session, row), reason)
        elif row.state in UNRESOLVED:
            audit.record(session, caller, "accepted", row.name.name, f"Alert {row.id}: {reason}")
        lifecycle.close(session, row, "accepted", reason, caller.name or caller.id)
        session.flush()
        return lifecycle.alert_document(row)
