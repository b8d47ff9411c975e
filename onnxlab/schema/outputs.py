"""Whether a model's outputs are right, and how far two models' outputs are apart."""

import math
from typing import Literal

from pydantic import Field

from onnxlab.schema.config import Level
from onnxlab.schema.document import Document

Reference = Literal["cpu_unoptimized", "expected"]
OutputVerdict = Literal["match", "mismatch", "unstable", "inconclusive"]
FLOAT32_TOLERANCE = 1e-3
"""The relative error that two correct runs in float32 may show."""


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
