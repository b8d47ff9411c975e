"""Results, runs and histories as tidy frames. docs/python.md describes the columns.

No figure comes without its interval, and no row without what says whether to trust it.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from onnxlab.errors import InputError, choices_hint
from onnxlab.report.lab.series import figure_of
from onnxlab.report.results.providers import options_text, shapes_text
from onnxlab.report.runs import load_csv, memory
from onnxlab.schema.config import AXIS_FIELDS, Config
from onnxlab.schema.document import Notice
from onnxlab.schema.listed_results import ListedResult
from onnxlab.schema.metrics import COMPARED_METRICS, METRICS, TRACKED_METRICS, Metric
from onnxlab.schema.results import LATENCY, ComparedMetric, Result
from onnxlab.schema.runs import RunSummary
from onnxlab.schema.series import NameHistory, Point, PointFigure, SeriesHistory
from onnxlab.scripting.columns import Column, ColumnType, at, fields, frame_of, within

if TYPE_CHECKING:
    from pandas import DataFrame

Rows = Literal["results", "comparisons", "quality", "load"]
"""What a row of a frame of results stands for."""

_NAMED_AS_IN_JSON = {"throughput": "items_per_s", "decode rate": "decode_tokens_per_s"}


def _codes(notices: Iterable[Notice]) -> str:
    return " ".join(dict.fromkeys(each.code for each in notices))


def _axis_type(field: str) -> ColumnType:
    annotation = Config.model_fields[field].annotation
    return "count" if int in (annotation, *get_args(annotation)) else "text"


def _metric_columns(metric: Metric) -> Iterator[Column]:
    """Yield a figure and the ends of its interval, named as in `p50_ms` and `p50_low_ms`."""
    name = (
        _NAMED_AS_IN_JSON.get(metric.label)
        or (metric.result_fields[0] if metric.result_fields else metric.budget_key)
        or re.sub(r"\W+", "_", f"{metric.label} {metric.unit}".strip().lower())
    )
    for part, infix in (("value", ""), ("low", "_low"), ("high", "_high")):

        def read(result: Result, part: str = part) -> Any:
            return getattr(metric.read(result), part, None)

        yield Column(re.sub(r"(_m[sbj])?$", rf"{infix}\1", name, count=1), "number", read)


def _is_reliable(result: Result) -> bool:
    has_interval = result.latency_ms is not None and result.latency_ms.p50_low is not None
    return has_interval and not (result.wrong or result.disturbed or result.emulated)


_CONFIG = [
    *(Column(field, _axis_type(field), at(field)) for field in AXIS_FIELDS),
    Column("provider_options", "text", lambda config: options_text(config.provider_options)),
    Column("session_options", "text", lambda config: options_text(config.session_options)),
]
_FED = [
    *fields("text", "scenario"),
    Column("shapes", "text", lambda of: shapes_text(of.shapes)),
    *fields("text", "real_samples"),
]
_CELL = [
    Column("result", "text", at("result.id")),
    *fields("text", "run kind"),
    *fields("time", "created_at"),
    *fields("text", "name commit branch pull_request", of="version"),
    *fields("text", "file_name"),
    *fields("text", "model side variant host", of="result"),
    *fields("text", "pool cpu"),
    *fields("text", "device", of="result"),
    *fields("count", "method_version"),
    Column("runtime_version", "text", at("result.runtime.version")),
    *within("result.config", _CONFIG),
    *within("result", _FED),
    *fields("count", "batch", of="result"),
    *fields("text", "state", of="result"),
    Column("outputs", "text", at("result.outputs.verdict")),
    *fields("flag", "disturbed emulated", of="result"),
    Column("warnings", "text", lambda row: _codes(row.result.warnings)),
]
"""What was measured, where, and how it went. Every frame of results begins with these."""
_FIGURES = [
    Column("error", "text", at("error.message")),
    Column("reliable", "flag", _is_reliable),
    *fields("count", "rounds", of="evidence"),
    *fields("flag", "fastest"),
    *(each for m in METRICS if not (m.priced or m.of_model) for each in _metric_columns(m)),
    *(Column(name, "number", at(f"memory.{part}")) for name, part in memory.CSV_COLUMNS.items()),
]
_RESULTS = [*_CELL, *fields("flag", "recommended"), *within("result", _FIGURES)]


class _Part(NamedTuple):
    """One of the several things of a kind that a result has."""

    of: ListedResult
    part: Any


_COMPARISON = [
    *fields("text", "against"),
    Column("base_result", "text", at("base")),
    *fields("text", "metric"),
    Column("unit", "text", lambda each: getattr(COMPARED_METRICS.get(each.metric), "unit", None)),
    *fields("text", "verdict"),
    *fields("number", "change_pct change_low_pct change_high_pct base_value candidate_value"),
    *fields("number", "threshold_pct confidence"),
    *fields("count", "rounds"),
    *fields("text", "inputs_differ"),
    Column("first_cause", "text", lambda each: each.causes[0].message if each.causes else None),
]
_QUALITY = [
    *fields("text", "metric output"),
    *fields("number", "value low high base_value loss loss_low loss_high max_loss"),
    *fields("text", "verdict doubt"),
    *fields("count", "samples nan_samples"),
    *fields("flag", "planned"),
]


def _load_type(name: str) -> ColumnType:
    if name in ("test", "note") or name.endswith(("verdict", "measure")):
        return "text"
    return "count" if name in ("concurrency", "samples", "rounds") else "number"


def _load_steps(of: ListedResult) -> list[dict[str, Any]]:
    if not (load := of.result.load):
        return []
    shared = {"rounds": load.rounds, "load_warnings": _codes(load.warnings)}
    return [shared | each for each in load_csv.load_steps(load)]


_LOAD = [
    Column("load_warnings", "text", methodcaller("get", "load_warnings")),
    *(
        Column(name, _load_type(name), methodcaller("get", name))
        for name in load_csv.COLUMNS
        if name not in {each.name for each in _CELL}
    ),
]
_PARTS: dict[str, tuple[Callable[[ListedResult], list[Any]], list[Column]]] = {
    "comparisons": (at("comparisons"), _COMPARISON),
    "quality": (at("result.quality"), _QUALITY),
    "load": (_load_steps, _LOAD),
}


def results_frame(results: Iterable[ListedResult], rows: Rows) -> "DataFrame":
    if rows == "results":
        return frame_of(results, _RESULTS)
    if rows not in _PARTS:
        hint = choices_hint(str(rows), get_args(Rows), "frames")
        raise InputError("unknown_frame", f"There is no frame of {rows!r}. {hint}")
    parts_of, columns = _PARTS[rows]
    parts = (_Part(each, part) for each in results for part in parts_of(each))
    return frame_of(parts, [*within("of", _CELL), *within("part", columns)])


def runs_frame(runs: Iterable[RunSummary]) -> "DataFrame":
    columns = [
        Column("run", "text", at("id")),
        *fields("text", "kind name"),
        *fields("text", "file_name", of="model"),
        Column("model", "text", at("model.id")),
        *fields("count", "size_bytes", of="model"),
        *fields("text", "state outcome"),
        *fields("flag", "nothing_measured"),
        *fields("time", "created_at ended_at"),
    ]
    return frame_of(runs, columns)


class _Observation(NamedTuple):
    history: SeriesHistory
    point: Point
    metric: ComparedMetric
    figure: PointFigure

    @property
    def unit(self) -> str:
        return COMPARED_METRICS[self.metric].unit

    @property
    def excluded(self) -> str | None:
        return self.history.exclusion(self.point, self.metric)

    @property
    def events(self) -> str:
        return "; ".join(map(str, self.history.events_by_point.get(self.point.id, [])))

    @property
    def change_points(self) -> str:
        others = (step for each in self.history.metrics for step in each.change_points)
        wanted = self.point.id, self.metric
        steps = (e for e in (*self.history.change_points, *others) if (e.point, e.metric) == wanted)
        return "; ".join(f"{each.direction} ({each.state})" for each in steps)


def history_frame(found: NameHistory) -> "DataFrame":
    of_series = [
        Column("series", "count", at("id")),
        *fields("text", "name target_branch pool hardware timing"),
        *_CONFIG,
        *_FED,
    ]
    columns = [
        *within("history.series", of_series),
        *fields("time", "at", of="point"),
        *fields("text", "run result source model commit host", of="point"),
        *fields("text", "metric unit"),
        *fields("number", "value low high", of="figure"),
        *fields("text", "excluded events change_points"),
    ]
    rows = (
        _Observation(each, point, key, figure)
        for each in found.histories
        for point in reversed(each.points)
        for key in (LATENCY, *TRACKED_METRICS)
        if (figure := figure_of(point, key))
    )
    return frame_of(rows, columns)
