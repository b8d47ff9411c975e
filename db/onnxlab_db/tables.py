"""The tables. What is searched or joined on is a column; whole documents are JSON beside it."""

import secrets
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    ForeignKey,
    Index,
    MetaData,
    String,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from onnxlab.runs import State
from onnxlab.spec import Priority
from onnxlab.tokens import Role

DEFAULT_PROJECT = "default"

AttemptState = Literal["running", "done", "failed", "lost", "returned", "cancelled"]
Json = dict[str, Any]
Id = Annotated[str, mapped_column(primary_key=True, default=lambda: secrets.token_hex(8))]


class UtcTime(TypeDecorator[datetime]):
    """SQLite keeps no time zone, so both databases store UTC without one."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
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
        State: String,
        Priority: String,
        Role: String,
        AttemptState: String,
    }


class ProjectRow(Base):
    __tablename__ = "projects"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    served_at: Mapped[datetime | None]
    """When one of its jobs last started, so that projects can take turns."""


class TokenRow(Base):
    """Never deleted: a lab that has had a token requires one for good."""

    __tablename__ = "tokens"

    id: Mapped[Id]
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    name: Mapped[str]
    role: Mapped[Role]
    digest: Mapped[str] = mapped_column(unique=True)
    from_settings: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[datetime]
    revoked_at: Mapped[datetime | None]

    project: Mapped[ProjectRow] = relationship(lazy="joined", innerjoin=True)


class FileRow(Base):
    """Says that a project has uploaded a file. The store holds one copy for all projects."""

    __tablename__ = "files"

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    sha256: Mapped[str] = mapped_column(primary_key=True, index=True)
    size: Mapped[int] = mapped_column(BigInteger)
    used_at: Mapped[datetime]


class ModelRow(Base):
    __tablename__ = "models"
    __table_args__ = (UniqueConstraint("project_id", "digest"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    digest: Mapped[str]
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    manifest: Mapped[Json]
    signature: Mapped[list[Json]]
    kept: Mapped[bool] = mapped_column(default=False)
    """Retention never removes its files."""
    created_at: Mapped[datetime]


class HostRow(Base):
    __tablename__ = "hosts"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    pool: Mapped[str]
    profile: Mapped[Json]
    runtimes: Mapped[list[Json]]
    labels: Mapped[Json]
    project_id: Mapped[int | None] = mapped_column(ForeignKey("projects.id"))
    """The one project that it serves; null if it serves all."""
    enrolled_by: Mapped[str]
    """The id of its token, or of a caller that has none in the database."""
    broker_secret_hash: Mapped[str | None]
    last_seen_at: Mapped[datetime]
    online_until: Mapped[datetime]
    offered_at: Mapped[datetime | None]
    drained: Mapped[bool] = mapped_column(default=False)
    removed: Mapped[bool] = mapped_column(default=False)


class RunRow(Base):
    __tablename__ = "runs"
    __table_args__ = (
        Index(None, "project_id", "created_at", "id"),
        UniqueConstraint("project_id", "idempotency_key"),
    )

    id: Mapped[Id]
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    model_id: Mapped[int] = mapped_column(ForeignKey("models.id"), index=True)
    file_name: Mapped[str]
    spec: Mapped[Json]
    real_samples: Mapped[Json | None]
    state: Mapped[State] = mapped_column(index=True)
    priority: Mapped[Priority]
    idempotency_key: Mapped[str | None]
    request_digest: Mapped[str]
    """Tells a repeated submission from another one under the same key."""
    transient: Mapped[bool]
    """Submitted by a command that ran its own lab: nobody wants it once that command is gone."""
    created_at: Mapped[datetime]
    ended_at: Mapped[datetime | None]

    project: Mapped[ProjectRow] = relationship(lazy="joined", innerjoin=True)
    model: Mapped[ModelRow] = relationship(lazy="joined", innerjoin=True)
    jobs: Mapped[list["JobRow"]] = relationship(back_populates="run", order_by="JobRow.pool")


class JobRow(Base):
    __tablename__ = "jobs"

    id: Mapped[Id]
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), index=True)
    pool: Mapped[str | None]
    state: Mapped[State] = mapped_column(index=True)
    wants: Mapped[Json]
    stranded_since: Mapped[datetime | None]
    """Since when no host that could take it has been available."""
    offered_to: Mapped[str | None] = mapped_column(ForeignKey("hosts.id"))
    offered_at: Mapped[datetime | None]
    error: Mapped[Json | None]

    run: Mapped[RunRow] = relationship(back_populates="jobs")
    attempts: Mapped[list["AttemptRow"]] = relationship(
        back_populates="job", order_by="AttemptRow.number"
    )


class AttemptRow(Base):
    __tablename__ = "attempts"
    __table_args__ = (UniqueConstraint("job_id", "number"),)

    id: Mapped[Id]
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    number: Mapped[int]
    host_id: Mapped[str] = mapped_column(ForeignKey("hosts.id"))
    host_name: Mapped[str]
    """At the time; a host can be renamed."""
    state: Mapped[AttemptState] = mapped_column(index=True)
    lease: Mapped[str]
    lease_expires_at: Mapped[datetime]
    progress: Mapped[Json | None]
    provisional_results: Mapped[list[Json] | None]
    environment: Mapped[Json | None]
    inputs: Mapped[Json | None]
    started_at: Mapped[datetime]
    ended_at: Mapped[datetime | None] = mapped_column(index=True)

    job: Mapped[JobRow] = relationship(back_populates="attempts")
    results: Mapped[list["ResultRow"]] = relationship(
        back_populates="attempt", order_by="ResultRow.position"
    )
    comparisons: Mapped[list["ComparisonRow"]] = relationship(order_by="ComparisonRow.position")


class ResultRow(Base):
    __tablename__ = "results"
    __table_args__ = (UniqueConstraint("attempt_id", "position"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    attempt_id: Mapped[str] = mapped_column(ForeignKey("attempts.id"))
    position: Mapped[int]
    state: Mapped[str]
    runtime: Mapped[str]
    provider: Mapped[str]
    level: Mapped[str]
    threads: Mapped[int]
    p50_ms: Mapped[float | None]
    document: Mapped[Json]
    samples: Mapped[bytes | None] = mapped_column(deferred=True)
    """A `Samples` document as JSON, compressed with zlib."""

    attempt: Mapped[AttemptRow] = relationship(back_populates="results")


class ComparisonRow(Base):
    __tablename__ = "comparisons"

    attempt_id: Mapped[str] = mapped_column(ForeignKey("attempts.id"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    verdict: Mapped[str]
    document: Mapped[Json]
