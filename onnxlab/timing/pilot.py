"""The pilot run, which finds out whether a cell runs, where, correctly, and about how fast."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import onnx

from onnxlab.errors import listing
from onnxlab.model.bundle import Bundle
from onnxlab.model.reading import read_proto
from onnxlab.model.shape_nodes import ShapeNodes
from onnxlab.providers.catalog import CPU, provider_named
from onnxlab.runtimes.placement import prove_placement
from onnxlab.runtimes.probe_process import Probe, UnavailableError
from onnxlab.runtimes.sessions import on_one_thread, uses_cuda_graph
from onnxlab.schema.config import LEVELS, Config
from onnxlab.schema.host_profile import Gpu
from onnxlab.schema.results import Progress
from onnxlab.stats import figures
from onnxlab.timing.building import EngineBuilder, prepare_retry, require_kept
from onnxlab.timing.context import Cell, JobContext, UntimedPass, is_slow_loop, unfailed
from onnxlab.timing.pace import TimeBudget, pace_for
from onnxlab.timing.progress import Observer
from onnxlab.timing.reference_run import OutputChecker
from onnxlab.timing.workloads import CompiledCall
from onnxlab.verify.outputs import Outputs, wrongly_run
from onnxlab.verify.precision import Arithmetic, joint_arithmetic

_PILOT_S = 0.02
_VERY_SLOW_S = 1
_NEGLIGIBLE_SHARE = 0.005
_MAX_STARTED_TOGETHER = 4
_NO_REFERENCE = (
    "The CPU cannot run a compiled model, so only --expected or a comparison with the model that "
    "it came from can check its outputs."
)
_MAX_RETRIES = 2
"""A stale engine and a shape profile that does not work may each cost one."""
_RUNS_TO_CAPTURE = 3
"""A CUDA graph is captured after two ordinary runs."""


def _require_gpu(config: Config, gpus: list[Gpu]) -> None:
    """Refuse a GPU number that the host lacks. If NVML sees no GPU, CUDA gives the error."""
    if gpus and (number := config.used_gpu or 0) >= len(gpus):
        names = listing(f"{index}: {gpu.name}" for index, gpu in enumerate(gpus))
        raise UnavailableError("gpu_missing", f"This host has no GPU {number}.", f"It has {names}.")


def _with_config(cell: Cell, config: Config) -> Cell:
    files = cell.model_path, cell.feeds_path
    return Cell(config, cell.scenario, *files, cell.feeds, workload=cell.workload)


def _blame_wrong_outputs(cell: Cell, piloted: Callable[[Config], Cell]) -> None:
    """Note in the cell's output check whether the threads or a level make its outputs wrong.

    The levels are tried on one thread, where no data race can make a right level look wrong, or
    hide a wrong one.
    """
    alone = piloted(on_one_thread(cell.config))
    if alone.error:
        alone = cell
    if not wrongly_run(alone.outputs):
        cell.outputs.threads_at_fault = wrongly_run(cell.outputs)
        return
    if not wrongly_run(cell.outputs):  # A data race left the check on several threads open.
        cell.outputs = alone.outputs.model_copy(deep=True)
    for level in LEVELS[: LEVELS.index(cell.config.level) + 1]:
        lower = piloted(alone.config.model_copy(update={"level": level}))
        if not lower.error and wrongly_run(lower.outputs):
            cell.outputs.first_wrong_level = level
            return


def _is_slow_and_steady(cell: Cell, second: UntimedPass) -> bool:
    """Return whether a second pass is long, and no longer than later ones will be.

    On the CPU, what sets it apart from those is the kernel's work on the memory that onnxruntime
    lays out anew.
    """
    slow = cell.config.provider == CPU and second.took_s > _VERY_SLOW_S * cell.feeds
    return slow and second.system_s < _NEGLIGIBLE_SHARE * second.took_s


def measure_pace(
    context: JobContext,
    probe: Probe,
    cell: Cell,
    load_s: float,
    budget: TimeBudget,
    second: UntimedPass | None = None,
) -> None:
    """Time a loaded cell briefly, and set its `pace` and `memory_bytes`.

    If the session's `second` pass was slow and steady, that gives the pace, and the rounds need no
    warm-up after their first pass.
    """
    if second and _is_slow_and_steady(cell, second):
        pace = pace_for(second.took_s / cell.feeds, load_s, budget, cell.feeds)
        cell.pace = replace(pace, warm_ups=0)
    else:
        timings = context.time(probe, cell, duration_s=_PILOT_S, most=100)["latencies_ns"]
        latency_s = max(statistics.fmean(figures.feed_medians(timings, cell.feeds)), 1) / 1e9
        if cell.scenario.loop_kind == "decode" or cell.scenario.state:
            budget = budget.with_time_for_gaps(latency_s)
        cell.pace = pace_for(latency_s, load_s, budget, cell.feeds)
    if uses_cuda_graph(cell.config):
        cell.pace = replace(cell.pace, warm_ups=max(cell.pace.warm_ups, _RUNS_TO_CAPTURE))
    cell.memory_bytes = probe.ask("memory")["peak_memory_bytes"]


@dataclass(frozen=True)
class Pilot:
    """Runs each of a model's cells once before the rounds. No latency from here is reported."""

    context: JobContext
    bundle: Bundle
    model: onnx.ModelProto
    expected: Outputs
    """For each feed, the outputs that the user expects, which may be none."""
    budget: TimeBudget
    observer: Observer
    keeps_outputs: bool = False
    builds: int = 1
    """How many engines a cell gets, on a provider whose builds differ in speed."""

    @cached_property
    def _builder(self) -> EngineBuilder:
        return EngineBuilder(self.context, self.bundle.manifest.id, self._count_nodes)

    @cached_property
    def _graphs(self) -> list[onnx.ModelProto]:
        parts = self.bundle.manifest.parts.values()
        return [self.model, *(read_proto(self.bundle.folder / each) for each in parts)]

    @cached_property
    def _shape_nodes(self) -> ShapeNodes:
        return ShapeNodes.of(*self._graphs)

    def _count_nodes(self, probe: Probe, cell: Cell) -> dict[str, int]:
        def computes_shapes(name: str, operator: str) -> bool:
            return self._shape_nodes.holds(name, operator)

        return prove_placement(probe, cell.config.provider, computes_shapes)

    @cached_property
    def _arithmetic(self) -> Arithmetic:
        return joint_arithmetic(self._graphs)

    def run(self, cells: list[Cell]) -> None:
        """Give the cells of one scenario their pilot run, and check their outputs."""
        for cell in cells:
            with cell.may_fail():
                for provider in sorted(cell.providers):
                    self.context.host.require(cell.config.runtime, provider)
                _require_gpu(cell.config, self.context.host.profile.gpus)
        if not (tried := unfailed(cells)):
            return
        reference = _with_config(tried[0], self.context.reference_config)
        reference.is_reference = True
        judge = OutputChecker(
            self.context, self.bundle, self.model.graph, self._arithmetic, self.expected, reference
        )

        def visit(probe: Probe, cell: Cell) -> None:
            if cell is reference:
                judge.run_reference(probe, cell)
            else:
                self._builder.prepare(cell)
                with cell.noting_gpu_memory(probe):
                    outputs = self._try(probe, cell)
                cell.outputs = judge.check(cell, outputs)

        def piloted(config: Config) -> Cell:
            """Return the cell of a configuration, piloting a new one if the job has none."""
            if (cell := next((each for each in tried if each.config == config), None)) is None:
                tried.append(cell := _with_config(reference, config))
                self._visit_each([cell], visit)
            return cell

        self._visit_each([reference, *tried], visit)
        for _ in range(_MAX_RETRIES):
            self._visit_each([cell for cell in tried if prepare_retry(cell)], visit)
        for cell in unfailed(tried):
            if isinstance(cell.workload, CompiledCall):
                cell.outputs.note = _NO_REFERENCE
            elif reference.error:
                note = f"The unoptimized CPU run gave no outputs. {reference.error.message}"
                cell.outputs.note = note
            if wrongly_run(cell.outputs) or judge.races(cell.config):
                _blame_wrong_outputs(cell, piloted)
        for cell in unfailed(cells):
            with cell.may_fail():
                self._builder.add_builds(cell, self.builds)

    def _visit_each(self, cells: list[Cell], visit: Callable[[Probe, Cell], None]) -> None:
        """Call `visit` with a fresh probe for each cell, starting a few probes at a time."""
        for start in range(0, len(cells), _MAX_STARTED_TOGETHER):
            batch = cells[start : start + _MAX_STARTED_TOGETHER]
            with self.context.probes(batch) as probes:
                for cell in unfailed(batch):
                    stage = f"trying {cell.config.provider} at level {cell.config.level}"
                    self.observer.progress(Progress(stage=stage))
                    with probes[cell] as probe, cell.may_fail():
                        visit(probe, cell)

    def _try(self, probe: Probe, cell: Cell) -> Outputs:
        """Load the cell, see where its nodes run and how fast, and return its outputs."""
        cached_files = cell.engine and cell.engine.stamp()
        load_s = self.context.load(probe, cell, placement=True)["load_ns"] / 1e9
        if cell.engine and provider_named(cell.config.provider).caches_compiled_model:
            cell.nodes = cell.engine.nodes  # The compiled model has one node for each partition.
        else:
            cell.nodes = self._count_nodes(probe, cell)
        run_once = partial(self.context.run_once, probe, cell, keep=self.keeps_outputs)
        # A whole generation starts with a prefill, which can take too long to run twice.
        whole = run_once() if cell.scenario.loop_kind == "prefill" else None
        first_s = (
            whole.prefill_s if whole else sum(self.context.time(probe, cell)["latencies_ns"]) / 1e9
        )
        require_kept(cell, cached_files)
        # Not the first inference's outputs: later ones reuse memory, and can go wrong on their own.
        second = whole or run_once()
        if is_slow_loop(cell, first_s):
            pace = pace_for(first_s / cell.feeds, load_s + first_s, self.budget, cell.feeds)
            cell.pace = replace(pace, warm_ups=0)
            cell.memory_bytes = probe.ask("memory")["peak_memory_bytes"]
        else:  # A loop's outputs take more than one pass, so their time is not its pace.
            timed = None if cell.scenario.loop else second
            measure_pace(self.context, probe, cell, load_s + first_s, self.budget, timed)
        return cell.workload.examine(cell, second.outputs)
