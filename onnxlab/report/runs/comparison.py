"""The tables of a comparison: each of the candidate's results beside a reference version's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnxlab.report import cells
from onnxlab.report.cells import NO_NUMBER
from onnxlab.report.results import drift, further_metrics, inputs, outputs, paired, providers
from onnxlab.report.results.causes import largest_changes
from onnxlab.report.results.providers import runtimes_differ
from onnxlab.report.results.remarks import remarks
from onnxlab.report.runs.groups import ResultGroup
from onnxlab.report.runs.verdict import side_name
from onnxlab.report.sections import Line, Part, Section, small_print
from onnxlab.report.table import Cell, Row, Table, Tone, toned
from onnxlab.schema.metrics import COMPARED_METRICS
from onnxlab.schema.results import ComparedMetric, Comparison, ReferenceSide, Result
from onnxlab.schema.runs import Run
from onnxlab.schema.wording import ABSENT, confidence_text

_MAX_EXPLAINED = 3
VERDICT_TONES: dict[str, Tone] = {"slower": "error", "faster": "best", "same": "plain"}

_COST_HEADINGS: dict[ComparedMetric, tuple[str, str]] = {
    "load_time": ("load ms", "load ms"),
    "peak_memory": ("MiB", "peak MiB"),
}
"""The headings of the reference's and the candidate's column. These are short, and come first."""
_COST_HEADINGS |= {
    key: (further_metrics.heading(metric),) * 2
    for key, metric in COMPARED_METRICS.items()
    if (metric.of_round or metric.of_model) and key not in _COST_HEADINGS
}


@dataclass(frozen=True)
class _Pair:
    """One row: a candidate's result, a reference version's, and their comparison by each metric."""

    name: str
    result: Result
    reference: Result | None
    """The result that was interleaved with it. Any other's figures could not be compared."""
    comparisons: dict[ComparedMetric, Comparison]

    @property
    def latency(self) -> Comparison | None:
        return self.comparisons.get("latency_p50")


def _axes(result: Result) -> dict[str, object]:
    """Return its axes without the runtime, which differs where two runtimes are compared."""
    return result.config.columns | {"runtime": None}


def _same_configuration(result: Result, references: list[Result]) -> Result | None:
    """Find the reference that was set up like a result, on its runtime if there is such a one."""
    alike = [each for each in references if _axes(each) == _axes(result)]
    return min(alike, key=lambda each: each.runtime.name != result.runtime.name, default=None)


def _pairs(run: Run, results: list[Result]) -> Iterator[_Pair]:
    """Yield the rows.

    In a group with no candidate, the reference versions get rows of their own.
    """
    own = [result for result in results if result.side == "candidate"]
    name_runtime = runtimes_differ(own or results)
    sides: list[ReferenceSide] = [reference.side for reference in run.rivals] if own else []
    by_id = {result.id: result for result in results}
    for result in own or results:
        label = result.config.label(runtime=name_runtime)
        mine = [each for each in run.comparisons if each.candidate == result.id]
        for side in sides or ["base"]:
            found = {each.metric: each for each in mine if (each.against or "base") == side}
            if latency := found.get("latency_p50"):
                reference = by_id.get(latency.base or "")
            else:
                reference = _same_configuration(
                    result, [r for r in results if own and r.side == side]
                )
            name = f"{label}, vs {side_name(run, side)}" if sides[1:] else label
            yield _Pair(name, result, reference, found)


def _speed_row(pair: _Pair) -> Row:
    compared = pair.latency
    row: Row = [
        pair.name,
        *paired.p50s(compared, pair.reference, pair.result),
        *cells.change_and_interval(compared),
        compared.verdict.replace("_", " ") if compared else "not compared",
        cells.count(compared.rounds if compared and compared.rounds else None),
        compared.inputs_differ or ABSENT if compared else ABSENT,
        drift.cell(compared),
        outputs.cell(pair.result.outputs),
    ]
    tone = VERDICT_TONES.get(compared.verdict if compared else "", "warning")
    if tone != "error" and drift.notable(compared):
        tone = "warning"
    return toned(row, "error" if pair.result.wrong else tone)


def _speed_table(run: Run, pairs: list[_Pair]) -> Table:
    reference, own = _reference_name(run), side_name(run, pairs[0].result.side)
    is_paired = any(pair.latency and pair.latency.base_value for pair in pairs)
    header = ["paired " * is_paired + "p50 ms", reference, own, "change", "interval", "verdict"]
    header += ["rounds", "inputs differ"]
    header += [f"outputs vs {reference}", outputs.heading([pair.result for pair in pairs])]
    return Table(header, map(_speed_row, pairs)).without_empty_columns()


def _cost_cells(pair: _Pair, key: ComparedMetric) -> list[Cell]:
    """Return the reference's figure for a metric, the candidate's, and the change."""
    compared = pair.comparisons.get(key)
    if compared is None or compared.change_pct is None:
        results = pair.reference, pair.result
        return [*(further_metrics.cell(COMPARED_METRICS[key], each) for each in results), NO_NUMBER]
    change, interval = cells.change_and_interval(compared)
    if compared.confidence == 1:
        return [*paired.both(compared), change]
    text = f"{change.text} ({interval.text if interval.bounds else '?'})"
    return [*paired.both(compared), replace(change, text=text, bounds=interval.bounds)]


def _costs_table(run: Run, pairs: list[_Pair]) -> Table:
    """Return the results' own medians, and every compared metric but the latency."""
    reference = _reference_name(run)
    header = ["", f"{reference} own p50 ms", "own p50 ms"]
    for of_reference, own in _COST_HEADINGS.values():
        header += [f"{reference} {of_reference}", own, "change"]
    rows = []
    for pair in pairs:
        own_p50s = map(paired.own_p50, (pair.reference, pair.result))
        costs = (cell for key in _COST_HEADINGS for cell in _cost_cells(pair, key))
        rows.append(toned([pair.name, *own_p50s, *costs], "quiet"))
    return Table(header, rows).without_empty_columns()


def _detectable_changes(pairs: list[_Pair]) -> Iterator[Line]:
    """Say of each inconclusive comparison how large a change it could have shown."""
    for pair in pairs:
        compared = pair.latency
        if compared and compared.verdict == "inconclusive" and compared.detectable_pct is not None:
            size = f"{compared.detectable_pct:.1f}%"
            yield Line(f"{pair.name}: a change of {size} would have been seen nine times in ten.")


def _unmeasured_changes(pairs: list[_Pair]) -> Iterator[Line]:
    """Say why a change is exactly none. The notes of other comparisons go with their causes."""
    unchanged = (p.latency for p in pairs if p.latency and p.latency.change_ms is None)
    yield from map(Line, dict.fromkeys(note.message for each in unchanged for note in each.notes))


def _remarks(run: Run, results: list[Result]) -> Iterator[Line]:
    """Yield each side's errors and warnings, but not the reference's that the candidate shares."""
    said: set[Line] = set()
    for side in sorted({result.side for result in results}, key=lambda s: (s != "candidate", s)):
        alike = [result for result in results if result.side == side]
        for remark in remarks(alike, runtimes_differ(alike)):
            if side in (None, "candidate"):
                said.add(remark)
                yield remark
            elif remark not in said:
                yield Line(f"{side_name(run, side).capitalize()}, {remark.text}", remark.tone)


def _legend(run: Run, pairs: list[_Pair], results: list[Result]) -> Iterator[str]:
    yield from providers.legend([result for result in results if result.latency_ms])
    yield from outputs.legend(run, [pair.result for pair in pairs])
    measured = [p.latency for p in pairs if p.latency and p.latency.change_pct is not None]
    yield from paired.legend(measured)
    if any(each.change_low_pct is None for each in measured):
        yield "One round gives no interval, so any change may be noise."
    elif levels := [each.confidence for each in measured]:
        yield f"A change's interval has a confidence of {confidence_text(min(levels))}."
    if measured:
        yield (
            f"Outputs vs {_reference_name(run)} is the drift: the largest difference between the "
            "two models' outputs on the same inputs, as a share of the size of the values, for the "
            "output that differs most. Outputs that are new, or random in both, are left out."
        )


def _reference_name(run: Run) -> str:
    return "rival" if run.rivals[1:] else side_name(run, "base")


def sections(run: Run, group: ResultGroup) -> list[Section]:
    pairs = list(_pairs(run, group.results))
    notes = [
        *_detectable_changes(pairs),
        *_unmeasured_changes(pairs),
        *_remarks(run, group.results),
    ]
    causes = largest_changes(((p.name, p.latency) for p in pairs if p.latency), _MAX_EXPLAINED)
    costs = _costs_table(run, pairs)
    legend = small_print(*inputs.describe(group.scenario), *_legend(run, pairs, group.results))
    details: list[Part] = [costs if costs.header[1:] else [], legend]
    return [
        Section(group.title, [_speed_table(run, pairs), *causes, notes]),
        Section("Load time, memory and inputs", details, folded=True),
    ]
