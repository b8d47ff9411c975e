"""Delivers the messages that alerts have queued in the database, each at least once.

A replica claims a channel for one attempt, in a thread for that channel alone. A dead channel thus
holds up only itself, and the claim of a replica that dies runs out. A replica that lacks a
channel's key leaves its messages waiting.
"""

import contextlib
import logging
import threading
import time
from datetime import timedelta

from sqlalchemy import Select, exists, func, or_, select, update
from sqlalchemy.orm import Session, aliased

from onnxlab.errors import UnreachableError
from onnxlab.schema.alerts import AlertSummary
from onnxlab_api.alerts import encryption, sending
from onnxlab_api.context import Lab
from onnxlab_db.database import now
from onnxlab_db.tables.alerts import ChannelRow, DeliveryRow

log = logging.getLogger(__name__)

POLL_S = 2
PAUSES_S = (5, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600, 6 * 3600, 8 * 3600)
"""The pause after each failure. Counting attempts and not hours makes the lab's downtime free."""
_CLAIM_MARGIN_S = 30


def _due(session: Session) -> Select[DeliveryRow]:
    at, earlier = now(session), aliased(DeliveryRow)
    behind = exists().where(
        earlier.alert_id == DeliveryRow.alert_id,
        earlier.channel_id == DeliveryRow.channel_id,
        earlier.id < DeliveryRow.id,
        earlier.state == "waiting",
    )
    free = or_(ChannelRow.busy_until.is_(None), ChannelRow.busy_until < at)
    query = select(DeliveryRow).join(DeliveryRow.channel).order_by(DeliveryRow.id)
    return query.where(DeliveryRow.state == "waiting", DeliveryRow.due_at <= at, free, ~behind)


def _due_channels(lab: Lab, session: Session) -> dict[int, str | None]:
    """Return the ids of channels with a message due, each with why it is disabled, if it is."""
    query = _due(session).with_only_columns(DeliveryRow.channel_id, ChannelRow.url).order_by(None)
    rows = session.execute(query.distinct())
    return {channel_id: encryption.why_disabled(lab.keys, url) for channel_id, url in rows}


def _explain_wait(lab: Lab, channel_id: int, why: str) -> None:
    """Record and log why a channel's messages wait, once for each message."""
    untold = (
        DeliveryRow.channel_id == channel_id,
        DeliveryRow.state == "waiting",
        DeliveryRow.error.is_distinct_from(why),
    )
    with lab.database.read() as session:
        name = session.scalar(select(ChannelRow.name).join(DeliveryRow).where(*untold).limit(1))
    if name:
        with lab.database.write() as session:
            session.execute(update(DeliveryRow).where(*untold).values(error=why))
        log.warning("An alert waits for the channel %s. %s", name, why)


def claim(lab: Lab, channel_id: int) -> DeliveryRow | None:
    """Reserve a channel for this replica, and return its next message, if one is due."""
    with lab.database.write() as session:
        row = session.scalar(_due(session).where(ChannelRow.id == channel_id).limit(1))
        if row:
            row.attempts += 1
            lasts = timedelta(seconds=sending.limit_s(lab) + _CLAIM_MARGIN_S)
            row.channel.busy_until = now(session) + lasts
        return row


def settle(lab: Lab, claimed: DeliveryRow, error: str | None) -> None:
    """Record how an attempt ended, release its channel, and plan the next try after a failure."""
    with lab.database.write() as session:
        row, at = session.get_one(DeliveryRow, claimed.id), now(session)
        if row.channel.busy_until != claimed.channel.busy_until:
            return  # The channel is gone, or another replica has taken over.
        row.channel.busy_until, row.channel.error = None, error
        row.error = error or row.error
        if error and row.attempts <= len(PAUSES_S):
            row.due_at = at + timedelta(seconds=PAUSES_S[row.attempts - 1])
        else:
            row.state, row.ended_at = "failed" if error else "delivered", at
    fields = {"event": "delivery", "alert_id": row.alert_id, "channel": row.channel.name}
    extra = {"fields": fields | {"state": row.state, "attempt": row.attempts}}
    if error:
        log.warning("An alert did not reach %s. %s", row.channel.name, error, extra=extra)
    else:
        log.info("An alert reached %s", row.channel.name, extra=extra)


def _attempt(lab: Lab, row: DeliveryRow) -> str | None:
    try:
        alert = AlertSummary.model_validate(row.snapshot)
        return sending.send(lab, row.channel, row.message_id, row.event, row.created_at, alert)
    except Exception as error:  # Its text may hold the URL.
        return f"The lab failed to send it ({type(error).__name__})."


def _serve(lab: Lab, channel_id: int) -> None:
    try:
        while row := claim(lab, channel_id):
            settle(lab, row, _attempt(lab, row))
    except UnreachableError as error:
        log.warning("%s", error.message)


def send_due(lab: Lab) -> None:
    """Start a thread for each channel that has a message due, and return without waiting."""
    with lab.database.read() as session:
        due = _due_channels(lab, session)
    for channel_id, why_disabled in due.items():
        if why_disabled:
            _explain_wait(lab, channel_id, why_disabled)
            continue
        threading.Thread(target=_serve, args=(lab, channel_id), name="outbox", daemon=True).start()


def _has_work(lab: Lab) -> bool:
    with lab.database.read() as session:
        busy = select(func.count()).where(ChannelRow.busy_until > now(session))
        return bool(session.scalar(busy)) or None in _due_channels(lab, session).values()


def flush(lab: Lab) -> None:
    """Give due messages the time for one attempt, before a command's own lab ends."""
    deadline = time.monotonic() + sending.limit_s(lab) + 1
    with contextlib.suppress(UnreachableError):
        send_due(lab)
        while _has_work(lab) and time.monotonic() < deadline:
            time.sleep(0.05)
