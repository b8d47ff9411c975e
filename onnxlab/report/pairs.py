"""A candidate's cells of one scenario, each beside its rivals'."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxlab.report import drift, inputs, outputs, paired, providers
from onnxlab.report.causes import cause_lines
from onnxlab.report.outline import Line, Section, filled, line
from onnxlab.report.remarks import remarks
from onnxlab.report.table import Row, Table, Tone
from onnxlab.report.verdict import side_name
from onnxlab.schema import wording
from onnxlab.schema.input_plan import Scenario
from onnxlab.schema.results import ComparedMetric, Comparison, Result, RivalSide
from onnxlab.schema.runs import Run
from onnxlab.schema.values import Valued
from onnxlab.schema.wording import ABSENT, change, change_interval, figure, printable

_MOST_EXPLAINED = 3
VERDICT_TONES: dict[str, Tone] = {"slower": "error", "faster": "best", "same": "plain"}


@dataclass(frozen=True)
class _Pair:
    name: str
    result: Result
    rival: Result | None
    """Only one that took turns with it, since another's figures would invite a comparison."""
    comparisons: dict[ComparedMetric, Comparison]

    @property
    def latency(self) -> Comparison | None:
        return self.comparisons.get("latency_p50")


def _counterpart(result: Result, rivals: list[Result]) -> Result | None:
    """Its runtime differs where runtimes are what is compared."""
    setting = result.provider, result.level, result.threads
    alike = [rival for rival in rivals if (rival.provider, rival.level, rival.threads) == setting]
    return min(alike, key=lambda rival: rival.runtime.name != result.runtime.name, default=None)


def _pairs(run: Run, results: list[Result]) -> Iterator[_Pair]:
    """A rival that was compared with nothing takes the candidate's place."""
    own = [result for result in results if result.side == "candidate"]
    name_runtime = wording.runtimes_tell_apart(own or results)
    sides: list[RivalSide] = [rival.side for rival in run.rivals] if own else []
    by_id = {result.id: result for result in results}
    for result in own or results:
        cell = printable(result.config.label(runtime=name_runtime))
        mine = [each for each in run.comparisons if each.candidate == result.id]
        for side in sides or ["base"]:
            found = {each.metric: each for each in mine if (each.against or "base") == side}
            if latency := found.get("latency_p50"):
                rival = by_id.get(latency.base or "")
            else:
                rival = _counterpart(result, [r for r in results if own and r.side == side])
            yield _Pair(
                f"{cell}, vs {side_name(run, side)}" if sides[1:] else cell, result, rival, found
            )


def _speed(pair: _Pair) -> Row:
    compared, check = pair.latency, pair.result.outputs
    cells = [pair.name, *paired.p50_columns(compared, pair.rival, pair.result)]
    if compared:
        cells += [change(compared.change_pct), change_interval(compared)]
        cells += [compared.verdict.replace("_", " "), str(compared.rounds or ABSENT)]
    else:
        cells += [ABSENT, ABSENT, "not compared", ABSENT]
    tone = VERDICT_TONES.get(compared.verdict if compared else "", "warning")
    if tone != "error" and drift.notable(compared):
        tone = "warning"
    cells.append(printable(compared.inputs_differ or ABSENT) if compared else ABSENT)
    cells += [drift.column(compared), outputs.column(check) if check else ABSENT]
    return Row(cells, "error" if pair.result.wrong else tone)


def _cost(pair: _Pair, metric: ComparedMetric, field: str) -> list[str]:
    compared = pair.comparisons.get(metric)
    if compared is None or compared.change_pct is None:
        return [*(figure(getattr(each, field, None)) for each in (pair.rival, pair.result)), ABSENT]
    interval = "?" if compared.change_low_pct is None else change_interval(compared)
    text = f"{change(compared.change_pct)} ({interval})"
    bounds = compared.change_low_pct, compared.change_high_pct
    return [*paired.columns(compared), Valued(text, compared.change_pct, "%", bounds)]


def _costs(pair: _Pair) -> Row:
    cells = [*_cost(pair, "load_time", "load_ms"), *_cost(pair, "peak_memory", "peak_memory_mb")]
    own_p50s = map(paired.p50_text, (pair.rival, pair.result))
    return Row([pair.name, *own_p50s, *cells], "quiet")


def _explanations(pair: _Pair) -> Iterator[Line]:
    """What there is to say about one comparison, beyond its row."""
    compared = pair.latency
    if compared and compared.verdict == "inconclusive" and compared.detectable_pct is not None:
        size = f"{compared.detectable_pct:.1f}%"
        yield line(f"{pair.name}: a change of {size} would have been seen nine times in ten.")


def _causes(pairs: list[_Pair]) -> list[list[Line]]:
    """For the largest changes. Cells of one model mostly have the same."""
    changed = [(p.name, p.latency) for p in pairs if p.latency and p.latency.change_ms is not None]
    changed.sort(key=lambda each: -abs(each[1].change_pct or 0))
    return [[*cause_lines(name, comparison)] for name, comparison in changed[:_MOST_EXPLAINED]]


def _remarks(run: Run, results: list[Result]) -> Iterator[Line]:
    """What holds for the candidate is not said again of a rival."""
    said: set[Line] = set()
    for side in sorted({result.side for result in results}, key=lambda s: (s != "candidate", s)):
        alike = [result for result in results if result.side == side]
        for remark in remarks(alike, wording.runtimes_tell_apart(alike)):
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
        yield f"A change's interval has a confidence of {min(levels) * 100:.4g}%."
    if measured:
        yield (
            f"Outputs vs {_rival(run)} is the drift: the largest difference between the two "
            "models' outputs on the same inputs, as a share of the size of the values, "
            "for the output that differs most. Outputs that "
            "are new, or random in both, are left out."
        )


def _rival(run: Run) -> str:
    return "rival" if run.rivals[1:] else side_name(run, "base")


def sections(run: Run, results: list[Result], scenario: Scenario, title: str) -> list[Section]:
    pairs = list(_pairs(run, results))
    base, own = _rival(run), side_name(run, pairs[0].result.side)
    is_paired = any(pair.latency and pair.latency.base_value for pair in pairs)
    header = ["paired " * is_paired + "p50 ms", base, own, "change", "interval", "verdict"]
    header += ["rounds", "inputs differ"]
    header += [f"outputs vs {base}", outputs.heading([pair.result for pair in pairs])]
    speed = filled(Table(header, [*map(_speed, pairs)], frozenset({0, 5, 7, 8, 9})))
    header = ["", f"{base} own p50 ms", "own p50 ms"]
    header += [f"{base} load ms", "load ms", "change", f"{base} MiB", "peak MiB", "change"]
    costs = filled(Table(header, [*map(_costs, pairs)]))
    said = [*(text for pair in pairs for text in _explanations(pair)), *_remarks(run, results)]
    legend = [*inputs.describe(scenario), *_legend(run, pairs, results)]
    details: list[list[Line] | Table] = [costs] if costs.header[1:] else []
    details += [[line(text, "quiet") for text in legend]] if legend else []
    return [
        Section(title, [speed, *filter(None, [*_causes(pairs), said])]),
        Section("Load time, memory and inputs", details, folded=True),
    ]
