"""Models by hardware, and the hosts that meet a latency target."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

from onnxlab.hosts import HostInfo, cost_per_million
from onnxlab.inputs.plan import shape_text
from onnxlab.report.alerts import hardware
from onnxlab.report.wording import ABSENT, counted, figure
from onnxlab.standings import THROTTLING, ModelEntry, Standing
from onnxlab.stats.verdicts import DRIFT_BETWEEN_RUNS
from onnxlab_dashboards.panels import cells
from onnxlab_dashboards.view import Cell, Legend, Sheet, href

Metric = Literal["latency", "throughput", "memory", "energy", "cost"]
METRICS: dict[Metric, tuple[str, str]] = {
    "latency": ("Median latency", "ms"),
    "throughput": ("Throughput", "a second"),
    "memory": ("Peak memory", "MiB"),
    "energy": ("Energy for an inference", "mJ"),
    "cost": ("Cost of a million inferences", ""),
}
_HEATS = (DRIFT_BETWEEN_RUNS, 2, 4, 8)
"""Hosts are measured apart, so the first shade is as wide as a host's drift between runs."""
LEGEND = Legend(
    {
        f"heat-{heat}": label
        for heat, label in enumerate(
            [f"within {_HEATS[0]:g}x of the row's best", *(f"over {n:g}x" for n in _HEATS)]
        )
    }
)
_EXPORTED = ("hardware", "host", "runtime", "version", "provider", "level", "threads", "precision")


def _value(standing: Standing, metric: Metric, hourly_price: float | None) -> float | None:
    per_s = standing.throughput_per_s
    return {
        "latency": standing.p50_ms,
        "throughput": per_s,
        "memory": standing.peak_memory_mb,
        "energy": standing.energy_mj,
        "cost": cost_per_million(hourly_price, per_s),
    }[metric]


@dataclass(frozen=True)
class Grid:
    models: Sequence[ModelEntry]
    standings: Sequence[Standing]
    hosts: Sequence[HostInfo]
    metric: Metric = "latency"

    @cached_property
    def rows(self) -> list[tuple[ModelEntry, dict[str, list[Standing]]]]:
        """One for each task, with its standings by pool."""
        tasks: dict[object, dict[str, list[Standing]]] = defaultdict(lambda: defaultdict(list))
        entries = {entry.id: entry for entry in self.models}

        def order(each: Standing) -> tuple[object, ...]:
            label = cells.model_label(entries[each.model]).lower()
            return label, each.batch or 0, [*each.shapes.values()], each.copies != "included"

        for each in sorted(self.standings, key=order):
            tasks[each.task][each.pool].append(each)
        return [(entries[_any(pools).model], dict(pools)) for pools in tasks.values()]

    @cached_property
    def pools(self) -> dict[str, str]:
        """With their labels. One whose hosts have all gone keeps its results."""
        labels = {each.pool: f"{each.host} (gone): {each.hardware}" for each in self.standings}
        return dict(sorted((labels | pool_labels(self.hosts)).items(), key=lambda pair: pair[1]))

    def price(self, pool: str) -> float | None:
        """The hosts of a pool are alike, so its price is that of the cheapest."""
        prices = (host.hourly_price for host in self.hosts if host.pool == pool)
        return min(filter(None, prices), default=None)

    def badness(self, value: float) -> float:
        return 1 / value if self.metric == "throughput" else value

    def best(self, found: Sequence[Standing]) -> tuple[Standing, float] | None:
        valued = [(s, _value(s, self.metric, self.price(s.pool))) for s in found if s.counts]
        known = [(standing, value) for standing, value in valued if value]
        return min(known, key=lambda pair: self.badness(pair[1]), default=None)


def _any(pools: Mapping[str, list[Standing]]) -> Standing:
    return max((each for found in pools.values() for each in found), key=lambda each: each.at)


def pool_labels(hosts: Sequence[HostInfo]) -> dict[str, str]:
    alike = defaultdict(list)
    for host in hosts:
        alike[host.pool].append(host)
    return {
        pool: f"{first.name}{f' +{len(others)}' if others else ''}: {hardware(first.profile)}, "
        + counted(first.profile.usable_cpus, "CPU")
        for pool, (first, *others) in alike.items()
    }


def _without_figure(grid: Grid, found: list[Standing]) -> Cell:
    latest = max(found, key=lambda each: (each.counts, bool(each.latency_ms), each.at))
    url = href("results", latest.result)
    if latest.counts and grid.metric == "cost":
        return Cell("no price", url="/hosts", note="An admin sets it for a host.", tone="quiet")
    if latest.counts:
        return Cell("no meter", url=url, note="The host exposes none.", tone="quiet")
    if latest.emulated and latest.latency_ms:
        return Cell("emulated", url=url, note="Its times say nothing.", tone="quiet")
    return Cell("wrong outputs" if latest.latency_ms else "failed", url=url, tone="error")


def _figure(grid: Grid, standing: Standing, value: float, peers: list[float]) -> Cell:
    assert standing.latency_ms
    ratio = grid.badness(value) / min(map(grid.badness, peers))
    text = f"{figure(value)} {METRICS[grid.metric][1]}".strip()
    notes = [f"{ratio:.1f}x" if ratio > _HEATS[0] else "", cells.setting(standing)]
    if grid.metric == "latency":
        notes.insert(1, cells.interval(standing.latency_ms))
    notes += [standing.energy_of if grid.metric == "energy" else ""]
    notes += ["host memory only" if grid.metric == "memory" and standing.provider != "cpu" else ""]
    flags = cells.flags(standing)
    return Cell(
        text + " △" * bool(flags),
        value,
        href("results", standing.result),
        " · ".join(filter(None, [*notes, *flags])),
        heat=bisect_left(_HEATS, ratio) if peers[1:] else None,
    )


def _exported(grid: Grid) -> Iterator[list[object]]:
    yield [
        *("model", "id", "shapes", "copies", "pool", *_EXPORTED),
        f"{grid.metric} {METRICS[grid.metric][1]}".strip(),
        *("p50_ms", "p50_low_ms", "p50_high_ms", "flags", "measured", "result"),
    ]
    for entry, pools in grid.rows:
        for one, value in filter(None, map(grid.best, pools.values())):
            assert one.latency_ms
            shapes = " ".join(f"{name}={shape_text(shape)}" for name, shape in one.shapes.items())
            yield [
                *(cells.model(entry).text, entry.id, shapes, one.copies, one.pool),
                *(getattr(one, key) for key in _EXPORTED),
                *(value, one.p50_ms, one.latency_ms.p50_low, one.latency_ms.p50_high),
                *("; ".join(cells.flags(one)), one.at.isoformat(), one.result),
            ]


def heat_map(grid: Grid, empty: str, *, may_run: bool, **asked: str | None) -> Sheet:
    """`asked` are the filters that a run for an empty cell should follow."""
    rows, present = [], {host.pool for host in grid.hosts}
    for entry, pools in grid.rows:
        best = {pool: found for pool, some in pools.items() if (found := grid.best(some))}
        like = _any(pools)
        row = [cells.model(entry), cells.inputs(like)]
        for pool in grid.pools:
            if pool in best:
                row.append(_figure(grid, *best[pool], [value for _, value in best.values()]))
            elif pool in pools:
                row.append(_without_figure(grid, pools[pool]))
            elif may_run and pool in present:
                url = href("new", model=entry.id, like=like.run, on=f"pool={pool}", **asked)
                row.append(Cell("Run it", url=url, tone="quiet"))
            else:
                row.append(Cell("not measured", tone="quiet"))
        rows.append(row)
    header = ["model", "inputs", *grid.pools.values()]
    return Sheet(
        header, rows, frozenset(range(2, len(header))), empty, export=partial(_exported, grid)
    )


def _meets(standing: Standing, target_ms: float) -> bool:
    high = standing.latency_ms.p50_high if standing.latency_ms else None
    return high is not None and high <= target_ms


def _contenders(
    grid: Grid, pools: Mapping[str, list[Standing]], target_ms: float
) -> Iterator[tuple[bool, float, HostInfo, Standing]]:
    """Each host at its best by the metric, among the settings that are fast enough."""
    for host in grid.hosts:
        near = [s for s in pools.get(host.pool, ()) if s.counts and s.p50_ms <= target_ms]
        sure = [each for each in near if _meets(each, target_ms)]
        valued = ((_value(each, grid.metric, host.hourly_price), each) for each in sure or near)
        ranked = [(grid.badness(value) if value else float("inf"), each) for value, each in valued]
        if ranked:
            badness, standing = min(ranked, key=lambda pair: (pair[0], pair[1].p50_ms))
            yield not sure, badness, host, standing


def _alike_cells(one: Standing, of_pool: Sequence[Standing], *, close: bool) -> list[Cell]:
    """Those that are the same for every host of its pool."""
    assert one.latency_ms
    throttles = any(THROTTLING.intersection(each.warnings) for each in of_pool)
    flags = dict.fromkeys([*["throttled"] * throttles, *cells.flags(one)])
    verdict = "too close to call" if close else "met"
    if one.latency_ms.p50_high is None:
        verdict = "unsure after one round: run it at normal effort"
    url, interval = href("results", one.result), cells.interval(one.latency_ms)
    return [
        Cell(cells.setting(one)),
        Cell(", ".join([verdict, *flags]), tone="warning" if close or flags else "plain"),
        Cell(figure(one.p50_ms), one.p50_ms, url, interval),
        cells.number(one.latency_ms.p99),
    ]


def ranking(grid: Grid, target_ms: float) -> Sheet:
    extra: list[Metric] = [*{grid.metric, "cost"} - {"latency"}]
    extra.sort()
    header = ["model", "inputs", "rank", "host", "setting", "target", "p50 ms", "p99 ms"]
    header += [f"{METRICS[metric][0].lower()} {METRICS[metric][1]}".strip() for metric in extra]
    rows, urls = [], {host.id: href("hosts", host.id) for host in grid.hosts}
    alike: dict[str, list[Cell]] = {}
    for entry, pools in grid.rows:
        lead = [cells.model(entry), cells.inputs(_any(pools))]
        found = sorted(_contenders(grid, pools, target_ms), key=lambda c: (*c[:2], c[3].p50_ms))
        places = [each[:2] for each in found]
        for close, badness, host, one in found:
            if one.result not in alike:
                alike[one.result] = _alike_cells(one, pools[host.pool], close=close)
            rank = 1 + bisect_left(places, (close, badness))
            measured = "" if one.host == host.name else f"measured on {one.host}, which is alike"
            row = [
                Cell(ABSENT) if close or badness == float("inf") else Cell(str(rank), rank),
                Cell(host.name, url=urls[host.id], note=measured),
                *alike[one.result],
                *(cells.number(_value(one, metric, host.hourly_price)) for metric in extra),
            ]
            rows.append([*lead, *row])
        if not found:
            timed = any(each.counts for some in pools.values() for each in some)
            why = "no host meets it" if timed else "no correct result on real hardware"
            missed = [*[Cell(ABSENT)] * 3, Cell(why, tone="error")]
            rows.append([*lead, *missed, *[Cell(ABSENT)] * (len(header) - 6)])
    return Sheet(header, rows, frozenset({2, *range(6, len(header))}), most=100)
