"""A run as CSV: one row per result, with figures unrounded and absent ones empty."""

import re
from typing import Any

from onnxlab.report.results import drift, further_metrics, quality
from onnxlab.report.results.further_metrics import FURTHER_METRICS
from onnxlab.report.results.providers import options_text, shapes_text
from onnxlab.report.runs import memory
from onnxlab.report.runs.verdict import model_of
from onnxlab.report.writers.csv_text import rows_to_csv
from onnxlab.schema.config import AXIS_FIELDS
from onnxlab.schema.metrics import COMPARED_METRICS
from onnxlab.schema.quality import deciding
from onnxlab.schema.results import Comparison, Latency, Result
from onnxlab.schema.runs import Run
from onnxlab.schema.timings import CpuUsage

_OF_RESULT = ["host", "scenario", "state", "fastest", "device", "emulated"]
_OF_GPU = ["memory_mb", "power_w", "energy_mj", "temperature_c"]
_OF_SAMPLES = ["shapes_vary", "real_samples"]
_COSTS = ["throughput_per_s", "load_ms", "first_inference_ms", "cpu_ms", "peak_memory_mb"]
_OF_COMPARISON = ["verdict", "change_pct", "change_low_pct", "change_high_pct"]
_PAIRED = ["base_value", "candidate_value"]
_OF_FINALIST = ["fitness", "on_front", "batch", "items_per_s", "cost_per_million"]
_SIDE_PREFIXES = {None: "", "base": "", "pinned": "pinned_", "head": "head_"}
"""What the columns of a comparison of latencies begin with, by the side that it is against."""
_PREFIXES = ["pinned_", "head_", "load_", "memory_", "per_item_"]
_RELEASED_COLUMNS = [
    *("run", "side", "model", "runtime", "runtime_version", "host", "provider", "level", "threads"),
    *("scenario", "state", "fastest", "shapes", *_OF_SAMPLES),
    *(f"{name}_ms" for name in Latency.model_fields),
    *(*_OF_COMPARISON, *_COSTS, "placement", "outputs", "output_error"),
    *("output_reference", "first_wrong_level", "warnings", "error"),
    *("copies", "device", "emulated", "provider_options", "session_options", "build_ms"),
    *(f"gpu_{name}" for name in _OF_GPU),
    *(f"cpu_{name}" for name in CpuUsage.model_fields),
    *("rounds", "drift", "first_cause", "advice", "variant"),
    *(prefix + name for prefix in _PREFIXES for name in _OF_COMPARISON),
    *("recommended", *_OF_FINALIST),
    *("inputs_differ", "pinned_inputs_differ", "head_inputs_differ", "drift_output", "drift_note"),
    *(prefix + name for prefix in ("", *_PREFIXES) for name in _PAIRED),
    *("cause_warnings", "profile_warnings"),
]
"""Programs may read columns by position, so this order is fixed. New columns follow it."""
_METRIC_COLUMNS = {
    re.sub(r"\W+", "_", further_metrics.heading(each).lower()): each for each in FURTHER_METRICS
}
_COMPARISON_COLUMNS = [
    metric.column_prefix + name
    for metric in COMPARED_METRICS.values()
    for name in (*_OF_COMPARISON, *_PAIRED)
]
_LATER_COLUMNS = *quality.CSV_COLUMNS, *AXIS_FIELDS, *_METRIC_COLUMNS, *_COMPARISON_COLUMNS
COLUMNS = [*dict.fromkeys([*_RELEASED_COLUMNS, *_LATER_COLUMNS, *memory.CSV_COLUMNS])]


def _prefix(comparison: Comparison) -> str | None:
    """Return what a comparison's columns begin with, or None if it has no columns."""
    if comparison.metric == "latency_p50":
        return _SIDE_PREFIXES.get(comparison.against)
    metric = COMPARED_METRICS.get(comparison.metric)  # A newer lab may compare by others.
    return metric.column_prefix if metric and comparison.against in (None, "base") else None


def _comparison_fields(comparison: Comparison) -> dict[str, Any]:
    """Return a comparison's fields, by column. The main comparison adds its drift and cause."""
    prefix = _prefix(comparison)
    if prefix is None:
        return {}
    columns = {prefix + name: getattr(comparison, name) for name in (*_OF_COMPARISON, *_PAIRED)}
    columns[f"{prefix}inputs_differ"] = comparison.inputs_differ
    more = {"rounds": comparison.rounds, **drift.csv_columns(comparison.drift)}
    more["first_cause"] = next((cause.message for cause in comparison.causes), None)
    more["cause_warnings"] = " ".join(warning.code for warning in comparison.warnings)
    return columns if prefix else columns | more


def _row(run: Run, result: Result) -> dict[str, Any]:
    return {
        "run": run.id,
        "side": result.side,
        "variant": result.variant,
        **drift.csv_columns(result.drift),
        **quality.csv_columns(deciding(result.quality)),
        **memory.csv_columns(result.memory),
        "model": model_of(run, result.side).file_name,
        **result.config.columns,
        **{name: further_metrics.value(each, result) for name, each in _METRIC_COLUMNS.items()},
        "runtime_version": result.runtime.version,
        **result.model_dump(include={*_OF_RESULT, *_OF_SAMPLES, *_COSTS}),
        "batch": result.batch,
        "items_per_s": result.items_per_s,
        "shapes": shapes_text(result.shapes),
        **{f"{name}_ms": value for name, value in result.latency_ms or ()},
        "placement": " ".join(f"{p.provider}={p.share:.3f}" for p in result.placement or []),
        "outputs": result.outputs and result.outputs.verdict,
        "output_error": result.outputs and result.outputs.error,
        "output_reference": result.outputs and result.outputs.reference,
        "first_wrong_level": result.outputs and result.outputs.first_wrong_level,
        "warnings": " ".join(warning.code for warning in result.warnings),
        "error": result.error and result.error.message,
        "provider_options": options_text(result.provider_options),
        "session_options": options_text(result.session_options),
        "build_ms": result.build and result.build.ms,
        **{f"gpu_{name}": value for name, value in result.gpu or () if name in _OF_GPU},
        **{f"cpu_{name}": value for name, value in result.cpu or ()},
        "advice": " ".join(advice.code for advice in result.advice),
        "profile_warnings": result.profile and " ".join(w.code for w in result.profile.warnings),
    }


def to_csv(run: Run) -> str:
    rows = {result.id: _row(run, result) for result in run.results}
    for comparison in run.comparisons:
        rows[comparison.candidate] |= _comparison_fields(comparison)
    for finalist in (each for job in run.jobs if job.tuning for each in job.tuning.finalists):
        rows[finalist.result] |= finalist.model_dump(include=set(_OF_FINALIST))
        rows[finalist.result]["recommended"] = finalist.result == getattr(run.recommended, "id", "")
    return rows_to_csv([COLUMNS, *(map(row.get, COLUMNS) for row in rows.values())])
