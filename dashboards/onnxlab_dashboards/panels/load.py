"""Load tests: the report's tables, with charts of latency against traffic and speed over time."""

from collections.abc import Iterator

from onnxlab.report.runs import load as load_report
from onnxlab.schema.load import Latencies, LoadResults, Sustained
from onnxlab.schema.results import Result
from onnxlab.schema.wording import counted, figure
from onnxlab_dashboards import charts
from onnxlab_dashboards.charts import Dot
from onnxlab_dashboards.view import Chart, Panel


def _by_traffic(points: list[tuple[float, str, Latencies]], x_title: str) -> Chart:
    lines: dict[str, list[Dot]] = {"p50": [], "p99": []}
    for x, name, found in sorted(points, key=lambda point: point[0]):
        lines["p50"].append(Dot(x, found.p50, label=f"{name}\np50 {figure(found.p50)} ms"))
        if found.p99:
            label = f"{name}\np99 {figure(found.p99)} ms"
            lines["p99"].append(Dot(x, found.p99, found.p99_low, found.p99_high, label))
    drawn = charts.scaling({name: dots for name, dots in lines.items() if dots}, x_title, "ms")
    return Chart(f"Latency by {x_title}, with 95% intervals for p99.", drawn)


def _over_time(found: Sustained) -> Chart:
    dots = []
    for each in found.windows:
        label = f"{figure(each.per_s)} a second\np50 {figure(each.p50_ms)} ms"
        label += f"\n{each.temperature_c:.0f} °C" if each.temperature_c else ""
        label += f"\n{each.cpu_mhz:.0f} MHz" if each.cpu_mhz else ""
        dots.append(Dot(round(each.end_s, 1), each.per_s, label=label))
    axes = charts.axis("seconds"), charts.axis("inferences a second", rangemode="tozero")
    drawn = charts.figure([charts.trace("speed", dots, mode="lines+markers")], *axes)
    return Chart("The speed in each window of the sustained run.", drawn)


def _memory_over_time(found: Sustained) -> Chart:
    lines = {
        "resident": [(each.end_s, each.resident_mb) for each in found.windows],
        "allocated": [(each.end_s, each.allocated_mb) for each in found.windows],
    }
    traces = []
    for number, (name, points) in enumerate(lines.items()):
        dots = [Dot(round(s, 1), mb, label=f"{mb:,.1f} MiB {name}") for s, mb in points if mb]
        traces += [charts.trace(name, dots, number, "lines+markers")] if dots else []
    drawn = charts.figure(traces, charts.axis("seconds"), charts.axis("MiB", rangemode="tozero"))
    return Chart("The process's memory after each window. The first third is warm-up.", drawn)


def _charts(load: LoadResults) -> Iterator[tuple[str, Chart]]:
    streams = [(s.streams, counted(s.streams, "stream"), s.latency_ms) for s in load.streams]
    if streams[1:]:
        yield "Streams", _by_traffic([*streams], "streams")
    rates = [(a.rate, f"{a.rate:g} a second", a.latency_ms) for a in load.arrivals if a.latency_ms]
    if rates[1:]:
        yield "Arrivals", _by_traffic(rates, "arrivals a second")
    if load.sustained:
        yield "Sustained", _over_time(load.sustained)
    if load.sustained and load.sustained.memory:
        yield "Memory", _memory_over_time(load.sustained)


def panels(results: list[Result], key: str) -> Iterator[Panel]:
    loads = [each.load for each in results if each.load]
    for number, (load, section) in enumerate(
        zip(loads, load_report.sections(results), strict=True), 1
    ):
        yield Panel.of(f"{key}-load{number}", section)
        for title, chart in (drawn := [*_charts(load)]):
            yield Panel(f"{key}-load{number}-{title.lower()}", title, [chart], half=bool(drawn[1:]))
