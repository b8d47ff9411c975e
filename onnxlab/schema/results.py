"""What a measurement gives: results, their raw samples, and comparisons between them."""

import math
from abc import abstractmethod
from typing import Literal

from pydantic import Field

from onnxlab.providers.catalog import CPU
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
"""The codes of those that say that the hardware held itself back, as it would in production."""

Reference = Literal["cpu_unoptimized", "expected"]
OutputVerdict = Literal["match", "mismatch", "unstable", "inconclusive"]
Verdict = Literal["slower", "faster", "same", "inconclusive", "no_baseline", "incomparable"]
"""`incomparable` is found only in stored runs: models that no inputs suit now get their own."""
ReferenceSide = Literal["base", "pinned", "head"]
"""What a candidate is held against: the baseline or a comparison's first model; a pinned baseline;
the version that the candidate was built on, if that has not become a baseline."""
Side = Literal["candidate"] | ReferenceSide
ComparedMetric = Literal["latency_p50", "time_per_item", "load_time", "peak_memory"]


class RuntimeId(Document):
    """A runtime: a Python interpreter that holds one build of onnxruntime."""

    name: str
    """The name that the host's operator gave it."""
    version: str
    """The version of onnxruntime. Empty if the host lacks the runtime, or it does not start."""


class RuntimeInfo(RuntimeId):
    """A runtime, and what it can run."""

    python: str
    """The version of Python."""
    numpy: str
    """The version of numpy."""
    listed_providers: list[str]
    """The providers that the build claims to have."""
    providers: list[str]
    """The providers that have really run a Conv."""
    broken_providers: dict[str, str] = Field(default_factory=dict)
    """The providers that could not, each with the reason."""
    plugins: dict[str, str] = Field(default_factory=dict)
    """The providers that are plugins, each with its module."""
    custom_ops: list[str] = Field(default_factory=list)
    """The libraries of custom operators that the host's operator registered."""
    emulated: bool = False
    """Whether the interpreter runs under an emulator."""
    error: str | None = None
    """Why the runtime runs nothing at all. Null if it works."""


class Latency(Document):
    """Milliseconds per inference. A figure that the samples cannot support is null."""

    p50: float
    """The median."""
    p50_low: float | None
    """The lower end of the median's 95% interval, which comes from the spread between rounds."""
    p50_high: float | None
    """The upper end of that interval."""
    p90: float | None
    """The 90th percentile."""
    p99: float | None
    """The 99th percentile."""
    p99_low: float | None = None
    """The lower end of the 99th percentile's 95% interval."""
    p99_high: float | None = None
    """The upper end of that interval."""
    mean: float
    """The mean."""

    def interval_of_rate(self, per_s: float) -> tuple[float | None, float | None]:
        """The 95% interval of a throughput that comes from these times."""
        low, high = (ms and per_s * self.p50 / ms for ms in (self.p50_high, self.p50_low))
        return low, high


class Placement(Document):
    """How many of a session's nodes one provider runs."""

    provider: str
    """The execution provider."""
    nodes: int
    """The number of nodes."""
    share: float
    """Their share of all nodes, from 0 to 1. It is no share of the time."""


class Evidence(Document):
    """How much stands behind a result."""

    rounds: int
    """The number of rounds, each of which is a fresh process."""
    blocks: int
    """The number of blocks of timings in all rounds together."""
    dropped_blocks: int
    """How many of those blocks were left out as disturbed."""
    tail_samples: int
    """How many inferences were timed in the phase that measures the tail percentiles."""
    interleaved: bool
    """False if the cells did not fit in memory together, and alternated process by process."""


class GpuUsage(Document):
    """What NVML says of a cell under sustained load. What it does not report is null."""

    memory_mb: float | None = None
    """The GPU memory that the measuring process held in MiB, the CUDA context included."""
    power_w: float | None = None
    """The power of the whole board in watts, its idle draw included."""
    energy_mj: float | None = None
    """Millijoules per inference, measured in the same way."""
    temperature_c: float | None = None
    """The highest temperature."""
    throttled_by: list[str] = Field(default_factory=list)
    """The reasons for which the GPU held itself back."""
    other_processes: int = 0
    """How many other processes used the GPU."""


class CpuUsage(Document):
    """What the host's sensors say of a cell. What it does not expose is null."""

    power_w: float | None = None
    """The power of all CPU packages under sustained load in watts, their idle draw and any other
    work included."""
    energy_mj: float | None = None
    """Millijoules per inference, measured in the same way."""
    temperature_c: float | None = None
    """The highest temperature."""


class Build(Document):
    """Compiling the model into an engine, which the timed probes then load from a cache."""

    ms: float
    """The time for loading and the first inference, with the cache empty."""
    reused: bool
    """Whether an earlier job built the engine, so that `ms` is from then."""


class OutputDetail(Document):
    """The check of one output."""

    name: str
    """The output's name."""
    verdict: OutputVerdict
    """Whether the output agrees with the reference. `unstable` means that it varies from run to
    run."""
    reference: Reference = "cpu_unoptimized"
    """What it was compared with: an unoptimized run on the CPU, or the expected values that the
    user gave."""
    export_at_fault: bool = False
    """Whether the output is wrong, and the unoptimized CPU run already differs from the expected
    values."""
    error: float | None = None
    """The worst element's error, relative to its size plus the output's typical size. For 8-bit
    arithmetic, the root mean square of those errors or a tenth of the worst."""
    max_abs_error: float | None = None
    """The largest absolute difference of one element."""
    note: str = ""
    """More about the verdict, for people to read."""


class OutputCheck(Document):
    """Whether a cell's outputs are right."""

    verdict: OutputVerdict
    """The worst verdict among the outputs."""
    reference: Reference = "cpu_unoptimized"
    """`expected` if any output was compared with expected values, and else `cpu_unoptimized`."""
    precision: str | None = None
    """The coarsest arithmetic in the model on this provider, which sets the tolerance."""
    tolerance: float | None = None
    """The largest `error` that counts as a match."""
    error: float | None = None
    """The largest error among the stable outputs."""
    first_wrong_level: Level | None = None
    """The lowest optimization level at which this provider is wrong. Null if no level is at
    fault."""
    threads_at_fault: bool = False
    """Whether the outputs are wrong, while those of the same configuration on one thread are
    not."""
    note: str = ""
    """More about the verdict, for people to read."""
    details: list[OutputDetail] = Field(default_factory=list)
    """The check of each output."""


class Drift(Document):
    """How far two models' outputs are apart on the same inputs, for the furthest output. Outputs
    that only the candidate has, and those that are random in both models, are left out."""

    output: str
    """The name of the output that is furthest apart."""
    error: float | None
    """Relative, as in the output check; for integers and text, the share of values that differ.
    Null if no number can say it, and then `note` does."""
    max_abs_error: float | None = None
    """The largest absolute difference of one element."""
    note: str = ""
    """The difference in words, where no number can say it."""

    @property
    def size(self) -> float:
        """The error, or infinity if no number can say it."""
        return math.inf if self.error is None else self.error


class Figures(Document):
    """The figures that `METRICS` reads. A result and its summary on the Lab page both have them."""

    batch: int | None = None
    """How many items one call holds. Null if real samples differ in that, or it is not recorded."""
    latency_ms: Latency | None = None
    """The latency of one call."""
    items_per_s: float | None = None
    """The throughput: `batch` over the median latency, with calls made one after the other."""
    load_ms: float | None = None
    """The median time to create the session."""
    load_interval_ms: tuple[float, float] | None = None
    """The 95% interval of that time."""
    cpu_ms: float | None = None
    """Processor time per inference over all threads, spinning included."""
    peak_memory_mb: float | None = None
    """The peak resident memory of the measuring process, in MiB."""
    memory_range_mb: tuple[float, float] | None = None
    """The smallest and the largest peak among the rounds."""

    @property
    @abstractmethod
    def energy_per_call_mj(self) -> float | None:
        """What the meter of the provider's hardware counted, if there is one."""


class Result(Figures, SessionChoices):
    """What was measured for one cell: one configuration on one set of inputs. The figures are null
    unless `state` is `ok`."""

    id: str
    """The result's id."""
    state: Literal["ok", "failed", "unavailable"]
    """`unavailable` means that the host cannot run this configuration, and `failed` that the model
    did not run in it."""
    job: str | None = None
    """The id of the job that measured it."""
    side: Side | None = None
    """In a comparison, whether this is the candidate or which reference version it is. Null in a
    benchmark."""
    model: str
    """The id of the model that was measured."""
    variant: VariantKind | None = None
    """Which form of the run's model was measured. Null for the run's own model."""
    host: str
    """The name of the host that measured it."""
    runtime: RuntimeId
    """The runtime that ran the model."""
    device: str | None = None
    """What the provider ran on, where there is a choice."""
    emulated: bool = False
    """Whether the timings are an emulator's, and so say nothing about real hardware."""
    scenario: str
    """The name of the input plan's scenario that was fed."""
    shapes: dict[str, list[int]]
    """The shape of each input. With real samples, those of the first one."""
    shapes_vary: bool = False
    """Whether the real samples differ in their shapes."""
    real_samples: str | None = None
    """The id of the input samples that were fed. Null if every input was made up."""
    sample_p50_ms: list[float] | None = None
    """The median of each real sample, if there are several."""
    throughput_per_s: float | None = None
    """Calls a second, whatever their batch: the inverse of the mean latency."""
    first_inference_ms: float | None = None
    """The median time of a new session's first inference."""
    build: Build | None = None
    """The time to compile the model, on providers that compile it."""
    gpu: GpuUsage | None = None
    """What the cell used of its GPU."""
    cpu: CpuUsage | None = None
    """What the cell used of the CPU's energy, where the host has sensors."""
    base_memory_mb: float | None = None
    """How much of the peak is Python and onnxruntime with no model."""
    placement: list[Placement] | None = None
    """Which providers run the session's nodes."""
    outputs: OutputCheck | None = None
    """Whether the outputs are right."""
    drift: Drift | None = None
    """For a variant: how far its outputs are from the original's."""
    evidence: Evidence | None = None
    """How many rounds and timings stand behind the figures."""
    load: LoadResults | None = None
    """What the load tests found, if the spec asked for any."""
    fastest: bool = False
    """Whether it has the lowest p50 among the cells whose outputs are not wrong, and that share its
    job, its scenario, `copies`, `emulated` and `variant`. Only a benchmark ranks its cells."""
    warnings: list[Notice] = Field(default_factory=list)
    """What a reader must know before trusting the figures."""
    advice: list[Notice] = Field(default_factory=list)
    """What was measured to make the model faster."""
    profile: Profile | None = None
    """Where the time goes, with the longer lists cut short. `GET /results/{id}/profile` has all of
    it."""
    error: Notice | None = None
    """Why the cell has no figures."""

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
        """How the model was run, apart from its configuration. Unlike ones are ranked apart."""
        return self.copies, self.emulated, self.variant


class Comparison(Document):
    """Two results that were measured interleaved. A positive change means that the candidate takes
    more time or memory, and `slower` then stands for either."""

    base: str | None
    """The id of the result that the candidate was paired with. Null for `no_baseline`."""
    candidate: str
    """The id of the candidate's result."""
    against: ReferenceSide | None = None
    """Which reference version the base is. Null among one model's cells, in a benchmark or a
    tuning."""
    metric: ComparedMetric = "latency_p50"
    """What is compared."""
    threshold_pct: float
    """Changes smaller than this many percent count as none."""
    confidence: float
    """The confidence of the change's interval, from 0 to 1."""
    rounds: int
    """How many paired rounds stand behind the change."""
    verdict: Verdict
    """What the interval allows one to say, given the threshold."""
    change_pct: float | None
    """The change from the base to the candidate, in percent. Null if there was nothing to
    compare."""
    change_low_pct: float | None
    """The lower end of the change's interval. Null after only one round."""
    change_high_pct: float | None
    """The upper end of that interval."""
    base_value: float | None = None
    """The base's paired figure, in ms or, for memory, MiB. The change is the ratio of the two
    paired figures, which can differ from the results' own. Null if there is no change, and in runs
    stored by 0.1.0."""
    candidate_value: float | None = None
    """The candidate's paired figure, likewise."""
    detectable_pct: float | None = None
    """For `inconclusive`: a change of this size would have been seen nine times in ten."""
    inputs_differ: str | None = None
    """Null if both models got the same inputs. Where none suited both, each was timed on its own,
    and this says how they differ, such as `x: 1x3x112x112 -> 1x3x224x224`."""
    drift: Drift | None = None
    """How far the two models' outputs are apart."""
    change_ms: float | None = None
    """The change in milliseconds, for a latency that is `slower` or `faster`."""
    causes: list[Cause] = Field(default_factory=list)
    """Why such a latency changed, the largest cause first."""
    unexplained_ms: float | None = None
    """What is left of the change after the causes that have a time."""
    notes: list[Notice] = Field(default_factory=list)
    """What the search for causes left out, and why."""
    warnings: list[Notice] = Field(default_factory=list)
    """What disturbed the profiles that the causes were found from."""


class Timing(Document):
    """Inferences that one probe ran back to back."""

    latencies_ns: list[int]
    """The time of each inference, in nanoseconds."""
    cpu_ns: int
    """Processor time per inference, in nanoseconds."""
    waited: float
    """The time that its threads waited for a CPU, as a share of the whole."""


class Block(Timing):
    """The inferences that one probe ran in one of its turns."""

    turn: int
    """The turn's number in its round."""
    kept: bool
    """Whether the block counts. A disturbed one is left out."""


class RoundTimings(Document):
    """All that one probe process measured."""

    round: int
    """The round's number."""
    feeds: int = 1
    """How many real samples were fed. Every list of latencies goes through them in order, in whole
    passes."""
    load_ns: int
    """The time to create the session, in nanoseconds."""
    first_inference_ns: int
    """The time of the session's first inference, in nanoseconds."""
    base_memory_bytes: int
    """The process's memory before it loaded the model."""
    peak_memory_bytes: int = 0
    """The process's peak resident memory."""
    blocks: list[Block] = Field(default_factory=list)
    """The timings from which the median comes."""
    tail: Timing | None = None
    """A longer stretch of timings, for the tail percentiles."""
    gpu: GpuUsage | None = None
    """What the process used of its GPU."""
    cpu: CpuUsage | None = None
    """What the CPU's sensors said meanwhile."""


class RawTimings(Document):
    """The raw timings from which a result's figures are computed."""

    format: Literal[1] = 1
    """The version of this document's format."""
    rounds: list[RoundTimings]
    """One entry for each round."""


class Environment(Document):
    """The host and the software that measured a job."""

    onnxlab: str
    """The worker's version of onnxlab."""
    method_version: int
    """The version of the measuring method. Figures of different versions cannot be compared."""
    host: HostProfile
    """The host's hardware and system."""
    runtimes: list[RuntimeInfo]
    """The host's builds of onnxruntime."""


class Measurement(Document):
    """All that one attempt at a job found."""

    environment: Environment
    """The host and the software that measured."""
    inputs: InputPlan
    """The inputs that the model was fed, with the reasons for them."""
    results: list[Result]
    """One for each cell."""
    comparisons: list[Comparison]
    """The comparisons between those results."""
    differences: dict[ReferenceSide, list[str]] = Field(default_factory=dict)
    """How the inputs and outputs of each reference version differ from the candidate's."""
    variants: list[Variant] = Field(default_factory=list)
    """The other forms of the model that the job built, or could not build."""
    tuning: Tuning | None = None
    """What a tuning found."""
    samples: dict[str, RawTimings]
    """The raw timings, by the id of their result."""
    profiles: dict[str, Profile] = Field(default_factory=dict)
    """The full profiles, by the id of their result."""


class Progress(Document):
    """How far a job has got."""

    stage: str
    """What the job is doing, in words."""
    fraction: float = Field(default=0, ge=0, le=1)
    """How much of the job is done, from 0 to 1."""
    eta_s: float | None = None
    """About how many seconds are left. Null if that is not known."""
