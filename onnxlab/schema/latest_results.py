"""What a lab knows of a model on some hardware, and two such findings side by side."""

from datetime import datetime

from pydantic import Field

from onnxlab.schema.config import Copies
from onnxlab.schema.document import Document, Notice
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.names import Version
from onnxlab.schema.outputs import OutputVerdict
from onnxlab.schema.results import DISTURBANCES, Comparison, Figures
from onnxlab.schema.series import Conditions


class LatestResult(Figures, Conditions):
    """A result in short. The lab keeps the latest one for each model, pool, set of inputs and
    configuration, since the best of all time would only be the luckiest."""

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
    """The runtime's version of onnxruntime."""
    precision: str | None
    energy_mj: float | None
    """The energy of one call, in millijoules."""
    energy_of: str
    """What the energy meter covers."""
    outputs: OutputVerdict | None
    warnings: list[str]
    """The codes of the result's warnings."""
    error: Notice | None
    compared_with: str | None = None
    """The id of the result that its run compared it with: a benchmark's fastest, or a tuning's
    defaults."""
    tied: bool = False
    """Whether its run could not tell the two apart."""
    recommended: bool = False
    """Whether it won its tuning."""
    will_be_repeated: bool = False
    """Whether the latest result of its configuration was disturbed, and the lab plans to measure it
    again."""

    @property
    def energy_per_call_mj(self) -> float | None:
        return self.energy_mj

    @property
    def sound(self) -> bool:
        """Whether it was timed on real hardware, and its outputs are not wrong."""
        return bool(self.latency_ms) and self.outputs != "mismatch" and not self.emulated

    @property
    def disturbed(self) -> bool:
        """Whether it is sound, but other work was in its way, so its time is not the model's."""
        return self.sound and not DISTURBANCES.isdisjoint(self.warnings)

    @property
    def counts(self) -> bool:
        """Whether it may be shown as the model's figure, and ranked."""
        return self.sound and not self.disturbed

    @property
    def p50_ms(self) -> float:
        return self.latency_ms.p50 if self.latency_ms else float("inf")

    @property
    def task(self) -> tuple[str, str, Copies]:
        """The work that was timed. Only results that share it may be ranked together."""
        return self.model, self.inputs, self.copies


class Pair(Document):
    """Two results side by side, with their comparison."""

    base: LatestResult
    candidate: LatestResult
    interleaved: bool
    swapped: bool = False
    """Whether their run had this base as the candidate, so that the drift and the inputs read the
    other way."""
    comparison: Comparison


class ModelEntry(ModelRef):
    """A model in a project's list, with the names that it goes by."""

    created_at: datetime
    version: Version | None
    """The check in which it became a baseline, or else its latest."""
    baseline: bool
    """Whether the model is a baseline now."""
    other_names: list[str] = Field(default_factory=list)
    """Further names under which the same file was checked."""
    other_file_names: list[str] = Field(default_factory=list)
    """Further file names under which it was uploaded, the latest first."""
