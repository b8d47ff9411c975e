"""The two paired figures that a comparison's change came from, which are shown wherever it is.

A result's own p50 is from all its timings, so two of those need not give the change.
"""

from collections.abc import Iterable, Iterator

from onnxlab.schema.metrics import COMPARED_METRICS
from onnxlab.schema.results import Comparison, Result
from onnxlab.schema.values import Valued
from onnxlab.schema.wording import ABSENT, figure


def _unit(comparison: Comparison) -> str:
    return COMPARED_METRICS[comparison.metric].unit


def quotient(comparison: Comparison | None) -> str:
    """One cell, for a table whose rows share a base: the candidate's figure over the base's."""
    if comparison is None or comparison.base_value is None:
        return ABSENT
    base, own = comparison.base_value, comparison.candidate_value
    unit = _unit(comparison)
    return Valued(f"{figure(own)} / {figure(base)}", own, unit, more={"against": base})


def columns(comparison: Comparison) -> list[str]:
    """Two cells: the base's figure and the candidate's."""
    values = comparison.base_value, comparison.candidate_value
    return [figure(each, _unit(comparison)) for each in values]


def p50_text(result: Result | None) -> str:
    if result is None:
        return ABSENT
    return figure(result.latency_ms.p50, "ms") if result.latency_ms else result.state


def p50_columns(comparison: Comparison | None, base: Result | None, candidate: Result) -> list[str]:
    """The two cells before a change in latency. Where there is no change, the results' own p50s."""
    if comparison and comparison.change_pct is not None:
        return columns(comparison)
    return [p50_text(base), p50_text(candidate)]


def legend(comparisons: Iterable[Comparison | None]) -> Iterator[str]:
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
