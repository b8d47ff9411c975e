"""Feeds a session and times it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
import time
from typing import Any, Callable, Iterator, Sized

import numpy as np
import onnxruntime as ort

from .carriers import carry
from .libraries import UnavailableError
from .values import UNREADABLE, RawTensor

_NOT_IN_NUMPY = re.compile(r"tensor\((bfloat16|float[468]e\w+|u?int[24])\)")
_BFLOAT16 = 16


class Runner:
    """Runs one session on each of its feeds in turn. Going through all of them once is a pass."""

    def __init__(self, session: Any, feeds: list[dict[str, Any]]) -> None:
        self._session = session
        self._names = [output.name for output in session.get_outputs()]
        self._raw = [out.name for out in session.get_outputs() if _NOT_IN_NUMPY.search(out.type)]
        self._plain = [name for name in self._names if name not in self._raw]
        self._feeds = [
            {name: _for_run(value) for name, value in feed.items() if value is not None}
            for feed in feeds
        ]
        # `run` cannot return a type that numpy lacks, and `run_with_ort_values` takes no map and
        # no empty sequence.
        given = [value for feed in self._feeds for value in feed.values()]
        self._by_ort_values = bool(self._raw) and all(map(_can_be_ort_value, given))
        self.calls = [self._call_for(feed) for feed in self._feeds]
        self._set_ups: list[Callable[[], Any]] = [lambda: None] * len(feeds)
        """What comes before each call, untimed."""

    def __len__(self) -> int:
        return len(self.calls)

    def _call_for(self, feed: dict[str, Any]) -> Callable[[], Any]:
        if self._by_ort_values:
            values = {name: _ort_value(value) for name, value in feed.items()}
            return functools.partial(self._session.run_with_ort_values, self._names, values)
        if self._plain:  # Every node runs, whichever outputs are asked for.
            return functools.partial(self._session.run, self._plain, feed)
        return functools.partial(_run_without_reading, self._session, self._names, feed)

    def outputs(self) -> list[dict[str, Any]]:
        """The outputs by name, for each feed."""
        return [self._outputs_of(feed, call) for feed, call in zip(self._feeds, self.calls)]

    def _outputs_of(self, feed: dict[str, Any], call: Callable[[], Any]) -> dict[str, Any]:
        found: dict[str, Any] = dict.fromkeys(self._names, UNREADABLE)
        if self._plain or not self._by_ort_values:
            plain = self._session.run(self._plain, feed) if self._by_ort_values else call()
            found.update(zip(self._plain, plain))
        if self._by_ort_values:
            found.update(
                (n, raw_tensor(value)) for n, value in zip(self._names, call()) if n in self._raw
            )
        return found

    def settle(self, duration_ns: int) -> None:
        """Run the last feed, which is the one that comes before a pass, for `duration_ns`."""
        deadline = time.perf_counter_ns() + duration_ns
        while time.perf_counter_ns() < deadline:
            self.calls[-1]()

    def time(self, passes: int, duration_ns: int = 0) -> list[int]:
        """Time inferences one by one, for at least `passes` and at least `duration_ns`. Only whole
        passes: a faster cell would otherwise see another mixture of the feeds than a slower one."""
        clock, count = time.perf_counter_ns, passes * len(self)
        steps = list(zip(self._set_ups, self.calls))
        latencies: list[int] = []
        with self._naming_feed(latencies):
            deadline = clock() + duration_ns
            while True:
                for set_up, call in steps:
                    set_up()
                    start = clock()
                    call()
                    end = clock()
                    latencies.append(end - start)
                if len(latencies) >= count and end >= deadline:
                    return latencies

    @contextlib.contextmanager
    def _naming_feed(self, done: Sized) -> Iterator[None]:
        """`done` has an entry for each inference that succeeded."""
        try:
            yield
        except Exception as error:
            if len(self) == 1:
                raise
            which = f"sample {len(done) % len(self) + 1} of {len(self)}"
            raise RuntimeError(f"{error} (on {which})") from error


def _run_without_reading(session: Any, names: list[str], feed: dict[str, Any]) -> list[Any]:
    try:
        session.run(names, feed)
    except RuntimeError as error:  # Raised once the inference is over.
        if "No corresponding Numpy type" not in str(error):
            raise
    return []


def _for_run(value: Any) -> Any:
    if not isinstance(value, RawTensor):
        return value
    if not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
        raise UnavailableError(f"onnxruntime {ort.__version__} takes no type that numpy lacks")
    # onnxruntime wants an array of the logical shape, even where elements are packed.
    elements = int(np.prod(value.shape))
    width = len(value.data) // elements if elements else 2 * (value.element_type == _BFLOAT16)
    holder = np.zeros(value.shape, f"u{max(1, width)}")
    ctypes.memmove(holder.ctypes.data, value.data, len(value.data))
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(holder, value.element_type)


def _can_be_ort_value(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(map(_can_be_ort_value, value))
    return not isinstance(value, dict)


def _ort_value(value: Any) -> Any:
    if isinstance(value, ort.OrtValue):
        return value
    if isinstance(value, list) or value.dtype.kind in "OU":
        return carry(value)
    return ort.OrtValue.ortvalue_from_numpy(value)


def raw_tensor(value: Any) -> RawTensor | None:
    if not value.has_value():
        return None
    if not value.is_tensor() or not hasattr(value, "tensor_size_in_bytes"):
        return UNREADABLE
    size = value.tensor_size_in_bytes()
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return RawTensor(value.element_type(), tuple(value.shape()), data)
