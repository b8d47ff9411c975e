"""Makes the tensors that a scenario describes."""

import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxlab.errors import TooLargeError
from onnxlab.inputs.plan import PlannedInput, Scenario, shape_text

MAX_ELEMENTS = 2**28


def _tensor(planned: PlannedInput) -> Any:
    # RandomState, unlike Generator, promises the same stream in every version of numpy.
    random = np.random.RandomState(zlib.crc32(planned.name.encode()))
    values, count = planned.values, math.prod(planned.shape)
    flat: np.ndarray
    match values.kind:
        case "uniform":
            flat = random.uniform(values.low, values.high, count)
        case "integers":
            flat = random.randint(int(values.low), int(values.high) + 1, count, np.int64)
        case "constant":
            flat = np.resize(values.items, count)
    return flat.astype(str if planned.dtype == "string" else planned.dtype).reshape(planned.shape)


def generate(scenario: Scenario, real: Mapping[str, Any] = {}) -> dict[str, Any]:
    """One feed. What `real` holds is passed on as it is."""
    if sum(math.prod(shape) for shape in scenario.shapes.values()) > MAX_ELEMENTS:
        shapes = ", ".join(f"{name} {shape_text(s)}" for name, s in scenario.shapes.items())
        message = f"The inputs ({shapes}) hold more than the limit of {MAX_ELEMENTS:,} elements."
        raise TooLargeError("inputs_too_large", message, "Ask for smaller shapes.")
    return {planned.name: _tensor(planned) for planned in scenario.inputs} | dict(real)
