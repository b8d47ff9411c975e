"""Throughput, cost and energy, each for an item, as every report, page and export gives them.

An item is one row of a batch, as the input plan counts them. Throughput is the items of one call
over its median latency, with calls made one after the other. Host copies are part of it exactly if
they are part of that latency. A figure is None if anything that it needs is unknown.
"""

import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple


def items_per_s(batch: float | None, medians_ms: Sequence[float]) -> float | None:
    """With real samples there is a median for each, and `batch` is their mean: a pass through
    them takes as long as all of them together, however quick the middle one is."""
    return 1000 * batch / statistics.fmean(medians_ms) if batch else None


def cost_per_million(hourly_price: float | None, items_per_s: float | None) -> float | None:
    """Of items, in the currency of the price."""
    return hourly_price / 3600 / items_per_s * 1e6 if hourly_price and items_per_s else None


def energy_per_item_mj(batch: int | None, call_mj: float | None) -> float | None:
    return call_mj / batch if batch and call_mj else None


class Price(NamedTuple):
    """What an hour on a host costs."""

    hourly: float
    host: str
    available: bool


def pool_price(prices: Iterable[Price]) -> Price | None:
    """The hosts of a pool are alike, so its price is that of the cheapest that takes jobs. Offline
    and drained hosts count only if no other has a price."""
    return min(prices, key=lambda each: (not each.available, each), default=None)
