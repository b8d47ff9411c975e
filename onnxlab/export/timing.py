"""PyTorch beside onnxruntime, in the rounds of a benchmark."""

import os
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxlab.host import sensors
from onnxlab.runtimes.probe_process import START_TIMEOUT_S, Probe
from onnxlab.schema.export import Race, Racer
from onnxlab.schema.results import Progress
from onnxlab.schema.spec import Spec
from onnxlab.timing.context import Cell, JobContext, unfailed
from onnxlab.timing.pace import TimeBudget, pace_for
from onnxlab.timing.progress import Observer, Tracker
from onnxlab.timing.rounds import Round, note_fit, round_estimate_s
from onnxlab.timing.summary import compare_with, summarize

_PILOT_S = 0.1
_PYTORCH = "pytorch"


class _TorchProbe(Probe):
    start = ("-P", "-m", "onnxlab.export.child")


@dataclass(frozen=True)
class _MixedRig(JobContext):
    source: str = ""

    @contextmanager
    def probes(self, cells: Sequence[Cell]) -> Iterator[dict[Cell, Probe]]:
        with super().probes([cell for cell in cells if cell.id != _PYTORCH]) as probes:
            if not (own := [cell for cell in cells if cell.id == _PYTORCH]):
                yield probes
                return
            with _TorchProbe(Path(sys.executable), self.bounds) as probe:
                with own[0].may_fail():
                    probe.ask("memory", START_TIMEOUT_S)
                yield probes | {own[0]: probe}

    def load(self, probe: Probe, cell: Cell, **extras: Any) -> dict[str, Any]:
        if cell.id != _PYTORCH:
            return super().load(probe, cell, **extras)
        # The command sets this one for numpy's sake, and some builds of PyTorch would obey it.
        environment = {k: v for k, v in os.environ.items() if k != "OPENBLAS_NUM_THREADS"}
        place: dict[str, Any] = {"environment": environment, "folder": str(Path.cwd())}
        return probe.ask("load", source=self.source, threads=cell.config.threads, **place)


def _pilot(context: JobContext, cell: Cell, budget: TimeBudget) -> None:
    with context.probes([cell]) as probes, cell.may_fail():
        if cell.error:
            return
        load_s = context.load(probe := probes[cell], cell)["load_ns"] / 1e9
        context.time(probe, cell)
        timings = context.time(probe, cell, duration_s=_PILOT_S, most=100)["latencies_ns"]
        cell.pace = pace_for(max(statistics.median(timings), 1) / 1e9, load_s, budget)
        cell.memory_bytes = probe.ask("memory")["peak_memory_bytes"]


def race(
    context: JobContext,
    source: str,
    pytorch: Racer,
    ours: Cell,
    budget: TimeBudget,
    observer: Observer,
) -> Race:
    """`ours` has been piloted on the example."""
    context, host = (
        _MixedRig(context.host, context.model_path, context.bounds, source=source),
        context.host,
    )
    theirs = Cell(ours.config, ours.scenario, ours.model_path, ours.feeds_path, id=_PYTORCH)
    ours.id, theirs.nodes, theirs.outputs = "onnxruntime", {}, ours.outputs
    observer.progress(Progress(stage="trying PyTorch"))
    _pilot(context, theirs, budget)
    note_fit(cells := unfailed([theirs, ours]))
    tracker = Tracker(observer, budget.rounds * round_estimate_s(cells))
    before = sensors.read_counters()
    for number in range(budget.rounds):
        if cells := unfailed(cells):
            Round(context, tracker, number, budget.rounds).play(cells)
    disturbances = [*sensors.disturbances(before, sensors.read_counters())]
    version = host.runtimes[ours.config.runtime].info.version
    onnxruntime = Racer(id="onnxruntime", version=version, mode=f"level {ours.config.level}")
    for contender, cell in ((pytorch, theirs), (onnxruntime, ours)):
        result = summarize(cell, "", host)
        contender.latency_ms, contender.evidence = result.latency_ms, result.evidence
        contender.warnings, contender.error = [*result.warnings, *disturbances], result.error
    found = None if theirs.error else next(compare_with(theirs, [ours], Spec().threshold_pct), None)
    return Race(
        cpu=host.profile.cpu,
        threads=ours.config.threads,
        contenders=[pytorch, onnxruntime],
        comparison=found,
    )
