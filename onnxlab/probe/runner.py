"""Feeds a session and times it."""

from __future__ import annotations

import ctypes
import functools
import itertools
import re
import time
from typing import Any

import numpy as np
import onnxruntime as ort

from .values import RawTensor

_NOT_IN_NUMPY = re.compile(r"tensor\((bfloat16|float[468]e\w+|u?int[24])\)")


class Runner:
    """Runs one session on each of its feeds in turn."""

    def __init__(self, session: Any, feeds: list[dict[str, Any]]) -> None:
        self._names = [output.name for output in session.get_outputs()]
        self._raw_outputs = any(_NOT_IN_NUMPY.match(out.type) for out in session.get_outputs())
        run = session.run_with_ort_values if self._raw_outputs else session.run
        self._calls = [
            functools.partial(run, self._names, {name: self._wrap(v) for name, v in feed.items()})
            for feed in feeds
        ]
        self._rotation = itertools.cycle(self._calls)

    def outputs(self) -> list[dict[str, Any]]:
        """The outputs by name, for each feed."""
        return [dict(zip(self._names, map(_unwrap, call()))) for call in self._calls]

    def time(self, count: int, duration_ns: int = 0) -> list[int]:
        """Time at least `count` inferences, one by one, for at least `duration_ns`."""
        clock, latencies = time.perf_counter_ns, []
        deadline = clock() + duration_ns
        for call in self._rotation:
            start = clock()
            call()
            end = clock()
            latencies.append(end - start)
            if len(latencies) >= count and end >= deadline:
                break
        return latencies

    def _wrap(self, value: Any) -> Any:
        if isinstance(value, RawTensor):
            # onnxruntime wants an array of the logical shape, even where elements are packed.
            elements = int(np.prod(value.shape))
            holder = np.zeros(value.shape, f"u{max(1, len(value.data) // max(1, elements))}")
            ctypes.memmove(holder.ctypes.data, value.data, len(value.data))
            return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(holder, value.element_type)
        return ort.OrtValue.ortvalue_from_numpy(value) if self._raw_outputs else value


def _unwrap(value: Any) -> Any:
    if not isinstance(value, ort.OrtValue):
        return value
    if not _NOT_IN_NUMPY.match(value.data_type()):
        return value.numpy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return RawTensor(value.element_type(), tuple(value.shape()), data)
