"""A name's versions, and its figures over time."""

from collections.abc import Iterator, Mapping, Sequence

from onnxlab.report import cells
from onnxlab.report.cells import href
from onnxlab.report.lab import series as series_report
from onnxlab.report.results import further_metrics
from onnxlab.report.results.quality import summary_cell
from onnxlab.report.runs.verdict import short_commit
from onnxlab.report.sections import notice_line
from onnxlab.report.table import Cell, Table
from onnxlab.schema.metrics import COMPARED_METRICS
from onnxlab.schema.names import Version
from onnxlab.schema.results import LATENCY, ComparedMetric
from onnxlab.schema.series import ChangePoint, Point, PointFigure, SeriesHistory
from onnxlab.schema.wording import ABSENT, figure, local_time
from onnxlab_dashboards import charts
from onnxlab_dashboards.charts import Dot
from onnxlab_dashboards.panels import naming
from onnxlab_dashboards.view import Chart, Figure, Panel


def versions_table(versions: Sequence[Version], baselines: Mapping[str, Version]) -> Table:
    """Return a name's versions. `baselines` holds the baseline of each target branch."""
    rows = []
    for each in versions:
        base = baselines.get(each.target_branch)
        role = "was the baseline" if each.baseline_since else ""
        role = "checked again by the lab" if each.recheck_of else role
        role = "baseline" if base and base.run == each.run else role
        other = base.model.id if base and base.model.id != each.model.id else None
        pull = f"pull request {each.pull_request}" if each.pull_request else ""
        compare = href("compare", base=other, candidate=each.model.id)
        rows.append(
            [
                cells.when(each.created_at, href("runs", each.run)),
                naming.commit(each.commit, each.repository),
                Cell(each.branch or ABSENT, note=pull),
                naming.state(each.outcome or "running", "accepted" * each.accepted),
                Cell(role or ABSENT, tone="best" if role == "baseline" else "quiet"),
                naming.model_id(each.model.id, each.name),
                Cell("Compare with the baseline" if other else "", url=compare if other else ""),
            ]
        )
    return Table(["checked", "commit", "branch", "gate", "role", "model", ""], rows, most_rows=10)


def _dot(point: Point, found: PointFigure, unit: str) -> Dot:
    when = local_time(point.at)
    label = f"{figure(found.value)} {unit} on {point.host}\n{when}, {point.source}"
    label += f"\ncommit {short_commit(point.commit)}" if point.commit else ""
    return Dot(when, found.value, found.low, found.high, label, href("results", point.result))


def _change_label(change: ChangePoint) -> str:
    words = {} if change.metric == LATENCY else {"slower": "higher", "faster": "lower"}
    word = words.get(change.direction, change.direction)
    return word + f" ({change.state})" * (change.state != "recorded")


def _colour(change: ChangePoint) -> str:
    """Return a change point's colour. Red is only for a slowdown that still stands."""
    if change.direction == "faster":
        return "--good"
    return {"alerted": "--error", "suspected": "--warning"}.get(change.state, "--quiet")


def _event_lines(history: SeriesHistory, changes: Sequence[ChangePoint]) -> Figure:
    marks = [
        (each.at, _change_label(each), "dash", _colour(each))
        for each in changes
        if each.state != "dismissed"
    ]
    marked = {at for at, *_ in marks}
    events = (e for e in history.events if e.kind != "model" and e.at not in marked)
    marks += [(each.at, each.kind, "dot", "--quiet") for each in events]
    return {
        "shapes": [
            {"type": "line", "x0": local_time(at), "x1": local_time(at), "y0": 0, "y1": 1}
            | {"yref": "paper", "line": {"color": colour, "dash": dash, "width": 1}}
            for at, _, dash, colour in marks
        ],
        "annotations": [
            {"x": local_time(at), "y": 0, "yref": "paper", "text": label, "showarrow": False}
            | {"xanchor": "right", "yanchor": "bottom", "font": {"color": colour}}
            for at, label, _, colour in marks
        ],
    }


def _drawn(history: SeriesHistory, key: ComparedMetric, changes: Sequence[ChangePoint]) -> Figure:
    metric = COMPARED_METRICS[key]
    figures = ((point, series_report.figure_of(point, key)) for point in history.points)
    dots = {point.id: _dot(point, found, metric.unit) for point, found in figures if found}
    points = [point for point in reversed(history.points) if point.id in dots]
    left_out = {point.id for point in points if history.exclusion(point, key)}
    kept = [point for point in points if point.id not in left_out]
    before = [None, *(point.model for point in kept)]
    firsts = [point for point, model in zip(kept, before, strict=False) if point.model != model]
    groups = {
        "baseline": (kept, 0, "lines+markers"),
        "new baseline": (firsts, 2, "markers"),
        "left out": ([point for point in points if point.id in left_out], 4, "markers"),
    }
    traces = [
        charts.trace(name, [dots[point.id] for point in some], look, mode)
        for name, (some, look, mode) in groups.items()
        if some
    ]
    for trace in traces:
        if trace["name"] == "new baseline":
            trace["marker"] |= {"symbol": "diamond-open", "size": 15}
            del trace["error_y"]
    y = charts.axis(further_metrics.heading(metric), rangemode="tozero")
    drawn = charts.figure(traces, charts.axis("", type="date"), y)
    drawn["layout"] |= _event_lines(history, changes) | {"showlegend": True}
    return drawn


def history_chart(history: SeriesHistory) -> Chart:
    drawn = _drawn(history, LATENCY, history.change_points)
    about = "Medians with 95% intervals, each from its own day: only a comparison or a confirmed "
    return Chart(about + "change point says that latency moved.", drawn)


def tracked_panels(history: SeriesHistory) -> Iterator[Panel]:
    """Yield a chart of each other metric, with its change points."""
    for each in history.metrics:
        metric = COMPARED_METRICS[each.metric]
        about = "Medians with 95% intervals, where a run had enough rounds."
        if metric.of_model:
            about = "Exact, over all the model's files. A baseline counts even if it is left out."
        elif metric.worst_round_counts:
            about = f"The highest of each run's rounds, down to the lowest. {metric.lab_note}"
        chart = Chart(about, _drawn(history, each.metric, each.change_points))
        lines = [*series_report.change_lines(each.change_points), notice_line(each.status, "quiet")]
        title = f"{further_metrics.title(metric)} over time"
        yield Panel(each.metric.replace("_", "-"), title, [chart, lines], half=True)


def _remarks(history: SeriesHistory, point: Point) -> Cell:
    """Return a point's remarks, as a link to the comparison if onnxruntime changed there."""
    compared = (each.comparison for each in history.events_by_point.get(point.id, []))
    url = next((href("runs", each.run) for each in compared if each and each.run), "")
    return Cell("; ".join(series_report.remarks(history, point)) or ABSENT, tone="quiet", url=url)


def points_table(history: SeriesHistory, repositories: Mapping[str | None, str | None]) -> Table:
    """Return a series' points. `repositories` holds the repository of each commit."""
    rows = [
        [
            cells.when(each.at, href("runs", each.run)),
            cells.number(each.p50_ms, url=href("results", each.result)),
            *(cells.number(each.p50_low_ms), cells.number(each.p50_high_ms)),
            naming.commit(each.commit, repositories.get(each.commit)),
            *(Cell(each.source), Cell(each.host)),
            _remarks(history, each),
            summary_cell(each.quality, change=False),
            *series_report.tracked_cells(each),
        ]
        for each in history.points
    ]
    header = ["measured", "p50 ms", "low", "high", "commit", "from", "host", "remarks", "quality"]
    table = Table([*header, *series_report.TRACKED_HEADINGS], rows, most_rows=5)
    return table.without_empty_columns({"quality", *series_report.TRACKED_HEADINGS})
