"""Ranks a model's latest results by a metric, and finds those that are tied with the best."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnxlab.schema.latest_results import LatestResult
from onnxlab.schema.metrics import Metric
from onnxlab.schema.spec import Spec
from onnxlab.stats.verdicts import DRIFT_BETWEEN_RUNS

_MIN_DIFFERENCE = 1 + Spec().threshold_pct / 100
_UNTIMED_MARGIN = 1.05
"""Figures that are not times, such as memory and energy, are tied within this factor."""


class Rated(NamedTuple):
    """A latest result with its figure for one metric."""

    latest: LatestResult
    metric: Metric
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def badness(self) -> float:
        """The figure, turned so that lower is better for every metric."""
        return 1 / self.value if self.metric.higher_is_better else self.value


def rate(latest: LatestResult, metric: Metric, hourly_price: float | None = None) -> Rated | None:
    """Return a result with its figure, or None if it may not be ranked or lacks the figure."""
    found = metric.at_price(latest, hourly_price) if latest.counts else None
    if not (found and found.value):
        return None
    return Rated(latest, metric, *found) if metric.timed else Rated(latest, metric, found.value)


def _share_a_job(one: Rated, other: Rated) -> bool:
    return (one.latest.run, one.latest.pool) == (other.latest.run, other.latest.pool)


def are_tied(one: Rated, other: Rated) -> bool:
    """Return whether two results cannot be told apart.

    If a run compared the two, its verdict decides. If one job measured both, their intervals do.
    Otherwise they must differ by more than a host's speed drifts between runs.
    """
    ours, theirs = one.latest, other.latest
    factor = max(one.value, other.value) / min(one.value, other.value)
    if ours.result == theirs.result:  # On two hosts of a pool, which can differ only in price.
        return factor == 1
    if not one.metric.timed:
        return factor <= _UNTIMED_MARGIN
    if not _share_a_job(one, other):
        return factor < DRIFT_BETWEEN_RUNS
    for candidate, base in ((ours, theirs), (theirs, ours)):
        if candidate.compared_with == base.result:
            return candidate.tied
    if factor < _MIN_DIFFERENCE:
        return True
    if not (one.low and one.high and other.low and other.high):
        return False
    return one.low <= other.high and other.low <= one.high


class Best(NamedTuple):
    """The best result by some metric, with the others that are tied with it."""

    rated: Rated
    tied_with: list[LatestResult]


def best_of(
    results: Iterable[LatestResult], metric: Metric, price_of: Callable[[str], float | None]
) -> Best | None:
    """Return the best of some results.

    `price_of` gives a pool's hourly price. Among a tuning's finalists that are tied for the lead,
    the recommended one is the best.
    """
    found = [rated for each in results if (rated := rate(each, metric, price_of(each.pool)))]
    if not found:
        return None
    best = leader = min(found, key=lambda each: each.badness)
    for each in found:
        if each.latest.recommended and _share_a_job(each, leader) and are_tied(each, leader):
            best = each
    return Best(best, [e.latest for e in found if e is not best and are_tied(e, best)])
