"""Reads the events of onnxruntime's profiler, and works out each kernel's self time from them."""

import json
import statistics
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from onnxlab.errors import MeasureError
from onnxlab.providers.catalog import reported_name

_RUN, _PASS = "model_run", "SequentialExecutor::Execute"
_SUFFIX = "_kernel_time"
_CALL_KEYS = ("provider", "node_index", "op_name", "input_type_shape", "output_type_shape")
_ARENA_KEYS = (
    *("mem_bytes_requested_in_use", "mem_requested_in_use_delta", "mem_bytes_in_use"),
    *("mem_in_use_peak", "mem_arena_held", "mem_arena_held_delta"),
)


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


class Call(NamedTuple):
    """The types and shapes with which a kernel was called."""

    inputs: tuple[Tensor, ...]
    """The profiler lists only tensors, and no weight that the kernel packed when it was loaded."""
    outputs: tuple[Tensor, ...]


class KernelId(NamedTuple):
    """What tells a kernel from the others in its graph."""

    name: str
    index: int  # type: ignore[assignment]
    """onnxruntime's index of the node, which starts again in each subgraph."""
    operator: str
    provider: str


class ArenaState(NamedTuple):
    """The allocator's bytes after a kernel's call, before its inputs are freed."""

    requested: int
    requested_change: int
    in_use: int
    """What was requested, in whole blocks."""
    peak: int
    """The most that has ever been in use."""
    held: int
    held_change: int


class Event(NamedTuple):
    """A span of time in the profile: an inference, a pass through a graph, or a kernel's call."""

    start_us: int
    length_us: int
    thread: int
    name: str
    kernel: KernelId | None = None
    call: Call | None = None
    arena: ArenaState | None = None


@dataclass(eq=False)
class KernelTimes:
    """The times and calls of one kernel, over all the inferences that count."""

    identity: KernelId
    parent: "KernelTimes | None"
    """The If, Loop or Scan in whose body it runs."""
    self_us: list[int]
    """Its time in each inference, without that of its bodies."""
    calls: Counter[Call] = field(default_factory=Counter)
    passes: int = 0
    """How often its bodies ran, in all."""

    @property
    def events(self) -> float:
        """The number of events in one inference whose recording adds to its self time."""
        return (self.calls.total() + self.passes) / len(self.self_us)

    @property
    def self_ms(self) -> float:
        """Its self time in one inference, as the mean of the middle half.

        The profiler gives whole microseconds, to which a median would round, and a plain mean would
        follow every interruption.
        """
        cut = (len(self.self_us) + 1) // 4
        return statistics.fmean(sorted(self.self_us)[cut : len(self.self_us) - cut]) / 1000


def _tensors(listed: list[dict[str, list[int]]]) -> tuple[Tensor, ...]:
    return tuple(Tensor(dtype, tuple(shape)) for each in listed for dtype, shape in each.items())


def _kernel_call(name: str, args: dict[str, Any]) -> tuple[KernelId, Call]:
    provider, index = reported_name(args["provider"]), int(args["node_index"])
    kernel = KernelId(name.removesuffix(_SUFFIX), index, args["op_name"], provider)
    sides = (args.get(f"{side}_type_shape") or [] for side in ("input", "output"))
    return kernel, Call(*map(_tensors, sides))


def _arena_state(args: dict[str, Any]) -> ArenaState | None:
    found = [args[key] for key in _ARENA_KEYS if key in args]
    return ArenaState(*map(int, found)) if len(found) == len(_ARENA_KEYS) else None


def _read(path: Path, *, arena: bool) -> Iterator[Event]:
    """Read the file line by line, since a long Loop fills hundreds of megabytes."""
    known: dict[object, tuple[KernelId, Call]] = {}
    latest: dict[str, tuple[object, tuple[KernelId, Call]]] = {}
    with path.open(encoding="utf-8", errors="replace") as file:
        for line in file:
            if not line.startswith("{"):
                continue
            event = json.loads(line.rstrip(",\n"))
            name, args = sys.intern(event["name"]), event["args"]
            basics = event["ts"], event["dur"], event["tid"], name
            if name in (_RUN, _PASS):
                yield Event(*basics)
            elif name.endswith(_SUFFIX) and "provider" in args:
                # Most calls are like their kernel's last, and finding that out is quick.
                described = [*map(args.get, _CALL_KEYS)]
                if name not in latest or latest[name][0] != described:
                    about = _kernel_call(name, args)
                    latest[name] = described, known.setdefault(about, about)
                yield Event(*basics, *latest[name][1], _arena_state(args) if arena else None)


def _events(path: Path, *, arena: bool = False) -> list[Event]:
    """Return the events in the order in which they ended."""
    try:
        return [*_read(path, arena=arena)]
    except (ValueError, KeyError) as error:
        hint = "Before 1.31, onnxruntime does not escape quotes in names of inputs and weights."
        raise MeasureError(
            "profile_unreadable", f"The profile is damaged: {error}", hint
        ) from error


def read_calls(path: Path) -> list[list[Event]]:
    """Return each whole inference's kernel calls as they ended, with the allocator's state."""
    inferences: list[list[Event]] = [[]]
    for event in _events(path, arena=True):
        if event.kernel:
            inferences[-1].append(event)
        elif event.name == _RUN:
            inferences.append([])
    return inferences[:-1]


def read_inferences(path: Path) -> list[list[Event]]:
    """Return the events of each inference.

    The first is that of the whole inference, and every event comes before those within it.
    """
    # The file has an event after those within it, which breaks a tie in whole microseconds.
    events = _events(path)[::-1]
    events.sort(key=lambda each: (each.start_us, -each.length_us))
    inferences: list[list[Event]] = []
    for event in events:
        if event.name == _RUN:
            inferences.append([event])
        elif inferences and event.start_us <= _end(inferences[-1][0]):
            inferences[-1].append(event)
    return inferences


def _end(event: Event) -> int:
    return event.start_us + event.length_us


def _holds(outer: Event, inner: Event) -> bool:
    """Return whether one event lies within another.

    Starts and lengths are rounded down separately, so an end can be a microsecond early.
    """
    return inner.start_us <= _end(outer) and _end(inner) <= _end(outer) + 1


def self_times(inferences: Sequence[Sequence[Event]]) -> list[KernelTimes]:
    """Return each kernel's times, with those of its bodies taken out.

    A body's kernels run within a pass of the executor, which runs within its owner's event. The
    owner's self time leaves out those passes, and with them the profiler's work for the body.
    """
    found: dict[tuple[KernelTimes | None, KernelId], KernelTimes] = {}
    for number, events in enumerate(inferences):
        passes: dict[int, list[tuple[Event, KernelTimes | None]]] = {}
        latest: dict[tuple[int, KernelTimes | None], tuple[Event, KernelTimes]] = {}
        for event in events[1:]:
            stack = passes.setdefault(event.thread, [])
            while stack and not _holds(stack[-1][0], event):
                stack.pop()
            parent = stack[-1][1] if stack else None
            if event.kernel and event.call:
                if (key := (parent, event.kernel)) not in found:
                    found[key] = KernelTimes(event.kernel, parent, [0] * len(inferences))
                found[key].self_us[number] += event.length_us
                found[key].calls[event.call] += 1
                latest[event.thread, parent] = event, found[key]
                continue
            last, owner = latest.get((event.thread, parent), (None, None))
            if last and owner and _holds(last, event):
                owner.self_us[number] = max(0, owner.self_us[number] - event.length_us)
                owner.passes += 1
                parent = owner
            stack.append((event, parent))
    return list(found.values())
