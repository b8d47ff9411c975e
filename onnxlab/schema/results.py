"""What a measurement gives: results, and comparisons between them."""

from abc import abstractmethod
from typing import Literal

from pydantic import Field

from onnxlab.providers.catalog import CPU
from onnxlab.schema.bisection import Bisection
from onnxlab.schema.config import Config, Copies, SessionChoices
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.input_plan import InputPlan
from onnxlab.schema.load import LoadResults
from onnxlab.schema.loops import Figure, Generation, LoopKind, RealTime, StageTime
from onnxlab.schema.memory import Memory
from onnxlab.schema.outputs import Drift, OutputCheck
from onnxlab.schema.profiles import Cause, Profile
from onnxlab.schema.quality import Faults, Quality
from onnxlab.schema.runtimes import RuntimeId, RuntimeInfo
from onnxlab.schema.spec import VariantKind
from onnxlab.schema.timings import CpuUsage, GpuUsage, RawTimings
from onnxlab.schema.tuning import Tuning
from onnxlab.schema.variants import Variant

METHOD_VERSION = 1
"""Raised whenever a change to the method makes new figures incomparable with old ones."""

DISTURBANCES = frozenset({"host_busy", "cpu_stolen", "swapping", "gpu_shared"})
"""The codes of the warnings that say that other work was in a measurement's way."""
THROTTLING = frozenset({"thermal_throttling", "gpu_throttled"})
"""The codes of those that say that the hardware held itself back, as it would in production."""

Verdict = Literal["slower", "faster", "same", "inconclusive", "no_baseline", "incomparable"]
"""`incomparable` comes only from version 0.1.0: models that no inputs suit now get their own."""
ReferenceSide = Literal["base", "pinned", "head"]
"""What a candidate is held against: the baseline or a comparison's first model; a pinned baseline;
the version that the candidate was built on, if that has not become a baseline."""
Side = Literal["candidate"] | ReferenceSide
ComparedMetric = Literal["latency_p50", "time_per_item", "load_time", "peak_memory", "file_size"]
LATENCY: ComparedMetric = "latency_p50"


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

    @property
    def p99_figure(self) -> Figure | None:
        return Figure(p50=self.p99, low=self.p99_low, high=self.p99_high) if self.p99 else None

    def interval_of_rate(self, per_s: float) -> tuple[float | None, float | None]:
        """The 95% interval of a throughput that comes from these times."""
        low, high = (ms and per_s * self.p50 / ms for ms in (self.p50_high, self.p50_low))
        return low, high


class Placement(Document):
    """How many of a session's nodes one provider runs.

    Beside another provider, the CPU's nodes that only compute shapes are not counted.
    """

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
    builds: int | None = None
    """How many independent builds of the engine the rounds went through, if there were several."""
    interleaved: bool
    """False if the cells did not fit in memory together, and alternated process by process."""


class Build(Document):
    """Compiling the model into an engine, which the timed probes then load from a cache."""

    ms: float
    """The time for loading and the first inference, with no engine in the cache."""
    reused: bool
    """Whether an earlier job built the engine, so that `ms` is from then."""
    with_earlier_timings: bool = False
    """Whether the provider already knew some kernels' speed from other builds, which saves time."""


class Figures(Document):
    """The figures that `METRICS` reads. A result and its summary on the Lab page both have them."""

    batch: int | None = None
    """How many items one call holds. Null if real samples differ in that, or it is not recorded."""
    loop: LoopKind | None = None
    """What one call is. Null if it is one run of the model's graph."""
    sound_ms: float | None = None
    """For a speech model: how much sound one call stands for."""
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
    quality: list[Quality] = Field(default_factory=list)
    """How good the outputs are, by the labels or against the base's outputs."""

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
    """Whether the timings are an emulator's or a simulated device's, and so say nothing about real
    hardware."""
    simulated: bool = False
    """Whether software stood in for the provider's device. `emulated` is then true as well."""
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
    memory: Memory | None = None
    """The parts of the peak, and the nodes at it. Null in runs of earlier versions."""
    placement: list[Placement] | None = None
    """Which providers run the session's nodes."""
    outputs: OutputCheck | None = None
    """Whether the outputs are right."""
    drift: Drift | None = None
    """For a variant: how far its outputs are from the original's."""
    faults: Faults | None = None
    """Where in the graph the outputs go wrong, if they are wrong or lose too much quality."""
    evidence: Evidence | None = None
    """How many rounds and timings stand behind the figures."""
    generation: Generation | None = None
    """The figures of one length of prompt, on the result of its decode steps. If no step was
    measured, they are on that of its prefill."""
    real_time: RealTime | None = None
    """For a speech model: its time against the length of its sound."""
    stages: list[StageTime] = Field(default_factory=list)
    """Where a call runs several models, the part of each."""
    over_stages_alone: Figure | None = None
    """For a pipeline: its time over the sum of its stages' times alone."""
    load: LoadResults | None = None
    """What the load tests found, if the spec asked for any."""
    fastest: bool = False
    """Whether it has the lowest p50 among the cells whose outputs are not wrong, and that share its
    job, its scenario, `copies`, `emulated` and `variant`. Only a benchmark ranks its cells, and
    never a simulated one."""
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
    def stand_in(self) -> str:
        """The word that marks it if its timings are not those of real hardware. Else empty."""
        return "simulated" if self.simulated else "emulated" * self.emulated

    @property
    def treatment(self) -> tuple[Copies, str, VariantKind | None]:
        """How the model was run, apart from its configuration. Unlike ones are ranked apart."""
        return self.copies, self.stand_in, self.variant


class Comparison(Document):
    """Two results that were measured interleaved. A positive change means that the candidate takes
    more time, memory or space, and `slower` then stands for any of them."""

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
    limited: bool = False
    """Whether the threshold comes from `max_increase_pct`, so that the verdict was waited for."""
    confidence: float
    """The confidence of the change's interval, from 0 to 1."""
    rounds: int
    """How many paired rounds stand behind the change. Where the rounds go through several builds of
    an engine, a latency's change rests on those, and this is their number."""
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
    """The base's paired figure, in ms or, for a size, MiB. The change is the ratio of the two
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
    quality: list[Quality] = Field(default_factory=list)
    """In a comparison of two versions: the candidate's quality against this reference."""
    quality_unknown: Notice | None = None
    """Why there is none, although it was asked for."""
    change_ms: float | None = None
    """The change in milliseconds, for a latency that is `slower` or `faster`."""
    causes: list[Cause] = Field(default_factory=list)
    """Why such a latency changed, the largest cause first."""
    unexplained_ms: float | None = None
    """What is left of the change after the causes that have a time."""
    notes: list[Notice] = Field(default_factory=list)
    """What the search for causes left out and why, or that both sides are the same bytes."""
    warnings: list[Notice] = Field(default_factory=list)
    """What disturbed the profiles that the causes were found from."""

    @property
    def of_same_bytes(self) -> bool:
        """Whether both sides are the same work, so that the change is 0 without being measured."""
        return any(note.code == "same_bytes" for note in self.notes)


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
    bisection: Bisection | None = None
    """What a bisection found."""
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
