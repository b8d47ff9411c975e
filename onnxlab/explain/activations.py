"""Finds where an inference's activations peak, and which tensors are alive there.

The bytes are those that onnxruntime's allocator reports after each kernel. It names no tensor, so
those come from the graph that ran, with the order and the shapes of the profiler's events.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from onnxlab.explain.events import Event, Tensor
from onnxlab.explain.recording import RecordedKernel, Recording
from onnxlab.explain.work import VIEWS, tensor_bytes
from onnxlab.model.graph import Body, Node, Value
from onnxlab.schema.memory import ActivationPeak, LiveTensor, PeakKernel

_MAX_KERNELS, _MAX_TENSORS = 5, 20


class Usage(NamedTuple):
    """The activations' bytes while one call of a kernel runs."""

    total: int
    scratch: int | None = None


def allocator_usage(inferences: Sequence[Sequence[Event]]) -> list[list[Usage]] | None:
    """Return the usage at each of a new session's kernel calls, which are in the order they ended.

    None if this onnxruntime does not report it. The allocator counts the weights too, and has only
    one high-water mark, which shows a kernel's scratch if that kernel raised it.
    """
    states = [event.arena for events in inferences for event in events if event.arena]
    if not states:
        return None
    weights = min(each.requested - each.requested_change for each in states)
    # Loading may have set the mark, but to no more than the arena held.
    mark = states[0].held - states[0].held_change
    if states[0].peak > states[0].held:
        mark = states[0].peak

    def usage(event: Event) -> Usage:
        nonlocal mark
        if not (state := event.arena):
            return Usage(0)
        scratch = state.peak - state.in_use if state.peak > mark else None
        mark = state.peak
        return Usage(state.requested - weights + (scratch or 0), scratch)

    return [[*map(usage, events)] for events in inferences]


class _Step(NamedTuple):
    """One call of a kernel, with its node in the graph that ran."""

    event: Event
    node: Node


@dataclass(eq=False)
class _Buffer:
    """The memory of a tensor and of its views, and the steps between which it is needed."""

    value: Value
    tensor: Tensor
    size: int
    first: int
    last: int
    is_output: bool = False


def _readers(value: Value, body: Body) -> Iterator[Node]:
    """Yield the nodes of a body that read a value, themselves or in their subgraphs."""
    for reader in value.consumers():
        node: Node | None = reader
        while node and node.graph is not body:
            node = node.graph.owner
        yield from filter(None, [node])


def _buffers_of_pass(body: Body, places: dict[Node, int], steps: list[_Step]) -> list[_Buffer]:
    """Return the buffers of one pass through a body. `places` has its nodes' steps, in order."""
    buffers: dict[Value, _Buffer] = {}
    end, outputs = max(places.values()), set(body.outputs)
    for node, place in places.items():
        call, values = steps[place].event.call, node.present_outputs()
        if not call or len(call.outputs) != len(values):  # The profiler lists no sequence or map.
            continue
        for value, tensor in zip(values, call.outputs, strict=True):
            if node.op_type in VIEWS and value not in outputs and value is values[0]:
                if (source := node.input(0)) not in buffers:  # An input, or a weight.
                    continue
                buffer = buffers[value] = buffers[source]
            else:
                buffer = buffers[value] = _Buffer(value, tensor, tensor_bytes(tensor), place, place)
            buffer.is_output |= value in outputs
            read_at = (places.get(each, place) for each in _readers(value, body))
            buffer.last = end if buffer.is_output else max(buffer.last, *read_at, place)
    return [*dict.fromkeys(buffers.values())]


@dataclass(frozen=True)
class _Inference:
    """The calls of one inference, in the order in which they ended."""

    steps: list[_Step]

    @cached_property
    def buffers(self) -> list[_Buffer]:
        """Those of all passes. A body's steps precede its owner's, so outer buffers span them."""
        passes: dict[Body, list[dict[Node, int]]] = defaultdict(lambda: [{}])
        for place, (_, node) in enumerate(self.steps):
            if node in passes[node.graph][-1]:
                passes[node.graph].append({})
            passes[node.graph][-1][node] = place
        return [
            buffer
            for body, own in passes.items()
            for places in own
            for buffer in _buffers_of_pass(body, places, self.steps)
            if buffer.size
        ]

    def usage_by_shapes(self) -> list[Usage]:
        changes, total, found = [0] * (len(self.steps) + 1), 0, []
        for buffer in self.buffers:
            changes[buffer.first] += buffer.size
            changes[buffer.last + 1] -= buffer.size
        for change in changes[:-1]:
            found.append(Usage(total := total + change))
        return found

    def alive_at(self, place: int, usage: Usage) -> list[_Buffer]:
        """Return the buffers at a step, the largest first, less one that the kernel overwrote."""
        alive = [each for each in self.buffers if each.first <= place <= each.last]
        made = {each.size for each in alive if each.first == place}
        if sum(each.size for each in alive) > usage.total - (usage.scratch or 0):
            ending = (e for e in alive if e.first < e.last == place and not e.is_output)
            overwritten = next((each for each in ending if each.size in made), None)
            alive = [each for each in alive if each is not overwritten]
        return sorted(alive, key=lambda each: -each.size)


def _steps_of(recording: Recording, events: Sequence[Event]) -> dict[int, _Step]:
    """Return the calls whose nodes are known, by their places among the events."""
    nodes = {timed.identity: node for timed, node in recording.optimized_nodes.items()}
    return {n: _Step(e, nodes[e.kernel]) for n, e in enumerate(events) if e.kernel in nodes}


def activation_peak(recording: Recording, inferences: Sequence[Sequence[Event]]) -> ActivationPeak:
    """Describe the highest peak of a new session's inferences, as `read_calls` gives them."""
    steps = [_steps_of(recording, events) for events in inferences]
    runs = [_Inference([*each.values()]) for each in steps]
    if measured := allocator_usage(inferences):
        usages = [[each[n] for n in places] for each, places in zip(measured, steps, strict=True)]
    else:
        usages = [run.usage_by_shapes() for run in runs]
    number = max(range(len(runs)), key=lambda n: max((u.total for u in usages[n]), default=-1))
    run, usage = runs[number], usages[number]
    recorded = {recording.optimized_nodes.get(each.timed): each for each in recording.kernels}

    def name_of(node: Node) -> str:
        return _name(recording, recorded[node])

    highest: dict[Node, int] = {}
    for place in sorted(range(len(usage)), key=lambda n: -usage[n].total):
        highest.setdefault(run.steps[place].node, place)
    kernels = [
        PeakKernel(
            node=name_of(node),
            in_file=bool(recorded[node].origin.nodes),
            operator=node.op_type,
            bytes=usage[place].total,
            scratch_bytes=usage[place].scratch,
        )
        for node, place in [*highest.items()][:_MAX_KERNELS]
    ]
    alive = run.alive_at(top := next(iter(highest.values())), usage[top])
    tensors = [
        LiveTensor(
            name=recording.marks.restored(each.value.name),
            made_by=name_of(run.steps[each.first].node),
            needed_by=None if each.is_output else name_of(run.steps[each.last].node),
            dtype=each.tensor.dtype,
            shape=[*each.tensor.shape],
            bytes=each.size,
        )
        for each in alive[:_MAX_TENSORS]
    ]
    return ActivationPeak(
        source="allocator" if measured else "shapes",
        kernels=kernels,
        tensors=tensors,
        tensor_count=len(alive),
        tensor_bytes=sum(each.size for each in alive),
        sample=number + 1 if len(runs) > 1 else None,
    )


def _name(recording: Recording, kernel: RecordedKernel) -> str:
    nodes = kernel.origin.nodes
    return nodes[0].label if nodes else recording.marks.restored(kernel.timed.identity.name)
