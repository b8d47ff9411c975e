"""The tables of runs, from their jobs down to their results."""

from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy import (
    BigInteger,
    ForeignKey,
    Index,
    UniqueConstraint,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship
from sqlalchemy.orm.attributes import flag_modified

from onnxlab.schema.results import ReferenceSide
from onnxlab.schema.runs import Kind, State
from onnxlab.schema.spec import Priority
from onnxlab_db.tables.base import AttemptState, Base, Id, Json
from onnxlab_db.tables.lab import ModelRow, ProjectRow

if TYPE_CHECKING:
    from onnxlab_db.tables.names import VersionRow

_FILTERED_BY = ("model_id", "kind", "state", "failed", "file_name")


class RunRow(Base):
    """One submitted benchmark, comparison, check, tuning or watch run."""

    __tablename__ = "runs"
    __table_args__ = (
        # This index has all that a list filters by, so a search need not read the wide rows.
        Index("ix_runs_listing", "project_id", "created_at", "id", *_FILTERED_BY),
        Index(None, "project_id", "state", "created_at"),
        Index(None, "project_id", "file_name", "created_at"),
        Index(None, "model_id", "created_at"),
        UniqueConstraint("project_id", "idempotency_key"),
    )

    id: Mapped[Id]
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    model_id: Mapped[int] = mapped_column(ForeignKey("models.id"))
    kind: Mapped[Kind]
    file_name: Mapped[str]
    spec: Mapped[Json]
    real_samples: Mapped[Json | None]
    state: Mapped[State] = mapped_column(index=True)
    failed: Mapped[bool] = mapped_column(default=False)
    """Whether it ended with no figure, or with the outcome `fail` or `error`. Not if cancelled."""
    priority: Mapped[Priority]
    gate: Mapped[Json | None]
    idempotency_key: Mapped[str | None]
    request_digest: Mapped[str]
    """A hash that tells a repeated submission from another one under the same key."""
    transient: Mapped[bool]
    """Whether a command's own lab queued the run, which nobody wants once that command is gone."""
    repeat_of_id: Mapped[str | None] = mapped_column(index=True)
    """The run that was disturbed, if the lab submitted this one to measure it again."""
    created_at: Mapped[datetime]
    ended_at: Mapped[datetime | None]

    project: Mapped[ProjectRow] = relationship(lazy="joined", innerjoin=True)
    model: Mapped[ModelRow] = relationship(lazy="joined", innerjoin=True)
    jobs: Mapped[list["JobRow"]] = relationship(back_populates="run", order_by="JobRow.pool")
    rivals: Mapped[list["ReferenceRow"]] = relationship(
        order_by="ReferenceRow.side", cascade="all, delete-orphan"
    )
    version: Mapped["VersionRow | None"] = relationship(back_populates="run")

    def reference_version(self, side: ReferenceSide) -> "VersionRow | None":
        """Return the version that this run is compared with on that side, if there is one."""
        return next((each.version for each in self.rivals if each.side == side), None)


class ReferenceRow(Base):
    """A model that a run is compared with: its base, its head or a pinned version."""

    __tablename__ = "rivals"

    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    side: Mapped[ReferenceSide] = mapped_column(primary_key=True)
    model_id: Mapped[int] = mapped_column(ForeignKey("models.id"), index=True)
    file_name: Mapped[str]
    version_id: Mapped[int | None] = mapped_column(ForeignKey("versions.id"))

    model: Mapped[ModelRow] = relationship(lazy="joined", innerjoin=True)
    version: Mapped["VersionRow | None"] = relationship()


class JobRow(Base):
    """The part of a run that one pool of hosts measures."""

    __tablename__ = "jobs"

    id: Mapped[Id]
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), index=True)
    pool: Mapped[str | None]
    state: Mapped[State] = mapped_column(index=True)
    wants: Mapped[Json]
    advisory: Mapped[bool] = mapped_column(default=False)
    stranded_since: Mapped[datetime | None]
    """Since when something other than its turn has kept the job from starting."""
    offered_to: Mapped[str | None] = mapped_column(ForeignKey("hosts.id"))
    offered_at: Mapped[datetime | None]
    error: Mapped[Json | None]
    """Why the job failed. While it is queued: why offers do not reach its hosts, if they do not."""

    run: Mapped[RunRow] = relationship(back_populates="jobs")
    attempts: Mapped[list["AttemptRow"]] = relationship(
        back_populates="job", order_by="AttemptRow.number"
    )

    def withdraw_offer(self) -> None:
        """Withdraw the job's offer, even one that was made after this row was read."""
        self.offered_to = self.offered_at = None
        for column in ("offered_to", "offered_at"):
            flag_modified(self, column)


class AttemptRow(Base):
    """One worker's try at a job, held by a lease."""

    __tablename__ = "attempts"
    __table_args__ = (
        UniqueConstraint("job_id", "number"),
        Index("ix_attempts_of_host", "host_name", "job_id"),
    )

    id: Mapped[Id]
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    number: Mapped[int]
    host_id: Mapped[str] = mapped_column(ForeignKey("hosts.id"))
    host_name: Mapped[str]
    """The host's name at the time of the attempt, as are its labels."""
    host_labels: Mapped[Json]
    state: Mapped[AttemptState] = mapped_column(index=True)
    lease: Mapped[str]
    lease_expires_at: Mapped[datetime]
    progress: Mapped[Json | None]
    provisional_results: Mapped[list[Json] | None]
    provisional_trials: Mapped[list[Json] | None]
    environment: Mapped[Json | None]
    inputs: Mapped[Json | None]
    differences: Mapped[Json | None]
    variants: Mapped[list[Json] | None]
    tuning: Mapped[Json | None]
    bisection: Mapped[Json | None]
    started_at: Mapped[datetime]
    ended_at: Mapped[datetime | None] = mapped_column(index=True)

    job: Mapped[JobRow] = relationship(back_populates="attempts")
    results: Mapped[list["ResultRow"]] = relationship(
        back_populates="attempt", order_by="ResultRow.position"
    )
    comparisons: Mapped[list["ComparisonRow"]] = relationship(order_by="ComparisonRow.position")


class ResultRow(Base):
    """The result of one cell: one model in one configuration, fed one scenario.

    The document is the whole result, so a new axis or metric needs no column.
    """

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
    """A `RawTimings` document as JSON, compressed with zlib."""
    profile: Mapped[bytes | None] = mapped_column(deferred=True)
    """A whole `Profile` document as JSON, compressed with zlib."""

    attempt: Mapped[AttemptRow] = relationship(back_populates="results")


class ComparisonRow(Base):
    """The comparison of two results of one attempt, by one metric."""

    __tablename__ = "comparisons"

    attempt_id: Mapped[str] = mapped_column(ForeignKey("attempts.id"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    verdict: Mapped[str]
    document: Mapped[Json]


class LatestResultRow(Base):
    """The latest result for its key, in short, so that a page need not go through every result."""

    __tablename__ = "standings"
    __table_args__ = tuple(
        Index(None, "method_version", key) for key in ("provider", "level", "precision", "batch")
    )

    model_id: Mapped[int] = mapped_column(ForeignKey("models.id"), primary_key=True)
    pool: Mapped[str] = mapped_column(primary_key=True)
    inputs: Mapped[str] = mapped_column(primary_key=True)
    copies: Mapped[str] = mapped_column(primary_key=True)
    setting: Mapped[str] = mapped_column(primary_key=True)
    """A hash of the configuration without `copies`, so a new axis needs no column."""
    method_version: Mapped[int]
    provider: Mapped[str]
    level: Mapped[str]
    precision: Mapped[str | None]
    batch: Mapped[int | None] = mapped_column(BigInteger)
    at: Mapped[datetime]
    document: Mapped[Json]
    disturbed_run_id: Mapped[str | None] = mapped_column(index=True)
    repeat_at: Mapped[datetime | None] = mapped_column(index=True)
    """Both are set while a run whose result for this key was disturbed waits to be repeated."""


class LatestLatencyRow(Base):
    """The latest median latency of one of Prometheus' time series."""

    __tablename__ = "latest_latencies"
    __table_args__ = (Index(None, "project_id", "at"),)

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True)
    """A hash of the labels."""
    labels: Mapped[Json]
    """Those that are not empty, so that a new axis leaves the hashes as they are."""
    at: Mapped[datetime] = mapped_column(index=True)
    p50_ms: Mapped[float | None]
    """Null if the latest result failed or had wrong outputs. An older one must not stand in."""
    p50_low_ms: Mapped[float | None]
    p50_high_ms: Mapped[float | None]


class FilterValueRow(Base):
    """A value by which a project's latest results can be filtered."""

    __tablename__ = "facets"

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str] = mapped_column(primary_key=True)
