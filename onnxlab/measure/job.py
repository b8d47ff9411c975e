"""Measures one job from start to end. A worker and a script call the same function."""

import tempfile
from pathlib import Path

import onnxlab
from onnxlab.errors import TooLargeError
from onnxlab.hardware import sensors
from onnxlab.hardware.allowance import free_memory_bytes
from onnxlab.inputs.plan import Scenario
from onnxlab.measure import engines
from onnxlab.measure.caveats import ALREADY_OPTIMIZED
from onnxlab.measure.cells import Order
from onnxlab.measure.feeds import Feeds
from onnxlab.measure.gpu_usage import gpu_of
from onnxlab.measure.host_lock import host_lock
from onnxlab.measure.pace import BUDGETS
from onnxlab.measure.pilot import Pilot
from onnxlab.measure.precision import model_arithmetic
from onnxlab.measure.progress import Observer, Tracker
from onnxlab.measure.rig import Cell, Rig, unfailed
from onnxlab.measure.rounds import Round, round_estimate_s
from onnxlab.measure.runtimes import Host
from onnxlab.measure.sessions import gpu_number
from onnxlab.measure.summary import compare_with, fastest_correct, rankings, summarize
from onnxlab.measure.supervisor import Bounds
from onnxlab.model.bundle import Bundle
from onnxlab.model.load import load_graph
from onnxlab.probe.ort_mark import is_ort_format
from onnxlab.probe.values import write_values
from onnxlab.results import (
    METHOD_VERSION,
    Comparison,
    Environment,
    Measurement,
    Progress,
    Result,
    Samples,
)
from onnxlab.samples.documents import LocalSamples

_USABLE_MEMORY_SHARE = 0.9


def measure_job(
    bundle: Bundle,
    order: Order,
    host: Host,
    observer: Observer | None = None,
    samples: LocalSamples | None = None,
) -> Measurement:
    """A cell that cannot be measured becomes a result that says why. An OnnxlabError is raised
    only if there are no cells to speak of, as when no inputs can be planned."""
    observer = observer or Observer()
    with host_lock(observer), tempfile.TemporaryDirectory(prefix="onnxlab-") as folder:
        memory_bytes = int(free_memory_bytes() * _USABLE_MEMORY_SHARE)
        if order.memory_mb:
            memory_bytes = min(memory_bytes, order.memory_mb * 2**20)
        bounds = Bounds(Path(folder), order.timeout_s, memory_bytes, observer.checkpoint)
        if host.engines_folder:
            engines.trim(host.engines_folder)
        rig = Rig(host, bundle.graph_path, bounds)
        return _Job(rig, bundle, order, observer, samples).measure()


def _fit_together(cells: list[Cell]) -> bool:
    """A suspended probe keeps its memory, on the GPU too."""
    needs = [(sum(cell.memory_bytes for cell in cells), free_memory_bytes())]
    for number, setting in {gpu_number(cell.setting): cell.setting for cell in cells}.items():
        if (gpu := gpu_of(setting)) and (free := gpu.free_bytes()) is not None:
            held = (cell.gpu_bytes or 0 for cell in cells if gpu_number(cell.setting) == number)
            needs.append((sum(held), free))
    return all(needed < free * _USABLE_MEMORY_SHARE for needed, free in needs)


class _Job:
    def __init__(
        self,
        rig: Rig,
        bundle: Bundle,
        order: Order,
        observer: Observer,
        samples: LocalSamples | None,
    ) -> None:
        self._model_id = bundle.manifest.id
        self._order = order
        self._observer = observer
        self._budget = BUDGETS[order.effort]
        observer.progress(Progress(stage="planning inputs"))
        model = load_graph(bundle.graph_path)
        self._feeds = feeds = Feeds(rig, bundle, model, order, samples)
        self._plan, self._rig = feeds.plan, feeds.rig
        self._pilot = Pilot(
            rig=feeds.rig,
            bundle=bundle,
            graph=model.graph,
            arithmetic=model_arithmetic(model),
            expected=[sample.expected for sample in feeds.samples],
            budget=self._budget,
            observer=observer,
        )
        self._groups = [self._cells_for(*each) for each in enumerate(self._plan.scenarios)]
        self._cells = [cell for group in self._groups for cell in group]
        for cell in unfailed(self._cells):
            with cell.may_fail():
                engines.refuse_foreign_engines(model, cell.setting.provider)
        self._together = True

    def _cells_for(self, number: int, scenario: Scenario) -> list[Cell]:
        path = self._rig.bounds.folder / f"feeds-{number}"
        feeds = len(self._feeds.samples)
        cells = [Cell(setting, scenario, path, feeds) for setting in self._order.settings]
        try:
            write_values(path, made := self._feeds.make(number))
        except TooLargeError as error:
            for cell in cells:
                cell.error = error
            return cells
        for cell in cells:
            if cell.setting.provider == "tensorrt":
                profile = engines.shape_profile(self._pilot.graph, made)
                options = profile | cell.setting.provider_options
                cell.setting = cell.setting.model_copy(update={"provider_options": options})
        return cells

    def measure(self) -> Measurement:
        for group in self._groups:
            self._pilot.fly(group)
        before = sensors.read_counters()
        self._play_rounds()
        warnings = [*sensors.disturbances(before, sensors.read_counters()), *self._plan.warnings]
        if is_ort_format(self._rig.model_path):
            warnings.append(ALREADY_OPTIMIZED)

        results = {cell: self._result(cell) for cell in self._cells}
        for cell in unfailed(self._cells):
            results[cell].warnings += warnings
        comparisons: list[Comparison] = []
        for group in (ranking for each in self._groups for ranking in rankings(each, results)):
            if fastest := fastest_correct(group):
                results[fastest].fastest = True
                comparisons += compare_with(fastest, group, self._order.threshold_pct)
        return Measurement(
            environment=Environment(
                onnxlab=onnxlab.__version__,
                method_version=METHOD_VERSION,
                host=self._rig.host.profile,
                runtimes=self._rig.host.runtime_infos,
            ),
            inputs=self._plan,
            results=list(results.values()),
            comparisons=comparisons,
            samples={cell.id: Samples(rounds=cell.rounds) for cell in unfailed(self._cells)},
        )

    def _play_rounds(self) -> None:
        cells, rounds = unfailed(self._cells), self._budget.rounds
        self._together = len(cells) < 2 or _fit_together(cells)
        tracker = Tracker(self._observer, rounds * round_estimate_s(cells))
        for number in range(rounds):
            if not (cells := unfailed(cells)):
                return
            if number:
                self._observer.provisional([self._result(cell) for cell in self._cells])
            with tracker.paused():
                self._observer.intermission()
            Round(self._rig, tracker, number, rounds).play(cells, together=self._together)

    def _result(self, cell: Cell) -> Result:
        result = summarize(cell, self._model_id, self._rig.host, interleaved=self._together)
        return self._feeds.annotate(result)
