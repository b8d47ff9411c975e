"""The hosts that meet a latency target, ranked by the grid's metric."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnxlab.report import cells
from onnxlab.report.cells import NO_NUMBER, href
from onnxlab.report.lab.latest_ranks import Best, Rated, are_tied, best_of, rate
from onnxlab.report.table import Cell, Table, Tone
from onnxlab.schema.hosts import HostInfo
from onnxlab.schema.latest_results import LatestResult
from onnxlab.schema.metrics import LAB_METRICS, Metric
from onnxlab.schema.results import THROTTLING
from onnxlab.schema.wording import ABSENT
from onnxlab_dashboards.panels import naming
from onnxlab_dashboards.panels.heat_map import (
    ByPool,
    Grid,
    configuration_of,
    disturbance_note,
    row_labels,
)


class _HostAtItsBest(NamedTuple):
    """A host with the best of its configurations that may be fast enough."""

    host: HostInfo
    best: Best
    """The best by the grid's metric, or by latency if the host lacks that metric."""
    meets: bool
    ranked: bool
    pool_cells: list[Cell]
    """The cells that do not depend on which host of the pool it is."""


def _meets(latest: LatestResult, target_ms: float) -> bool:
    high = latest.latency_ms.p50_high if latest.latency_ms else None
    return high is not None and high <= target_ms


def _may_meet(latest: LatestResult, target_ms: float) -> bool:
    low = latest.latency_ms.p50_low if latest.latency_ms else None
    return (latest.p50_ms if low is None else low) <= target_ms


def _pool_cells(best: Best, of_pool: Sequence[LatestResult], *, meets: bool) -> list[Cell]:
    one, latency = best.rated.latest, best.rated.latest.latency_ms
    assert latency
    throttles = any(THROTTLING.intersection(each.warnings) for each in of_pool)
    caveats = dict.fromkeys([*["throttled"] * throttles, *naming.caveats(one)])
    verdict = "met" if meets else "too close to call"
    if latency.p50_high is None:
        verdict = "unsure after one round: run it at normal effort"
    url, bounds = href("results", one.result), (latency.p50_low, latency.p50_high)
    return [
        Cell(configuration_of(best, of_pool)),
        Cell(", ".join([verdict, *caveats]), tone="plain" if meets and not caveats else "warning"),
        replace(cells.number(latency.p50, url=url), bounds=bounds, bounds_below=True),
        cells.number(latency.p99),
    ]


def _entries(grid: Grid, pools: ByPool, target_ms: float) -> Iterator[_HostAtItsBest]:
    for pool, found in pools.items():
        near = [each for each in found if each.counts and _may_meet(each, target_ms)]
        sure = [each for each in near if _meets(each, target_ms)]
        # Any price puts a pool's configurations in the same order.
        for metric in (grid.metric, LAB_METRICS["latency"]):
            if best := best_of(sure or near, metric, lambda _: 1):
                break
        if not best:
            continue
        shared = _pool_cells(best, found, meets=bool(sure))
        for host in (each for each in grid.hosts if each.pool == pool):
            rated = rate(best.rated.latest, grid.metric, host.hourly_price)
            own = best._replace(
                rated=rated or rate(best.rated.latest, LAB_METRICS["latency"]) or best.rated
            )
            yield _HostAtItsBest(
                host, own, bool(sure), bool(sure and rated and host.available), shared
            )


def _ranks(rated: Sequence[Rated]) -> Iterator[Cell]:
    """Rank figures that are sorted with the best first. Those tied with a rank's first share it."""
    ranks: list[int] = []
    for place, each in enumerate(rated, 1):
        ranks.append(ranks[-1] if ranks and are_tied(rated[ranks[-1] - 1], each) else place)
    counts = Counter(ranks)
    return (replace(cells.count(rank), note="tied" * (counts[rank] > 1)) for rank in ranks)


def _host(host: HostInfo, measured_on: str) -> Cell:
    notes: list[str] = ["" if host.available else host.state]
    notes.append("" if measured_on == host.name else f"measured on {measured_on}, which is alike")
    tone: Tone = "plain" if host.available else "warning"
    return Cell(
        host.name, url=href("hosts", host.id), note=" · ".join(filter(None, notes)), tone=tone
    )


def _rows(
    grid: Grid, pools: ByPool, target_ms: float, extra: Sequence[Metric]
) -> Iterator[list[Cell]]:
    """Yield one model's rows from the rank on. A row ends where it has nothing more to say."""

    def order(each: _HostAtItsBest) -> tuple[object, ...]:
        rated = each.best.rated
        badness = rated.badness if rated.metric == grid.metric else math.inf
        return not each.ranked, not each.meets, badness, rated.latest.p50_ms, each.host.name

    found, absent = sorted(_entries(grid, pools, target_ms), key=order), Cell(ABSENT)
    ranks = _ranks([each.best.rated for each in found if each.ranked])
    for each in found:
        one = each.best.rated.latest
        figures = (rate(one, metric, each.host.hourly_price) for metric in extra)
        numbers = (cells.number(rated.value if rated else None) for rated in figures)
        yield [next(ranks, NO_NUMBER), _host(each.host, one.host), *each.pool_cells, *numbers]
    listed = {each.host.id for each in found}
    unknown = [
        (host, disturbed)
        for host in grid.hosts
        if host.id not in listed
        and (disturbed := [each for each in pools.get(host.pool, ()) if each.disturbed])
    ]
    for host, disturbed in unknown:
        url, note = href("results", disturbed[0].result), disturbance_note(disturbed)
        verdict = Cell("not known: disturbed", url=url, note=note, tone="warning")
        yield [NO_NUMBER, _host(host, disturbed[0].host), absent, verdict]
    if not (found or unknown):
        timed = any(each.counts for some in pools.values() for each in some)
        why = "no host meets it" if timed else "no correct, undisturbed result on real hardware"
        yield [NO_NUMBER, absent, absent, Cell(why, tone="error")]


def ranking(grid: Grid, target_ms: float) -> Table:
    """Return the hosts that meet the target, or may meet it, for each row of the grid."""
    shown = [grid.metric.lab_key, "cost"]
    extra = [each for key, each in LAB_METRICS.items() if key in shown and key != "latency"]
    header = ["model", "inputs", "rank", "host", "setting", "target", "p50 ms", "p99 ms"]
    header += [f"{metric.lab_title.lower()} {metric.unit}".strip() for metric in extra]
    rows = []
    for entry, pools in grid.rows:
        heads = row_labels(entry, pools)
        rows += [[*heads, *row] for row in _rows(grid, pools, target_ms, extra)]
    rows = [row + [NO_NUMBER] * (len(header) - len(row)) for row in rows]
    return Table(header, rows, most_rows=100)
