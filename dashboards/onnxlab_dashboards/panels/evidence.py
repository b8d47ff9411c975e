"""A result's own page: its figures, its timings, and what it was measured on."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from onnxlab.gate.quality import quality_text
from onnxlab.report import cells
from onnxlab.report.cells import href
from onnxlab.report.lab import hardware
from onnxlab.report.results import further_metrics, outputs, providers
from onnxlab.report.results.further_metrics import FURTHER_METRICS
from onnxlab.report.results.remarks import remarks
from onnxlab.report.runs.verdict import model_of
from onnxlab.report.sections import Line, small_print
from onnxlab.report.table import Cell, Table
from onnxlab.schema.results import Result
from onnxlab.schema.runs import Run
from onnxlab.schema.timings import RawTimings
from onnxlab.schema.wording import ABSENT, counted, figure
from onnxlab_dashboards import charts
from onnxlab_dashboards.panels import naming
from onnxlab_dashboards.panels.memory import memory_panels
from onnxlab_dashboards.panels.run import distribution, plan_table
from onnxlab_dashboards.view import Chart, Facts, Link, Page, Panel


def result_page(run: Run, result: Result, tab: str, panels: list[Panel]) -> Page:
    """Return the page that a result's tabs share: evidence, profile and graph."""
    tabs = [
        Link(name, href("results", result.id, *path), name == tab)
        for name, path in (("Evidence", ()), ("Profile", ["profile"]), ("Graph", ["graph"]))
    ]
    file_name = model_of(run, result.side).file_name
    about = [
        Cell(f"on {result.host}"),
        Cell(f"onnxruntime {result.runtime.version or 'missing'}"),
        Cell(
            f"model {naming.short_id(result.model)}",
            url=href("models", result.model, name=run.name),
        ),
        Cell(f"{run.kind} {run.id}", url=href("runs", run.id)),
        cells.when(run.ended_at or run.created_at),
    ]
    title = f"{file_name}: {result.config.label()}{providers.title_suffix(result)}"
    return Page(title, panels, about=about, tabs=tabs)


def _figure(value: float | None, unit: str, interval: tuple[float, float] | None = None) -> Cell:
    note = naming.interval_text(*interval) if interval else ""
    return Cell("withheld" if value is None else f"{figure(value)} {unit}", note=note)


def _figures(result: Result) -> dict[str, Cell]:
    latency, evidence, check = result.latency_ms, result.evidence, result.outputs
    if not (latency and evidence and check):
        return {}
    p50_interval = naming.interval_text(latency.p50_low, latency.p50_high)
    p99 = (latency.p99_low, latency.p99_high) if latency.p99_low and latency.p99_high else None
    placed = (f"{each.provider}: {counted(each.nodes, 'node')}" for each in result.placement or ())
    blocks = f"{evidence.blocks} blocks, {evidence.dropped_blocks} disturbed"
    readings = providers.device_usage(result).items()
    return {
        "p50": Cell(f"{figure(latency.p50)} ms", note=p50_interval, tone="best"),
        "p90": _figure(latency.p90, "ms"),
        "p99": _figure(latency.p99, "ms", p99),
        "Throughput": _figure(result.items_per_s, "items a second"),
        "CPU time": _figure(result.cpu_ms, "ms"),
        "Load": _figure(result.load_ms, "ms", result.load_interval_ms),
        "First inference": _figure(result.first_inference_ms, "ms"),
        "Peak memory": _figure(result.peak_memory_mb, "MiB", result.memory_range_mb),
        "Outputs": replace(outputs.cell(check), note=check.precision or ""),
        **{f"Quality of {e.output}, {e.metric}": Cell(quality_text(e)) for e in result.quality},
        "Ran on": Cell(", ".join(placed) or "not reported", note=result.device or ""),
        "Evidence": Cell(counted(evidence.rounds, "round"), note=blocks),
        **{name: cell for name, cell in readings if cell.text != ABSENT},
        **{
            further_metrics.title(metric): _figure(estimate.value, metric.unit)
            for metric in FURTHER_METRICS
            if (estimate := metric.read(result))
        },
    }


def _rounds(samples: RawTimings) -> Chart:
    found: dict[bool, list[charts.Dot]] = {True: [], False: []}
    for number, each in enumerate(samples.rounds, 1):
        for place, block in enumerate(each.blocks):
            ms = statistics.median(block.latencies_ns) / 1e6
            x = number + 0.6 * ((place + 0.5) / len(each.blocks) - 0.5)
            found[block.kept].append(charts.Dot(x, ms, label=f"round {number}: {figure(ms)} ms"))
    traces = [charts.trace("undisturbed", found[True])]
    traces += [charts.trace("waited for a CPU", found[False], 4)] if found[False] else []
    across = charts.axis("round", tickformat="d", dtick=1 + len(samples.rounds) // 12)
    about = "Each block's median. A round is a fresh process, and gives one figure to the interval."
    return Chart(about, charts.figure(traces, across, charts.axis("ms")))


def evidence_panels(run: Run, result: Result, samples: RawTimings | None) -> Iterator[Panel]:
    job = next(job for job in run.jobs if job.id == result.job)
    notes: list[Line] = [*remarks([result], name_runtime=False)]
    legend = [*providers.legend([result]), *outputs.legend(run, [result])]
    legend += ["Intervals are 95%, and cover the minute of measuring."] * bool(result.latency_ms)
    yield Panel("figures", "Figures", [Facts(_figures(result)), notes, small_print(*legend)])
    if samples:
        drawn = distribution(run, [result], {result.id: samples})
        yield Panel("distribution", "Distribution", drawn, half=True)
        yield Panel("rounds", "Rounds", [_rounds(samples)], half=True)
    yield from memory_panels(result)
    if job.inputs and job.environment:
        fed = [each for each in job.inputs.scenarios if each.name == result.scenario]
        yield Panel("inputs", "Inputs", [plan_table(fed)], half=True)
        host = hardware.host_table(job.environment.host)
        known = Table(host.header, (row for row in host.rows if row[1].content))
        yield Panel("host", "The host at the time", [known], half=True)
