"""A run as CSV: one row per result, with figures unrounded and absent ones empty."""

from typing import Any

from onnxlab.report.csv_text import rows_to_csv
from onnxlab.report.providers import options_text
from onnxlab.report.verdict import model_of
from onnxlab.schema.input_plan import shape_text
from onnxlab.schema.results import Comparison, CpuUsage, Drift, Latency, Result
from onnxlab.schema.runs import Run

_OF_RESULT = ["host", "provider", "level", "threads", "scenario", "state", "fastest"]
_OF_TREATMENT = ["copies", "device", "emulated"]
_OF_GPU = ["memory_mb", "power_w", "energy_mj", "temperature_c"]
_OF_SAMPLES = ["shapes_vary", "real_samples"]
_COSTS = ["throughput_per_s", "load_ms", "first_inference_ms", "cpu_ms", "peak_memory_mb"]
_OF_COMPARISON = ["verdict", "change_pct", "change_low_pct", "change_high_pct"]
_PAIRED = ["base_value", "candidate_value"]
_OF_FINALIST = ["fitness", "on_front", "batch", "items_per_s", "cost_per_million"]
_PREFIXES = {
    ("latency_p50", None): "",
    ("latency_p50", "base"): "",
    ("latency_p50", "pinned"): "pinned_",
    ("latency_p50", "head"): "head_",
    ("load_time", "base"): "load_",
    ("peak_memory", "base"): "memory_",
    ("peak_memory", None): "memory_",
    ("time_per_item", None): "per_item_",
}
"""Of the columns of each comparison that a row holds."""
COLUMNS = [
    *("run", "side", "model", "runtime", "runtime_version", *_OF_RESULT, "shapes", *_OF_SAMPLES),
    *(f"{name}_ms" for name in Latency.model_fields),
    *(*_OF_COMPARISON, *_COSTS, "placement", "outputs", "output_error"),
    *("output_reference", "first_wrong_level", "warnings", "error"),
    *(*_OF_TREATMENT, "provider_options", "session_options", "build_ms"),
    *(f"gpu_{name}" for name in _OF_GPU),
    *(f"cpu_{name}" for name in CpuUsage.model_fields),
    *("rounds", "drift", "first_cause", "advice", "variant"),
    *dict.fromkeys(p + name for p in _PREFIXES.values() if p for name in _OF_COMPARISON),
    *("recommended", *_OF_FINALIST),
    *("inputs_differ", "pinned_inputs_differ", "head_inputs_differ", "drift_output", "drift_note"),
    *dict.fromkeys(prefix + name for prefix in _PREFIXES.values() for name in _PAIRED),
    *("cause_warnings", "profile_warnings"),
]


def drift_columns(drift: Drift | None) -> dict[str, Any]:
    """An empty `drift` beside a note is a difference that no number can say."""
    return {
        "drift": drift and drift.error,
        "drift_output": drift and drift.output,
        "drift_note": drift and drift.note,
    }


def _compared(comparison: Comparison) -> dict[str, Any]:
    prefix = _PREFIXES.get((comparison.metric, comparison.against))
    if prefix is None:
        return {}
    columns = {prefix + name: getattr(comparison, name) for name in (*_OF_COMPARISON, *_PAIRED)}
    columns[f"{prefix}inputs_differ"] = comparison.inputs_differ
    more = {"rounds": comparison.rounds, **drift_columns(comparison.drift)}
    more["first_cause"] = next((cause.message for cause in comparison.causes), None)
    more["cause_warnings"] = " ".join(warning.code for warning in comparison.warnings)
    return columns if prefix else columns | more


def _row(run: Run, result: Result) -> dict[str, Any]:
    return {
        "run": run.id,
        "side": result.side,
        "variant": result.variant,
        **drift_columns(result.drift),
        "model": model_of(run, result.side).file_name,
        "runtime": result.runtime.name,
        "runtime_version": result.runtime.version,
        **result.model_dump(include={*_OF_RESULT, *_OF_SAMPLES, *_COSTS, *_OF_TREATMENT}),
        "batch": result.batch,
        "items_per_s": result.items_per_s,
        "shapes": " ".join(f"{name}={shape_text(shape)}" for name, shape in result.shapes.items()),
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
        rows[comparison.candidate] |= _compared(comparison)
    for finalist in (each for job in run.jobs if job.tuning for each in job.tuning.finalists):
        rows[finalist.result] |= finalist.model_dump(include=set(_OF_FINALIST))
        rows[finalist.result]["recommended"] = finalist.result == getattr(run.recommended, "id", "")
    return rows_to_csv([COLUMNS, *(map(row.get, COLUMNS) for row in rows.values())])
