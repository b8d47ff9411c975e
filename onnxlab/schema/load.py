"""What load scenarios find. Intervals are 95%, from the spread between rounds."""

from typing import Literal

from pydantic import Field

from onnxlab.schema.document import Document, Notice


class Latencies(Document):
    """Milliseconds, with nothing filtered out. What the samples cannot support is null."""

    samples: int
    mean: float
    p50: float
    p90: float | None
    p99: float | None
    p99_low: float | None
    p99_high: float | None


class Streamed(Document):
    streams: int
    per_s: float
    """Inferences, of all streams together."""
    per_s_low: float | None
    per_s_high: float | None
    latency_ms: Latencies


class Offline(Document):
    streams: int
    """The number that a short trial found best."""
    batch: int
    items_per_s: float
    items_per_s_low: float | None
    items_per_s_high: float | None


class Arrivals(Document):
    rate: float
    concurrency: int
    utilization: float
    """The share of their time for which the serving threads were busy."""
    latency_ms: Latencies | None
    """From the scheduled arrival. Null if it could not keep up: they would grow without end."""
    wait_ms: float | None
    """The mean time between a request's arrival and its start."""


class RateTrial(Document):
    rate: float
    requests: int
    late: int
    """Neither counts a stretch in which it could not keep up, which ends the trial."""
    passed: bool


class HighestRate(Document):
    p99_ms: float
    concurrency: int
    rate: float | None
    """It passed twice, each time in a fresh process. Null if none did, and `why` then says more."""
    missed_rate: float | None
    """The lowest above it that did not."""
    capacity: float
    """Inferences a second with no pause, which no rate can exceed."""
    why: str = ""
    trials: list[RateTrial]


class ChangingShapes(Document):
    """This result's shapes, in a session that is also fed others."""

    others: list[str]
    """Their scenarios."""
    steady_ms: float
    """The median of a call that follows one with the same shapes."""
    changing_ms: float
    """And of one that follows other shapes."""
    change_pct: float
    change_low_pct: float | None
    change_high_pct: float | None
    first_ms: float | None
    """When a session that is warm on other shapes first meets these."""


class Window(Document):
    end_s: float
    per_s: float
    p50_ms: float
    temperature_c: float | None = None
    """Of the GPU if it ran on one, like the next of the CPU."""
    cpu_mhz: float | None = None


class Sustained(Document):
    concurrency: int
    windows: list[Window]
    verdict: Literal["steady", "slowed", "uneven"]
    start_per_s: float
    end_per_s: float
    """The medians of the first tenth of the windows, and of the last third."""
    throttled_by: list[str]
    """What the sensors reported. Empty if they reported nothing, or there are none."""


class LoadResults(Document):
    rounds: int
    streams: list[Streamed] = Field(default_factory=list)
    offline: Offline | None = None
    arrivals: list[Arrivals] = Field(default_factory=list)
    highest_rate: HighestRate | None = None
    changing_shapes: ChangingShapes | None = None
    sustained: Sustained | None = None
    warnings: list[Notice] = Field(default_factory=list)
    errors: list[Notice] = Field(default_factory=list)
    """Why a scenario that was asked for has no figures."""
