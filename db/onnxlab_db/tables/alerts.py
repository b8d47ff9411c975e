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
    """An alert about a name, opened by a failed check or by a step in a series."""

    __tablename__ = "alerts"
    __table_args__ = (Index(None, "name_id", "cause"), Index(None, "opened_at", "id"))

    id: Mapped[Id]
    name_id: Mapped[int] = mapped_column(ForeignKey("names.id"))
    cause: Mapped[str]
    """A key for what went wrong. A cause has at most one unresolved alert."""
    state: Mapped[AlertState] = mapped_column(String, index=True)
    version_id: Mapped[int | None] = mapped_column(ForeignKey("versions.id"))
    """The version that a check's alert blames. Null for an alert about a series."""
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
    """A destination for alerts. A removed one stays, without its secrets, for its deliveries."""

    __tablename__ = "channels"

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    name: Mapped[str]
    kind: Mapped[ChannelKind] = mapped_column(String)
    service: Mapped[str]
    url: Mapped[str]
    secret: Mapped[str | None]
    """A webhook's signing secret. This and `url` are encrypted, with a key outside the database."""
    error: Mapped[str | None]
    busy_until: Mapped[datetime | None]
    """Set while a replica sends to the channel, which takes one message at a time."""
    created_at: Mapped[datetime]
    removed: Mapped[bool] = mapped_column(default=False)


class DeliveryRow(Base):
    """One message about an alert, for one channel. Ids rise in the order of the events."""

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
