"""What `onnxlab export` found."""

from typing import Literal

from pydantic import Field

from onnxlab.schema.document import Document, Notice
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.outputs import OutputCheck
from onnxlab.schema.results import Comparison, Evidence, Latency
from onnxlab.schema.signature import Declared


class SizeCheck(Document):
    """onnxruntime's outputs against PyTorch's, for one set of input shapes."""

    axis: str | None = None
    """The dynamic axis that has another size than in the example. Null for the example."""
    size: int | None = None
    shapes: dict[str, list[int]] = Field(default_factory=dict)
    outputs: OutputCheck | None = None
    """Null if one of the two could not run it, and `error` then says why."""
    error: Notice | None = None

    @property
    def wrong(self) -> bool:
        """Refusing a size that PyTorch takes is as wrong as other values."""
        if self.outputs:
            return self.outputs.verdict == "mismatch"
        return self.error is not None and self.error.code == "run_failed"


class TimedFramework(Document):
    """The latency of the exported model in PyTorch, or in onnxruntime."""

    id: Literal["pytorch", "onnxruntime"]
    version: str
    mode: str
    latency_ms: Latency | None = None
    evidence: Evidence | None = None
    warnings: list[Notice] = Field(default_factory=list)
    error: Notice | None = None


class ExportTiming(Document):
    """PyTorch beside onnxruntime: both on the CPU and on the example's inputs, interleaved."""

    cpu: str
    threads: int
    contenders: list[TimedFramework]
    comparison: Comparison | None
    """How the two compare. PyTorch is the base."""


class Export(Document):
    """What `onnxlab export` wrote, checked and timed."""

    source: str
    path: str
    model: ModelRef
    opset: int
    inputs: list[Declared]
    outputs: list[Declared]
    checks: list[SizeCheck]
    """One for each set of input shapes that was tried. The example's comes first."""
    timing: ExportTiming | None = None
    """The speed of both. Null if timing was declined, or the outputs are wrong."""

    @property
    def exit_status(self) -> int:
        if any(check.wrong for check in self.checks):
            return 1
        untimed = self.timing is not None and self.timing.comparison is None
        return 3 if self.checks[0].error or untimed else 0
