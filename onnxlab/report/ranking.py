"""A benchmark's cells that were fed alike, ranked by speed."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxlab.report import inputs, outputs, paired, providers
from onnxlab.report.outline import Line, Section, filled, line
from onnxlab.report.remarks import remarks
from onnxlab.report.table import Row, Table, Tone
from onnxlab.schema import wording
from onnxlab.schema.input_plan import Scenario
from onnxlab.schema.results import Comparison, Latency, OutputCheck, Result
from onnxlab.schema.runs import Run
from onnxlab.schema.wording import ABSENT, counted, figure, printable


@dataclass(frozen=True)
class _Measured:
    """A result that is ok, with the parts that only such results have."""

    result: Result
    latency: Latency
    outputs: OutputCheck
    comparison: Comparison | None


def _headline(measured: list[_Measured], name_runtime: bool) -> Line:
    best = next((each for each in measured if each.result.fastest), None)
    if best is None:
        return line("Every configuration that ran gave wrong outputs.", "error")
    rivals = [m.comparison for m in measured if m.comparison and not m.result.wrong]
    text = f"{best.result.config.label(runtime=name_runtime)}, at {figure(best.latency.p50)} ms"
    text += " under emulation" if best.result.emulated else ""
    doubts = " on a busy host" * best.result.disturbed + inputs.if_degenerate([best.result])
    text += doubts
    tone: Tone = "warning" if doubts else "best"
    if len(measured) == 1:
        return line(f"Measured {text}.", tone)
    checked = "correct" if best.outputs.verdict == "match" else "(outputs not fully checked)"
    if best.latency.p50_low is None:
        return line(f"Fastest {checked} in one round, which may be noise: {text}.", tone)
    if ties := sum(map(wording.is_tie, rivals)):
        text += f", tied with {counted(ties, 'other')}"
    return line(f"Fastest {checked}: {text}.", tone)


def _tables(measured: list[_Measured], name_runtime: bool) -> list[Table]:
    name_threads = len({each.result.threads for each in measured}) > 1
    speed, costs, devices = [], [], []
    for each in measured:
        result, latency = each.result, each.latency
        name = printable(result.config.label(threads=name_threads, runtime=name_runtime))
        tone: Tone = "best" if result.fastest else "plain"
        tone = "error" if each.result.wrong else tone
        versus = wording.ratio(each.comparison) if each.comparison else ABSENT
        cells = [name, figure(latency.p50), wording.span(latency.p50_low, latency.p50_high)]
        cells += ["fastest" if result.fastest else versus, paired.quotient(each.comparison)]
        cells += [figure(latency.p90, "ms"), figure(latency.p99, "ms")]
        speed.append(Row([*cells, outputs.column(each.outputs)], tone))
        numbers = [latency.mean, result.items_per_s, result.cpu_ms, result.load_ms]
        numbers += [result.first_inference_ms, result.peak_memory_mb]
        share = sum(p.share for p in result.placement or [] if p.provider == result.provider)
        nodes = f"{int(share * 100)}%" if result.placement else ABSENT
        costs.append(Row([name, *map(figure, numbers), nodes], "quiet"))
        if result.gpu or result.cpu or result.build:
            devices.append((name, providers.columns(result)))
    speed_header = ["", "p50 ms", "95% interval", "vs fastest", "paired ms"]
    speed_header += ["p90", "p99", "outputs"]
    costs_header = ["", "mean ms", "items/s", "CPU ms", "load ms", "1st ms", "peak MiB", "nodes"]
    ranked = filled(Table(speed_header, speed, frozenset({0, 3, 7})), only={"paired ms"})
    tables = [ranked, Table(costs_header, costs)]
    return [*tables, _device_table(devices)] if devices else tables


def _device_table(rows: list[tuple[str, dict[str, str]]]) -> Table:
    header = [key for key in rows[0][1] if any(cells[key] != ABSENT for _, cells in rows)]
    lines = [Row([name, *(cells[key] for key in header)], "quiet") for name, cells in rows]
    return Table(["", *header], lines)


def _legend(measured: list[_Measured]) -> Iterator[Line]:
    comparisons = [each.comparison for each in measured if each.comparison]
    yield from (line(text, "quiet") for text in paired.legend(comparisons))
    if any(each.latency.p50_low is None for each in measured):
        yield line("One round gives no interval, so any difference may be noise.", "quiet")
    elif comparisons:
        text = "± is a ratio's 99% interval."
        if any(map(wording.is_tie, comparisons)):
            text += f" A tie is within the noise or under {comparisons[0].threshold_pct:g}%."
        yield line(text, "quiet")
    if any(each.latency.p99 is None for each in measured):
        text = "A percentile that the samples cannot support is withheld; more --effort takes more."
        yield line(text, "quiet")


def sections(run: Run, results: list[Result], scenario: Scenario, title: str) -> list[Section]:
    name_runtime = wording.runtimes_tell_apart(results)
    comparisons = {comparison.candidate: comparison for comparison in run.comparisons}
    measured = [
        _Measured(result, result.latency_ms, result.outputs, comparisons.get(result.id))
        for result in results
        if result.latency_ms and result.outputs
    ]
    measured.sort(key=lambda each: (each.result.wrong, not each.result.fastest, each.latency.p50))
    parts: list[list[Line] | Table] = []
    if measured:
        parts += [[_headline(measured, name_runtime)], *_tables(measured, name_runtime)]
    fed = [line(text, "quiet") for text in inputs.describe(scenario)]
    fed += [line(text, "quiet") for text in providers.legend([m.result for m in measured])]
    checked = [line(text, "quiet") for text in outputs.legend(run, results)]
    parts += [[*remarks(results, name_runtime)], fed, [*checked, *_legend(measured)]]
    return [Section(title, [part for part in parts if part])]
