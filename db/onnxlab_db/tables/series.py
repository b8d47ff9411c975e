"""The tables of each name's figures over time, and of the schedules that add to them."""

from datetime import datetime
from typing import Literal

from sqlalchemy import ForeignKey, Index, String, UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from onnxlab.schema.results import LATENCY, ComparedMetric
from onnxlab.schema.series import ChangeState, Direction, Exclusion
from onnxlab_db.tables.alerts import AlertRow
from onnxlab_db.tables.base import Base, Json
from onnxlab_db.tables.names import NameRow, VersionRow
from onnxlab_db.tables.runs import RunRow

Finding = Literal["wrong_outputs", "quality_lost", "model_cleared"]


class SeriesRow(Base):
    """The figures of one name and branch, in one configuration on one pool."""

    __tablename__ = "series"
    __table_args__ = (UniqueConstraint("name_id", "target_branch", "pool", "digest"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    name_id: Mapped[int] = mapped_column(ForeignKey("names.id"))
    target_branch: Mapped[str]
    pool: Mapped[str]
    digest: Mapped[str]
    """A hash of the configuration, the inputs and the method; after a slash, the timing."""
    configuration: Mapped[Json]
    hardware: Mapped[str]
    method_version: Mapped[int]
    asked: Mapped[str]
    """A hash of the spec of the latest point. While runs ask the same, this cell should run."""
    circumstances: Mapped[Json]
    """The host, runtime, kernel and driver of the latest point, each as an id and a label."""
    advisory: Mapped[bool] = mapped_column(default=False)
    threshold_pct: Mapped[float | None]
    usable_points: Mapped[int] = mapped_column(default=0)
    """How many usable points the window for finding steps holds."""
    metrics: Mapped[Json | None]
    """Those two, which are the latency's, for each tracked metric."""

    name: Mapped[NameRow] = relationship(lazy="joined", innerjoin=True)


class PointRow(Base):
    """One result in a series. Ids rise with time."""

    __tablename__ = "points"
    __table_args__ = (Index(None, "series_id", "id"), Index(None, "series_id", "usable", "id"))

    id: Mapped[int] = mapped_column(primary_key=True)
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"))
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), index=True)
    result_id: Mapped[str]
    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"))
    at: Mapped[datetime]
    host: Mapped[str]
    p50_ms: Mapped[float]
    p50_low_ms: Mapped[float | None]
    p50_high_ms: Mapped[float | None]
    flaw: Mapped[Exclusion | None] = mapped_column(String)
    """What is wrong with the result itself."""
    usable: Mapped[bool]
    """Whether the point has no flaw and is the baseline's, and so is used to find steps."""
    events: Mapped[list[Json]]
    """Each `SetupChange` since the point before."""
    comparison: Mapped[Json | None]
    """The result's comparison with its run's base, if there was one."""
    quality: Mapped[Json | None]
    """The result's `Quality` by its labels."""
    figures: Mapped[Json | None]
    """The `PointFigure` of each tracked metric that the result has."""
    comparisons: Mapped[Json | None]
    """What `comparison` is for the latency, for each tracked metric."""
    backfilled: Mapped[bool] = mapped_column(default=False, server_default=false())
    """Whether onnxlab 0.1.0 measured it, so that its memory and load time find no steps."""

    series: Mapped[SeriesRow] = relationship()
    version: Mapped[VersionRow] = relationship()


class ChangePointRow(Base):
    """A step in a series, or the point after which its cell stopped running."""

    __tablename__ = "change_points"
    __table_args__ = (Index(None, "series_id", "point_id"), Index(None, "series_id", "state"))

    id: Mapped[int] = mapped_column(primary_key=True)
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"))
    point_id: Mapped[int] = mapped_column(ForeignKey("points.id"))
    metric: Mapped[ComparedMetric] = mapped_column(String, default=LATENCY, server_default=LATENCY)
    direction: Mapped[Direction] = mapped_column(String)
    state: Mapped[ChangeState] = mapped_column(String)
    divides: Mapped[bool] = mapped_column(default=False)
    """Whether a new level of the series starts here."""
    step: Mapped[Json | None]
    """What the series showed, if that is how it was found."""
    change_pct: Mapped[float | None]
    change_low_pct: Mapped[float | None]
    change_high_pct: Mapped[float | None]
    base_value: Mapped[float | None]
    candidate_value: Mapped[float | None]
    """The two figures whose ratio is the change."""
    interleaved: Mapped[bool] = mapped_column(default=False)
    changed: Mapped[list[Json]]
    note: Mapped[str] = mapped_column(default="")
    """More about it, for people to read."""
    finding: Mapped[Finding | None] = mapped_column(String)
    """What is amiss with a stopped cell that still runs, or that a comparison cleared the model."""
    base_version_id: Mapped[int | None] = mapped_column(ForeignKey("versions.id"))
    """While the model is under suspicion or to blame: a version from before the step."""
    due_at: Mapped[datetime | None] = mapped_column(index=True)
    """When to queue the next run that could settle it."""
    tries: Mapped[int] = mapped_column(default=0)
    alert_id: Mapped[str | None] = mapped_column(ForeignKey("alerts.id"), index=True)

    series: Mapped[SeriesRow] = relationship(lazy="joined", innerjoin=True)
    point: Mapped[PointRow] = relationship(lazy="joined", innerjoin=True)
    base_version: Mapped[VersionRow | None] = relationship()
    alert: Mapped[AlertRow | None] = relationship()
    runtime_change: Mapped["RuntimeChangeRow | None"] = relationship(back_populates="change_point")
    """The change of onnxruntime whose comparison found the step, if one did."""


class RuntimeChangeRow(Base):
    """A change of onnxruntime under a series, and the comparison of the two versions."""

    __tablename__ = "runtime_changes"

    id: Mapped[int] = mapped_column(primary_key=True)
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    point_id: Mapped[int] = mapped_column(ForeignKey("points.id"))
    """The first point on the new version."""
    before: Mapped[str]
    after: Mapped[str]
    due_at: Mapped[datetime | None] = mapped_column(index=True)
    """When to queue the next comparison. Null once there is a verdict, or none can be had."""
    tries: Mapped[int] = mapped_column(default=0)
    run_id: Mapped[str | None] = mapped_column(ForeignKey("runs.id"), index=True)
    """The latest comparison's run."""
    comparison: Mapped[Json | None]
    """The verdict on the series' cell."""
    problem: Mapped[str] = mapped_column(default="")
    """Why there is none."""
    change_point_id: Mapped[int | None] = mapped_column(ForeignKey("change_points.id"), index=True)

    series: Mapped[SeriesRow] = relationship()
    point: Mapped[PointRow] = relationship()
    run: Mapped[RunRow | None] = relationship()
    change_point: Mapped[ChangePointRow | None] = relationship(back_populates="runtime_change")


class ScheduleRow(Base):
    """How often a name's baselines are measured again."""

    __tablename__ = "schedules"

    name_id: Mapped[int] = mapped_column(ForeignKey("names.id"), primary_key=True)
    every_s: Mapped[int]
    due_at: Mapped[datetime] = mapped_column(index=True)
    last_run_id: Mapped[str | None] = mapped_column(ForeignKey("runs.id"))
    problem: Mapped[Json | None]

    name: Mapped[NameRow] = relationship(lazy="joined", innerjoin=True)
    last_run: Mapped[RunRow | None] = relationship(viewonly=True)


class WatchRunRow(Base):
    """The link from a watch run, or a watch's comparison of runtimes, to its version."""

    __tablename__ = "watch_runs"

    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"), index=True)

    run: Mapped[RunRow] = relationship(lazy="joined", innerjoin=True)
    version: Mapped[VersionRow] = relationship(lazy="joined", innerjoin=True)
