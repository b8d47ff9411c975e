"""What load tests find. Intervals are 95%, from the spread between rounds."""

from typing import Literal

from pydantic import Field

from onnxlab.schema.document import Document, Notice
from onnxlab.schema.memory import MemoryGrowth


class Latencies(Document):
    """Latencies under load in milliseconds, with nothing filtered out. What the samples cannot
    support is null."""

    samples: int
    """How many requests were timed."""
    mean: float
    """The mean."""
    p50: float
    """The median."""
    p90: float | None
    """The 90th percentile."""
    p99: float | None
    """The 99th percentile."""
    p99_low: float | None
    """The lower end of the 99th percentile's 95% interval."""
    p99_high: float | None
    """The upper end of that interval."""


class Streamed(Document):
    """What several callers get who share one session, each waiting for its answer."""

    streams: int
    """The number of callers."""
    per_s: float
    """Inferences a second, of all streams together."""
    per_s_low: float | None
    """The lower end of that figure's 95% interval."""
    per_s_high: float | None
    """The upper end of that interval."""
    latency_ms: Latencies
    """The latency that one caller sees."""


class Offline(Document):
    """The throughput when all the work is there at the start."""

    streams: int
    """The number of concurrent callers that a short trial found best."""
    batch: int
    """How many items one call holds."""
    items_per_s: float
    """The throughput, in items a second."""
    items_per_s_low: float | None
    """The lower end of the throughput's 95% interval."""
    items_per_s_high: float | None
    """The upper end of that interval."""


class Arrivals(Document):
    """The latency when requests arrive at random, as a Poisson process."""

    rate: float
    """Requests a second."""
    concurrency: int
    """How many requests are served at once."""
    utilization: float
    """The share of their time for which the serving threads were busy."""
    latency_ms: Latencies | None
    """The latency from a request's scheduled arrival. Null if the session could not keep up, as it
    would then grow without end."""
    wait_ms: float | None
    """The mean time between a request's arrival and its start."""


class RateTrial(Document):
    """One rate that was tried in the search for the highest."""

    rate: float
    """Requests a second."""
    requests: int
    """How many requests were timed. A stretch in which the session could not keep up ends the
    trial, and is not counted."""
    late: int
    """How many of those took longer than the bound."""
    passed: bool
    """Whether the 99th percentile stayed within the bound."""


class HighestRate(Document):
    """The highest rate of Poisson arrivals at which the 99th percentile stays within a bound."""

    p99_ms: float
    """The bound."""
    concurrency: int
    """How many requests are served at once."""
    rate: float | None
    """The highest rate that passed twice, each time in a fresh process. Null if none did."""
    missed_rate: float | None
    """The lowest rate above it that did not pass."""
    capacity: float
    """Inferences a second with no pause, which no rate can exceed."""
    why: str = ""
    """Why no rate was found. Empty if one was."""
    trials: list[RateTrial]
    """The rates that were tried."""


class ChangingShapes(Document):
    """The latency of this result's shapes in a session that is also fed others."""

    others: list[str]
    """The names of the scenarios with the other shapes."""
    steady_ms: float
    """The median of a call that follows one with the same shapes."""
    changing_ms: float
    """The median of a call that follows one with other shapes."""
    change_pct: float
    """How much slower that is, in percent."""
    change_low_pct: float | None
    """The lower end of the change's 95% interval."""
    change_high_pct: float | None
    """The upper end of that interval."""
    first_ms: float | None
    """The latency when a session that is warm on other shapes first meets these."""


class Window(Document):
    """One stretch of a sustained run."""

    end_s: float
    """When it ended, in seconds from the run's start."""
    per_s: float
    """Inferences a second."""
    p50_ms: float
    """The median latency."""
    temperature_c: float | None = None
    """The temperature of the GPU if the model ran on one, and else of the CPU."""
    cpu_mhz: float | None = None
    """The CPU's clock speed."""
    resident_mb: float | None = None
    """The process's resident memory at its end, in MiB."""
    allocated_mb: float | None = None
    """What the process had then allocated with `malloc` and not freed, if the system tells that."""


class Sustained(Document):
    """A long run with no pause, which shows whether the hardware keeps its speed."""

    concurrency: int
    """How many requests are served at once."""
    windows: list[Window]
    """The run's stretches, in order."""
    verdict: Literal["steady", "slowed", "uneven"]
    """Whether the speed held."""
    start_per_s: float
    """The median of the inferences a second over the first tenth of the windows."""
    end_per_s: float
    """The same over the last third."""
    throttled_by: list[str]
    """The causes of throttling that the sensors reported. Empty if they reported none, or there are
    no sensors."""
    memory: MemoryGrowth | None = None
    """Whether the memory went on growing. Null in runs of earlier versions."""


class LoadResults(Document):
    """What the load tests of one cell found. A test that was not asked for is null or empty."""

    rounds: int
    """How many fresh processes stand behind the intervals."""
    streams: list[Streamed] = Field(default_factory=list)
    """One for each number of concurrent callers."""
    offline: Offline | None = None
    """The throughput when all the work is there at the start."""
    arrivals: list[Arrivals] = Field(default_factory=list)
    """One for each rate of Poisson arrivals."""
    highest_rate: HighestRate | None = None
    """The highest rate that keeps the bound on the 99th percentile."""
    changing_shapes: ChangingShapes | None = None
    """What it costs when shapes change from call to call."""
    sustained: Sustained | None = None
    """Whether the speed holds over a long run."""
    warnings: list[Notice] = Field(default_factory=list)
    """What a reader must know before trusting these figures."""
    errors: list[Notice] = Field(default_factory=list)
    """Why a scenario that was asked for has no figures."""
