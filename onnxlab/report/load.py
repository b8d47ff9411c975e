"""What a report says of load scenarios."""

from collections.abc import Iterator

from onnxlab.errors import listing
from onnxlab.report.outline import Line, Section, line
from onnxlab.report.table import Row, Table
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
from onnxlab.schema.wording import ABSENT, counted, figure, printable

_LATENCIES = ["mean ms", "p50", "p90", "p99", "p99's interval", "samples"]


def _latencies(found: Latencies | None) -> list[str]:
    if found is None:
        return [ABSENT] * len(_LATENCIES)
    figures = (figure(ms, "ms") for ms in (found.mean, found.p50, found.p90, found.p99))
    return [*figures, wording.span(found.p99_low, found.p99_high), f"{found.samples:,}"]


def _streams(load: LoadResults) -> Table:
    rows = []
    for each in load.streams:
        speed = [figure(each.per_s), wording.span(each.per_s_low, each.per_s_high)]
        rows.append(Row([str(each.streams), *speed, *_latencies(each.latency_ms)]))
    return Table(["streams", "per s", "interval", *_LATENCIES], rows, frozenset())


def _arrivals(arrivals: list[Arrivals]) -> Table:
    rows = []
    for each in arrivals:
        busy = wording.percentage(each.utilization, 0) if each.latency_ms else "OVERLOADED"
        cells = [f"{each.rate:g}", busy, figure(each.wait_ms), *_latencies(each.latency_ms)]
        rows.append(Row(cells, "plain" if each.latency_ms else "warning"))
    return Table(["arrivals/s", "busy", "wait ms", *_LATENCIES], rows, frozenset())


def _offline(found: Offline) -> Line:
    span = wording.span(found.items_per_s_low, found.items_per_s_high)
    text = f"Offline: {figure(found.items_per_s)} items a second" + f" ({span})" * (span != ABSENT)
    return line(f"{text}, in batches of {found.batch}, with {counted(found.streams, 'stream')}.")


def _highest_rate(found: HighestRate) -> Line:
    bound = f"p99 within {found.p99_ms:g} ms, serving {found.concurrency} at a time"
    if found.rate is None:
        return line(f"No rate was shown to keep {bound}. {found.why}", "warning")
    text = f"The highest rate shown to keep {bound}: {figure(found.rate)} a second."
    text += f" {figure(found.missed_rate)} was not." if found.missed_rate else ""
    return line(f"{text} With no bound, it does {figure(found.capacity)}.", "best")


def _changing(found: ChangingShapes) -> Line:
    low, high = found.change_low_pct, found.change_high_pct
    span = "one round, so no interval" if low is None else f"{low:+.1f} to {high:+.1f}"
    text = f"Right after other shapes ({listing(found.others, 3)}), a call takes "
    text += f"{figure(found.changing_ms)} ms, and after its own {figure(found.steady_ms)}: "
    text += f"{wording.change(found.change_pct)} ({span})."
    if found.first_ms:
        text += f" The first with these shapes took {figure(found.first_ms)} ms."
    return line(text)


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
    if heat := [each.temperature_c for each in found.windows if each.temperature_c]:
        text += f" The temperature went from {heat[0]:.0f} to {heat[-1]:.0f} °C."
    if found.throttled_by:
        text += f" It was throttled by {' and '.join(found.throttled_by)}."
    elif found.verdict == "slowed":
        text += " No sensor reported throttling, so other work or a CPU quota may be the cause."
    return line(
        text, "plain" if found.verdict == "steady" and not found.throttled_by else "warning"
    )


def _findings(load: LoadResults) -> Iterator[Line]:
    yield from [_highest_rate(load.highest_rate)] if load.highest_rate else ()
    yield from [_offline(load.offline)] if load.offline else ()
    yield from [_changing(load.changing_shapes)] if load.changing_shapes else ()
    yield from [_sustained(load.sustained)] if load.sustained else ()
    yield from (line(f"{each.message} {each.hint}", "error") for each in load.errors)
    yield from (line(f"{each.message} {each.hint}", "warning") for each in load.warnings)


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
    if load.rounds > 1 and (rows or load.offline or load.changing_shapes):
        yield f"Intervals are 95%, between {load.rounds} fresh processes."


def section(result: Result, load: LoadResults, *, name_runtime: bool = False) -> Section:
    parts: list[list[Line] | Table] = [_streams(load)] * bool(load.streams)
    parts += [_arrivals(load.arrivals)] * bool(load.arrivals)
    parts += filter(None, [[*_findings(load)], [line(text, "quiet") for text in _legend(load)]])
    title = f"Under load: {result.config.label(runtime=name_runtime)}"
    title += (
        f", {result.scenario}" * (result.scenario != "default") + ", EMULATED" * result.emulated
    )
    return Section(printable(title), parts)


def sections(results: list[Result]) -> list[Section]:
    named = wording.runtimes_tell_apart(results)
    return [section(each, each.load, name_runtime=named) for each in results if each.load]
