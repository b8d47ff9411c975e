"""The Compare page's table of two versions, configurations or pools, and the lines around it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from onnxlab.report import cells
from onnxlab.report.cells import href
from onnxlab.report.results import drift, paired
from onnxlab.report.results.causes import largest_changes
from onnxlab.report.sections import Line
from onnxlab.report.table import Cell, Table, Tone
from onnxlab.schema.latest_results import LatestResult, ModelEntry, Pair
from onnxlab.schema.results import Comparison
from onnxlab.schema.wording import confidence_text, counted
from onnxlab.stats.verdicts import DRIFT_BETWEEN_RUNS
from onnxlab_dashboards.panels import naming

_MAX_EXPLAINED = 5


def _log_ratios(found: Comparison) -> list[float]:
    figures = found.change_low_pct, found.change_pct, found.change_high_pct
    return [math.log1p(each / 100) for each in figures if each is not None]


def _change(found: Comparison, reach: float) -> Cell:
    """Return the change with its interval drawn.

    `reach` is the logarithm at the ends of the scale.
    """
    places = [0.5 + each / reach / 2 for each in _log_ratios(found)]
    whisker = (places[0], places[1], places[2]) if places[1:] else None
    tone = naming.TONES.get(found.verdict, "plain")
    return replace(cells.change(found.change_pct), tone=tone, whisker=whisker)


def _side(latest: LatestResult, time_ms: float | None) -> Cell:
    """Return one side of a row. `time_ms` is the time that the change came from."""
    caveats = naming.caveats(latest)
    note = " · ".join([latest.host, naming.configuration(latest), *caveats])
    url = href("results", latest.result)
    tone: Tone = "plain" if latest.counts else "error"
    return replace(cells.number(time_ms), url=url, note=note, tone=tone)


def _inputs(pair: Pair) -> Cell:
    if how := pair.comparison.inputs_differ:
        lead = "from the candidate's to the base's, " * pair.swapped
        return Cell("each its own", note=lead + how, tone="warning")
    return naming.inputs(pair.base)


def _how_measured(pair: Pair) -> Cell:
    found = pair.comparison
    if not found.rounds:
        return Cell("apart", tone="warning")
    note, url = counted(found.rounds, "round"), href("runs", pair.base.run)
    note += f", {confidence_text(found.confidence)} interval" * (found.change_low_pct is not None)
    if pair.interleaved:
        return Cell("interleaved", url=url, note=note)
    return Cell("one after the other", url=url, note=note, tone="warning")


def _verdict(found: Comparison) -> Cell:
    note = ""
    if found.change_pct is None:
        note = "a disturbed time is not the model's"
    elif found.change_low_pct is None:
        note = "one round gives no interval"
    elif found.detectable_pct:
        note = f"{found.detectable_pct:.1f}% would have been seen"
    return naming.state(found.verdict, note)


def pairs_table(pairs: Sequence[Pair], models: Mapping[str, ModelEntry], empty: str) -> Table:
    """Return a row for each pair. If `models` is not empty, the first column names the model."""
    reach = max([0.05, *(abs(each) for pair in pairs for each in _log_ratios(pair.comparison))])
    rows = []
    for pair in pairs:
        found = pair.comparison
        lead = [naming.model(models[pair.base.model])] if models else []
        times = _side(pair.base, found.base_value), _side(pair.candidate, found.candidate_value)
        bounds = found.change_low_pct, found.change_high_pct
        changes = [_change(found, reach), *map(cells.change, bounds)]
        rows.append([*lead, _inputs(pair), *times, *changes, _verdict(found), _how_measured(pair)])
    header = [*["model"] * bool(models), "inputs", "base ms", "candidate ms", "change"]
    header += ["at least", "at most", "verdict", "measured"]
    return Table(header, rows, empty=empty)


def method_lines(pairs: Sequence[Pair], *, across_pools: bool) -> Iterator[Line]:
    """Say how many of the pairs were interleaved, and what that means for their intervals."""

    def which(count: int) -> str:
        some = f"{count} of these were" if count > 1 else "One of these was"
        return "These were" if count == len(pairs) else some

    in_one_run = [pair.comparison for pair in pairs if pair.comparison.rounds]
    interleaved = [pair.comparison for pair in pairs if pair.interleaved]
    if interleaved:
        text = "measured interleaved on one host, so its drift cancels."
        yield Line(f"{which(len(interleaved))} {text}", "best")
    if count := len(in_one_run) - len(interleaved):
        text = "timed in one run, but not interleaved: its sessions did not fit in memory together."
        yield Line(f"{which(count)} {text}", "warning")
    if count := len(pairs) - len(in_one_run):
        text = f"{which(count)} not interleaved, and a host's speed drifts between runs. So their "
        text += f"intervals are widened by {DRIFT_BETWEEN_RUNS - 1:.0%} each way, and only a large "
        yield Line(text + "difference gets a verdict.", "warning")
    yield from (Line(text, "quiet") for text in paired.legend(interleaved))
    if across_pools:
        yield Line("Two hosts cannot take turns, so they are always measured apart.", "quiet")


def other_outputs(pairs: Sequence[Pair]) -> Iterator[Line]:
    """Warn if the two models' outputs differ."""
    if not (found := drift.furthest(pair.comparison for pair in pairs)):
        return
    text = f"The candidate's outputs differ from the base's {drift.amount(found)}."
    if next(pair for pair in pairs if pair.comparison.drift is found).swapped:
        text = f"The base's outputs differ from the candidate's {drift.amount(found)}. "
        text += "Their run had the sides the other way round."
    yield Line(text, "warning")


def causes(pairs: Sequence[Pair]) -> list[list[Line]]:
    names = (f"{naming.configuration(p.candidate)} on {p.candidate.host}" for p in pairs)
    return largest_changes(zip(names, (p.comparison for p in pairs), strict=True), _MAX_EXPLAINED)
