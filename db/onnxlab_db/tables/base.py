"""The base class and the column types that every table is built from."""

import secrets
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from sqlalchemy import (
    JSON,
    DateTime,
    Dialect,
    MetaData,
    String,
    TypeDecorator,
)
from sqlalchemy.orm import DeclarativeBase, mapped_column

from onnxlab.schema.results import ReferenceSide
from onnxlab.schema.runs import Kind, State
from onnxlab.schema.spec import Priority
from onnxlab.schema.tokens import Role

AttemptState = Literal["running", "done", "failed", "lost", "returned", "cancelled"]
Json = dict[str, Any]
Id = Annotated[str, mapped_column(primary_key=True, default=lambda: secrets.token_hex(8))]


class UtcTime(TypeDecorator[datetime]):
    """A time that both databases store as UTC with no zone, since SQLite keeps none."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    """The base class of all tables."""

    # Migrations on SQLite can only alter constraints that have names.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map = {  # noqa: RUF012
        datetime: UtcTime,
        Json: JSON(none_as_null=True),
        list[Json]: JSON(none_as_null=True),
        Kind: String,
        ReferenceSide: String,
        State: String,
        Priority: String,
        Role: String,
        AttemptState: String,
    }
