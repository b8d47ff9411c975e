"""PyTorch beside onnxruntime, in the rounds of a benchmark."""

import os
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxlab.export.documents import Race, Racer
from onnxlab.hardware import sensors
from onnxlab.measure.pace import TimeBudget, pace_for
from onnxlab.measure.progress import Observer, Tracker
from onnxlab.measure.rig import Cell, Rig, unfailed
from onnxlab.measure.rounds import Round, note_fit, round_estimate_s
from onnxlab.measure.summary import compare_with, summarize
from onnxlab.measure.supervisor import START_TIMEOUT_S, Probe
from onnxlab.results import Progress
from onnxlab.spec import Spec

_PILOT_S = 0.1
_PYTORCH = "pytorch"


class _TorchProbe(Probe):
    start = ("-P", "-m", "onnxlab.export.child")


@dataclass(frozen=True)
class _MixedRig(Rig):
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
        return probe.ask("load", source=self.source, threads=cell.setting.threads, **place)


def _pilot(rig: Rig, cell: Cell, budget: TimeBudget) -> None:
    with rig.probes([cell]) as probes, cell.may_fail():
        if cell.error:
            return
        load_s = rig.load(probe := probes[cell], cell)["load_ns"] / 1e9
        rig.time(probe, cell)
        timings = rig.time(probe, cell, duration_s=_PILOT_S, most=100)["latencies_ns"]
        cell.pace = pace_for(max(statistics.median(timings), 1) / 1e9, load_s, budget)
        cell.memory_bytes = probe.ask("memory")["peak_memory_bytes"]


def race(
    rig: Rig, source: str, pytorch: Racer, ours: Cell, budget: TimeBudget, observer: Observer
) -> Race:
    """`ours` has been piloted on the example."""
    rig, host = _MixedRig(rig.host, rig.model_path, rig.bounds, source=source), rig.host
    theirs = Cell(ours.setting, ours.scenario, ours.model_path, ours.feeds_path, id=_PYTORCH)
    ours.id, theirs.nodes, theirs.outputs = "onnxruntime", {}, ours.outputs
    observer.progress(Progress(stage="trying PyTorch"))
    _pilot(rig, theirs, budget)
    note_fit(cells := unfailed([theirs, ours]))
    tracker = Tracker(observer, budget.rounds * round_estimate_s(cells))
    before = sensors.read_counters()
    for number in range(budget.rounds):
        if cells := unfailed(cells):
            Round(rig, tracker, number, budget.rounds).play(cells)
    disturbances = [*sensors.disturbances(before, sensors.read_counters())]
    version = host.runtimes[ours.setting.runtime].info.version
    onnxruntime = Racer(id="onnxruntime", version=version, mode=f"level {ours.setting.level}")
    for contender, cell in ((pytorch, theirs), (onnxruntime, ours)):
        result = summarize(cell, "", host)
        contender.latency_ms, contender.evidence = result.latency_ms, result.evidence
        contender.warnings, contender.error = [*result.warnings, *disturbances], result.error
    found = None if theirs.error else next(compare_with(theirs, [ours], Spec().threshold_pct), None)
    return Race(
        cpu=host.profile.cpu,
        threads=ours.setting.threads,
        contenders=[pytorch, onnxruntime],
        comparison=found,
    )
