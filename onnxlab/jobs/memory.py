"""Adds the activations to a job's splits of memory, and names the nodes at their peak.

Each comes from one pass in a session of its own, once all timing is over.
"""

import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

from onnxlab.errors import MeasureError
from onnxlab.explain.activations import activation_peak, allocator_usage
from onnxlab.explain.events import Event, read_calls, read_inferences
from onnxlab.explain.recording import Recording
from onnxlab.jobs.failures import failure_as_notice
from onnxlab.jobs.profiling import ProfiledModel, longest_stage
from onnxlab.schema.document import Notice
from onnxlab.schema.memory import ActivationPeak, Memory, changes_mb
from onnxlab.schema.results import Measurement, Progress, Result
from onnxlab.timing.context import Cell, JobContext
from onnxlab.timing.memory_split import split_memory
from onnxlab.timing.progress import Observer

_UNKNOWN = "activations_unknown"
_AFFORDABLE_S = 1
"""Unless profiles are asked for, a cell's pass may be expected to take this long."""
_PROFILED_LOOP_FACTOR = 30
"""A Loop or Scan of tiny kernels can be this much slower when each call is written and read."""
_LEAD = "The activations are not told from the arena"
_TOO_SLOW = Notice(
    code=_UNKNOWN,
    message=f"{_LEAD}, since that takes one more load and pass of a slow model.",
    hint="--profile does it.",
)
_SEVERAL_RUNS = Notice(code=_UNKNOWN, message=f"{_LEAD} in a generation or a pipeline.")
_NO_STATISTICS = Notice(
    code=_UNKNOWN, message=f"{_LEAD}: this onnxruntime's profiler does not report allocations."
)


def _run_once(context: JobContext, cell: Cell, folder: Path, **extras: str) -> Path:
    """Run each feed once in a new session that counts its allocations, and return the profile."""
    with context.probe(cell) as probe:
        context.load(probe, cell, profile_to=str(folder / "events"), exact_arena=True, **extras)
        context.time(probe, cell)
        probe.ask("end_profile")
    return next(folder.glob("events*"))


def _calls(path: Path, cell: Cell) -> list[list[Event]]:
    inferences = read_calls(path)
    if len(inferences) < cell.feeds:
        message = "The model runs more kernels than onnxruntime's profiler records: a million."
        raise MeasureError("profile_too_long", message)
    if len({event.thread for events in inferences for event in events}) > 1:
        raise MeasureError("parallel_kernels", "Its kernels run side by side.")
    return inferences


def _activation_bytes(context: JobContext, cell: Cell) -> int | None:
    folder = context.bounds.folder / f"memory-{uuid.uuid4().hex}"
    folder.mkdir()
    usage = allocator_usage(_calls(_run_once(context, cell, folder), cell))
    shutil.rmtree(folder)
    return max(each.total for inference in usage for each in inference) if usage else None


def _named_peak(whole: ProfiledModel, timed: Cell) -> ActivationPeak | None:
    """Run the marked copy. None if no kernel runs, as in a model whose outputs are constants."""
    subject, single = whole, timed
    if timed.scenario.loop:
        subject, single = whole.single_call(timed, longest_stage(timed))
    cell = subject.profiled_cell(single)
    cell.feeds_path, cell.feeds = single.feeds_path, single.feeds  # The largest may be any.
    folder, extras = subject.session_folder(cell)
    calls = _calls(path := _run_once(subject.context, cell, folder, **extras), cell)
    recording = Recording(
        marks=subject.marks,
        optimized=subject.optimized(folder),
        partitions=[],
        timed="kernels",
        inferences=read_inferences(path),
        profiled_ms=0,
        plain_ms=0,
    )
    shutil.rmtree(folder)
    if not recording.optimized_nodes:
        return None
    found = activation_peak(recording, calls)
    found.graph = None if single is timed else subject.bundle.manifest.graph
    return found


def _is_affordable(subject: ProfiledModel, cell: Cell) -> bool:
    first = min(cell.rounds, key=lambda each: each.load_ns + each.first_inference_ns)
    pass_s = max(cell.pace.pass_s, first.first_inference_ns / 1e9)
    if pass_s * _PROFILED_LOOP_FACTOR > _AFFORDABLE_S and subject.has_loops:
        return False
    return first.load_ns / 1e9 + pass_s <= _AFFORDABLE_S


def _with_activations(
    subject: ProfiledModel, cell: Cell, split: Memory, *, at_any_cost: bool
) -> Memory:
    """Return a cell's split with its activations, or with the reason why it lacks them."""
    if cell.scenario.loop:
        split.notes.append(_SEVERAL_RUNS)
    elif not (at_any_cost or _is_affordable(subject, cell)):
        split.notes.append(_TOO_SLOW)
    else:
        with failure_as_notice(split.notes.append, _UNKNOWN, f"{_LEAD}."):
            if (activations := _activation_bytes(subject.context, cell)) is not None:
                return split_memory(cell, activations)
            split.notes.append(_NO_STATISTICS)
    return split


def _changed_pairs(measurement: Measurement) -> list[tuple[str, str]]:
    """Return the ids of the base and the candidate, wherever the peak memory changed."""
    return [
        (each.base, each.candidate)
        for each in measurement.comparisons
        if each.base and each.metric == "peak_memory" and each.verdict in ("slower", "faster")
    ]


def _name_peak(subject: ProfiledModel, cell: Cell, memory: Memory) -> None:
    lead = "The nodes at the peak are not known."
    with failure_as_notice(memory.notes.append, "peak_nodes_unknown", lead):
        memory.at_peak = _named_peak(subject, cell)


def explain_memory(
    measurement: Measurement,
    results: Mapping[Cell, Result],
    subjects: Mapping[Cell, ProfiledModel],
    observer: Observer,
    *,
    profile: bool,
) -> None:
    """Complete the results' memory. Without `profile`, a comparison pays only for what changed."""
    pairs = _changed_pairs(measurement)
    changed = {result_id for pair in pairs for result_id in pair}
    on_cpu = {c: r for c, r in results.items() if r.memory and c.on_cpu}
    for cell, result in on_cpu.items():
        wanted = profile or result.id in changed
        if result.memory and result.memory.other_mb is not None and (wanted or not result.side):
            observer.intermission()
            observer.progress(Progress(stage="splitting the memory", fraction=1))
            result.memory = _with_activations(
                subjects[cell], cell, result.memory, at_any_cost=wanted
            )
    splits = {result.id: result.memory for result in on_cpu.values() if result.memory}
    grown = {
        candidate
        for base, candidate in pairs
        if base in splits and candidate in splits
        for part, change in [*changes_mb(splits[base], splits[candidate]).items()][:2]
        if part.startswith("activations") and change > 1
    }
    for cell, result in on_cpu.items():
        if profile or result.id in grown:
            observer.intermission()
            _name_peak(subjects[cell], cell, splits[result.id])
