"""Runs a job's load tests: one test after another, with the cells taking turns in each."""

import copy
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from onnxlab.errors import MeasureError
from onnxlab.host import sensors
from onnxlab.jobs.load.arrivals import find_highest_rate, measure_arrivals
from onnxlab.jobs.load.cell_under_load import (
    LOAD_TEST_BUDGETS,
    CellUnderLoad,
    LoadTest,
    LoadTestBudget,
)
from onnxlab.jobs.load.shapes import measure_changes
from onnxlab.jobs.load.streams import measure_offline, measure_streams
from onnxlab.jobs.load.sustained import measure_sustained
from onnxlab.jobs.load.turns import TurnTaker
from onnxlab.probe.values import write_values
from onnxlab.runtimes.placement import binding_request
from onnxlab.schema.document import Notice
from onnxlab.schema.job_request import JobRequest
from onnxlab.schema.load import LoadResults
from onnxlab.schema.load_spec import Load
from onnxlab.schema.results import Result
from onnxlab.timing.context import Cell
from onnxlab.timing.gpu_usage import gpu_of
from onnxlab.timing.model_under_test import ModelUnderTest
from onnxlab.timing.progress import Observer

T = TypeVar("T")
_ONE_SHAPE = Notice(
    code="one_shape",
    message="The shapes cannot change from call to call, since only one set of them ran.",
    hint="If the model has free axes, give several sizes with --dim or --shape.",
)
_BOUND_TENSORS = Notice(
    code="bound_tensors",
    message="Load tests cannot run with a CUDA graph, or with tensors that stay on the device.",
    hint="Measure with --copies included.",
)


def _failure(name: str, error: MeasureError) -> Notice:
    message = f"{name} could not be measured. {error.message}"
    return Notice(code=error.code, message=message, hint=error.hint)


@dataclass(frozen=True)
class _LoadTests:
    """The load tests of one job."""

    model: ModelUnderTest
    load: Load
    budget: LoadTestBudget
    taker: TurnTaker
    tested: Mapping[Cell, CellUnderLoad]
    found: Mapping[Cell, LoadResults]

    def _run(self, name: str, tests: Mapping[Cell, LoadTest[T]]) -> Iterator[tuple[LoadResults, T]]:
        """Yield what each cell's test found. A failure leaves the other tests and cells alone."""
        for cell, outcome in self.taker.run(tests).items():
            if isinstance(outcome, MeasureError):
                self.found[cell].errors.append(_failure(name, outcome))
            else:
                yield self.found[cell], outcome

    def _run_on_all(
        self, name: str, test: Callable[[CellUnderLoad], LoadTest[T]]
    ) -> Iterator[tuple[LoadResults, T]]:
        return self._run(name, {cell: test(tested) for cell, tested in self.tested.items()})

    def run(self) -> None:
        """Run every test that was asked for. The sustained runs are last, as they heat the host."""
        load, threads, before = self.load, self.load.concurrency, sensors.read_counters()
        if load.streams:
            streams = partial(measure_streams, counts=load.streams)
            for found, streamed in self._run_on_all("The streams", streams):
                found.streams = streamed
        if load.offline:
            cpus = self.model.context.host.profile.usable_cpus
            tests = {c: measure_offline(t, cpus, c.scenario.batch) for c, t in self.tested.items()}
            for found, offline in self._run("The offline throughput", tests):
                found.offline = offline
        for rate in load.rates or ():
            arrivals = partial(measure_arrivals, rate=rate, threads=threads)
            for found, arrived in self._run_on_all(f"The rate {rate:g}", arrivals):
                found.arrivals.append(arrived)
        if load.p99_ms:
            search = partial(find_highest_rate, bound_ms=load.p99_ms, threads=threads)
            for found, highest in self._run_on_all("The highest rate", search):
                found.highest_rate = highest
        if load.changing_shapes:
            self._change_shapes()
        disturbances = sensors.disturbances(before, sensors.read_counters())
        for cell, tested in self.tested.items():
            own = self._sustain(cell, load.sustained_s) if load.sustained_s else []
            by_code = {notice.code: notice for notice in (*disturbances, *own)}
            self.found[cell].warnings += [
                *tested.warnings,
                *self.taker.caveats(cell),
                *by_code.values(),
            ]

    def _sustain(self, cell: Cell, seconds: float) -> list[Notice]:
        """Run one cell's sustained test, and return what disturbed the host meanwhile."""
        before, gpu = sensors.read_counters(), gpu_of(cell.config)
        test = measure_sustained(self.tested[cell], seconds, self.load.concurrency, gpu)
        for found, sustained in self._run("The sustained run", {cell: test}):
            found.sustained = sustained
        return sensors.disturbances(before, sensors.read_counters())

    def _change_shapes(self) -> None:
        """Test changing shapes in one session for each configuration, fed all its scenarios."""
        members, tests = dict[Cell, Sequence[Cell]](), {}
        for alike in zip(*self.model.cells_by_scenario, strict=True):
            by_scenario = {number: cell for number, cell in enumerate(alike) if cell in self.tested}
            cells = [*by_scenario.values()]
            if len({repr(cell.scenario.shapes) for cell in cells}) < 2:
                for cell in cells:
                    self.found[cell].errors.append(_ONE_SHAPE)
                continue
            try:
                members[mixed := self._mixed(by_scenario)] = cells
            except MeasureError as error:
                for cell in cells:
                    self.found[cell].errors.append(_failure("Changing shapes", error))
                continue
            latency_s = statistics.fmean(self.tested[cell].latency_s for cell in cells)
            names = [cell.scenario.name for cell in cells]
            tests[mixed] = measure_changes(CellUnderLoad(latency_s, self.budget), names)
        for mixed, outcome in self.taker.run(tests).items():
            for number, cell in enumerate(members[mixed]):
                if isinstance(outcome, MeasureError):
                    self.found[cell].errors.append(_failure("Changing shapes", outcome))
                else:
                    self.found[cell].changing_shapes = outcome[number]

    def _mixed(self, by_scenario: Mapping[int, Cell]) -> Cell:
        """Return a cell with one feed for each of these. Of real samples, that is the first."""
        cells = [*by_scenario.values()]
        mixed = copy.copy(cells[0])
        mixed.feeds, mixed.memory_bytes = len(cells), sum(cell.memory_bytes for cell in cells)
        mixed.gpu_bytes = sum(cell.gpu_bytes or 0 for cell in cells)
        mixed.feeds_path = mixed.feeds_path.with_name(f"feeds-changing-{mixed.id}")
        feeds = [self.model.feeds.make(number)[0] for number in by_scenario]
        write_values(mixed.feeds_path, feeds)
        self.model.build_for_all(mixed, cells, feeds)
        return mixed


def run_load_tests(
    model: ModelUnderTest, results: Mapping[Cell, Result], request: JobRequest, observer: Observer
) -> None:
    """Add the requested load tests to the result of each cell that ran with no wrong output."""
    if not (load := request.load):
        return
    budget = LOAD_TEST_BUDGETS[request.effort]
    if load.duration_s:
        longest_s = max(load.duration_s, budget.longest_s)
        budget = replace(budget, duration_s=load.duration_s, longest_s=longest_s)
    tested, found = {}, {}
    for cell, result in results.items():
        if result.latency_ms and not result.wrong:
            result.load = found[cell] = LoadResults(rounds=budget.rounds)
            if binding_request(cell.config):
                result.load.errors.append(_BOUND_TENSORS)
            else:
                tested[cell] = CellUnderLoad(result.latency_ms.p50 / 1e3, budget, cell.feeds)
    _LoadTests(model, load, budget, TurnTaker(model.context, observer), tested, found).run()
