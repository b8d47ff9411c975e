"""What a lab knows of a model on some hardware, and two such findings side by side."""

from datetime import datetime

from pydantic import Field

from onnxlab.document import Document, Notice
from onnxlab.model.manifest import ModelRef
from onnxlab.names import Version
from onnxlab.results import Comparison, Latency, OutputVerdict
from onnxlab.series import Configuration
from onnxlab.spec import Copies

THROTTLING = frozenset({"thermal_throttling", "gpu_throttled"})
DISTURBANCES = THROTTLING | {"host_busy", "cpu_stolen", "swapping", "gpu_shared"}


class Standing(Configuration):
    """A result in short. The lab keeps the latest for each model, pool, input and setting: the
    best of all time would only be the luckiest."""

    model: str
    pool: str
    hardware: str
    inputs: str
    """A hash of what was fed."""
    setting: str
    """A hash of the runtime, provider, level, threads and options."""
    run: str
    result: str
    host: str
    at: datetime
    version: str
    """Of onnxruntime."""
    batch: int | None
    precision: str | None
    latency_ms: Latency | None
    throughput_per_s: float | None
    peak_memory_mb: float | None
    energy_mj: float | None
    energy_of: str
    """What the meter covers."""
    outputs: OutputVerdict | None
    warnings: list[str]
    """Their codes."""
    error: Notice | None

    @property
    def counts(self) -> bool:
        """It is a time on real hardware, and its outputs are not wrong."""
        return bool(self.latency_ms) and self.outputs != "mismatch" and not self.emulated

    @property
    def p50_ms(self) -> float:
        return self.latency_ms.p50 if self.latency_ms else float("inf")

    @property
    def task(self) -> tuple[str, str, Copies]:
        """Only standings that share it may be ranked together."""
        return self.model, self.inputs, self.copies


class Pair(Document):
    base: Standing
    candidate: Standing
    interleaved: bool
    comparison: Comparison


class ModelEntry(ModelRef):
    created_at: datetime
    version: Version | None
    """The check in which it became a baseline, or else its latest."""
    baseline: bool
    """It is one now."""
    other_names: list[str] = Field(default_factory=list)
    """Further names under which the same file was checked."""
    other_file_names: list[str] = Field(default_factory=list)
    """Further file names under which it was uploaded, the latest first."""
