"""Records sessions with onnxruntime's profiler on. They are separate from every timed session."""

import math
import shutil
import statistics
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

from onnxlab.errors import MeasureError
from onnxlab.explain.events import read_inferences
from onnxlab.explain.marks import NameMarks, OwnNames, mark_names
from onnxlab.explain.recording import Recording
from onnxlab.host import sensors
from onnxlab.model.bundle import Bundle
from onnxlab.model.graph import Graph
from onnxlab.model.protos import all_nodes
from onnxlab.model.reading import read_proto
from onnxlab.model.working_copy import write_edited
from onnxlab.probe.loops.names import FEATURES
from onnxlab.probe.ort_format import is_ort_format
from onnxlab.probe.values import read_values, write_values
from onnxlab.providers.catalog import provider_named, reported_name
from onnxlab.runtimes.probe_process import Probe
from onnxlab.schema.config import Config
from onnxlab.schema.document import Notice
from onnxlab.schema.timings import Block
from onnxlab.timing.caveats import host_busy
from onnxlab.timing.context import Cell, JobContext
from onnxlab.timing.loops.stream import StreamCall
from onnxlab.timing.loops.workload import LoopCall, stage_shares
from onnxlab.timing.rounds import is_undisturbed, lacks_turns
from onnxlab.timing.workloads import SessionCall

OPTIMIZED = "optimized.onnx"
_TURNS, _FEWEST_TURNS = 5, 2
_PROFILED_S = 0.6
"""About how long one session is profiled, unless it reaches the most inferences or events first."""
_MAX_INFERENCES = 60
_MAX_EVENTS = 30_000
_SLOW_LATENCY_S = 1
_REPEATING = {"Loop", "Scan", "SequenceMap", "BeamSearch", "GreedySearch", "Sampling"}


def shares_of_graphs(cell: Cell) -> dict[str, float]:
    """Return the shares of those stages that run a graph, which Whisper's features do not."""
    is_whisper = cell.scenario.loop_kind == "transcription"
    return {
        name: each
        for name, each in stage_shares(cell).items()
        if not (is_whisper and name == FEATURES)
    }


def longest_stage(cell: Cell) -> str | None:
    """Return the stage whose graph takes longest, or None if a call has no stages."""
    shares = shares_of_graphs(cell)
    return max(shares, key=shares.__getitem__, default=None)


@dataclass(frozen=True, eq=False)
class ProfiledModel:
    """A model to profile, and the copy of it with marks for names that the profiler runs."""

    context: JobContext
    bundle: Bundle

    @cached_property
    def editable(self) -> bool:
        """Whether a marked copy can be made, which is not so for an .ort file."""
        return not is_ort_format(self.context.model_path)

    @cached_property
    def has_loops(self) -> bool:
        nodes = all_nodes(read_proto(self.bundle.graph_path))
        return any(node.op_type in _REPEATING for node in nodes)

    @cached_property
    def marks(self) -> NameMarks:
        graph = Graph(read_proto(self.bundle.graph_path)).inlined
        return NameMarks(graph) if self.editable else OwnNames(graph)

    @cached_property
    def path(self) -> Path:
        """The file that profiled sessions load. The marked copy is written on first use."""
        if not self.editable:
            return self.context.model_path
        folder = self.context.bounds.folder / f"marked-{uuid.uuid4().hex}"
        return write_edited(self.bundle, self.context.model_path, folder, mark_names)

    def profiled_cell(self, cell: Cell, config: Config | None = None) -> Cell:
        """Return a cell like this one that runs the marked copy, on its first feed alone.

        Graph capture is turned off, since a captured CUDA graph runs no kernel that the profiler
        sees. A stream's state is not carried, since the copy's outputs have other names.
        """
        config = config or cell.config
        capture = provider_named(config.provider).graph_capture_option
        options = {k: v for k, v in config.provider_options.items() if k != capture}
        config = config.model_copy(update={"provider_options": options})
        workload = SessionCall() if isinstance(cell.workload, StreamCall) else cell.workload
        new = Cell(config, cell.scenario, self.path, cell.feeds_path, workload=workload)
        if cell.feeds > 1:
            new.feeds_path = cell.feeds_path.with_suffix(".first")
            write_values(new.feeds_path, read_values(cell.feeds_path)[:1])
        new.pace = replace(cell.pace, feeds=1)
        return new

    def single_call(self, cell: Cell, stage: str | None) -> tuple["ProfiledModel", Cell]:
        """Return one run of a graph as a cell of its own, on the inputs that a loop gives it.

        The graph is that of the `stage`, or else the last one that the loop runs.
        """
        assert isinstance(cell.workload, LoopCall)
        path = cell.feeds_path.with_name(f"inputs-{uuid.uuid4().hex}")
        with self.context.probe(cell) as probe:
            self.context.load(probe, cell)
            part = probe.ask("save_inputs", path=str(path), stage=stage)["part"]
        subject = self
        if self.bundle.manifest.parts:
            bundle = self.bundle.part(part)
            subject = ProfiledModel(replace(self.context, model_path=bundle.graph_path), bundle)
        scenario = cell.scenario.model_copy(update={"loop": None})
        new = Cell(cell.workload.config_of(part, cell), scenario, subject.context.model_path, path)
        latency_s = cell.pace.latency_s * stage_shares(cell).get(stage or "", 1)
        new.pace = replace(
            cell.pace, latency_s=latency_s, feeds=1, warm_ups=max(1, cell.pace.warm_ups)
        )
        new.nodes, new.interleaved = cell.nodes, cell.interleaved
        return subject, new

    def as_profiled(self, cell: Cell, stage: str | None) -> tuple["ProfiledModel", Cell]:
        """Return what to profile for a cell: itself, unless its call is several runs."""
        is_several = isinstance(cell.workload, LoopCall) and not cell.workload.is_one_run
        return self.single_call(cell, stage) if is_several else (self, cell)

    def session_folder(self, cell: Cell) -> tuple[Path, dict[str, str]]:
        """Make a session's folder, and return it with the arguments that save its graph there."""
        folder = self.context.bounds.folder / f"profile-{cell.id}"
        folder.mkdir()
        saved = self.editable and provider_named(cell.config.provider).saves_optimized_graph
        return folder, {"save_to": str(folder / OPTIMIZED)} if saved else {}

    def open(self, probe: Probe, cell: Cell, *, profiled: bool) -> Path:
        """Open a session, and return the folder in which it leaves its profile and its graph."""
        folder, extras = self.session_folder(cell)
        extras |= {"profile_to": str(folder / "events")} if profiled else {}
        self.context.load(probe, cell, **extras)
        return folder

    def optimized(self, folder: Path) -> Graph | None:
        """Return the graph that a session ran, or None if its provider cannot save one."""
        if not self.editable:
            return Graph(read_proto(self.bundle.graph_path))
        if not (folder / OPTIMIZED).exists():
            return None
        return Graph(onnx.load(folder / OPTIMIZED, load_external_data=False))

    def optimize(self, cell: Cell, config: Config) -> Graph | None:
        """Return the graph that onnxruntime makes under another configuration. Nothing is run."""
        other = self.profiled_cell(cell, config)
        with self.context.probes([other]) as probes:
            if other.error:
                raise other.error
            graph = self.optimized(folder := self.open(probes[other], other, profiled=False))
        shutil.rmtree(folder)
        return graph


def _usable(blocks: list[Block]) -> list[Block]:
    """Return the undisturbed blocks, or all if there are none."""
    return [block for block in blocks if block.kept] or blocks


def _median_ms(blocks: list[Block]) -> float:
    return statistics.median(ns for block in _usable(blocks) for ns in block.latencies_ns) / 1e6


@dataclass(eq=False)
class _ProfiledSession:
    """One session, which runs with the profiler on and then off, to measure the profiler's cost."""

    subject: ProfiledModel
    cell: Cell
    nodes: int
    probe: Probe = field(init=False)
    folder: Path = field(init=False)
    turn_of: list[int | None] = field(default_factory=list)
    """The turn of each inference that the profiler has seen, or None for a warm-up."""
    profiled: list[Block] = field(default_factory=list)
    plain: list[Block] = field(default_factory=list)

    def warm_up(self, inferences: int) -> None:
        if inferences:
            self.subject.context.time(self.probe, self.cell, passes=inferences)
            self.turn_of += [None] * inferences

    def turn(self, turns: int, into: list[Block]) -> None:
        """Time one of so many turns, and add it to `profiled` or `plain`, whichever `into` is."""
        pace, context = self.cell.pace, self.subject.context
        most = min(_PROFILED_S / pace.latency_s, _MAX_EVENTS / max(self.nodes, 1))
        inferences = max(1, int(min(most, _MAX_INFERENCES) / turns))
        self.warm_up(min(inferences, math.ceil(pace.settle_s / pace.latency_s)))
        timing = context.time(self.probe, self.cell, passes=inferences)
        self.turn_of += [len(into) if into is self.profiled else None] * inferences
        into.append(
            Block(turn=len(into), kept=is_undisturbed(context, self.cell, timing), **timing)
        )

    def _busy(self) -> Iterator[Notice]:
        phases = [phase for phase in (self.profiled, self.plain) if phase]
        unfiltered = not all(any(block.kept for block in phase) for phase in phases)
        dropped = [not block.kept for phase in phases for block in phase]
        return host_busy(len(dropped), sum(dropped), unfiltered=unfiltered)

    def recording(self, ended: dict[str, Any], disturbances: list[Notice]) -> Recording:
        """Read the profiler's file. `ended` is the probe's reply to `end_profile`."""
        path = next(self.folder.glob("events*"))
        seen = read_inferences(path)
        path.unlink()
        recorded = set(self.turn_of[: len(seen)])  # The profiler stops at a million events.
        turns = {block.turn for block in _usable([b for b in self.profiled if b.turn in recorded])}
        inferences = [each for each, turn in zip(seen, self.turn_of, strict=False) if turn in turns]
        if not inferences:
            message = "The model runs more kernels than onnxruntime's profiler records: a million."
            raise MeasureError("profile_too_long", message, "Profile it on shorter inputs.")
        return Recording(
            marks=self.subject.marks,
            optimized=self.subject.optimized(self.folder),
            partitions=[(reported_name(name), nodes) for name, nodes in ended["partitions"]],
            timed=provider_named(self.cell.config.provider).timed_parts,
            inferences=inferences,
            profiled_ms=_median_ms(self.profiled),
            plain_ms=_median_ms(self.plain or self.profiled),
            disturbances=[*self._busy(), *disturbances],
        )


def _take_turns(phase: dict[_ProfiledSession, list[Block]], turns: int, planned: int) -> None:
    """Let the sessions take `planned` turns, each as long as one in `turns`.

    Disturbed turns are made up for, as in a timed round.
    """
    order = list(phase)
    while any(lacks_turns(blocks, planned) for blocks in phase.values()):
        for session in order:
            session.turn(turns, phase[session])
        order.reverse()


def record(
    *cells: tuple[ProfiledModel, Cell], briefly: bool = False, for_causes: bool = False
) -> list[tuple[Recording, Path]]:
    """Profile cells, and return each one's recording with the folder of its optimized graph.

    Several cells take turns, so that their times can be compared. With `briefly`, they take fewer.
    `for_causes` spares a slow model the inferences that only measure the profiler's own cost, which
    is then negligible. Raises a MeasureError.
    """
    sessions = [
        _ProfiledSession(s, s.profiled_cell(cell), sum(cell.nodes.values())) for s, cell in cells
    ]
    slow = any(session.cell.pace.latency_s > _SLOW_LATENCY_S for session in sessions)
    turns = _FEWEST_TURNS if slow else _TURNS
    taken = _FEWEST_TURNS if briefly else turns
    with sessions[0].subject.context.probes([session.cell for session in sessions]) as probes:
        for session in sessions:
            if session.cell.error:
                raise session.cell.error
            session.probe = probes[session.cell]
            session.folder = session.subject.open(session.probe, session.cell, profiled=True)
            session.warm_up(1 + session.cell.pace.warm_ups)
        before = sensors.read_counters()
        _take_turns({session: session.profiled for session in sessions}, turns, taken)
        ended = [session.probe.ask("end_profile") for session in sessions]
        plain_turns = int(not for_causes) if slow else taken
        _take_turns({session: session.plain for session in sessions}, turns, plain_turns)
        sensed = sensors.disturbances(before, sensors.read_counters())
    pairs = zip(sessions, ended, strict=True)
    return [(session.recording(end, sensed), session.folder) for session, end in pairs]
