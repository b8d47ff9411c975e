"""Alerts, the channels that they go out through, and the outbox."""

import secrets
from datetime import datetime

from sqlalchemy import ForeignKey, Index, String
from sqlalchemy.orm import Mapped, mapped_column, relationship

from onnxlab.schema.alerts import AlertEvent, AlertState, ChannelKind, DeliveryState
from onnxlab_db.tables.base import Base, Id, Json
from onnxlab_db.tables.names import NameRow, VersionRow


def new_message_id() -> str:
    return f"msg_{secrets.token_hex(12)}"


class AlertRow(Base):
    __tablename__ = "alerts"
    __table_args__ = (Index(None, "name_id", "cause"), Index(None, "opened_at", "id"))

    id: Mapped[Id]
    name_id: Mapped[int] = mapped_column(ForeignKey("names.id"))
    cause: Mapped[str]
    state: Mapped[AlertState] = mapped_column(String, index=True)
    version_id: Mapped[int | None] = mapped_column(ForeignKey("versions.id"))
    """The one whose check opened it. Null for a watch's."""
    document: Mapped[Json]
    """A `NewAlert`."""
    opened_at: Mapped[datetime]
    acknowledged: Mapped[Json | None]
    closed: Mapped[Json | None]

    name: Mapped[NameRow] = relationship(lazy="joined", innerjoin=True)
    version: Mapped[VersionRow | None] = relationship()
    deliveries: Mapped[list["DeliveryRow"]] = relationship(
        back_populates="alert", order_by="DeliveryRow.id"
    )


class ChannelRow(Base):
    """One that is removed stays, without its secrets, for the deliveries that name it."""

    __tablename__ = "channels"

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    name: Mapped[str]
    kind: Mapped[ChannelKind] = mapped_column(String)
    service: Mapped[str]
    url: Mapped[str]
    secret: Mapped[str | None]
    """Both are encrypted, with a key that is not in the database."""
    error: Mapped[str | None]
    busy_until: Mapped[datetime | None]
    """Some replica is sending to it. It takes one message at a time."""
    created_at: Mapped[datetime]
    removed: Mapped[bool] = mapped_column(default=False)


class DeliveryRow(Base):
    """The outbox. Ids rise in the order of the events."""

    __tablename__ = "deliveries"

    id: Mapped[int] = mapped_column(primary_key=True)
    message_id: Mapped[str] = mapped_column(default=new_message_id)
    alert_id: Mapped[str] = mapped_column(ForeignKey("alerts.id"), index=True)
    channel_id: Mapped[int] = mapped_column(ForeignKey("channels.id"))
    event: Mapped[AlertEvent] = mapped_column(String)
    snapshot: Mapped[Json]
    """The `AlertSummary` at the event."""
    state: Mapped[DeliveryState] = mapped_column(String, index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    created_at: Mapped[datetime]
    due_at: Mapped[datetime]
    ended_at: Mapped[datetime | None]

    alert: Mapped[AlertRow] = relationship(back_populates="deliveries")
    channel: Mapped[ChannelRow] = relationship(lazy="joined", innerjoin=True)
