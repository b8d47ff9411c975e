"""Opens and closes alerts, and queues a message for each channel in the same transaction."""

import logging
from typing import Literal

from sqlalchemy import event, select
from sqlalchemy.orm import Session

from onnxlab.schema.alerts import (
    UNRESOLVED,
    Alert,
    AlertEvent,
    AlertFinding,
    AlertSummary,
    Delivery,
    NewAlert,
    StateChange,
)
from onnxlab_db.database import now
from onnxlab_db.tables import NameRow, VersionRow
from onnxlab_db.tables.alerts import AlertRow, ChannelRow, DeliveryRow


def alert_summary(row: AlertRow) -> AlertSummary:
    """Return an alert's row as the summary that lists and messages hold."""
    columns = {
        key: getattr(row, key) for key in ("id", "state", "opened_at", "acknowledged", "closed")
    }
    owners = {"project": row.name.project.name, "name": row.name.name}
    return AlertSummary.model_validate(row.document | columns | owners)


def _delivery(row: DeliveryRow) -> Delivery:
    return Delivery(
        id=row.message_id,
        channel=row.channel.name,
        event=row.event,
        state=row.state,
        attempts=row.attempts,
        created_at=row.created_at,
        next_attempt_at=row.due_at if row.state == "waiting" else None,
        ended_at=row.ended_at,
        error=row.error,
    )


def alert_document(row: AlertRow) -> Alert:
    """Return an alert's row as a document with its deliveries."""
    return Alert(**dict(alert_summary(row)), deliveries=[*map(_delivery, row.deliveries)])


log = logging.getLogger(__name__)


def _announce(session: Session, row: AlertRow, what: AlertEvent) -> None:
    snapshot, at = alert_summary(row).model_dump(mode="json"), now(session)
    channels = select(ChannelRow).filter_by(project_id=row.name.project_id, removed=False)
    for channel in session.scalars(channels.order_by(ChannelRow.id)).all():
        message = {"alert": row, "channel": channel, "event": what, "snapshot": snapshot}
        session.add(DeliveryRow(**message, state="waiting", created_at=at, due_at=at))
    fields = {"event": what, "alert_id": row.id, "project": row.name.project.name}

    def write(_: object) -> None:
        log.info("Alert %s", what.removeprefix("alert."), extra={"fields": fields})

    event.listen(session, "after_commit", write, once=True)


def alert_of(session: Session, name: NameRow, cause: str) -> AlertRow | None:
    """Return the unresolved alert with this cause, or else the latest one."""
    query = select(AlertRow).filter_by(name_id=name.id, cause=cause)
    query = query.order_by(AlertRow.state.in_(UNRESOLVED).desc(), AlertRow.opened_at.desc())
    return session.scalar(query.limit(1))


def open_alert(
    session: Session, name: NameRow, new: NewAlert, version: VersionRow | None = None
) -> AlertRow | None:
    """Open an alert, unless the name is archived.

    If its cause already has an unresolved one, return that instead.
    """
    if name.archived_at:
        return None
    if (known := alert_of(session, name, new.cause)) and known.state in UNRESOLVED:
        return known
    findings = new.findings or [AlertFinding.model_validate(dict(new))]
    row = AlertRow(
        name=name,
        cause=new.cause,
        state="open",
        version=version,
        document=new.model_copy(update={"findings": findings}).model_dump(mode="json"),
        opened_at=now(session),
    )
    session.add(row)
    session.flush()
    _announce(session, row, "alert.opened")
    return row


def close(
    session: Session,
    row: AlertRow,
    state: Literal["accepted", "resolved"],
    reason: str,
    by: str | None = None,
) -> None:
    """Accept or resolve an alert. One that is already closed stays as it is."""
    if row.state in UNRESOLVED:
        row.state = state
        row.closed = StateChange(at=now(session), by=by, reason=reason).model_dump(mode="json")
        _announce(session, row, "alert.accepted" if state == "accepted" else "alert.resolved")


def resolve_alert(session: Session, name: NameRow, cause: str, why: str) -> None:
    """Resolve the alert with this cause, if there is one."""
    if row := alert_of(session, name, cause):
        close(session, row, "resolved", why)
