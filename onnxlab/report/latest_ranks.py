"""Which of a model's standings is best by some metric, and which cannot be told from it."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from onnxlab.schema import throughput
from onnxlab.schema.latest_results import Standing
from onnxlab.schema.spec import Spec
from onnxlab.stats.verdicts import DRIFT_BETWEEN_RUNS

Metric = Literal["latency", "throughput", "memory", "energy", "cost"]
PER_ITEM: tuple[Metric, ...] = ("throughput", "energy", "cost")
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
        return 1 / self.value if self.metric == "throughput" else self.value


def rate(standing: Standing, metric: Metric, hourly_price: float | None = None) -> Rated | None:
    """None if it may not be ranked, or lacks the figure."""
    latency, batch = standing.latency_ms, standing.batch
    if not (latency and standing.counts):
        return None
    if metric in ("memory", "energy"):
        energy_mj = throughput.energy_per_item_mj(batch, standing.energy_mj)
        value = energy_mj if metric == "energy" else standing.peak_memory_mb
        return Rated(standing, metric, value) if value else None
    per_s = standing.items_per_s
    least, most = latency.interval_of_rate(per_s) if per_s else (None, None)
    value, low, high = {
        "latency": [latency.p50, latency.p50_low, latency.p50_high],
        "throughput": [per_s, least, most],
        "cost": [throughput.cost_per_million(hourly_price, each) for each in (per_s, most, least)],
    }[metric]
    return Rated(standing, metric, value, low, high) if value else None


def _share_a_job(one: Rated, other: Rated) -> bool:
    return (one.standing.run, one.standing.pool) == (other.standing.run, other.standing.pool)


def are_tied(one: Rated, other: Rated) -> bool:
    """By their run's verdict if it compared the two, by their intervals if one job measured both,
    and else by how far a host's speed moves between runs."""
    ours, theirs = one.standing, other.standing
    factor = max(one.value, other.value) / min(one.value, other.value)
    if ours.result == theirs.result:  # On two hosts of a pool, which can differ only in price.
        return factor == 1
    if one.metric in ("memory", "energy"):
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
