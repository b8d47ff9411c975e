"""A name's series, and the lab's schedules, in plain text."""

from collections.abc import Container, Iterator

from onnxlab.report.listings import plain_table
from onnxlab.report.outline import Line, Section, line
from onnxlab.report.providers import options_text
from onnxlab.report.table import Row, Table, Tone
from onnxlab.report.verdict import short_commit
from onnxlab.schema.durations import UNITS_S
from onnxlab.schema.input_plan import shape_text
from onnxlab.schema.series import (
    UNSETTLED,
    ChangeState,
    Conditions,
    Exclusion,
    NameHistory,
    Point,
    ScheduleList,
    Series,
    SeriesHistory,
)
from onnxlab.schema.wording import ABSENT, counted, figure, local_time, printable

_EXCLUSIONS: dict[Exclusion, str] = {
    "not_baseline": "left out: not the baseline",
    "wrong_outputs": "left out: wrong outputs",
    "emulated": "left out: emulated",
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


def label(of: Conditions) -> str:
    parts = [f"{of.provider} {of.level} ({of.runtime})", counted(of.threads, "thread")]
    parts += ["copies excluded"] if of.copies == "excluded" else []
    return ", ".join(parts if of.scenario == "default" else [*parts, of.scenario])


def series_label(series: Series) -> str:
    return f"{label(series)}, timed {series.timing}" if series.timing else label(series)


def exclusion(history: SeriesHistory, point: Point) -> str | None:
    """Why a point takes no part in finding steps, in words."""
    if point.excluded:
        return _EXCLUSIONS.get(point.excluded, f"left out: {point.excluded}")
    foreign = history.series.timing not in (None, point.timing)
    return f"left out: timed {point.timing}" if foreign else None


def interval_text(seconds: int) -> str:
    return next(f"{seconds // size}{unit}" for unit, size in UNITS_S.items() if not seconds % size)


def _title(series: Series) -> str:
    where = f"{series.name} ({series.target_branch}) on {series.hardware}"
    return printable(f"Series {series.id}: {where}: {series_label(series)}")


def _setting(series: Series) -> str:
    parts = [" ".join(f"{name}={shape_text(shape)}" for name, shape in series.shapes.items())]
    parts += ["real samples" if series.real_samples else "", f"pool {series.pool}"]
    parts += [options_text(series.provider_options), options_text(series.session_options)]
    return "; ".join(filter(None, parts))


def _events(history: SeriesHistory, point: Point) -> list[str]:
    return [str(event) for event in history.events if event.point == point.id]


def remarks(history: SeriesHistory, point: Point) -> list[str]:
    return [*_events(history, point), *filter(None, [exclusion(history, point)])]


def _row(history: SeriesHistory, point: Point) -> Row:
    interval = f"{figure(point.p50_low_ms)}-{figure(point.p50_high_ms)}"
    cells = [local_time(point.at), figure(point.p50_ms), interval if point.p50_low_ms else ABSENT]
    cells += [point.source, short_commit(point.commit or ABSENT), point.host, point.run]
    return Row(
        [*map(printable, [*cells, "; ".join(remarks(history, point))])],
        "quiet" if exclusion(history, point) else "plain",
    )


def findings(history: SeriesHistory) -> Iterator[Line]:
    for change in history.change_points:
        state, tone = _STATES.get(change.state, (change.state, "plain"))
        when = f"{'After' if change.direction == 'stopped' else 'From'} {local_time(change.at)}"
        alert = f" Alert {change.alert}." if change.alert else ""
        yield line(f"{when}: {state}. {change.message}{alert}", tone)
    status = history.series.status
    yield line(
        f"{status.message} {status.hint}", "quiet" if status.code == "watching" else "warning"
    )


def history_sections(found: NameHistory) -> Iterator[Section]:
    header = ["time", "p50 ms", "95% interval", "from", "commit", "host", "run", "remarks"]
    for history in found.histories:
        rows = [_row(history, point) for point in history.points]
        notes = [line(_setting(history.series), "quiet")]
        if history.next:
            older = f"--series {history.series.id} --before {history.next}"
            notes.append(line(f"For older points: {older}", "quiet"))
        table = Table(header, rows, frozenset({0, 3, 4, 5, 6, 7}))
        yield Section(
            _title(history.series), [[*findings(history)], *([table] if rows else []), notes]
        )
    if not found.histories:
        said = "It has no series yet. A check on its target branch gives the first point."
        yield Section(found.name, [[line(said)]])


def latest(found: NameHistory, runs: Container[str]) -> NameHistory:
    """What some runs added to a name's series, and what is unsettled in those."""
    histories = []
    for history in found.histories:
        points = [point for point in history.points if point.run in runs]
        ids = {point.id for point in points}
        changes = [c for c in history.change_points if c.state in UNSETTLED or c.point in ids]
        events = [event for event in history.events if event.point in ids]
        if points or changes:
            parts = {"points": points, "events": events, "change_points": changes, "next": None}
            histories.append(history.model_copy(update=parts))
    return NameHistory(name=found.name, histories=histories)


def history_rows(found: NameHistory) -> Iterator[list[object]]:
    """A header, then every point with its figures unrounded."""
    of_series = ["target_branch", "pool", "runtime", "provider", "level", "threads", "copies"]
    of_series.append("scenario")
    of_point = [key for key in Point.model_fields if key not in ("id", "timing")]
    yield ["name", "series", *of_series, *of_point, "events", "change_points", "timing"]
    for history in found.histories:
        series = [found.name, history.series.id, *(getattr(history.series, k) for k in of_series)]
        for point in history.points:
            own = point.model_dump(mode="json")
            steps = (
                f"{c.direction} ({c.state})" for c in history.change_points if c.point == point.id
            )
            said = ["; ".join(_events(history, point)), "; ".join(steps)]
            yield [*series, *(own[key] for key in of_point), *said, point.timing]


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
    none = [line("No name is watched. Start with `onnxlab watch set NAME --every 6h`.")]
    table = plain_table(["name", "every", "next", "last run", "problem"], rows)
    return Section("Schedules", [table] if rows else [table, none])
