"""Holds a kernel's MACs and bytes against what the host can attain."""

from onnxlab.explain.work import Work
from onnxlab.schema.calibration import Peaks
from onnxlab.schema.profiles import Bound

MOST_CREDIBLE_SHARE = 1.1
_RESOLUTION_MS = 0.001
_LEAST_BOUND_SHARE = 0.1
"""Where neither roof accounts for this much of a kernel's time, something else does."""


def against_roofs(
    work: Work, ms: float, calls: float, peaks: Peaks, all_weight_bytes: int
) -> tuple[Bound, float] | None:
    """What bounds it, and its share of that peak. None if its arithmetic has no peak."""
    gmacs = {"fp32": peaks.fp32_gmacs, "int8": peaks.int8_gmacs, None: None}[work.arithmetic]
    if work.macs is None or (work.macs and not gmacs) or not peaks.bandwidth:
        return None
    compute_ms = work.macs / gmacs / 1e6 if gmacs else 0
    # Between two reads of a weight, all the others have passed through the caches.
    weights_ms = work.weight_bytes / peaks.gb_per_s(all_weight_bytes) / 1e6
    memory_ms = max(work.bytes / peaks.gb_per_s(work.footprint) / 1e6, weights_ms)
    share = max(compute_ms, memory_ms) / max(ms, _RESOLUTION_MS * calls)
    if share < _LEAST_BOUND_SHARE:
        return "overhead", share
    return "compute" if compute_ms >= memory_ms else "memory", share
