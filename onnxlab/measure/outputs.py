"""Checks a cell's outputs against a reference's."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxlab.measure.precision import Precision
from onnxlab.probe.values import RawTensor
from onnxlab.results import OutputCheck, OutputDetail, OutputVerdict

_WORST_FIRST: tuple[OutputVerdict, ...] = ("mismatch", "unstable", "match", "inconclusive")


class Difference(NamedTuple):
    compared: int = 0
    """Elements that had a value to compare: not NaN or infinite on both sides."""
    error: float = 0
    max_abs_error: float = 0
    fault: str = ""
    """A difference that no tolerance covers."""


def _merge(parts: Iterable[Difference]) -> Difference:
    compared, errors, abs_errors, faults = zip(Difference(), *parts, strict=True)
    return Difference(sum(compared), max(errors), max(abs_errors), next(filter(None, faults), ""))


def _array(value: Any) -> np.ndarray:
    if not isinstance(value, RawTensor):
        return np.asarray(value)
    tensor = onnx.helper.make_tensor("", value.element_type, value.shape, value.data, raw=True)
    return onnx.numpy_helper.to_array(tensor).astype(np.float32)


def _number_difference(got: np.ndarray, want: np.ndarray) -> Difference:
    finite = np.isfinite(want)
    if np.any(np.isfinite(got) != finite):
        return Difference(want.size, fault="NaN or infinity on one side only")
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return Difference(want.size, fault="another infinity or NaN than the reference's")
    wide = np.result_type(want.dtype, np.float32)
    got, want = got[finite].astype(wide), want[finite].astype(wide)
    if not want.size:
        return Difference()
    with np.errstate(over="ignore"):
        gaps, sizes = np.minimum(np.abs(got - want), np.finfo(wide).max), np.abs(want)
        # Elements near zero are judged on the scale of the output's larger ones. The largest of
        # all will not do: one masked score of -1e9 would hide every error.
        typical = np.quantile(sizes[sizes > 0], 0.9) if sizes.any() else 1
        error = np.minimum(gaps / (sizes + typical), np.finfo(wide).max).max()
    return Difference(want.size, float(error), float(gaps.max()))


def difference(got: Any, want: Any) -> Difference:
    """Compare tensors, and sequences and maps of them to any depth."""
    if want is None or got is None:
        return Difference(fault="" if want is got else "absent on one side only")
    if isinstance(want, list):
        if not isinstance(got, list) or len(got) != len(want):
            return Difference(fault="a sequence of another length")
        return _merge(map(difference, got, want))
    if isinstance(want, dict):
        if not isinstance(got, dict) or got.keys() != want.keys():
            return Difference(fault="a map with other keys")
        return difference(np.array([got[key] for key in want]), np.array(list(want.values())))
    got, want = _array(got), _array(want)
    if got.shape != want.shape:
        return Difference(fault=f"shape {list(got.shape)} instead of {list(want.shape)}")
    if want.dtype.kind == "f":
        return _number_difference(got, want)
    wrong = np.count_nonzero(got != want)
    return Difference(want.size, fault=f"{wrong} of {want.size} values differ" if wrong else "")


def _detail(name: str, found: Difference, repeat: Difference, tolerance: float) -> OutputDetail:
    if repeat.fault or repeat.error > tolerance / 10:
        return OutputDetail(name=name, verdict="unstable", note="differs from run to run")
    if found.fault:
        return OutputDetail(name=name, verdict="mismatch", note=found.fault)
    if not found.compared:
        return OutputDetail(name=name, verdict="inconclusive", note="empty or NaN on both sides")
    return OutputDetail(
        name=name,
        verdict="mismatch" if found.error > tolerance else "match",
        error=found.error,
        max_abs_error=found.max_abs_error,
    )


def check_outputs(
    got: list[dict[str, Any]],
    want: list[dict[str, Any]],
    want_again: list[dict[str, Any]],
    precision: Precision,
) -> OutputCheck:
    """Each list holds the outputs by name for every feed."""
    details = []
    for name in want[0]:
        actual, first, second = ([feed[name] for feed in run] for run in (got, want, want_again))
        found, repeat = difference(actual, first), difference(second, first)
        details.append(_detail(name, found, repeat, precision.tolerance))
    return OutputCheck(
        verdict=min((detail.verdict for detail in details), key=_WORST_FIRST.index),
        precision=precision.name,
        tolerance=precision.tolerance,
        error=max((detail.error for detail in details if detail.error is not None), default=None),
        details=details,
    )
