"""A run's figures for tools that chart them: Bencher and github-action-benchmark."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from onnxlab.jobs.tuning.recommendation import winners
from onnxlab.report.runs.kinds import report_of
from onnxlab.schema.metrics import COMPARED_METRICS, TRACKED_METRICS, Estimate
from onnxlab.schema.results import LATENCY, ComparedMetric, Result
from onnxlab.schema.runs import Run
from onnxlab.schema.wording import figure

_BENCHER_UNITS = {"ms": 1e6, "MiB": 2**20}
"""Bencher's built-in measures are in nanoseconds and in bytes."""


class _Tracked(NamedTuple):
    """One figure to chart."""

    name: str
    metric: ComparedMetric
    estimate: Estimate
    result: Result | None = None
    """None for a figure of the model itself."""


def _figures(run: Run, *, all_metrics: bool) -> Iterator[_Tracked]:
    """Yield the figures to track.

    A name holds the pool and not the host, so that a series outlasts a change among alike hosts.
    These formats cannot mark a figure as wrong, emulated or disturbed, so such results are left
    out.
    """
    pools = {job.id: job.pool for job in run.jobs}
    name = run.version.name if run.version else run.model.file_name
    metrics = {LATENCY: COMPARED_METRICS[LATENCY], **(TRACKED_METRICS if all_metrics else {})}
    recommends = report_of(run.kind).recommends
    for result in [each.result for each in winners(run)] if recommends else run.results:
        sound = not (result.wrong or result.emulated or result.disturbed)
        if result.side in (None, "candidate") and result.latency_ms and sound:
            cell = f"{name}/{pools[result.job or '']}/{result.cell}"
            for key, metric in metrics.items():
                if metric.is_own_in(result.loop) and (found := metric.read(result)):
                    yield _Tracked(cell, key, found, result)
    for key, metric in metrics.items():
        if metric.of_model:
            yield _Tracked(name, key, Estimate(metric.of_model(run.model), None, None))


def to_bencher(*runs: Run, all_metrics: bool = False) -> str:
    """Write Bencher's metric format, with one measure for each metric."""
    benchmarks: dict[str, dict[str, dict[str, float]]] = {}
    tracked = (each for run in runs for each in _figures(run, all_metrics=all_metrics))
    for name, key, estimate, _ in tracked:
        scaled = estimate.times(_BENCHER_UNITS.get(COMPARED_METRICS[key].unit, 1))
        values = zip(("value", "lower_value", "upper_value"), scaled, strict=True)
        measure = "latency" if key == LATENCY else key.replace("_", "-")
        found = {end: round(value, 1) for end, value in values if value is not None}
        benchmarks.setdefault(name, {})[measure] = found
    return json.dumps(benchmarks, indent=2) + "\n"


def to_github_benchmark(*runs: Run, all_metrics: bool = False) -> str:
    """Write what github-action-benchmark reads with the tool `customSmallerIsBetter`."""
    benchmarks = []
    tracked = ((run, each) for run in runs for each in _figures(run, all_metrics=all_metrics))
    for run, (name, key, (value, low, high), result) in tracked:
        metric = COMPARED_METRICS[key]
        where = f" on {result.host}, onnxruntime {result.runtime.version}" if result else ""
        entry = {
            "name": name if key == LATENCY else f"{name} {metric.label}",
            "unit": metric.unit,
            "value": value,
            "extra": f"{metric.label}{where}, run {run.id}",
        }
        if low is not None and high is not None:
            entry["range"] = f"± {figure((high - low) / 2)}"
        benchmarks.append(entry)
    return json.dumps(benchmarks, indent=2) + "\n"
