"""A name's latencies over time, the schedules that add to them, and checks of a new runtime."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from onnxlab.schema.config import Config
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.durations import duration, written
from onnxlab.schema.gate import Outcome
from onnxlab.schema.runs import Run

Exclusion = Literal["not_baseline", "wrong_outputs", "emulated", "disturbed"]
SetupPart = Literal["model", "runtime", "driver", "kernel", "host"]
Timing = Literal["alone", "interleaved"]
"""`alone`: by a plain watch run. `interleaved`: by a check, or another comparison."""
Direction = Literal["slower", "faster", "stopped"]
ChangeState = Literal["suspected", "dismissed", "alerted", "resolved", "accepted", "recorded"]
UNSETTLED: tuple[ChangeState, ...] = ("suspected", "alerted")


class Conditions(Config):
    """A configuration with what it was fed: all that a series' points share but name and pool."""

    emulated: bool
    scenario: str
    shapes: dict[str, list[int]]
    real_samples: str | None


class Series(Conditions):
    id: int
    name: str
    target_branch: str
    pool: str
    hardware: str
    method_version: int
    timing: Timing | None = None
    """Null for one from version 0.1.0, which mixed both, until it gets its next point."""
    threshold_pct: float | None
    """A step that is larger is confirmed within three points; a smaller one needs more. Null
    while the history is too short."""
    status: Notice
    """`watching`, or `history_too_short` if it decides nothing yet."""


class SeriesPage(Document):
    series: list[Series]
    """Newest first."""
    next: int | None
    """Pass it as `before` to get the next page."""


class Point(Document):
    id: int
    at: datetime
    run: str
    result: str
    source: Literal["check", "watch"]
    model: str
    commit: str | None
    host: str
    p50_ms: float
    p50_low_ms: float | None
    p50_high_ms: float | None
    excluded: Exclusion | None
    """Why it takes no part in finding change points."""
    timing: Timing | None = None
    """If it is not its series', the point is from version 0.1.0, and takes no part either."""


class SetupChange(Document):
    kind: SetupPart
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.kind} {self.before} -> {self.after}"


class SeriesEvent(SetupChange):
    point: int
    """The first one after it."""
    at: datetime


class ChangePoint(Document):
    id: int
    point: int
    """The first on the new level; for `stopped`, the last that was measured."""
    at: datetime
    direction: Direction
    state: ChangeState
    """`recorded` is confirmed, and no cause for an alert."""
    change_pct: float | None
    change_low_pct: float | None
    """With `change_high_pct`, an interval of 99% or more."""
    change_high_pct: float | None
    interleaved: bool
    """The change is from a comparison of two versions, not from the series."""
    changed: list[SetupChange]
    """Empty if nothing that is recorded did."""
    message: str
    alert: str | None


class SeriesHistory(Document):
    series: Series
    points: list[Point]
    """Newest first."""
    events: list[SeriesEvent]
    """Those at these points."""
    change_points: list[ChangePoint]
    """Likewise; the first page also has all that are `suspected` or `alerted`."""
    next: int | None
    """Pass it as `before` to get the next page."""


class NameHistory(Document):
    name: str
    histories: list[SeriesHistory]


class NewSchedule(Document, extra="forbid"):
    every: Annotated[int, duration("1m", "90d"), written()]
    """Such as `30m`, `6h` or `1d`."""


class Schedule(Document):
    name: str
    every_s: int
    due_at: datetime
    last_run: str | None
    problem: Notice | None
    """Why a baseline was not measured the last time that it was due."""


class ScheduleList(Document):
    schedules: list[Schedule]
    next: str | None = None
    """Pass it as `after` to get the next page."""


class WatchRuns(Document):
    runs: list[Run]
    already_open: list[str] = Field(default_factory=list)
    """The ids of those that were waiting or running already, and so were not queued again."""
    problems: list[Notice] = Field(default_factory=list)
    """Why a baseline has no run."""


class UpgradeEntry(Document):
    name: str
    target_branch: str | None
    """Null for a name that has no baseline."""
    run: Run | None = None
    error: Notice | None = None
    """Why it has no run."""
    skipped: bool = False
    """Its policy does not use the old runtime."""


class Upgrade(Document):
    """Every baseline, compared on two runtimes."""

    old: str
    new: str
    outcome: Outcome
    exit_status: int
    baselines: list[UpgradeEntry]
