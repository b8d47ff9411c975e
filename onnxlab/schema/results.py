"""What a measurement gives: results, their raw samples, and comparisons between them."""

import math
from abc import abstractmethod
from typing import Literal

from pydantic import Field

from onnxlab.providers.names import CPU
from onnxlab.schema.config import Config, Copies, Level, SessionChoices
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.input_plan import InputPlan
from onnxlab.schema.load import LoadResults
from onnxlab.schema.profiles import Cause, Profile
from onnxlab.schema.spec import VariantKind
from onnxlab.schema.tuning import Tuning
from onnxlab.schema.variants import Variant

METHOD_VERSION = 1
"""Raised whenever a change to the method makes new figures incomparable with old ones."""

DISTURBANCES = frozenset({"host_busy", "cpu_stolen", "swapping", "gpu_shared"})
"""The codes of the warnings that say that other work was in a measurement's way."""
THROTTLING = frozenset({"thermal_throttling", "gpu_throttled"})
"""Those that say that the hardware held itself back, as it would in production."""

Reference = Literal["cpu_unoptimized", "expected"]
OutputVerdict = Literal["match", "mismatch", "unstable", "inconclusive"]
Verdict = Literal["slower", "faster", "same", "inconclusive", "no_baseline", "incomparable"]
"""`incomparable` is found only in stored runs: models that no inputs suit now get their own."""
RivalSide = Literal["base", "pinned", "head"]
"""What a candidate is held against: the baseline or a comparison's first model; a pinned baseline;
the version that the candidate was built on, if that has not become a baseline."""
Side = Literal["candidate"] | RivalSide
ComparedMetric = Literal["latency_p50", "time_per_item", "load_time", "peak_memory"]


class RuntimeId(Document):
    name: str
    version: str
    """Of onnxruntime. Empty if the host lacks the runtime, or it does not start."""


class RuntimeInfo(RuntimeId):
    python: str
    numpy: str
    listed_providers: list[str]
    """Those that the build claims to have."""
    providers: list[str]
    """Those that have really run a Conv."""
    broken_providers: dict[str, str] = Field(default_factory=dict)
    """Those that could not, with the reason."""
    plugins: dict[str, str] = Field(default_factory=dict)
    """The providers that are plugins, each with its module."""
    custom_ops: list[str] = Field(default_factory=list)
    """The libraries that the host's operator registered."""
    emulated: bool = False
    error: str | None = None
    """Why it runs nothing at all."""


class Latency(Document):
    """Milliseconds per inference. A figure that the samples cannot support is null."""

    p50: float
    p50_low: float | None
    """With `p50_high`, a 95% interval from the spread between rounds."""
    p50_high: float | None
    p90: float | None
    p99: float | None
    p99_low: float | None = None
    """With `p99_high`, a 95% interval, likewise."""
    p99_high: float | None = None
    mean: float

    def interval_of_rate(self, per_s: float) -> tuple[float | None, float | None]:
        """The 95% interval of a throughput that comes from these times."""
        low, high = (ms and per_s * self.p50 / ms for ms in (self.p50_high, self.p50_low))
        return low, high


class Placement(Document):
    provider: str
    nodes: int
    share: float
    """Of all nodes, not of time."""


class Evidence(Document):
    """How much stands behind a result."""

    rounds: int
    blocks: int
    dropped_blocks: int
    tail_samples: int
    interleaved: bool
    """False if the cells did not fit in memory together, and alternated process by process."""


class GpuUsage(Document):
    """What NVML says of a cell under sustained load. What it does not report is null."""

    memory_mb: float | None = None
    """What the probe held, the CUDA context included."""
    power_w: float | None = None
    """Of the whole board, its idle draw included."""
    energy_mj: float | None = None
    """Millijoules per inference, likewise."""
    temperature_c: float | None = None
    """The highest."""
    throttled_by: list[str] = Field(default_factory=list)
    other_processes: int = 0


class CpuUsage(Document):
    """What the host's sensors say of a cell. What it does not expose is null."""

    power_w: float | None = None
    """Of all CPU packages under sustained load, their idle draw and any other work included."""
    energy_mj: float | None = None
    """Millijoules per inference, likewise."""
    temperature_c: float | None = None
    """The highest."""


class Build(Document):
    """Compiling the model into an engine, which the timed probes then load from a cache."""

    ms: float
    """Loading and the first pass, with the cache empty."""
    reused: bool
    """An earlier job built the engine, and `ms` is from then."""


class OutputDetail(Document):
    name: str
    verdict: OutputVerdict
    reference: Reference = "cpu_unoptimized"
    export_at_fault: bool = False
    """It is wrong, and the unoptimized CPU run is already unlike the expected values."""
    error: float | None = None
    """The worst element's error, relative to its size plus the output's typical size. For 8-bit
    arithmetic, the root mean square of those errors or a tenth of the worst."""
    max_abs_error: float | None = None
    note: str = ""


class OutputCheck(Document):
    verdict: OutputVerdict
    reference: Reference = "cpu_unoptimized"
    """`expected` if that holds for any output."""
    precision: str | None = None
    """The coarsest arithmetic in the model on this provider, which sets the tolerance."""
    tolerance: float | None = None
    error: float | None = None
    """The largest among the stable outputs."""
    first_wrong_level: Level | None = None
    """The lowest at which this provider is wrong. Null if no level is at fault."""
    threads_at_fault: bool = False
    """The outputs are wrong, and those of the same setting on one thread are not."""
    note: str = ""
    details: list[OutputDetail] = Field(default_factory=list)


class Drift(Document):
    """How far two models' outputs are apart on the same inputs, for the furthest output. Outputs
    that only the candidate has, and those that are random in both models, are left out."""

    output: str
    error: float | None
    """Relative, as in the output check; for integers and text, the share of values that differ.
    Null if no number can say it, and then `note` does."""
    max_abs_error: float | None = None
    note: str = ""

    @property
    def size(self) -> float:
        """The error, or infinity if no number can say it."""
        return math.inf if self.error is None else self.error


class Figures(Document):
    """The figures that `METRICS` reads. A result and its summary on the Lab page both have them."""

    batch: int | None = None
    """How many items one call holds. Null if real samples differ in that, or it is not recorded."""
    latency_ms: Latency | None = None
    items_per_s: float | None = None
    """The throughput: `batch` over the median latency, with calls made one after the other."""
    load_ms: float | None = None
    load_interval_ms: tuple[float, float] | None = None
    cpu_ms: float | None = None
    """Processor time per inference over all threads, spinning included."""
    peak_memory_mb: float | None = None
    """The probe's peak resident memory, in MiB."""
    memory_range_mb: tuple[float, float] | None = None
    """The smallest and the largest peak among the rounds."""

    @property
    @abstractmethod
    def energy_per_call_mj(self) -> float | None:
        """What the meter of the provider's hardware counted, if there is one."""


class Result(Figures, SessionChoices):
    """One cell. The figures are null unless `state` is `ok`."""

    id: str
    state: Literal["ok", "failed", "unavailable"]
    job: str | None = None
    """The job of its run that measured it."""
    side: Side | None = None
    """Null in a benchmark."""
    model: str
    variant: VariantKind | None = None
    """Set if `model` is not the run's own, but was built from it."""
    host: str
    runtime: RuntimeId
    device: str | None = None
    """What the provider ran on, where there is a choice."""
    emulated: bool = False
    """The timings are an emulator's, and say nothing about real hardware."""
    scenario: str
    """Names the entry of the input plan that was fed."""
    shapes: dict[str, list[int]]
    """With real samples, the first one's."""
    shapes_vary: bool = False
    real_samples: str | None = None
    """The id of those that were fed. Null if every input was synthetic."""
    sample_p50_ms: list[float] | None = None
    """The median of each real sample, if there are several."""
    throughput_per_s: float | None = None
    """Calls a second, whatever their batch: the inverse of the mean latency."""
    first_inference_ms: float | None = None
    build: Build | None = None
    gpu: GpuUsage | None = None
    cpu: CpuUsage | None = None
    base_memory_mb: float | None = None
    """How much of the peak is Python and onnxruntime with no model."""
    placement: list[Placement] | None = None
    outputs: OutputCheck | None = None
    drift: Drift | None = None
    """Of a variant: how far its outputs are from the original's."""
    evidence: Evidence | None = None
    load: LoadResults | None = None
    fastest: bool = False
    """The lowest p50 among the cells whose outputs are not wrong, and that share its job, its
    scenario, `copies`, `emulated` and `variant`. Only a benchmark ranks its cells."""
    warnings: list[Notice] = Field(default_factory=list)
    advice: list[Notice] = Field(default_factory=list)
    profile: Profile | None = None
    """With its longer lists cut short. `GET /results/{id}/profile` has all of it."""
    error: Notice | None = None

    @property
    def config(self) -> Config:
        return self.config_on(self.runtime.name)

    @property
    def cell(self) -> str:
        """The name of its cell, which is the same from run to run."""
        return self.config.cell_name(self.scenario) + (f"/{self.variant}" if self.variant else "")

    @property
    def energy_per_call_mj(self) -> float | None:
        meter = self.cpu if self.provider == CPU else self.gpu
        return meter.energy_mj if meter else None

    @property
    def wrong(self) -> bool:
        return self.outputs is not None and self.outputs.verdict == "mismatch"

    @property
    def disturbed(self) -> bool:
        return any(warning.code in DISTURBANCES for warning in self.warnings)

    @property
    def treatment(self) -> tuple[Copies, bool, VariantKind | None]:
        """Results that differ in this are never ranked together."""
        return self.copies, self.emulated, self.variant


class Comparison(Document):
    """Two results that were measured interleaved. A positive change means that the candidate takes
    more time or memory, and `slower` then stands for either."""

    base: str | None
    """The result that the candidate was paired with. Null for `no_baseline`."""
    candidate: str
    against: RivalSide | None = None
    """Null among one model's cells, in a benchmark or a tuning."""
    metric: ComparedMetric = "latency_p50"
    threshold_pct: float
    confidence: float
    rounds: int
    verdict: Verdict
    change_pct: float | None
    """Null for `no_baseline` and `incomparable`."""
    change_low_pct: float | None
    change_high_pct: float | None
    base_value: float | None = None
    candidate_value: float | None = None
    """The paired figures whose ratio is the change, in ms or, for memory, MiB. They can differ from
    the results' own. Null if there is no change, and in runs stored by 0.1.0."""
    detectable_pct: float | None = None
    """For `inconclusive`: a change of this size would have been seen nine times in ten."""
    inputs_differ: str | None = None
    """Null if both models got the same inputs. Where none suited both, each was timed on its own,
    and this says how they differ, such as `x: 1x3x112x112 -> 1x3x224x224`."""
    drift: Drift | None = None
    change_ms: float | None = None
    """For a latency that is `slower` or `faster`, like the three below."""
    causes: list[Cause] = Field(default_factory=list)
    """The largest first."""
    unexplained_ms: float | None = None
    """What is left of the change after the causes that have a time."""
    notes: list[Notice] = Field(default_factory=list)
    warnings: list[Notice] = Field(default_factory=list)
    """What disturbed the profiles that the causes were found from."""


class Timing(Document):
    """Inferences that one probe ran back to back."""

    latencies_ns: list[int]
    cpu_ns: int
    """Processor time per inference."""
    waited: float
    """The time that its threads waited for a CPU, as a share of the whole."""


class Block(Timing):
    """One turn of one probe."""

    turn: int
    kept: bool


class RoundSamples(Document):
    """All that one probe process measured."""

    round: int
    feeds: int = 1
    """Every list of latencies goes through this many real samples in order, in whole passes."""
    load_ns: int
    first_inference_ns: int
    base_memory_bytes: int
    peak_memory_bytes: int = 0
    blocks: list[Block] = Field(default_factory=list)
    tail: Timing | None = None
    gpu: GpuUsage | None = None
    cpu: CpuUsage | None = None


class Samples(Document):
    """Everything from which a result's figures are computed."""

    format: Literal[1] = 1
    rounds: list[RoundSamples]


class Environment(Document):
    onnxlab: str
    method_version: int
    host: HostProfile
    runtimes: list[RuntimeInfo]


class Measurement(Document):
    """All that one attempt at a job found."""

    environment: Environment
    inputs: InputPlan
    results: list[Result]
    comparisons: list[Comparison]
    differences: dict[RivalSide, list[str]] = Field(default_factory=dict)
    """How each rival's inputs and outputs differ from the candidate's."""
    variants: list[Variant] = Field(default_factory=list)
    tuning: Tuning | None = None
    samples: dict[str, Samples]
    profiles: dict[str, Profile] = Field(default_factory=dict)
    """Both by result id."""


class Progress(Document):
    stage: str
    fraction: float = Field(default=0, ge=0, le=1)
    eta_s: float | None = None
