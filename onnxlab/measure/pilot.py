"""The first look at each cell: does it run, where, correctly, and about how fast?"""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace

import onnx

from onnxlab.errors import listing
from onnxlab.measure.cells import Setting
from onnxlab.measure.outputs import Outputs, References, check_outputs, wrongly_run
from onnxlab.measure.pace import Budget, pace_for
from onnxlab.measure.precision import Arithmetic, probabilities
from onnxlab.measure.progress import Observer
from onnxlab.measure.rig import Cell, Rig, unfailed
from onnxlab.measure.runtimes import DEFAULT_RUNTIME, prove_placement
from onnxlab.measure.supervisor import Probe, UnavailableError
from onnxlab.measure.tie_finder import TieFinder
from onnxlab.model.bundle import Bundle
from onnxlab.providers import CPU, full_name
from onnxlab.results import Progress, RuntimeInfo
from onnxlab.spec import LEVELS, Level
from onnxlab.stats import figures

Visit = Callable[[Probe, Cell], None]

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


def _like(cell: Cell, setting: Setting) -> Cell:
    return Cell(setting, cell.scenario, cell.feeds_path, cell.feeds)


@dataclass(frozen=True)
class Pilot:
    rig: Rig
    bundle: Bundle
    graph: onnx.GraphProto
    arithmetic: Arithmetic
    expected: Outputs
    budget: Budget
    observer: Observer

    def fly(self, cells: list[Cell]) -> None:
        """Pilot the cells of one scenario."""
        for cell in cells:
            with cell.may_fail():
                runtime = self.rig.host.runtimes[cell.setting.runtime]
                _require_provider(cell.setting.provider, runtime.info)
        if not (tried := unfailed(cells)):
            return
        threads = self.rig.host.profile.default_threads
        setting = Setting(runtime=DEFAULT_RUNTIME, provider=CPU, level="disable", threads=threads)
        reference = _like(tried[0], setting)
        references = References((), (), self.expected, probabilities(self.graph))

        def visit(probe: Probe, cell: Cell) -> None:
            nonlocal references
            if cell is reference:
                references = self._run_reference(probe, cell, references)
            else:
                precision = self.arithmetic.on(cell.setting.provider)
                cell.outputs = check_outputs(self._try(probe, cell), references, precision)

        self._visit_each([reference, *tried], visit)
        for cell in unfailed(tried):
            if reference.error:
                note = f"The unoptimized CPU run gave no outputs. {reference.error.message}"
                cell.outputs.note = note
            if wrongly_run(cell.outputs):
                cell.outputs.first_wrong_level = self._first_wrong_level(cell, tried, visit)

    def _visit_each(self, cells: list[Cell], visit: Visit) -> None:
        for start in range(0, len(cells), _MOST_STARTED_TOGETHER):
            batch = cells[start : start + _MOST_STARTED_TOGETHER]
            with self.rig.probes(batch) as probes:
                for cell in unfailed(batch):
                    stage = f"trying {cell.setting.provider} at level {cell.setting.level}"
                    self.observer.progress(Progress(stage=stage))
                    with probes[cell] as probe, cell.may_fail():
                        visit(probe, cell)

    def _run_reference(self, probe: Probe, cell: Cell, known: References) -> References:
        self.rig.load(probe, cell)
        first, second = (self.rig.outputs(probe, cell) for _ in range(2))
        finder = TieFinder(self.rig, self.bundle, self.graph, cell)
        return replace(known, first=first, second=second, near_ties=finder)

    def _try(self, probe: Probe, cell: Cell) -> Outputs:
        load_s = self.rig.load(probe, cell, placement=True)["load_ns"] / 1e9
        cell.nodes = prove_placement(probe, cell.setting.provider)
        first_s = sum(self.rig.time(probe, cell)["latencies_ns"]) / 1e9
        # Not the first inference's outputs: later ones reuse memory, and can go wrong on their own.
        outputs = self.rig.outputs(probe, cell)
        timings = self.rig.time(probe, cell, duration_s=_PILOT_S, most=100)["latencies_ns"]
        latency_ns = statistics.fmean(figures.feed_medians(timings, cell.feeds))
        cell.pace = pace_for(max(latency_ns, 1) / 1e9, load_s + first_s, self.budget, cell.feeds)
        cell.memory_bytes = probe.ask("memory")["peak_memory_bytes"]
        return outputs

    def _first_wrong_level(self, wrong: Cell, tried: list[Cell], visit: Visit) -> Level:
        """Levels that were not asked for are tried here, and added to `tried`."""
        for level in LEVELS[: LEVELS.index(wrong.setting.level)]:
            setting = wrong.setting.model_copy(update={"level": level})
            lower = next((cell for cell in tried if cell.setting == setting), None)
            if lower is None:
                tried.append(lower := _like(wrong, setting))
                self._visit_each([lower], visit)
            if not lower.error and wrongly_run(lower.outputs):
                return level
        return wrong.setting.level
