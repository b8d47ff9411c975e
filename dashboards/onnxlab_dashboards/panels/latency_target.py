"""The hosts that meet a latency target, ranked by the grid's metric."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnxlab.report.latest_ranks import Best, Rated, are_tied, best_of, rate
from onnxlab.report.table import Tone
from onnxlab.schema.hosts import HostInfo
from onnxlab.schema.latest_results import Standing
from onnxlab.schema.metrics import LAB_METRICS, Metric
from onnxlab.schema.results import THROTTLING
from onnxlab.schema.wording import ABSENT, figure
from onnxlab_dashboards.panels import cells
from onnxlab_dashboards.panels.heat_map import (
    ByPool,
    Grid,
    disturbance_note,
    row_heads,
    setting_of,
)
from onnxlab_dashboards.view import Cell, Sheet, href


class _Entry(NamedTuple):
    """A host at its best, among the settings that are fast enough."""

    host: HostInfo
    best: Best
    """By latency, if the host lacks the grid's metric."""
    meets: bool
    ranked: bool
    alike: list[Cell]
    """The cells that do not depend on which host of the pool it is."""


def _meets(standing: Standing, target_ms: float) -> bool:
    high = standing.latency_ms.p50_high if standing.latency_ms else None
    return high is not None and high <= target_ms


def _may_meet(standing: Standing, target_ms: float) -> bool:
    low = standing.latency_ms.p50_low if standing.latency_ms else None
    return (standing.p50_ms if low is None else low) <= target_ms


def _alike_cells(best: Best, of_pool: Sequence[Standing], *, meets: bool) -> list[Cell]:
    one, latency = best.rated.standing, best.rated.standing.latency_ms
    assert latency
    throttles = any(THROTTLING.intersection(each.warnings) for each in of_pool)
    flags = dict.fromkeys([*["throttled"] * throttles, *cells.flags(one)])
    verdict = "met" if meets else "too close to call"
    if latency.p50_high is None:
        verdict = "unsure after one round: run it at normal effort"
    url, bounds = href("results", one.result), (latency.p50_low, latency.p50_high)
    return [
        Cell(setting_of(best, of_pool)),
        Cell(", ".join([verdict, *flags]), tone="plain" if meets and not flags else "warning"),
        Cell(figure(latency.p50), url=url, bounds=bounds),
        cells.number(latency.p99),
    ]


def _entries(grid: Grid, pools: ByPool, target_ms: float) -> Iterator[_Entry]:
    for pool, found in pools.items():
        near = [each for each in found if each.counts and _may_meet(each, target_ms)]
        sure = [each for each in near if _meets(each, target_ms)]
        # Any price puts a pool's settings in the same order.
        for metric in (grid.metric, LAB_METRICS["latency"]):
            if best := best_of(sure or near, metric, lambda _: 1):
                break
        if not best:
            continue
        alike = _alike_cells(best, found, meets=bool(sure))
        for host in (each for each in grid.hosts if each.pool == pool):
            rated = rate(best.rated.standing, grid.metric, host.hourly_price)
            own = best._replace(
                rated=rated or rate(best.rated.standing, LAB_METRICS["latency"]) or best.rated
            )
            yield _Entry(host, own, bool(sure), bool(sure and rated and host.available), alike)


def _ranks(rated: Sequence[Rated]) -> Iterator[Cell]:
    """For figures with the best first. Those that are tied with a rank's first share that rank."""
    ranks: list[int] = []
    for place, each in enumerate(rated, 1):
        ranks.append(ranks[-1] if ranks and are_tied(rated[ranks[-1] - 1], each) else place)
    counts = Counter(ranks)
    return (Cell(str(rank), rank, note="tied" * (counts[rank] > 1)) for rank in ranks)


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
    """From the rank on. A row stops where it has nothing more to say."""

    def order(each: _Entry) -> tuple[object, ...]:
        rated = each.best.rated
        badness = rated.badness if rated.metric == grid.metric else math.inf
        return not each.ranked, not each.meets, badness, rated.standing.p50_ms, each.host.name

    found, absent = sorted(_entries(grid, pools, target_ms), key=order), Cell(ABSENT)
    ranks = _ranks([each.best.rated for each in found if each.ranked])
    for each in found:
        one = each.best.rated.standing
        figures = (rate(one, metric, each.host.hourly_price) for metric in extra)
        numbers = (cells.number(rated.value if rated else None) for rated in figures)
        yield [next(ranks, absent), _host(each.host, one.host), *each.alike, *numbers]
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
        yield [absent, _host(host, disturbed[0].host), absent, verdict]
    if not (found or unknown):
        timed = any(each.counts for some in pools.values() for each in some)
        why = "no host meets it" if timed else "no correct, undisturbed result on real hardware"
        yield [absent, absent, absent, Cell(why, tone="error")]


def ranking(grid: Grid, target_ms: float) -> Sheet:
    shown = [grid.metric.lab_key, "cost"]
    extra = [each for key, each in LAB_METRICS.items() if key in shown and key != "latency"]
    header = ["model", "inputs", "rank", "host", "setting", "target", "p50 ms", "p99 ms"]
    header += [f"{metric.lab_title.lower()} {metric.unit}".strip() for metric in extra]
    rows = []
    for entry, pools in grid.rows:
        heads = row_heads(entry, pools)
        rows += [[*heads, *row] for row in _rows(grid, pools, target_ms, extra)]
    rows = [row + [Cell(ABSENT)] * (len(header) - len(row)) for row in rows]
    return Sheet(header, rows, frozenset({2, *range(6, len(header))}), most=100)
