"""What a trial run's outputs say about the inputs that were tried."""

from __future__ import annotations

from typing import Any

import numpy as np


def flaw(output: Any) -> str:
    """`empty`, `not finite`, or nothing for an output that holds a usable answer."""
    if isinstance(output, list):
        return next(filter(None, map(flaw, output)), "") if output else "empty"
    if isinstance(output, dict):
        return flaw(np.array(list(output.values())))
    if not isinstance(output, np.ndarray):
        return ""
    if not output.size:
        return "empty"
    # Some infinities are fine: masked scores and log probabilities have them.
    if output.dtype.kind == "f" and (np.isnan(output).any() or not np.isfinite(output).any()):
        return "not finite"
    return ""
