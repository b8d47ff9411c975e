"""The table of metrics. Comparisons, gates, series, tuning, the Lab page and CSV all read it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, get_args

from onnxlab.schema import throughput
from onnxlab.schema.loops import LoopKind
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.results import ComparedMetric, Comparison, Figures
from onnxlab.schema.timings import RoundTimings


class Estimate(NamedTuple):
    """A figure with the ends of its interval, which are None if the samples support none."""

    value: float
    low: float | None
    high: float | None

    def times(self, factor: float) -> "Estimate":
        value, low, high = self
        return Estimate(value * factor, low and low * factor, high and high * factor)


@dataclass(frozen=True)
class Metric:
    """A figure by which results are compared, limited or ranked.

    Users know a metric by one name in comparisons, by another in budgets and by a third on the Lab
    page. A metric that lacks one of those names is not offered in that place.
    """

    label: str
    """What a sentence calls it."""
    unit: str
    read: Callable[[Figures], Estimate | None]
    """Gives a result's figure, or None if the result lacks it."""
    higher_is_better: bool = False
    timed: bool = True
    """Whether it follows from the latency, so that a verdict on the latency holds for it too."""
    per_item: bool = False
    """Whether results with different batch sizes can be ranked by it."""
    priced: bool = False
    """Whether it is the cost of the throughput that `read` gives. See `at_price`."""
    comparison_key: ComparedMetric | None = None
    column_prefix: str = ""
    """What the names of its comparison's columns in CSV begin with."""
    of_round: Callable[[RoundTimings], float] | None = None
    """Gives one round's figure. With it, every comparison of two models includes this metric."""
    of_model: Callable[[ModelRef], float] | None = None
    """Gives the figure of a metric that is not measured. It is exact, and the same in all cells."""
    result_fields: tuple[str, str] | None = None
    """The fields of `Figures` that are filled from `of_round`: the figure, and its interval."""
    worst_round_counts: bool = False
    """Whether the figure is that of the worst round, and not the median of the rounds."""
    with_gpu_memory: bool = False
    """Whether a tuning adds to the figure the memory that is held on a GPU."""
    traded_off: bool = False
    """Whether a tuning weighs it against the other such metrics, on its Pareto front."""
    least_threshold_pct: float = 0
    """Smaller changes count as none, even if the spec's threshold is lower."""
    least_change: float = 0
    """Changes of less than this, in the metric's unit, count as none whatever the threshold."""
    tracked: bool = False
    """Whether series hold it beside the latency, and a gate can limit its increase."""
    budget_key: str | None = None
    lab_key: str | None = None
    lab_title: str = ""
    lab_note: str = ""
    applies: Callable[[Figures], bool] = lambda of: True
    """Whether a result is of the kind that has this figure. A budget passes over any other."""

    def of_result(self, of: Figures, model: ModelRef) -> Estimate | None:
        """Return the figure of a result of that model, or None if it has none."""
        return Estimate(self.of_model(model), None, None) if self.of_model else self.read(of)

    def is_own_in(self, loop: LoopKind | None) -> bool:
        """Return whether a cell of that kind has its own figure, to be compared and tracked.

        A decode step's probes do not hold the prefill's memory, and load the same model.
        """
        return not (self.of_round and loop == "decode")

    def usual_threshold_pct(self, of_latency_pct: float) -> float:
        """Return the threshold that holds unless a spec gives this metric a limit."""
        return max(of_latency_pct, self.least_threshold_pct)

    def threshold_at(self, threshold_pct: float, base: float) -> float:
        """Return a threshold, raised to the least change from a figure of `base`."""
        return max(threshold_pct, float(f"{100 * self.least_change / base:.2g}"))

    def at_price(self, of: Figures, hourly_price: float | None) -> Estimate | None:
        """Return a result's figure on a host with that price, which only a cost depends on."""
        found = self.read(of)
        if not (found and self.priced):
            return found
        rates = found.value, found.high, found.low
        cost, low, high = (throughput.cost_per_million(hourly_price, each) for each in rates)
        return Estimate(cost, low, high) if cost else None


def _estimate(value: float | None, interval: tuple[float, float] | None = None) -> Estimate | None:
    return None if value is None else Estimate(value, *(interval or (None, None)))


def _p50(of: Figures) -> Estimate | None:
    latency = of.latency_ms
    return Estimate(latency.p50, latency.p50_low, latency.p50_high) if latency else None


def _p99(of: Figures) -> Estimate | None:
    latency = of.latency_ms
    if latency is None or latency.p99 is None:
        return None
    return Estimate(latency.p99, latency.p99_low, latency.p99_high)


def _throughput(of: Figures) -> Estimate | None:
    if not (of.latency_ms and of.items_per_s):
        return None
    return Estimate(of.items_per_s, *of.latency_ms.interval_of_rate(of.items_per_s))


def _time_per_item(of: Figures) -> Estimate | None:
    if (rate := _throughput(of)) is None:
        return None
    return Estimate(1000 / rate.value, rate.high and 1000 / rate.high, rate.low and 1000 / rate.low)


def _is_prefill(of: Figures) -> bool:
    return of.loop == "prefill"


def _is_decode(of: Figures) -> bool:
    return of.loop == "decode"


def _real_time_factor(of: Figures) -> Estimate | None:
    """With real samples the throughput counts them all, and the median only the middle one."""
    item = _time_per_item(of)
    return item.times(of.batch / of.sound_ms) if item and of.batch and of.sound_ms else None


METRICS = (
    Metric(
        "p50",
        "ms",
        _p50,
        comparison_key="latency_p50",
        traded_off=True,
        budget_key="p50_ms",
        lab_key="latency",
        lab_title="Median latency",
        lab_note="Intervals are 95%.",
    ),
    Metric("p99", "ms", _p99, budget_key="p99_ms"),
    Metric(
        "time per item",
        "ms",
        _time_per_item,
        per_item=True,
        comparison_key="time_per_item",
        column_prefix="per_item_",
        traded_off=True,
    ),
    Metric(
        "throughput",
        "items a second",
        _throughput,
        higher_is_better=True,
        per_item=True,
        lab_key="throughput",
        lab_title="Throughput",
        lab_note="An item is one row of a batch. Calls run one at a time, at the median latency.",
    ),
    Metric(
        "peak memory",
        "MiB",
        lambda of: _estimate(of.peak_memory_mb, of.memory_range_mb),
        timed=False,
        comparison_key="peak_memory",
        column_prefix="memory_",
        of_round=lambda each: each.peak_memory_bytes / 2**20,
        result_fields=("peak_memory_mb", "memory_range_mb"),
        worst_round_counts=True,
        with_gpu_memory=True,
        traded_off=True,
        least_threshold_pct=5,
        least_change=4,  # Two huge pages, by which a process's memory can move for no reason.
        tracked=True,
        budget_key="memory_mb",
        lab_key="memory",
        lab_title="Peak memory",
        lab_note="It includes Python and onnxruntime.",
    ),
    Metric(
        "load time",
        "ms",
        lambda of: _estimate(of.load_ms, of.load_interval_ms),
        timed=False,
        comparison_key="load_time",
        column_prefix="load_",
        of_round=lambda each: each.load_ns / 1e6,
        result_fields=("load_ms", "load_interval_ms"),
        least_threshold_pct=10,
        least_change=5,  # About one of the scheduler's slices.
        tracked=True,
        budget_key="load_ms",
    ),
    Metric(
        "file size",
        "MiB",
        lambda of: None,
        timed=False,
        comparison_key="file_size",
        column_prefix="size_",
        of_model=lambda model: model.size_bytes / 2**20,
        least_threshold_pct=5,
        least_change=16 / 1024,  # Names and metadata differ from one export to the next.
        tracked=True,
    ),
    Metric(
        "energy per item",
        "mJ",
        lambda of: _estimate(throughput.energy_per_item_mj(of.batch, of.energy_per_call_mj)),
        timed=False,
        per_item=True,
        lab_key="energy",
        lab_title="Energy for an item",
        lab_note="A GPU's meter covers its board and a CPU's its packages, idle draw included.",
    ),
    Metric(
        "cost",
        "",
        _throughput,
        per_item=True,
        priced=True,
        lab_key="cost",
        lab_title="Cost of a million items",
        lab_note="The price of the pool's cheapest host that takes jobs, over the throughput.",
    ),
    Metric(
        "time to first token",
        "ms",
        lambda of: _p50(of) if _is_prefill(of) else None,
        budget_key="ttft_ms",
        lab_key="ttft",
        lab_title="Time to first token",
        lab_note="From the prompt's ids to the first new id. Intervals are 95%.",
        applies=_is_prefill,
    ),
    Metric(
        "time per token",
        "ms",
        lambda of: _p50(of) if _is_decode(of) else None,
        budget_key="token_ms",
        applies=_is_decode,
    ),
    Metric(
        "decode rate",
        "tokens a second",
        lambda of: _throughput(of) if _is_decode(of) else None,
        higher_is_better=True,
        lab_key="tokens",
        lab_title="Tokens a second",
        lab_note="Greedy steps after the first token, over the whole batch.",
        applies=_is_decode,
    ),
    Metric(
        "real-time factor",
        "",
        _real_time_factor,
        budget_key="real_time_factor",
        lab_key="real_time",
        lab_title="Real-time factor",
        lab_note="The time of a call over the length of its sound. Under 1 is faster than that.",
        applies=lambda of: of.sound_ms is not None,
    ),
)
COMPARED_METRICS = {each.comparison_key: each for each in METRICS if each.comparison_key}
TRACKED_METRICS = {key: each for key, each in COMPARED_METRICS.items() if each.tracked}
BUDGET_METRICS = {each.budget_key: each for each in METRICS if each.budget_key}
LAB_METRICS = {each.lab_key: each for each in METRICS if each.lab_key}
"""By the Lab page's names, among which are those of a tuning's objectives."""


def comparison_order(comparison: Comparison) -> tuple[int, bool]:
    """Return the key that sorts a job's comparisons by metric, those against the base first."""
    return get_args(ComparedMetric).index(comparison.metric), comparison.against != "base"
