"""Statistics of a tensor that arrives in pieces."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from onnxlab.schema.inspection import Statistics


def count_denormals(piece: Any) -> int:
    """Narrower types are widened to float32 for arithmetic, where their tiny values are normal."""
    if piece.dtype not in (np.float32, np.float64):
        return 0
    with np.errstate(invalid="ignore"):
        tiny = np.count_nonzero(np.abs(piece) < np.finfo(piece.dtype).smallest_normal)
        return int(tiny and tiny - np.count_nonzero(piece == 0))


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def statistics(pieces: Iterable[Any]) -> Statistics:
    count = zeros = denormals = not_finite = 0
    low, high, mean, squares = math.inf, -math.inf, 0.0, 0.0
    for piece in pieces:
        denormals += count_denormals(piece)
        with np.errstate(all="ignore"):
            wide = piece.astype(np.float64)
            wide = wide[np.isfinite(wide)]
            not_finite += piece.size - wide.size
            if not wide.size:
                continue
            zeros += wide.size - int(np.count_nonzero(wide))
            low, high = min(low, wide.min()), max(high, wide.max())
            # Merged by means: a running sum of squares loses a small spread round a large mean.
            shift, share = wide.mean() - mean, wide.size / (count + wide.size)
            squares += wide.var() * wide.size + shift * shift * count * share
            mean, count = mean + shift * share, count + wide.size
    return Statistics(
        min=_finite(low),
        max=_finite(high),
        mean=_finite(mean) if count else None,
        std=_finite(math.sqrt(squares / count)) if count else None,
        zeros=zeros,
        denormals=denormals,
        not_finite=not_finite,
    )
