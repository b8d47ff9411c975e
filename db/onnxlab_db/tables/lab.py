"""The tables of projects, tokens, trusts, the audit log, files, models and hosts."""

from datetime import datetime

from sqlalchemy import (
    BigInteger,
    ForeignKey,
    Index,
    UniqueConstraint,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from onnxlab.schema.tokens import Role
from onnxlab_db.tables.base import Base, Id, Json


class ProjectRow(Base):
    """A project, which owns tokens, files, models, names and runs."""

    __tablename__ = "projects"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    served_at: Mapped[datetime | None]
    """When one of its jobs last started, so that projects can take turns."""
    open_reading: Mapped[bool] = mapped_column(default=False)
    """Whether anyone may read the project without a token. At most one project has this."""


class TokenRow(Base):
    """A token, by the hash of its secret.

    A lab that has had a token requires one for good, so the table never becomes empty again. Only
    the rows of people and CI jobs are deleted, some time after they have ended.
    """

    __tablename__ = "tokens"

    id: Mapped[Id]
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    name: Mapped[str]
    role: Mapped[Role]
    digest: Mapped[str] = mapped_column(unique=True)
    advances: Mapped[bool] = mapped_column(default=True)
    """Whether the token may move baselines, if its role lets it submit."""
    from_settings: Mapped[bool] = mapped_column(default=False)
    """Whether the token came from ONNXLAB_WORKER_TOKEN."""
    created_at: Mapped[datetime]
    revoked_at: Mapped[datetime | None]
    """When the token was revoked. Soon after a token expires, this is set to `expires_at`."""
    expires_at: Mapped[datetime | None]
    last_used_at: Mapped[datetime | None]
    former_secret_of: Mapped[str | None]
    """Rotating gives a token's row a new secret, so that its hosts stay with it. The old secret
    moves to a row of its own, which speaks for that id until it expires."""
    person: Mapped[str | None]
    """For a person who signed in by OpenID Connect: the issuer, and its id of them. They have a
    token for each of their projects, whose secret nobody knows."""
    trust_id: Mapped[str | None]
    """For a CI job's token: the trust under which the job got it, which may since be removed."""
    in_merge_queue: Mapped[bool] = mapped_column(default=False)
    """Whether the issuer vouched that the job is an entry of a trusted branch's merge queue."""

    project: Mapped[ProjectRow] = relationship(lazy="joined", innerjoin=True)


class TrustRow(Base):
    """An admin's statement that a repository's CI jobs may have tokens of a project."""

    __tablename__ = "trusts"

    id: Mapped[Id]
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    issuer: Mapped[str]
    terms: Mapped[Json]
    """The rest of a `NewTrust`."""
    created_at: Mapped[datetime]
    last_used_at: Mapped[datetime | None]

    project: Mapped[ProjectRow] = relationship(lazy="joined", innerjoin=True)


class SessionRow(Base):
    """A browser that is signed in with a token, by the hash of its cookie."""

    __tablename__ = "sessions"

    digest: Mapped[str] = mapped_column(primary_key=True)
    token_id: Mapped[str] = mapped_column(ForeignKey("tokens.id"))
    expires_at: Mapped[datetime]

    token: Mapped[TokenRow] = relationship(lazy="joined", innerjoin=True)


class AuditRow(Base):
    """An entry of the audit log. Ids rise in the order of the changes."""

    __tablename__ = "audit"
    __table_args__ = (Index(None, "project_id", "id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime]
    project_id: Mapped[int | None] = mapped_column(ForeignKey("projects.id"))
    """Null once the project is removed, so that no later one of its name inherits the entry."""
    project: Mapped[str]
    caller_id: Mapped[str]
    caller_name: Mapped[str]
    action: Mapped[str]
    subject: Mapped[str]
    detail: Mapped[str]


class FileRow(Base):
    """The record that a project has uploaded a file. The store holds one copy for all projects."""

    __tablename__ = "files"

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    sha256: Mapped[str] = mapped_column(primary_key=True, index=True)
    size: Mapped[int] = mapped_column(BigInteger)
    used_at: Mapped[datetime]
    fault: Mapped[str | None]
    """What was found wrong with the bucket's copy, until it is mended. A folder shows it itself."""


class ModelRow(Base):
    """A validated model of a project. `digest` is the id that the API shows."""

    __tablename__ = "models"
    __table_args__ = (
        UniqueConstraint("project_id", "digest"),
        Index(None, "project_id", "listed", "measured_at"),
        Index(None, "project_id", "file_name", "id"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    digest: Mapped[str]
    file_name: Mapped[str]
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    manifest: Mapped[Json]
    signature: Mapped[list[Json]]
    kept: Mapped[bool] = mapped_column(default=False)
    """Whether retention always spares the model's files."""
    origin: Mapped[Json | None]
    """For a variant: the model that it was built from, and how."""
    original_id: Mapped[str | None] = mapped_column(index=True)
    """That model's digest."""
    listed: Mapped[bool] = mapped_column(default=False)
    """Whether somebody measured the model for its own sake, and not only as a version of a name."""
    measured_at: Mapped[datetime | None]
    """The time of the model's latest result."""
    created_at: Mapped[datetime]


class DataSetRow(Base):
    """Sample files that a project keeps under a name."""

    __tablename__ = "data_sets"

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    files: Mapped[Json]
    """A `SampleFiles`."""
    stored_at: Mapped[datetime]


class FileNameRow(Base):
    """A further file name under which a model was uploaded."""

    __tablename__ = "file_names"

    model_id: Mapped[int] = mapped_column(ForeignKey("models.id"), primary_key=True)
    file_name: Mapped[str] = mapped_column(primary_key=True)
    created_at: Mapped[datetime]


class HostRow(Base):
    """A machine whose worker has joined the lab."""

    __tablename__ = "hosts"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    pool: Mapped[str]
    """The key that hosts with the same hardware share. Their results are comparable."""
    profile: Mapped[Json]
    runtimes: Mapped[list[Json]]
    survey: Mapped[Json | None] = mapped_column(deferred=True)
    """The host's calibration."""
    survey_asked: Mapped[bool] = mapped_column(default=False)
    """Whether an admin has asked for a new calibration that the worker has not yet heard of."""
    labels: Mapped[Json]
    hourly_price: Mapped[float | None]
    project_id: Mapped[int | None] = mapped_column(ForeignKey("projects.id"))
    """The one project that the host serves. Null if it serves all."""
    enrolled_by: Mapped[str]
    """The id of the host's token, or of a caller that has none in the database."""
    broker_secret_hash: Mapped[str | None]
    last_seen_at: Mapped[datetime]
    online_until: Mapped[datetime]
    offered_at: Mapped[datetime | None]
    busy: Mapped[bool] = mapped_column(default=False)
    """Whether its CPUs were in use, by a job or by anything else, before its last heartbeat."""
    drained: Mapped[bool] = mapped_column(default=False)
    removed: Mapped[bool] = mapped_column(default=False)
