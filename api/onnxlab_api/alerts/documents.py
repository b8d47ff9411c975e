"""Alerts' rows, as the documents that clients see."""

from onnxlab.schema.alerts import Alert, AlertSummary, Delivery
from onnxlab_db.tables.alerts import AlertRow, DeliveryRow


def summary(row: AlertRow) -> AlertSummary:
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


def alert(row: AlertRow) -> Alert:
    return Alert(**dict(summary(row)), deliveries=[*map(_delivery, row.deliveries)])
