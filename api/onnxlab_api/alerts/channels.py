"""Adds, lists, tests and removes a project's channels. A stored URL is never shown again."""

import logging

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from onnxlab.errors import InputError, NotFoundError, choices_hint
from onnxlab.schema.alerts import Channel, ChannelCheck, ChannelList, IssuedChannel, NewChannel
from onnxlab.schema.audit import Action
from onnxlab_api.access import audit
from onnxlab_api.access.permissions import Caller
from onnxlab_api.alerts import encryption, sending, webhook
from onnxlab_api.context import Lab
from onnxlab_db.database import now
from onnxlab_db.tables import ProjectRow
from onnxlab_db.tables.alerts import ChannelRow, DeliveryRow, new_message_id

log = logging.getLogger(__name__)

MAX_CHANNELS = 20


def _rows(session: Session, project_id: int) -> dict[str, ChannelRow]:
    query = select(ChannelRow).filter_by(project_id=project_id, removed=False)
    return {row.name: row for row in session.scalars(query.order_by(ChannelRow.name))}


def _find(session: Session, project_id: int, name: str) -> ChannelRow:
    rows = _rows(session, project_id)
    if row := rows.get(name.strip().lower()):
        return row
    # What was given is not repeated, as it may be the URL.
    hint = choices_hint(name, rows, "channels")
    raise NotFoundError("unknown_channel", "The project has no channel of this name.", hint)


def _waiting(row: ChannelRow) -> Select[DeliveryRow]:
    return select(DeliveryRow).filter_by(channel_id=row.id, state="waiting")


def _document(lab: Lab, session: Session, row: ChannelRow) -> Channel:
    waiting = session.scalar(_waiting(row).with_only_columns(func.count(DeliveryRow.id)))
    columns = {key: getattr(row, key) for key in Channel.model_fields.keys() - {"waiting"}}
    error = encryption.why_disabled(lab.keys, row.url) or row.error
    return Channel.model_validate(columns | {"waiting": waiting, "error": error})


def _check_room(rows: dict[str, ChannelRow], name: str) -> None:
    if name in rows:
        hint = f"Choose another name, or first run `onnxlab channels remove {name}`."
        raise InputError("channel_exists", f"The project already has a channel {name!r}.", hint)
    if len(rows) >= MAX_CHANNELS:
        message = f"A project may have at most {MAX_CHANNELS} channels."
        raise InputError("too_many_channels", message, "Remove one first.")


def _record(session: Session, by: Caller | None, action: Action, row: ChannelRow) -> None:
    project = session.get_one(ProjectRow, row.project_id)
    audit.record(session, by, action, row.name, row.service, project)


def add(lab: Lab, project_id: int, new: NewChannel, by: Caller | None = None) -> IssuedChannel:
    """Add a channel. Only this reply holds a webhook's signing secret."""
    apprise = sending.is_apprise(new.url)
    service_of = sending.apprise_service_of if apprise else webhook.service_of
    service = service_of(new.url, lab.channel_networks)
    secret = None if apprise else webhook.new_secret()
    with lab.database.write() as session:
        _check_room(_rows(session, project_id), new.name)
        row = ChannelRow(
            project_id=project_id,
            name=new.name,
            kind="apprise" if apprise else "webhook",
            service=service,
            url=encryption.encrypt(lab.keys, new.url),
            secret=secret and encryption.encrypt(lab.keys, secret),
            created_at=now(session),
        )
        session.add(row)
        session.flush()
        _record(session, by, "channel_added", row)
        issued = IssuedChannel(**dict(_document(lab, session, row)), secret=secret)
    log.info("Added the channel %s, to %s", row.name, row.service)
    return issued


def list_channels(lab: Lab, project_id: int) -> ChannelList:
    with lab.database.read() as session:
        rows = _rows(session, project_id).values()
        return ChannelList(channels=[_document(lab, session, row) for row in rows])


def remove(lab: Lab, project_id: int, name: str, by: Caller | None = None) -> None:
    """Erase a channel's URL and secret, and fail the messages that still wait for it."""
    with lab.database.write() as session:
        row = _find(session, project_id, name)
        _record(session, by, "channel_removed", row)
        row.removed, row.url, row.secret, row.busy_until = True, "", None, None
        for delivery in session.scalars(_waiting(row)).all():
            delivery.state, delivery.ended_at = "failed", now(session)
            delivery.error = "The channel was removed."
    log.info("Removed the channel %s", row.name)


def send_test(lab: Lab, project_id: int, name: str) -> ChannelCheck:
    """Send a test message now, with no second attempt."""
    with lab.database.read() as session:
        row, at = _find(session, project_id, name), now(session)
    if why := encryption.why_disabled(lab.keys, row.url):  # Not stored, as it ends by itself.
        return ChannelCheck(delivered=False, error=why)
    error = sending.send(lab, row, new_message_id(), "channel.test", at, None)
    with lab.database.write() as session:
        session.get_one(ChannelRow, row.id).error = error
    return ChannelCheck(delivered=error is None, error=error)
