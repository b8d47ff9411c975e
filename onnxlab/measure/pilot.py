"""The first look at each cell: does it run, where, correctly, and about how fast?"""

import statistics
from pathlib import Path
from typing import Any

from onnxlab.errors import listing
from onnxlab.measure.cells import Setting
from onnxlab.measure.outputs import check_outputs
from onnxlab.measure.pace import Budget, pace_for
from onnxlab.measure.precision import Precision
from onnxlab.measure.progress import Observer
from onnxlab.measure.rig import Cell, Rig, unfailed
from onnxlab.measure.runtimes import DEFAULT_RUNTIME, prove_placement
from onnxlab.measure.supervisor import Probe, UnavailableError
from onnxlab.probe.values import read_values
from onnxlab.providers import CPU, full_name
from onnxlab.results import OutputCheck, Progress, RuntimeInfo

_PILOT_S = 0.05
_MOST_STARTED_TOGETHER = 4


def _require_provider(provider: str, runtime: RuntimeInfo) -> None:
    """Spares a probe where discovery has the answer."""
    if provider in runtime.broken_providers:
        hint = "Install the provider's drivers and libraries, then restart the worker."
        raise UnavailableError("provider_broken", runtime.broken_providers[provider], hint)
    if provider not in runtime.listed_providers:
        message = f"onnxruntime {runtime.version} on this host has no {full_name(provider)}."
        hint = f"It runs: {listing(runtime.providers)}. Others need their own build of onnxruntime."
        raise UnavailableError("provider_missing", message, hint)


def _outputs(probe: Probe, path: Path) -> Any:
    probe.ask("save_outputs", path=str(path))
    probe.ask("memory")
    return read_values(path)


class Pilot:
    def __init__(self, rig: Rig, budget: Budget, precision: Precision, observer: Observer) -> None:
        self._rig = rig
        self._budget = budget
        self._precision = precision
        self._observer = observer
        self._outputs_path = rig.bounds.folder / "outputs"

    def fly(self, cells: list[Cell]) -> None:
        """Pilot the cells of one scenario."""
        for cell in cells:
            with cell.may_fail():
                runtime = self._rig.host.runtimes[cell.setting.runtime]
                _require_provider(cell.setting.provider, runtime.info)
        if not (cells := unfailed(cells)):
            return
        threads = self._rig.host.profile.default_threads
        setting = Setting(runtime=DEFAULT_RUNTIME, provider=CPU, level="disable", threads=threads)
        reference = Cell(setting, cells[0].scenario, cells[0].feeds_path)
        waiting, expected = [reference, *cells], []
        for start in range(0, len(waiting), _MOST_STARTED_TOGETHER):
            batch = waiting[start : start + _MOST_STARTED_TOGETHER]
            with self._rig.probes(batch) as probes:
                for cell in unfailed(batch):
                    stage = f"trying {cell.setting.provider} at level {cell.setting.level}"
                    self._observer.progress(Progress(stage=stage))
                    with probes[cell] as probe, cell.may_fail():
                        if cell is reference:
                            expected = self._reference_outputs(probe, cell)
                        else:
                            cell.outputs = self._check(self._try(probe, cell), reference, expected)

    def _reference_outputs(self, probe: Probe, cell: Cell) -> list[Any]:
        """Twice, to learn which outputs are random."""
        self._rig.load(probe, cell)
        return [_outputs(probe, self._outputs_path) for _ in range(2)]

    def _try(self, probe: Probe, cell: Cell) -> Any:
        load_s = self._rig.load(probe, cell, placement=True)["load_ns"] / 1e9
        cell.nodes = prove_placement(probe, cell.setting.provider)
        first_s = self._rig.time(probe)["latencies_ns"][0] / 1e9
        # Not the first inference's outputs: later ones reuse memory, and can go wrong on their own.
        outputs = _outputs(probe, self._outputs_path)
        timing = self._rig.time(probe, duration_s=_PILOT_S, most=100)
        latency_s = max(statistics.median(timing["latencies_ns"]), 1) / 1e9
        cell.pace = pace_for(latency_s, load_s + first_s, self._budget)
        cell.memory_bytes = probe.ask("memory")["peak_memory_bytes"]
        return outputs

    def _check(self, outputs: Any, reference: Cell, expected: list[Any]) -> OutputCheck:
        if reference.error:
            note = f"The unoptimized CPU run gave no outputs. {reference.error.message}"
            return OutputCheck(verdict="inconclusive", note=note)
        return check_outputs(outputs, expected[0], expected[1], self._precision)
