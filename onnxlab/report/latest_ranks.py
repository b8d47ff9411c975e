"""Which of a model's standings is best by some metric, and which cannot be told from it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnxlab.schema.latest_results import Standing
from onnxlab.schema.metrics import Metric
from onnxlab.schema.spec import Spec
from onnxlab.stats.verdicts import DRIFT_BETWEEN_RUNS

_LEAST_DIFFERENCE = 1 + Spec().threshold_pct / 100
_UNTIMED_MARGIN = 1.05
"""Memory and energy have no interval. Within this factor, two figures are tied."""


class Rated(NamedTuple):
    """A standing with its figure for one metric."""

    standing: Standing
    metric: Metric
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def badness(self) -> float:
        """Lower is better, for every metric."""
        return 1 / self.value if self.metric.higher_is_better else self.value


def rate(standing: Standing, metric: Metric, hourly_price: float | None = None) -> Rated | None:
    """None if it may not be ranked, or lacks the figure."""
    found = metric.at_price(standing, hourly_price) if standing.counts else None
    if not (found and found.value):
        return None
    return Rated(standing, metric, *found) if metric.timed else Rated(standing, metric, found.value)


def _share_a_job(one: Rated, other: Rated) -> bool:
    return (one.standing.run, one.standing.pool) == (other.standing.run, other.standing.pool)


def are_tied(one: Rated, other: Rated) -> bool:
    """By their run's verdict if it compared the two, by their intervals if one job measured both,
    and else by how far a host's speed moves between runs."""
    ours, theirs = one.standing, other.standing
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
    if factor < _LEAST_DIFFERENCE:
        return True
    if not (one.low and one.high and other.low and other.high):
        return False
    return one.low <= other.high and other.low <= one.high


class Best(NamedTuple):
    rated: Rated
    tied_with: list[Standing]


def best_of(
    standings: Iterable[Standing], metric: Metric, price_of: Callable[[str], float | None]
) -> Best | None:
    """Of a tuning's finalists that are tied for the lead, it is the one that the tuning
    recommends. `price_of` gives a pool's hourly price."""
    found = [rated for each in standings if (rated := rate(each, metric, price_of(each.pool)))]
    if not found:
        return None
    best = leader = min(found, key=lambda each: each.badness)
    for each in found:
        if each.standing.recommended and _share_a_job(each, leader) and are_tied(each, leader):
            best = each
    return Best(best, [e.standing for e in found if e is not best and are_tied(e, best)])
