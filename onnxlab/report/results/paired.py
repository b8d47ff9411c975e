"""The two paired figures that a comparison's change came from, which are shown beside it.

A result's own p50 is from all its timings, so the ratio of two such p50s need not be the change.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from onnxlab.report import cells
from onnxlab.report.cells import NO_NUMBER
from onnxlab.report.table import Cell
from onnxlab.schema.metrics import COMPARED_METRICS
from onnxlab.schema.results import Comparison, Result
from onnxlab.schema.wording import figure


def _unit(comparison: Comparison) -> str:
    return COMPARED_METRICS[comparison.metric].unit


def quotient(comparison: Comparison | None) -> Cell:
    """Return the candidate's figure over the base's, for a table whose rows share a base."""
    if comparison is None or comparison.base_value is None:
        return NO_NUMBER
    base, own = comparison.base_value, cells.number(comparison.candidate_value, _unit(comparison))
    return replace(own, text=f"{own.text} / {figure(base)}", extra_columns={"against": base})


def both(comparison: Comparison) -> list[Cell]:
    """Return two cells: the base's figure and the candidate's."""
    values = comparison.base_value, comparison.candidate_value
    return [cells.number(each, _unit(comparison)) for each in values]


def own_p50(result: Result | None) -> Cell:
    """Return a result's own median, or its state if it has none."""
    if result is None:
        return NO_NUMBER
    latency = result.latency_ms
    return cells.number(latency.p50, "ms") if latency else Cell(result.state, numeric=True)


def p50s(comparison: Comparison | None, base: Result | None, candidate: Result) -> list[Cell]:
    """Return the two paired latencies, or the results' own if no change was measured."""
    if comparison and comparison.change_pct is not None:
        return both(comparison)
    return [own_p50(base), own_p50(candidate)]


def legend(comparisons: Iterable[Comparison | None]) -> Iterator[str]:
    """Explain the paired figures, if any of the comparisons has a change."""
    measured = [each for each in comparisons if each and each.change_pct is not None]
    if any(each.base_value is not None for each in measured):
        yield (
            "Ratios and changes come from the paired times, taken moments apart so that the host's "
            "drift cancels. A result's own p50 is from all its timings, and can differ."
        )
    if any(each.base_value is None for each in measured):
        yield (
            "Ratios and changes come from paired times, which version 0.1.0 did not store. The "
            "results' own p50s need not give them."
        )
