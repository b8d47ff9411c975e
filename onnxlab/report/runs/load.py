"""The report on a result's load tests."""

from collections.abc import Iterator

from onnxlab.errors import listing
from onnxlab.report import cells
from onnxlab.report.cells import NO_NUMBER
from onnxlab.report.results.providers import runtimes_differ, stand_in_suffix
from onnxlab.report.runs.memory import growth_line
from onnxlab.report.sections import Line, Part, Section, notice_line, small_print
from onnxlab.report.table import Cell, Table, toned
from onnxlab.schema import wording
from onnxlab.schema.load import (
    Arrivals,
    ChangingShapes,
    HighestRate,
    Latencies,
    LoadResults,
    Offline,
    Sustained,
)
from onnxlab.schema.results import Result
from onnxlab.schema.wording import counted, figure

_LATENCIES = ["mean ms", "p50", "p90", "p99", "p99's interval", "samples"]


def _latencies(found: Latencies | None) -> list[Cell]:
    if found is None:
        return [NO_NUMBER] * len(_LATENCIES)
    times = (cells.number(ms, "ms") for ms in (found.mean, found.p50, found.p90, found.p99))
    return [*times, cells.interval(found.p99_low, found.p99_high), cells.count(found.samples)]


def _streams(load: LoadResults) -> Table:
    rows = []
    for each in load.streams:
        speed = cells.number(each.per_s), cells.interval(each.per_s_low, each.per_s_high)
        rows.append([cells.count(each.streams), *speed, *_latencies(each.latency_ms)])
    return Table(["streams", "per s", "interval", *_LATENCIES], rows)


def _arrivals(arrivals: list[Arrivals]) -> Table:
    overloaded, rows = Cell("OVERLOADED", numeric=True), []
    for each in arrivals:
        busy = cells.percentage(each.utilization, 0) if each.latency_ms else overloaded
        row = cells.count(each.rate), busy, cells.number(each.wait_ms), *_latencies(each.latency_ms)
        rows.append(toned(row, "plain" if each.latency_ms else "warning"))
    return Table(["arrivals/s", "busy", "wait ms", *_LATENCIES], rows)


def _offline(found: Offline) -> Line:
    text = f"Offline: {figure(found.items_per_s)} items a second"
    if found.items_per_s_low is not None:
        text += f" ({cells.interval(found.items_per_s_low, found.items_per_s_high).text})"
    return Line(f"{text}, in batches of {found.batch}, with {counted(found.streams, 'stream')}.")


def _highest_rate(found: HighestRate) -> Line:
    bound = f"p99 within {found.p99_ms:g} ms, serving {found.concurrency} at a time"
    if found.rate is None:
        return Line(f"No rate was shown to keep {bound}. {found.why}", "warning")
    text = f"The highest rate shown to keep {bound}: {figure(found.rate)} a second."
    text += f" {figure(found.missed_rate)} was not." if found.missed_rate else ""
    return Line(f"{text} With no bound, it does {figure(found.capacity)}.", "best")


def _changing_shapes(found: ChangingShapes) -> Line:
    low, high = found.change_low_pct, found.change_high_pct
    span = "one round, so no interval" if low is None else f"{low:+.1f} to {high:+.1f}"
    text = f"Right after other shapes ({listing(found.others, 3)}), a call takes "
    text += f"{figure(found.changing_ms)} ms, and after its own {figure(found.steady_ms)}: "
    text += f"{wording.change(found.change_pct)} ({span})."
    if found.first_ms:
        text += f" The first with these shapes took {figure(found.first_ms)} ms."
    return Line(text)


def _sustained(found: Sustained) -> Line:
    speeds = [each.per_s for each in found.windows]
    start, end = figure(found.start_per_s), figure(found.end_per_s)
    text = f"Over {found.windows[-1].end_s:.0f} s with no pause, "
    text += {
        "steady": f"it kept its speed: {start} inferences a second at first, and {end} at the end.",
        "slowed": f"it slowed from {start} inferences a second to {end}.",
        "uneven": f"its speed wavered from {figure(min(speeds))} to {figure(max(speeds))} "
        "inferences a second, with no lasting fall.",
    }[found.verdict]
    if temperatures := [each.temperature_c for each in found.windows if each.temperature_c]:
        text += f" The temperature went from {temperatures[0]:.0f} to {temperatures[-1]:.0f} °C."
    if found.throttled_by:
        text += f" It was throttled by {' and '.join(found.throttled_by)}."
    elif found.verdict == "slowed":
        text += " No sensor reported throttling, so other work or a CPU quota may be the cause."
    return Line(
        text, "plain" if found.verdict == "steady" and not found.throttled_by else "warning"
    )


def _findings(load: LoadResults) -> Iterator[Line]:
    yield from [_highest_rate(load.highest_rate)] if load.highest_rate else ()
    yield from [_offline(load.offline)] if load.offline else ()
    yield from [_changing_shapes(load.changing_shapes)] if load.changing_shapes else ()
    yield from [_sustained(load.sustained)] if load.sustained else ()
    if load.sustained and load.sustained.memory:
        yield growth_line(load.sustained.memory, len(load.sustained.windows))
    yield from (notice_line(each) for each in load.errors)
    yield from (notice_line(each, "warning") for each in load.warnings)


def _legend(load: LoadResults) -> Iterator[str]:
    if load.streams:
        yield "Streams share one session, and each waits for its answer before it asks again."
    if load.arrivals:
        served = f"served {load.arrivals[0].concurrency} at a time"
        yield f"Arrivals are Poisson, {served}, and timed from when they were due."
    if any(each.latency_ms is None for each in load.arrivals):
        yield "An overloaded queue grows without end, so it has no latency to report."
    rows = [*(each.latency_ms for each in load.streams), *(a.latency_ms for a in load.arrivals)]
    if any(each and each.p99 is None for each in rows):
        yield "A percentile that the samples cannot support is withheld; --duration takes more."
    if load.sustained:
        yield "A sustained run takes no turns with other cells, so compare it only with itself."
    if load.rounds > 1 and (rows or load.offline or load.changing_shapes):
        yield f"Intervals are 95%, between {load.rounds} fresh processes."


def _section(result: Result, load: LoadResults, *, name_runtime: bool) -> Section:
    parts: list[Part] = [
        _streams(load) if load.streams else [],
        _arrivals(load.arrivals) if load.arrivals else [],
        [*_findings(load)],
        small_print(*_legend(load)),
    ]
    title = f"Under load: {result.config.label(runtime=name_runtime)}"
    title += f", {result.scenario}" * (result.scenario != "default")
    return Section(title + stand_in_suffix(result), parts)


def sections(results: list[Result]) -> list[Section]:
    """Return a section for each result that had load tests."""
    named = runtimes_differ(results)
    return [_section(each, each.load, name_runtime=named) for each in results if each.load]
