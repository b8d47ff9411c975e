"""Makes the tensors that a scenario describes. Every host makes the same ones."""

import io
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from PIL import Image

from onnxlab.errors import TooLargeError
from onnxlab.inputs.size_limit import MAX_ELEMENTS
from onnxlab.probe.values import RawTensor
from onnxlab.schema.input_plan import PlannedInput, Scenario, Values, shape_text

_MAX_SHUFFLED = 2**24
"""The most possible rows that are shuffled to be distinct. Among more, random rows seldom
repeat."""
_PNG_SIDES = ((640, 480), (320, 240), (64, 48), (8, 6))
_PNG_OVERHEAD_BYTES = 100
_PNG_GRAIN = 4
"""Neighbouring pixels differ by up to this much, so the file is about as dense as a photograph."""


def _elements(values: Values, shape: Sequence[int], random: np.random.RandomState) -> np.ndarray:
    count, items = math.prod(shape), np.array(values.items)
    flat: np.ndarray
    match values.kind:
        case "uniform":
            flat = random.uniform(values.low, values.high, count)
        case "integers":
            flat = random.randint(int(values.low), int(values.high) + 1, count, np.int64)
        case "ramp":
            flat = np.resize(values.low + np.arange(shape[-1] if shape else 1), count)
        case "rising":
            steps = np.arange(shape[-1] if shape else 1)
            span = int(values.high - values.low)
            flat = np.resize(values.low + span * steps // max(1, len(steps) - 1), count)
        case "png":
            file = _png_file(int(items[0]), int(items[1]), random).ljust(shape[-1], b"\0")
            flat = np.resize(np.frombuffer(file, np.uint8, shape[-1]), count)
        case "choice" | "splits":
            flat = random.choice(items, count)
        case "text":
            flat = np.array(
                [" ".join(row) for row in random.choice(items, (count, int(values.high)))]
            )
        case _:
            flat = np.resize(items, count)
    return flat.reshape(shape)


def _make_distinct(array: np.ndarray, values: Values, random: np.random.RandomState) -> None:
    """Overwrite an array of coordinates so that no row comes twice, as far as the ranges allow."""
    ranges = [values.columns.get(column, values) for column in range(array.shape[-1])]
    sizes = [int(each.high - each.low) + 1 for each in ranges]
    if math.prod(sizes) <= _MAX_SHUFFLED:
        cells = np.resize(random.permutation(math.prod(sizes)), array.shape[:-1])
        array[...] = np.stack(np.unravel_index(cells, sizes), -1) + [each.low for each in ranges]


def _typed(elements: np.ndarray, dtype: str) -> np.ndarray:
    return elements.astype(str).astype(object) if dtype == "string" else elements.astype(dtype)


def as_fed(array: np.ndarray) -> np.ndarray | RawTensor:
    """Return an array as a probe is fed it.

    A probe lacks the types that ml_dtypes adds to numpy, and gets those as bytes.
    """
    if array.dtype.type.__module__ == "numpy":
        return array
    tensor = onnx.numpy_helper.from_array(array)
    return RawTensor(tensor.data_type, array.shape, tensor.raw_data)


def _tensor(planned: PlannedInput, shape: Sequence[int], random: np.random.RandomState) -> Any:
    array = _typed(_elements(planned.values, shape, random), planned.dtype)
    for column, values in planned.values.columns.items():
        array[..., column] = _typed(_elements(values, shape[:-1], random), planned.dtype)
    if planned.values.distinct:
        _make_distinct(array, planned.values, random)
    if planned.values.last is not None:
        array[..., -1:] = planned.values.last
    return as_fed(array)


def _value(planned: PlannedInput) -> Any:
    """Make the tensor, sequence or map for one input, from a seed that its name gives."""
    # RandomState, unlike Generator, promises the same stream in every version of numpy.
    random = np.random.RandomState(zlib.crc32(planned.name.encode()))
    if planned.keys is not None:
        entries = _tensor(planned, [len(planned.keys)], random).tolist()
        return dict(zip(planned.keys, entries, strict=True))
    if planned.length is not None:
        return [_tensor(planned, planned.shape, random) for _ in range(planned.length)]
    return _tensor(planned, planned.shape, random)


def generate(scenario: Scenario, real: Mapping[str, Any] = {}) -> dict[str, Any]:
    """Make one feed for a scenario. The values in `real` are passed on as they are."""
    made = [each for each in scenario.inputs if each.values.kind not in ("real", "absent")]
    if scenario.elements > MAX_ELEMENTS:
        shapes = ", ".join(f"{name} {shape_text(s)}" for name, s in scenario.shapes.items())
        message = f"The inputs ({shapes}) hold more than the limit of {MAX_ELEMENTS:,} elements."
        raise TooLargeError("inputs_too_large", message, "Ask for smaller shapes.")
    return {planned.name: _value(planned) for planned in made} | dict(real)


def png_sides_within(size: int) -> tuple[int, int] | None:
    """Return the width and height of the largest PNG that is sure to fit in `size` bytes."""
    fitting = (each for each in _PNG_SIDES if _PNG_OVERHEAD_BYTES + 3 * each[0] * each[1] <= size)
    return next(fitting, None)


def _png_file(width: int, height: int, random: np.random.RandomState) -> bytes:
    """Make a colour PNG for a model that decodes its own image. Every host gets the same pixels."""
    steps = random.randint(-_PNG_GRAIN, _PNG_GRAIN + 1, (height, width, 3), np.int64)
    Image.fromarray(steps.cumsum(axis=1).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
