"""The tables of a benchmark: one group of results, ranked by speed."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxlab.report import cells
from onnxlab.report.cells import NO_NUMBER
from onnxlab.report.results import further_metrics, inputs, outputs, paired, providers
from onnxlab.report.results.further_metrics import FURTHER_METRICS
from onnxlab.report.results.providers import runtimes_differ
from onnxlab.report.results.remarks import remarks
from onnxlab.report.runs.groups import ResultGroup
from onnxlab.report.sections import Line, Part, Section, small_print
from onnxlab.report.table import Cell, Row, Table, Tone, toned
from onnxlab.schema import wording
from onnxlab.schema.outputs import OutputCheck
from onnxlab.schema.results import Comparison, Latency, Result
from onnxlab.schema.runs import Run
from onnxlab.schema.wording import ABSENT, counted, figure

_SKEWED = 1.1
"""With a mean of this many times the p50, items/s looks better than the run was."""


@dataclass(frozen=True)
class _Measured:
    """A result whose state is `ok`, with the parts that only such results have."""

    result: Result
    latency: Latency
    outputs: OutputCheck
    comparison: Comparison | None


def _headline(measured: list[_Measured], name_runtime: bool) -> Line:
    best = next((each for each in measured if each.result.fastest), None)
    if any(each.result.simulated and not each.result.wrong for each in measured):
        return Line(providers.NOTHING_RANKED, "warning")
    if best is None:
        return Line("Every configuration that ran gave wrong outputs.", "error")
    others = [m.comparison for m in measured if m.comparison and not m.result.wrong]
    text = f"{best.result.config.label(runtime=name_runtime)}, at {figure(best.latency.p50)} ms"
    text += providers.stand_in_words(best.result)
    doubts = " on a busy host" * best.result.disturbed + inputs.if_degenerate([best.result])
    text += doubts
    tone: Tone = "warning" if doubts else "best"
    if len(measured) == 1:
        return Line(f"Measured {text}.", tone)
    checked = "correct" if best.outputs.verdict == "match" else "(outputs not fully checked)"
    if best.latency.p50_low is None:
        return Line(f"Fastest {checked} in one round, which may be noise: {text}.", tone)
    if ties := sum(map(wording.is_tie, others)):
        text += f", tied with {counted(ties, 'other')}"
    return Line(f"Fastest {checked}: {text}.", tone)


def _ratio(comparison: Comparison | None) -> Cell:
    """Return how many times as long as the fastest result another one takes."""
    if comparison is None or comparison.change_pct is None:
        return Cell(ABSENT)
    times = 1 + comparison.change_pct / 100
    low, high = comparison.change_low_pct, comparison.change_high_pct
    if low is None or high is None:
        return Cell(f"{times:.2f}x ?", times, unit="x")
    tie = "tie" if wording.is_tie(comparison) else ""
    text = f"{times:.2f}x ±{(high - low) / 200:.2f} {tie}".strip()
    bounds = 1 + low / 100, 1 + high / 100
    return Cell(text, times, unit="x", bounds=bounds, extra_columns={"note": tie})


def _speed_row(name: str, measured: _Measured) -> Row:
    result, latency = measured.result, measured.latency
    row: Row = [
        name,
        cells.number(latency.p50),
        cells.interval(latency.p50_low, latency.p50_high),
        "fastest" if result.fastest else _ratio(measured.comparison),
        paired.quotient(measured.comparison),
        cells.number(latency.p90, "ms"),
        cells.number(latency.p99, "ms"),
        outputs.cell(measured.outputs),
    ]
    return toned(row, "error" if result.wrong else "best" if result.fastest else "plain")


def _share_of_nodes(result: Result) -> Cell:
    """Return the share of nodes that its provider ran. It is rounded down, so 100% means all."""
    if not result.placement:
        return NO_NUMBER
    percent = int(sum(p.share for p in result.placement if p.provider == result.provider) * 100)
    return Cell(f"{percent}%", percent, numeric=True, unit="%")


def _costs(measured: _Measured) -> dict[str, Cell]:
    result = measured.result
    return {
        "mean ms": cells.number(measured.latency.mean),
        "items/s": cells.number(result.items_per_s),
        "CPU ms": cells.number(result.cpu_ms),
        "load ms": cells.number(result.load_ms),
        "1st ms": cells.number(result.first_inference_ms),
        "peak MiB": cells.number(result.peak_memory_mb),
        "nodes": _share_of_nodes(result),
        **{further_metrics.heading(m): further_metrics.cell(m, result) for m in FURTHER_METRICS},
    }


def _quiet_table(rows: list[tuple[str, dict[str, Cell]]]) -> Table:
    """Return a table of details. Each row is a name, with its cells by their column's name."""
    return Table(["", *rows[0][1]], (toned([name, *row.values()], "quiet") for name, row in rows))


def _tables(measured: list[_Measured], name_runtime: bool) -> Iterator[Table]:
    name_threads = len({each.result.threads for each in measured}) > 1
    named = [
        (each.result.config.label(threads=name_threads, runtime=name_runtime), each)
        for each in measured
    ]
    header = ["", "p50 ms", "95% interval", "vs fastest", "paired ms", "p90", "p99", "outputs"]
    speed = Table(header, (_speed_row(name, each) for name, each in named))
    unranked = {"vs fastest"} if measured[0].result.simulated else set()
    yield speed.without_empty_columns(among={"paired ms", *unranked})
    costs = _quiet_table([(name, _costs(each)) for name, each in named])
    yield costs.without_empty_columns(among={*map(further_metrics.heading, FURTHER_METRICS)})
    devices = [
        (name, providers.device_usage(each.result))
        for name, each in named
        if each.result.gpu or each.result.cpu or each.result.build
    ]
    if devices:
        yield _quiet_table(devices).without_empty_columns()


def _legend(measured: list[_Measured]) -> Iterator[str]:
    comparisons = [each.comparison for each in measured if each.comparison]
    yield from paired.legend(comparisons)
    if any(each.latency.p50_low is None for each in measured):
        yield "One round gives no interval, so any difference may be noise."
    elif comparisons:
        text = "± is a ratio's 99% interval."
        if any(map(wording.is_tie, comparisons)):
            text += f" A tie is within the noise or under {comparisons[0].threshold_pct:g}%."
        yield text
    if any(m.result.items_per_s and m.latency.mean > _SKEWED * m.latency.p50 for m in measured):
        yield "items/s follows from the p50. The mean is well above that, so this run did fewer."
    if any(each.latency.p99 is None for each in measured):
        yield "A percentile that the samples cannot support is withheld; more --effort takes more."


def sections(run: Run, group: ResultGroup) -> list[Section]:
    results, name_runtime = group.results, runtimes_differ(group.results)
    comparisons = {each.candidate: each for each in run.comparisons if each.metric == "latency_p50"}
    measured = [
        _Measured(result, result.latency_ms, result.outputs, comparisons.get(result.id))
        for result in results
        if result.latency_ms and result.outputs
    ]
    if not results[0].simulated:
        measured.sort(key=lambda m: (m.result.wrong, not m.result.fastest, m.latency.p50))
    parts: list[Part] = []
    if measured:
        parts += [[_headline(measured, name_runtime)], *_tables(measured, name_runtime)]
    set_up = providers.legend([each.result for each in measured])
    parts += [
        [*remarks(results, name_runtime)],
        small_print(*inputs.describe(group.scenario), *set_up),
        small_print(*outputs.legend(run, results), *_legend(measured)),
    ]
    return [Section(group.title, parts)]
