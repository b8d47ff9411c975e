"""A run's load tests as CSV: a row for each thing that was measured, in columns that are fixed."""

from collections.abc import Iterator
from typing import Any

from onnxlab.report.results.providers import options_text, shapes_text
from onnxlab.report.writers.csv_text import rows_to_csv
from onnxlab.schema.config import AXIS_FIELDS
from onnxlab.schema.document import Document
from onnxlab.schema.load import Latencies, LoadResults
from onnxlab.schema.memory import MemoryGrowth
from onnxlab.schema.results import Result
from onnxlab.schema.runs import Run

_NAMED_COLUMNS = [
    *("run", "result", "model", "host", "runtime", "runtime_version", "provider", "level"),
    *("threads", "copies", "scenario", "shapes", "emulated", "test", "concurrency", "rate"),
    *("per_s", "per_s_low", "per_s_high"),
    *("batch", "items_per_s", "items_per_s_low", "items_per_s_high"),
    *("samples", "mean_ms", "p50_ms", "p90_ms", "p99_ms", "p99_low_ms", "p99_high_ms"),
    *("utilization", "wait_ms", "bound_ms", "missed_rate", "capacity"),
    *("steady_ms", "changing_ms", "change_pct", "change_low_pct", "change_high_pct", "first_ms"),
    *("verdict", "start_per_s", "end_per_s", "end_s", "temperature_c", "cpu_mhz"),
    *("rounds", "note", "warnings", "provider_options", "session_options"),
]
"""Programs may read columns by position, so this order is fixed. New columns follow it."""
_MEMORY_COLUMNS = [
    "resident_mb",
    "allocated_mb",
    *(f"memory_{n}" for n in MemoryGrowth.model_fields),
]
COLUMNS = [*dict.fromkeys([*_NAMED_COLUMNS, *AXIS_FIELDS, *_MEMORY_COLUMNS])]

_Fields = dict[str, Any]


def _fields(test: str, found: Document, **more: Any) -> _Fields:
    """Return a row's fields: the document's, under their names in JSON, and `more` over them."""
    return {"test": test, **dict(found), **more}


def _latencies(found: Latencies | None) -> _Fields:
    return {name if name == "samples" else f"{name}_ms": value for name, value in found or ()}


def load_steps(load: LoadResults) -> Iterator[_Fields]:
    """Yield the fields of each thing that was measured, by column."""
    for streamed in load.streams:
        latencies = _latencies(streamed.latency_ms)
        yield _fields("streams", streamed, concurrency=streamed.streams, **latencies)
    if load.offline:
        yield _fields("offline", load.offline, concurrency=load.offline.streams)
    for arrivals in load.arrivals:
        if arrivals.latency_ms:
            yield _fields("arrivals", arrivals, **_latencies(arrivals.latency_ms))
        else:  # It may have given up in its first round.
            yield _fields("arrivals", arrivals, verdict="overloaded", rounds=None)
    if highest := load.highest_rate:
        # Its `p99_ms` is the bound that was asked for, and must not pass for a measured one.
        more = {"bound_ms": highest.p99_ms, "p99_ms": None, "rounds": None, "note": highest.why}
        yield _fields("highest_rate", highest, **more)
    if load.changing_shapes:
        yield _fields("changing_shapes", load.changing_shapes)
    if sustained := load.sustained:
        common = {"concurrency": sustained.concurrency, "rounds": 1}
        causes = " and ".join(sustained.throttled_by)
        growth = {f"memory_{name}": value for name, value in sustained.memory or ()}
        note = causes and f"Throttled by {causes}."
        yield _fields("sustained", sustained, note=note, **common, **growth)
        yield from (_fields("sustained_window", each, **common) for each in sustained.windows)
    for error in load.errors:
        yield {"test": "error", "rounds": None, "note": f"{error.message} {error.hint}".strip()}


def _about(run: Run, result: Result, load: LoadResults) -> _Fields:
    codes = dict.fromkeys(warning.code for warning in (*load.warnings, *result.warnings))
    return {
        "run": run.id,
        "result": result.id,
        "model": run.model.file_name,
        "host": result.host,
        **result.config.columns,
        "runtime_version": result.runtime.version,
        "scenario": result.scenario,
        "shapes": shapes_text(result.shapes),
        "emulated": str(result.emulated),
        "rounds": load.rounds,
        "warnings": " ".join(codes),
        "provider_options": options_text(result.provider_options),
        "session_options": options_text(result.session_options),
    }


def to_load_csv(run: Run) -> str:
    """Return the CSV. A run with no load tests gives the header alone."""
    rows = (
        _about(run, result, result.load) | fields
        for result in run.results
        if result.load
        for fields in load_steps(result.load)
    )
    return rows_to_csv([COLUMNS, *(map(row.get, COLUMNS) for row in rows)])
