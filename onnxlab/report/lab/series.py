"""Reports on a named model's figures over time, and on the schedules that measure it."""

from collections.abc import Container, Iterator

from onnxlab.report import cells
from onnxlab.report.results import further_metrics, quality
from onnxlab.report.results.causes import cause_text
from onnxlab.report.results.providers import options_text, shapes_text
from onnxlab.report.runs.verdict import short_commit
from onnxlab.report.sections import Line, Part, Section, listing_section, listing_table, notice_line
from onnxlab.report.table import Cell, Row, Table, Tone, toned
from onnxlab.schema.config import AXES, OPTIONAL_AXES
from onnxlab.schema.durations import UNITS_S
from onnxlab.schema.metrics import TRACKED_METRICS
from onnxlab.schema.results import LATENCY, ComparedMetric
from onnxlab.schema.series import (
    UNSETTLED,
    ChangePoint,
    ChangeState,
    Conditions,
    MetricExclusion,
    MetricHistory,
    NameHistory,
    Point,
    PointFigure,
    ScheduleList,
    Series,
    SeriesHistory,
)
from onnxlab.schema.wording import ABSENT, local_time

TRACKED_HEADINGS = [*map(further_metrics.heading, TRACKED_METRICS.values())]
_MAX_CAUSES = 3
_EXCLUSIONS: dict[MetricExclusion, str] = {
    "not_baseline": "left out: not the baseline",
    "wrong_outputs": "left out: wrong outputs",
    "emulated": "left out: emulated or simulated",
    "disturbed": "left out: the host was busy, swapping or throttled",
}
_STATES: dict[ChangeState, tuple[str, Tone]] = {
    "suspected": ("Suspected, until a fresh run confirms it", "warning"),
    "dismissed": ("Suspected, and not confirmed", "quiet"),
    "alerted": ("Confirmed", "error"),
    "resolved": ("Confirmed, and over", "plain"),
    "accepted": ("Accepted", "plain"),
    "recorded": ("Recorded", "plain"),
}


def conditions_label(of: Conditions) -> str:
    """Name a configuration in full, with its scenario."""
    text = of.label(runtime=True) + ", copies excluded" * (of.copies == "excluded")
    return text if of.scenario == "default" else f"{text}, {of.scenario}"


def series_label(series: Series) -> str:
    return (
        f"{conditions_label(series)}, timed {series.timing}"
        if series.timing
        else conditions_label(series)
    )


def figure_of(point: Point, metric: ComparedMetric) -> PointFigure | None:
    """Return a point's figure for the latency or a tracked metric, or None if it has none."""
    if metric == LATENCY:
        return PointFigure(value=point.p50_ms, low=point.p50_low_ms, high=point.p50_high_ms)
    return point.figures.get(metric)


def tracked_cells(point: Point) -> list[Cell]:
    """Return a point's figures for the columns `TRACKED_HEADINGS`."""
    found = (point.figures.get(key) for key in TRACKED_METRICS)
    return [cells.number(each.value if each else None) for each in found]


def _exclusion_text(history: SeriesHistory, point: Point) -> str | None:
    if (why := history.exclusion(point)) == "other_timing":
        return f"left out: timed {point.timing}"
    return why and _EXCLUSIONS.get(why, f"left out: {why}")


def interval_text(seconds: int) -> str:
    """Write a duration in the largest unit that divides it, such as `6h`."""
    return next(f"{seconds // size}{unit}" for unit, size in UNITS_S.items() if not seconds % size)


def _title(series: Series) -> str:
    where = f"{series.name} ({series.target_branch}) on {series.hardware}"
    return f"Series {series.id}: {where}: {series_label(series)}"


def _conditions_text(series: Series) -> str:
    parts = [shapes_text(series.shapes)]
    parts += ["real samples" if series.real_samples else "", f"pool {series.pool}"]
    parts += [options_text(series.provider_options), options_text(series.session_options)]
    return "; ".join(filter(None, parts))


def remarks(history: SeriesHistory, point: Point) -> list[str]:
    """Return what changed at a point, and why it is left out if it is."""
    events = history.events_by_point.get(point.id, [])
    return [*map(str, events), *filter(None, [_exclusion_text(history, point)])]


def _row(history: SeriesHistory, point: Point) -> Row:
    row: Row = [
        local_time(point.at),
        cells.number(point.p50_ms),
        cells.interval(point.p50_low_ms, point.p50_high_ms),
        *tracked_cells(point),
        point.source,
        short_commit(point.commit or ABSENT),
        point.host,
        point.run,
        "; ".join(remarks(history, point)),
        quality.summary_cell(point.quality, change=False),
    ]
    return toned(row, "quiet" if history.exclusion(point) else "plain")


def change_lines(changes: list[ChangePoint]) -> Iterator[Line]:
    for change in changes:
        state, tone = _STATES.get(change.state, (change.state, "plain"))
        when = f"{'After' if change.direction == 'stopped' else 'From'} {local_time(change.at)}"
        alert = f" Alert {change.alert}." if change.alert else ""
        yield Line(f"{when}: {state}. {change.message}{alert}", tone)
        yield from (Line(f"Cause: {cause_text(each)}") for each in change.causes[:_MAX_CAUSES])


def _known_metrics(history: SeriesHistory) -> list[MetricHistory]:
    return [each for each in history.metrics if each.metric in TRACKED_METRICS]


def _tracked_findings(history: SeriesHistory) -> Iterator[Line]:
    """Yield lines on the other metrics' change points, and on what the series can detect there."""
    for each in history.metrics:
        yield from change_lines(each.change_points)
    watched = [
        f"{each.threshold_pct:.1f}% in {TRACKED_METRICS[each.metric].label}"
        for each in _known_metrics(history)
        if each.threshold_pct is not None
    ]
    if watched:
        yield Line(f"It would find a step of over {', '.join(watched)}.", "quiet")


def findings(history: SeriesHistory) -> Iterator[Line]:
    """Yield lines on the latency's steps, each new onnxruntime, and what the series can detect."""
    yield from change_lines(history.change_points)
    told = {change.run for change in history.change_points if change.run}
    for event in history.events:
        if (compared := event.comparison) and compared.run not in told:
            tone: Tone = "plain" if compared.latency else "warning"
            yield Line(f"From {local_time(event.at)}: {compared.message}", tone)
    status = history.series.status
    yield notice_line(status, "quiet" if status.code == "watching" else "warning")


def history_sections(found: NameHistory) -> Iterator[Section]:
    header = [
        "time",
        "p50 ms",
        "95% interval",
        *TRACKED_HEADINGS,
        "from",
        "commit",
        "host",
        "run",
        "remarks",
        "quality",
    ]
    for history in found.histories:
        rows = [_row(history, point) for point in history.points]
        notes = [Line(_conditions_text(history.series), "quiet")]
        if history.next:
            older = f"--series {history.series.id} --before {history.next}"
            notes.append(Line(f"For older points: {older}", "quiet"))
        if any(point.backfilled for point in history.points):
            until = local_time(max(point.at for point in history.points if point.backfilled))
            text = f"Up to {until}, an earlier onnxlab measured memory and load time."
            notes.append(Line(f"{text} They may differ for that reason alone.", "quiet"))
        table = Table(header, rows).without_empty_columns({"quality", *TRACKED_HEADINGS})
        found_lines = [*findings(history), *_tracked_findings(history)]
        parts: list[Part] = [found_lines, table if rows else [], notes]
        yield Section(_title(history.series), parts)
    if not found.histories:
        said = "It has no series yet. A check on its target branch gives the first point."
        yield Section(found.name, [[Line(said)]])


def _news(changes: list[ChangePoint], points: Container[int]) -> list[ChangePoint]:
    return [each for each in changes if each.state in UNSETTLED or each.point in points]


def added_by_runs(found: NameHistory, runs: Container[str]) -> NameHistory:
    """Cut a history down to the points that some runs added, and the unsettled change points."""
    histories = []
    for history in found.histories:
        points = [point for point in history.points if point.run in runs]
        ids = {point.id for point in points}
        events = [
            each
            for each in history.events
            if each.point in ids or (each.comparison and each.comparison.run in runs)
        ]
        ids |= {event.point for event in events}
        changes = _news(history.change_points, ids)
        metrics = [
            each.model_copy(update={"change_points": _news(each.change_points, ids)})
            for each in history.metrics
        ]
        if points or changes or events or any(each.change_points for each in metrics):
            parts = {"points": points, "events": events, "change_points": changes, "next": None}
            histories.append(history.model_copy(update=parts | {"metrics": metrics}))
    return NameHistory(name=found.name, histories=histories)


def _steps_text(changes: list[ChangePoint], point: Point) -> str:
    return "; ".join(f"{c.direction} ({c.state})" for c in changes if c.point == point.id)


def _tracked_columns(history: SeriesHistory, point: Point) -> Iterator[object]:
    changes = {each.metric: each.change_points for each in history.metrics}
    for key in TRACKED_METRICS:
        found = point.figures.get(key)
        yield from (found.value, found.low, found.high) if found else (None,) * 3
        yield _steps_text(changes.get(key, []), point)


def history_rows(found: NameHistory) -> Iterator[list[object]]:
    """Yield the rows of a CSV: a header, and then every point with its figures unrounded."""
    required_axes = [axis.field for axis in AXES if not axis.optional]
    of_series = ["target_branch", "pool", *required_axes, "scenario"]
    later_fields = "id", "timing", "quality", "figures", "backfilled"
    of_point = [key for key in Point.model_fields if key not in later_fields]
    optional_axes = [axis.field for axis in OPTIONAL_AXES]
    header = ["name", "series", *of_series, *of_point, "events", "change_points", "timing"]
    tracked = [
        f"{key}_{end}"
        for key, metric in TRACKED_METRICS.items()
        for unit in [metric.unit.lower()]
        for end in (unit, f"low_{unit}", f"high_{unit}", "change_points")
    ]
    yield [*header, *quality.CSV_COLUMNS, *optional_axes, "backfilled", *tracked]
    for history in found.histories:
        series = [found.name, history.series.id, *(getattr(history.series, k) for k in of_series)]
        optional = [getattr(history.series, key) for key in optional_axes]
        for point in history.points:
            own = point.model_dump(mode="json")
            changes = history.events_by_point.get(point.id, [])
            events = ["; ".join(map(str, changes)), _steps_text(history.change_points, point)]
            later = point.timing, *quality.csv_columns(point.quality).values(), *optional
            others = point.backfilled, *_tracked_columns(history, point)
            yield [*series, *(own[key] for key in of_point), *events, *later, *others]


def schedules_section(found: ScheduleList) -> Section:
    rows = [
        [
            each.name,
            interval_text(each.every_s),
            local_time(each.due_at),
            each.last_run or "",
            f"{each.problem.message} {each.problem.hint}" if each.problem else "",
        ]
        for each in found.schedules
    ]
    empty = "No name is watched. Start with `onnxlab watch set NAME --every 6h`."
    table = listing_table(["name", "every", "next", "last run", "problem"], rows, empty)
    return listing_section("Schedules", table)
