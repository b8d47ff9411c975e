"""Measures how far two values are apart: tensors, and sequences, maps and optionals of them."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxlab.probe.values import RawTensor

_WORST_OVER_TYPICAL = 10


class Tolerance(NamedTuple):
    """How far floats may differ."""

    relative: float
    """The largest relative error that passes."""
    floor: float = 0
    """The least size that a float's error is relative to."""
    stepped: bool = False
    """Whether to judge the larger of the errors' root mean square and a tenth of the worst error,
    and not the worst error itself."""


class Deviation(NamedTuple):
    """How far a value is from the one that was wanted."""

    compared: int = 0
    """How many elements had a value to compare: not NaN or infinite on both sides."""
    error: float = 0
    """The error relative to `scale`."""
    max_abs_error: float = 0
    share: float = 0
    """The share of the value that is wrong, or infinity if nothing could excuse it."""
    extra_rows: int = 0
    """By how much the lengths differ."""
    fault: str = ""
    """A difference that no tolerance covers, in words."""


def merge(parts: Iterable[Deviation]) -> Deviation:
    """Combine the deviations of several values into the worst of each figure."""
    compared, errors, gaps, shares, rows, faults = zip(Deviation(), *parts, strict=True)
    fault = next(filter(None, faults), "")
    return Deviation(sum(compared), max(errors), max(gaps), max(shares), max(rows), fault)


def as_array(value: Any) -> np.ndarray:
    """Return a value as an array. Types that numpy lacks become float32."""
    if not isinstance(value, RawTensor):
        return np.asarray(value)
    tensor = onnx.helper.make_tensor("", value.element_type, value.shape, value.data, raw=True)
    return onnx.numpy_helper.to_array(tensor).astype(np.float32)


def scale(values: np.ndarray) -> np.ndarray:
    """Return what each element's error is relative to: its own size plus that of a large element.

    So elements near zero are judged on the scale of the larger ones. The very largest will not do:
    one masked score of -1e9 would hide every error.
    """
    sizes = np.abs(values)
    counted = sizes[np.isfinite(sizes) & (sizes > 0)]
    return np.asarray(sizes + (np.quantile(counted, 0.9) if counted.size else 1))


def _inexcusable(fault: str) -> Deviation:
    return Deviation(share=math.inf, fault=fault)


def _resized(got: tuple[int, ...], want: tuple[int, ...], fault: str) -> Deviation:
    """Return the deviation of another shape, which near-ties may excuse if the rank is the same."""
    if len(got) != len(want):
        return _inexcusable(fault)
    gaps = [(abs(a - b), max(a, b)) for a, b in zip(got, want, strict=True) if a != b]
    share = max(gap / size for gap, size in gaps)
    return Deviation(share=share, extra_rows=max(gaps)[0], fault=fault)


def _masks_as_infinity(values: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Replace the lowest float by minus infinity wherever `other` has that.

    Implementations differ in which of the two they use for a masked score.
    """
    if values.dtype.kind != "f" or not np.any(masked := other == -np.inf):
        return values
    return np.where(masked & (values == np.finfo(values.dtype).min), other, values)


def _number_difference(got: np.ndarray, want: np.ndarray, allowed: Tolerance) -> Deviation:
    tolerance, floor, stepped = allowed
    got, want = _masks_as_infinity(got, want), _masks_as_infinity(want, got)
    finite = np.isfinite(want)
    if np.any(np.isfinite(got) != finite):
        return _inexcusable("NaN or infinity on one side only")
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return _inexcusable("another infinity or NaN than the reference's")
    wide = np.result_type(want.dtype, np.float32)
    got, want = got[finite].astype(wide), want[finite].astype(wide)
    if not want.size:
        return Deviation()
    with np.errstate(over="ignore"):
        gaps = np.minimum(np.abs(got - want), np.finfo(wide).max)
        errors = np.minimum(gaps / np.maximum(scale(want), floor), np.finfo(wide).max)
    error = float(errors.max())
    if stepped and error:
        error *= max(float(np.sqrt(np.mean((errors / error) ** 2))), 1 / _WORST_OVER_TYPICAL)
    share = float(np.mean(errors > tolerance)) if error > tolerance else 0
    return Deviation(want.size, error, float(gaps.max()), share)


def difference(got: Any, want: Any, allowed: Tolerance) -> Deviation:
    """Return how far `got` is from `want`. Anything but floats must be equal."""
    if want is None or got is None:
        return Deviation(1) if want is got else _inexcusable("absent on one side only")
    if isinstance(want, list):
        if not isinstance(got, list):
            return _inexcusable("not a sequence")
        if len(got) != len(want):
            fault = f"a sequence of {len(got)} instead of {len(want)}"
            return _resized((len(got),), (len(want),), fault)
        return merge(difference(a, b, allowed) for a, b in zip(got, want, strict=True))
    if isinstance(want, dict):
        if not isinstance(got, dict) or got.keys() != want.keys():
            return _inexcusable("a map with other keys")
        got, want = (np.ravel([each[key] for key in want]) for each in (got, want))
    got, want = as_array(got), as_array(want)
    if got.shape != want.shape:
        fault = f"shape {list(got.shape)} instead of {list(want.shape)}"
        return _resized(got.shape, want.shape, fault)
    if want.dtype.kind == "f":
        return _number_difference(got, want, allowed)
    if wrong := int(np.count_nonzero(got != want)):
        fault = f"{wrong} of {want.size} values differ"
        return Deviation(want.size, share=wrong / want.size, fault=fault)
    return Deviation(want.size)
