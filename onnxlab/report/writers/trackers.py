"""A run's latencies for tools that chart them: Bencher and github-action-benchmark."""

import json
from collections.abc import Iterator

from onnxlab.jobs.tuning.recommendation import winners
from onnxlab.report.runs.kinds import report_of
from onnxlab.schema.results import Latency, Result
from onnxlab.schema.runs import Run
from onnxlab.schema.wording import figure


def _benchmarks(run: Run) -> Iterator[tuple[str, Result, Latency]]:
    """Yield the results to track, each with its name.

    A name holds the pool and not the host, so that a series outlasts a change among alike hosts.
    These formats cannot mark a figure as wrong, emulated or disturbed, so such results are left
    out.
    """
    pools = {job.id: job.pool for job in run.jobs}
    name = run.version.name if run.version else run.model.file_name
    recommends = report_of(run.kind).recommends
    for result in [each.result for each in winners(run)] if recommends else run.results:
        sound = not (result.wrong or result.emulated or result.disturbed)
        if result.side in (None, "candidate") and result.latency_ms and sound:
            yield f"{name}/{pools[result.job or '']}/{result.cell}", result, result.latency_ms


def to_bencher(*runs: Run) -> str:
    """Write Bencher's metric format, whose built-in measure `latency` is in nanoseconds."""
    benchmarks = {}
    for name, _, latency in (each for run in runs for each in _benchmarks(run)):
        ms = {"value": latency.p50, "lower_value": latency.p50_low, "upper_value": latency.p50_high}
        ns = {key: round(value * 1e6, 1) for key, value in ms.items() if value is not None}
        benchmarks[name] = {"latency": ns}
    return json.dumps(benchmarks, indent=2) + "\n"


def to_github_benchmark(*runs: Run) -> str:
    """Write what github-action-benchmark reads with the tool `customSmallerIsBetter`."""
    benchmarks = []
    for run, (name, result, latency) in ((r, each) for r in runs for each in _benchmarks(r)):
        extra = f"p50 on {result.host}, onnxruntime {result.runtime.version}, run {run.id}"
        entry = {"name": name, "unit": "ms", "value": latency.p50, "extra": extra}
        if latency.p50_low is not None and latency.p50_high is not None:
            entry["range"] = f"± {figure((latency.p50_high - latency.p50_low) / 2)}"
        benchmarks.append(entry)
    return json.dumps(benchmarks, indent=2) + "\n"
