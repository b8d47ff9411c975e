"""What a host was measured to attain: its calibrations, and its times on the reference suite."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from onnxlab.schema.document import Document, Notice

SURVEY_VERSION = 1
"""Raised whenever a generated workload changes, so that old figures are measured again."""


class Bandwidth(Document):
    bytes: int
    """The data that was gone through again and again."""
    gb_per_s: float


class Peaks(Document):
    """The best that any generated kernel did. Billions of MACs a second: half the GFLOPS."""

    threads: int
    fp32_gmacs: float | None
    int8_gmacs: float | None
    """Null where the provider has no such kernels."""
    bandwidth: list[Bandwidth]
    """The smallest size first. The largest is past the caches."""

    def gb_per_s(self, size: int) -> float:
        """At the next smaller size that was measured, since a roof must not be too low."""
        start = max((n for n, each in enumerate(self.bandwidth) if each.bytes <= size), default=0)
        return max(each.gb_per_s for each in self.bandwidth[start:])

    def scaled(self, threads: int) -> "Peaks":
        """As if it scaled perfectly."""
        factor = max(1, threads / self.threads)
        return Peaks(
            threads=threads,
            fp32_gmacs=self.fp32_gmacs and self.fp32_gmacs * factor,
            int8_gmacs=self.int8_gmacs and self.int8_gmacs * factor,
            bandwidth=[
                Bandwidth(bytes=round(each.bytes * factor), gb_per_s=each.gb_per_s * factor)
                for each in self.bandwidth
            ],
        )


class Measured(Document):
    """On one provider of one runtime."""

    runtime: str
    version: str
    """Of onnxruntime."""
    provider: str
    at: datetime

    @property
    def subject(self) -> tuple[str, str, str]:
        return self.runtime, self.version, self.provider


class Calibration(Measured):
    seconds: float
    """How long it took."""
    peaks: list[Peaks]
    """The fewest threads first."""
    noise_pct: float | None
    """How much the same work varies from one block of timings to the next: the spread between the
    quartiles, over the median."""
    warnings: list[Notice] = Field(default_factory=list)

    def peaks_for(self, threads: int) -> Peaks | None:
        """A count that was not measured gets the next smaller one's, scaled up."""
        fewer = [each for each in self.peaks if each.threads <= threads]
        return fewer[-1].scaled(threads) if fewer else None


class SuiteResult(Measured):
    workload: str
    threads: int
    p50_ms: float | None
    """Null if it failed, or its outputs were wrong."""
    p50_low_ms: float | None
    p50_high_ms: float | None
    warnings: list[Notice] = Field(default_factory=list)


class Survey(Document):
    format: Literal[1] = 1
    version: int = SURVEY_VERSION
    pool: str
    """The hardware that it holds for."""
    calibrations: list[Calibration] = Field(default_factory=list, max_length=256)
    suite: list[SuiteResult] = Field(default_factory=list, max_length=2048)
