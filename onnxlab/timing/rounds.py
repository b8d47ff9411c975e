"""One round: a fresh probe per cell, and the probes taking turns."""

import itertools
import random
from functools import partial
from typing import Any

from onnxlab.host.allowance import free_memory_bytes
from onnxlab.host.nvml import Device
from onnxlab.runtimes.probe_process import Probe
from onnxlab.runtimes.sessions import gpu_number, has_own_threads
from onnxlab.schema.results import Block, CpuUsage, GpuUsage, RoundSamples, Timing
from onnxlab.timing import cpu_usage, gpu_usage
from onnxlab.timing.context import Cell, JobContext, unfailed
from onnxlab.timing.pace import WARM_UP_S
from onnxlab.timing.progress import Tracker
from onnxlab.timing.slicing import can_slice, time_in_slices

MOST_WAIT = 0.1
"""A block whose threads waited for a CPU for more than this share of its length is dropped."""
_MOST_TURNS_FACTOR = 2
"""Dropped blocks are made up for, up to this multiple of the planned turns."""
_MOST_SAMPLES_PER_BLOCK = 32
_PROBE_START_S = 0.2
_ENERGY_ROUNDS = 6
_PATIENCE_S = 2.5
"""How long the cells of a comparison go on trying for undisturbed turns."""
USABLE_MEMORY_SHARE = 0.9


def note_fit(cells: list[Cell]) -> None:
    """Whether they can be interleaved. A suspended probe keeps its memory, on the GPU too."""
    needs = [(sum(cell.memory_bytes for cell in cells), free_memory_bytes())]
    for number, config in {gpu_number(cell.config): cell.config for cell in cells}.items():
        if (gpu := gpu_usage.gpu_of(config)) and (free := gpu.free_bytes()) is not None:
            held = (cell.gpu_bytes or 0 for cell in cells if gpu_number(cell.config) == number)
            needs.append((sum(held), free))
    fit = len(cells) < 2 or all(needed < free * USABLE_MEMORY_SHARE for needed, free in needs)
    for cell in cells:
        cell.interleaved = fit


def round_estimate_s(cells: list[Cell]) -> float:
    paces = [cell.pace for cell in cells]
    gpu_s = sum(gpu_usage.LOAD_S for cell in cells if gpu_usage.gpu_of(cell.config))
    return gpu_s + sum(_PROBE_START_S + p.start_s + p.turns * p.turn_s + p.tail_s for p in paces)


def is_undisturbed(context: JobContext, cell: Cell, timing: dict[str, Any]) -> bool:
    # With more threads than CPUs they wait for each other, and that is what is being measured.
    oversubscribed = cell.config.threads > context.host.profile.usable_cpus
    return oversubscribed or timing["waited"] <= MOST_WAIT


def lacks_turns(blocks: list[Block], planned: int) -> bool:
    too_few = sum(block.kept for block in blocks) < planned
    return too_few and len(blocks) < planned * _MOST_TURNS_FACTOR


def _want_turn_together(cells: list[Cell]) -> bool:
    """Only a turn that was undisturbed for all of them gives a ratio."""
    turns = list(zip(*(cell.rounds[-1].blocks for cell in cells), strict=True))
    planned = min(cell.pace.turns for cell in cells)
    affordable = _PATIENCE_S / max(cell.pace.turn_s for cell in cells) / len(cells)
    too_few = sum(all(block.kept for block in turn) for turn in turns) < planned
    return too_few and len(turns) < max(planned + 1, affordable)


class Round:
    def __init__(
        self, context: JobContext, tracker: Tracker, number: int, of: int, *, paired: bool = False
    ) -> None:
        """`paired`: every cell takes every turn."""
        self._paired = paired
        self._cpus: list[int] = []
        self._context = context
        self._tracker = tracker
        self._number = number
        self._stage = f"round {number + 1} of {of}"

    def play(self, cells: list[Cell]) -> None:
        """Unless they are interleaved, only one probe exists at a time."""
        # The order rotates, so that no cell is always the first to load or the last to finish.
        first = self._number % len(cells)
        order = cells[first:] + cells[:first]
        for group in [order] if cells[0].interleaved else [[cell] for cell in order]:
            with self._context.probes(group) as probes:
                for cell in unfailed(group):
                    with cell.may_fail(), self._context.weighing(probes[cell], cell):
                        self._warm_up(cell, probes[cell])
                self._take_turns(probes)
                for cell in unfailed(group):
                    with cell.may_fail():
                        self._finish(cell, probes[cell])
                        cell.rounds[-1].cpu = self._load_cpu(cell, probes[cell])
                        if gpu := gpu_usage.gpu_of(cell.config):
                            cell.rounds[-1].gpu = self._load_gpu(gpu, cell, probes)

    def _warm_up(self, cell: Cell, probe: Probe) -> None:
        pace = cell.pace
        loaded = self._context.load(probe, cell)
        first_ns = self._context.time(probe, cell, expected_s=pace.load_s)["latencies_ns"][0]
        self._cpus = self._context.time(
            probe, cell, passes=pace.warm_ups, duration_s=WARM_UP_S, expected_s=pace.start_s
        )["ended_on"]
        cell.rounds.append(
            RoundSamples(
                round=self._number, feeds=cell.feeds, first_inference_ns=first_ns, **loaded
            )
        )
        self._tracker.advance(self._stage, _PROBE_START_S + pace.start_s)

    def _players(self, cells: list[Cell]) -> list[Cell]:
        if self._paired:
            return cells if cells and _want_turn_together(cells) else []
        return [cell for cell in cells if lacks_turns(cell.rounds[-1].blocks, cell.pace.turns)]

    def _take_turns(self, probes: dict[Cell, Probe]) -> None:
        order = list(probes)
        for turn in itertools.count():
            # Random, and then mirrored, so that nobody is ahead of another more often by chance.
            order = order[::-1] if turn % 2 else random.sample(order, len(order))
            if not (players := self._players(unfailed(order))):
                return
            if self._paired and can_slice(players):
                sliced = time_in_slices(self._context, {c: probes[c] for c in players}, self._cpus)
                for cell, timing in sliced.items():
                    self._record(cell, turn, timing)
            else:
                for cell in players:
                    with cell.may_fail():
                        self._record(cell, turn, self._time_block(cell, probes[cell]))
            planned = [cell.pace.turn_s for cell in players if turn < cell.pace.turns]
            self._tracker.advance(self._stage, sum(planned))

    def _time_block(self, cell: Cell, probe: Probe) -> dict[str, Any]:
        timing = self._context.time(
            probe,
            cell,
            duration_s=cell.pace.block_s,
            settle_s=cell.pace.settle_s,
            most=max(1, _MOST_SAMPLES_PER_BLOCK // cell.feeds),
            expected_s=cell.pace.turn_s,
            # The seat could be one to which onnxruntime has pinned another of its threads.
            start_on=() if has_own_threads(cell.config.session_options) else self._cpus[:1],
        )
        self._cpus = timing["ended_on"]
        return timing

    def _record(self, cell: Cell, turn: int, timing: dict[str, Any]) -> None:
        kept = is_undisturbed(self._context, cell, timing)
        cell.rounds[-1].blocks.append(Block(turn=turn, kept=kept, **timing))

    def _finish(self, cell: Cell, probe: Probe) -> None:
        pace, samples = cell.pace, cell.rounds[-1]
        if pace.tail_passes:
            timing = self._context.time(
                probe, cell, passes=pace.tail_passes, settle_s=pace.settle_s, expected_s=pace.tail_s
            )
            samples.tail = Timing(**timing)
        samples.peak_memory_bytes = probe.ask("memory")["peak_memory_bytes"]
        self._tracker.advance(self._stage, pace.tail_s)

    def _load(self, cell: Cell, probe: Probe, load_s: float) -> int:
        expected_s = load_s + cell.pace.pass_s
        timing = self._context.time(probe, cell, duration_s=load_s, expected_s=expected_s)
        return int(timing["inferences"])

    def _load_cpu(self, cell: Cell, probe: Probe) -> CpuUsage | None:
        """Only in the first rounds, and of a slow model only in one: energy decides nothing."""
        if self._number >= (_ENERGY_ROUNDS if cell.pace.pass_s < cpu_usage.LOAD_S else 1):
            return None
        return cpu_usage.under_load(partial(self._load, cell, probe, cpu_usage.LOAD_S))

    def _load_gpu(self, gpu: Device, cell: Cell, probes: dict[Cell, Probe]) -> GpuUsage:
        """A phase of its own: blocks are too short for NVML, and reading it could disturb them."""
        run = partial(self._load, cell, probes[cell], gpu_usage.LOAD_S)
        number = gpu_number(cell.config)
        own = sum(p.alive for other, p in probes.items() if gpu_number(other.config) == number)
        usage = gpu_usage.under_load(gpu, probes[cell], run, own)
        usage.memory_mb = cell.gpu_bytes / 2**20 if cell.gpu_bytes else None
        self._tracker.advance(self._stage, gpu_usage.LOAD_S)
        return usage
