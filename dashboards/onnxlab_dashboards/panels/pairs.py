"""Two versions, configurations or pools, row by row."""

import math
from collections.abc import Iterator, Mapping, Sequence

from onnxlab.report import drift
from onnxlab.report.causes import cause_lines
from onnxlab.report.outline import Line
from onnxlab.report.wording import ABSENT, change, counted, figure
from onnxlab.results import Comparison
from onnxlab.standings import ModelEntry, Pair, Standing
from onnxlab.stats.verdicts import DRIFT_BETWEEN_RUNS
from onnxlab_dashboards.panels import cells
from onnxlab_dashboards.view import Cell, Sheet, href

_MOST_EXPLAINED = 5


def _logs(found: Comparison) -> list[float]:
    figures = found.change_low_pct, found.change_pct, found.change_high_pct
    return [math.log1p(each / 100) for each in figures if each is not None]


def _change(found: Comparison, reach: float) -> Cell:
    places = [0.5 + each / reach / 2 for each in _logs(found)]
    span = (places[0], places[1], places[2]) if places[1:] else None
    tone = cells.TONES.get(found.verdict, "plain")
    return Cell(change(found.change_pct), found.change_pct, tone=tone, span=span)


def _side(standing: Standing) -> Cell:
    flags = cells.flags(standing)
    note = " · ".join([standing.host, cells.setting(standing), *flags])
    url, p50 = href("results", standing.result), standing.p50_ms
    return Cell(figure(p50), p50, url, note, "plain" if standing.counts else "error")


def _inputs(pair: Pair) -> Cell:
    if how := pair.comparison.inputs_differ:
        return Cell("each its own", note=how, tone="warning")
    return cells.inputs(pair.base)


def pairs_sheet(pairs: Sequence[Pair], models: Mapping[str, ModelEntry], empty: str) -> Sheet:
    """A column names the models if there are `models`."""
    reach = max([0.05, *(abs(each) for pair in pairs for each in _logs(pair.comparison))])
    rows = []
    for pair in pairs:
        found = pair.comparison
        how = Cell("apart", tone="warning")
        bounds = found.change_low_pct, found.change_high_pct
        if pair.interleaved:
            note = counted(found.rounds, "round")
            note += f", {found.confidence * 100:.4g}% interval" * (None not in bounds)
            how = Cell("interleaved", url=href("runs", pair.base.run), note=note)
        seen = found.detectable_pct and f"{found.detectable_pct:.1f}% would have been seen"
        lead = [cells.model(models[pair.base.model])] if models else []
        lead += [_inputs(pair), _side(pair.base), _side(pair.candidate)]
        interval = [Cell(ABSENT if each is None else change(each), each) for each in bounds]
        unsure = found.change_pct is not None and None in bounds
        verdict = cells.word(found.verdict, seen or "one round gives no interval" * unsure)
        rows.append([*lead, _change(found, reach), *interval, verdict, how])
    header = [*["model"] * bool(models), "inputs", "base ms", "candidate ms", "change"]
    header += ["at least", "at most", "verdict", "measured"]
    first = header.index("base ms")
    return Sheet(header, rows, frozenset(range(first, first + 5)), empty)


def method(pairs: Sequence[Pair], *, across_pools: bool) -> Iterator[Line]:
    apart = sum(not pair.interleaved for pair in pairs)
    if pairs and not apart:
        yield Line("These were measured interleaved on one host, so its drift cancels.", "best")
    elif apart:
        which = "These" if apart == len(pairs) else f"{apart} of these"
        text = f"{which} were not interleaved, and a host's speed drifts between runs. So their "
        text += f"intervals are widened by {DRIFT_BETWEEN_RUNS - 1:.0%} each way, and only a large "
        yield Line(text + "difference gets a verdict.", "warning")
    if across_pools:
        yield Line("Two hosts cannot take turns, so they are always measured apart.", "quiet")


def other_outputs(pairs: Sequence[Pair]) -> Iterator[Line]:
    if found := drift.furthest(pair.comparison for pair in pairs):
        yield Line(
            f"The candidate's outputs differ from the base's {drift.amount(found)}.", "warning"
        )


def causes(pairs: Sequence[Pair]) -> list[list[Line]]:
    changed = [pair for pair in pairs if pair.comparison.change_ms is not None]
    changed.sort(key=lambda pair: -abs(pair.comparison.change_pct or 0))
    found = (
        [*cause_lines(f"{cells.setting(p.candidate)} on {p.candidate.host}", p.comparison)]
        for p in changed[:_MOST_EXPLAINED]
    )
    return [lines for lines in found if lines]
