"""A name's figures over time, and the schedules that add to them."""

from collections import defaultdict
from datetime import datetime
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from onnxlab.schema.config import Config
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.durations import duration, written
from onnxlab.schema.metrics import COMPARED_METRICS
from onnxlab.schema.profiles import Cause
from onnxlab.schema.quality import Quality
from onnxlab.schema.results import LATENCY, ComparedMetric, Comparison
from onnxlab.schema.runs import Run

Exclusion = Literal["not_baseline", "wrong_outputs", "emulated", "disturbed"]
MetricExclusion = Exclusion | Literal["backfilled", "other_timing"]
SetupPart = Literal["model", "runtime", "driver", "kernel", "host"]
Timing = Literal["alone", "interleaved"]
"""`alone`: by a plain watch run. `interleaved`: by a check, or another comparison."""
Direction = Literal["slower", "faster", "stopped"]
ChangeState = Literal["suspected", "dismissed", "alerted", "resolved", "accepted", "recorded"]
UNSETTLED: tuple[ChangeState, ...] = ("suspected", "alerted")


class Conditions(Config):
    """A configuration with what it was fed: all that a series' points share but name and pool."""

    emulated: bool
    """Whether the timings are an emulator's."""
    scenario: str
    """The name of the input plan's scenario that was fed."""
    shapes: dict[str, list[int]]
    """The shape of each input."""
    real_samples: str | None
    """The id of the input samples that were fed. Null if every input was made up."""


class Series(Conditions):
    """A name's latencies over time, on one pool and under the same conditions."""

    id: int
    """The series' id."""
    name: str
    """The name whose versions were measured."""
    target_branch: str
    """The branch whose versions were measured."""
    pool: str
    """The id of the pool that measured."""
    hardware: str
    """The pool's hardware, in words."""
    method_version: int
    """The version of the measuring method. A new one starts a new series."""
    timing: Timing | None = None
    """Whether the model was timed `alone` by watch runs, or `interleaved` with another by checks.
    Null for a series from version 0.1.0, which mixed both, until it gets its next point."""
    threshold_pct: float | None
    """A step that is larger is confirmed within three points; a smaller one needs more. Null
    while the history is too short."""
    status: Notice
    """`watching`, or `history_too_short` if it decides nothing yet."""


class SeriesPage(Document):
    """One page of a list of series."""

    series: list[Series]
    """The series, the newest first."""
    next: int | None
    """Pass it as `before` to get the next page."""


class PointFigure(Document):
    """What a point has of a tracked metric."""

    value: float
    """The figure, in the metric's unit."""
    low: float | None
    """The lower end of its interval. For memory, the smallest peak among the rounds."""
    high: float | None
    """The upper end."""


class Point(Document):
    """One measurement in a series."""

    id: int
    """The point's id."""
    at: datetime
    """When it was measured."""
    run: str
    """The id of the run that measured it."""
    result: str
    """The id of its result in that run."""
    source: Literal["check", "watch"]
    """Whether a check or a watch run measured it."""
    model: str
    """The id of the model that was measured."""
    commit: str | None
    """The commit that the model was built from."""
    host: str
    """The name of the host that measured it."""
    p50_ms: float
    """The median latency."""
    p50_low_ms: float | None
    """The lower end of the median's 95% interval."""
    p50_high_ms: float | None
    """The upper end of that interval."""
    excluded: Exclusion | None
    """Why the point takes no part in finding change points. Null if it does."""
    timing: Timing | None = None
    """How the model was timed. If that is not how its series is timed, the point is from version
    0.1.0, and takes no part in finding change points."""
    quality: Quality | None = None
    """The result's quality by its labels, if the samples had any."""
    figures: dict[ComparedMetric, PointFigure] = Field(default_factory=dict)
    """Its `peak_memory` and `file_size` in MiB, and its `load_time` in ms."""
    backfilled: bool = False
    """Whether onnxlab 0.1.0 measured it. Its memory and load time were measured in another way, so
    they take no part in finding change points."""


class SetupChange(Document):
    """Something that is different from one point of a series to the next."""

    kind: SetupPart
    """What changed."""
    before: str
    """What it was."""
    after: str
    """What it became."""

    def __str__(self) -> str:
        return f"{self.kind} {self.before} -> {self.after}"


class RuntimeComparison(Document):
    """A new version of onnxruntime against the one before it, interleaved."""

    pending: bool
    """Whether the lab is still to compare them."""
    run: str | None
    """The id of the latest run that was queued for that."""
    latency: Comparison | None
    """The verdict on the series' cell, with its causes. Null if there is none."""
    message: str
    """The outcome, or why there is none, for people to read."""


class SeriesEvent(SetupChange):
    """A change of setup, with its place in a series."""

    point: int
    """The id of the first point after the change."""
    at: datetime
    """When that point was measured."""
    comparison: RuntimeComparison | None = None
    """For a change of `runtime`, how the two versions compare."""


class ChangePoint(Document):
    """A step in one metric of a series."""

    id: int
    """The change point's id."""
    point: int
    """The id of the first point on the new level. For `stopped`, that of the last point that was
    measured."""
    at: datetime
    """When that point was measured."""
    metric: ComparedMetric = LATENCY
    """What has changed."""
    direction: Direction
    """Which way it went, where `slower` stands for any rise. `stopped` means that the model fails,
    or gives wrong outputs."""
    state: ChangeState
    """What has become of it. `recorded` means that it is confirmed, and no cause for an alert."""
    change_pct: float | None
    """The size of the step, in percent. Null for `stopped`."""
    change_low_pct: float | None
    """The lower end of the step's interval, which is one of 99% or more."""
    change_high_pct: float | None
    """The upper end of that interval."""
    interleaved: bool
    """Whether the size comes from a comparison of two versions, rather than from the series."""
    changed: list[SetupChange]
    """What changed in the setup at that point. Empty if nothing that is recorded did."""
    message: str
    """The change point, for people to read."""
    alert: str | None
    """The id of the alert that it opened, if it opened one."""
    run: str | None = None
    """The id of the run that compared two versions of onnxruntime, if that found the step."""
    causes: list[Cause] = Field(default_factory=list)
    """The causes that this run found, the largest first."""


class MetricHistory(Document):
    """What a series has found in a metric that it tracks beside the latency."""

    metric: ComparedMetric
    """The key of its figure in each point's `figures`."""
    unit: str
    """The unit of those figures."""
    threshold_pct: float | None
    """What the series' own `threshold_pct` is for the latency."""
    status: Notice
    """`watching`, or `history_too_short` if the series alone decides nothing yet."""
    change_points: list[ChangePoint]
    """Its steps, chosen as those of the latency are."""


class SeriesHistory(Document):
    """One page of a series' points, with what happened at them."""

    series: Series
    """The series."""
    points: list[Point]
    """The points, the newest first."""
    events: list[SeriesEvent]
    """The changes of setup at these points."""
    change_points: list[ChangePoint]
    """The latency's steps at these points. The first page also has all that are `suspected` or
    `alerted`."""
    metrics: list[MetricHistory] = Field(default_factory=list)
    """The other metrics that these points have."""
    next: int | None
    """Pass it as `before` to get the next page."""

    @cached_property
    def events_by_point(self) -> dict[int, list[SeriesEvent]]:
        found = defaultdict(list)
        for event in self.events:
            found[event.point].append(event)
        return dict(found)

    def exclusion(self, point: Point, metric: ComparedMetric = LATENCY) -> MetricExclusion | None:
        """Return why a point is not used to find change points in a metric. None if it is used."""
        if point.backfilled and COMPARED_METRICS[metric].of_round:
            return "backfilled"
        foreign = self.series.timing not in (None, point.timing)
        return point.excluded or ("other_timing" if foreign else None)


class NameHistory(Document):
    name: str
    histories: list[SeriesHistory]


class NewSchedule(Document, extra="forbid"):
    """A request to measure a name's baselines regularly."""

    every: Annotated[int, duration("1m", "90d"), written()]
    """How often, such as `30m`, `6h` or `1d`."""


class Schedule(Document):
    """How often a name's baselines are measured again."""

    name: str
    """The name."""
    every_s: int
    """The time between two measurements, in seconds."""
    due_at: datetime
    """When the next one is due."""
    last_run: str | None
    """The id of the latest run that the schedule queued."""
    problem: Notice | None
    """Why a baseline was not measured the last time that it was due."""


class ScheduleList(Document):
    """One page of a list of schedules."""

    schedules: list[Schedule]
    """The schedules on this page."""
    next: str | None = None
    """Pass it as `after` to get the next page."""


class WatchRuns(Document):
    """The runs that measure a name's baselines again."""

    runs: list[Run]
    """One for each baseline, and the comparisons that its series wait for."""
    already_open: list[str] = Field(default_factory=list)
    """The ids of the runs that were waiting or running already, and so were not queued again."""
    problems: list[Notice] = Field(default_factory=list)
    """Why a baseline has no run."""
