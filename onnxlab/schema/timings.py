"""The raw measurements of each round, from which a result's figures are computed."""

from typing import Literal

from pydantic import Field

from onnxlab.schema.document import Document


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


class Timing(Document):
    """Inferences that one probe ran back to back."""

    latencies_ns: list[int]
    """The time of each inference, in nanoseconds."""
    cpu_ns: int
    """Processor time per inference, in nanoseconds."""
    waited: float
    """The longest that one of its threads waited for a CPU, as a share of the whole. Version 0.1.0
    added up the threads' waits."""
    stages_ns: dict[str, int] | None = None
    """For a call of several stages: the mean time of each, in nanoseconds."""


class Block(Timing):
    """The inferences that one probe ran in one of its turns."""

    turn: int
    """The turn's number in its round."""
    kept: bool
    """Whether the block counts. A disturbed one is left out."""


class MemoryReadings(Document):
    """What a probe read of its own memory. The first four are the bytes that were resident, backed
    by no file, and not free."""

    before_bytes: int
    """Before it loaded the model."""
    loaded_bytes: int
    """Once it had."""
    fed_bytes: int
    """Once it had read the inputs."""
    ended_bytes: int
    """After its last inference."""
    freed_bytes: int
    """What loading had freed, and the process still kept unused at the end."""
    code_bytes: int
    """The resident pages of programs and libraries, at the end."""
    mapped_bytes: int
    """Those of other mapped files, such as external weights."""
    load_peak_bytes: int
    """The peak resident memory once the model was loaded."""
    peak_bytes: int
    """The same at the end."""


class RoundTimings(Document):
    """All that one probe process measured."""

    round: int
    """The round's number."""
    feeds: int = 1
    """How many real samples were fed. Every list of latencies goes through them in order, in whole
    passes."""
    build: int | None = None
    """Which of the engine's independent builds it loaded, if there are several."""
    load_ns: int
    """The time to create the session, in nanoseconds."""
    first_inference_ns: int
    """The time of the session's first inference, in nanoseconds."""
    base_memory_bytes: int
    """The process's memory before it loaded the model."""
    peak_memory_bytes: int = 0
    """The process's peak resident memory."""
    memory: MemoryReadings | None = None
    """What that peak is split by, on a system that tells it."""
    blocks: list[Block] = Field(default_factory=list)
    """The timings from which the median comes."""
    tail: Timing | None = None
    """A longer stretch of timings, for the tail percentiles."""
    alone_ns: dict[str, int] | None = None
    """For a pipeline: the time of each stage while the others are idle."""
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
