"""Runs a job's load tests, one cell at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from onnxlab.errors import MeasureError
from onnxlab.host import sensors
from onnxlab.jobs.load.arrivals import find_highest_rate, measure_arrivals
from onnxlab.jobs.load.cell_under_load import (
    LOAD_TEST_BUDGETS,
    CellUnderLoad,
    LoadTestBudget,
    Reply,
    SendTraffic,
)
from onnxlab.jobs.load.shapes import measure_changes
from onnxlab.jobs.load.streams import measure_offline, measure_streams
from onnxlab.jobs.load.sustained import measure_sustained
from onnxlab.probe.values import write_values
from onnxlab.runtimes.sessions import binding_request
from onnxlab.schema.document import Notice
from onnxlab.schema.job_request import JobRequest
from onnxlab.schema.load import LoadResults
from onnxlab.schema.load_spec import Load
from onnxlab.schema.results import Progress, Result
from onnxlab.timing.context import Cell, JobContext
from onnxlab.timing.gpu_usage import gpu_of
from onnxlab.timing.model_under_test import ModelUnderTest
from onnxlab.timing.pace import WARM_UP_S
from onnxlab.timing.progress import Observer

_SLOWER_UNDER_LOAD = 4
"""A test may take this many times as long as expected before it counts as a hang."""
_OTHERS_MATTER = 0.15
"""The share of the host's CPUs above which other work gets a warning."""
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


@dataclass
class _Sessions:
    """Opens sessions of one cell, and counts what else the host did while they were loaded."""

    context: JobContext
    observer: Observer
    cell: Cell
    warm: bool = True
    busy_s: float = 0
    others_s: float = 0

    @contextmanager
    def open(self, stage: str) -> Iterator[SendTraffic]:
        context, cell = self.context, self.cell
        self.observer.intermission()
        self.observer.progress(Progress(stage=f"{cell.config.provider} under load: {stage}"))
        with context.probe(cell) as probe:
            context.load(probe, cell)
            if self.warm:
                context.time(probe, cell, passes=1 + cell.pace.warm_ups, duration_s=WARM_UP_S)

            def send(kind: str, expected_s: float, **arguments: Any) -> Reply:
                timeout_s = _SLOWER_UNDER_LOAD * expected_s + context.bounds.timeout_s
                before = sensors.read_counters().busy_s
                reply = probe.ask("traffic", timeout_s, kind=kind, **arguments)
                self.busy_s += reply["wall_ns"] / 1e9
                self.others_s += sensors.read_counters().busy_s - before - reply["cpu_ns"] / 1e9
                return reply

            yield send

    def caveats(self) -> Iterator[Notice]:
        cpus = self.context.host.profile.logical_cpus
        if (share := self.others_s / cpus / max(1, self.busy_s)) > _OTHERS_MATTER:
            message = f"Under load, other work took {share:.0%} of the host's CPUs."
            hint = "Nothing is filtered out of these figures. Stop that work, and run it again."
            yield Notice(code="host_busy", message=message, hint=hint)


@contextmanager
def _failing_alone(name: str, *found: LoadResults) -> Iterator[None]:
    """Record a test's failure as its own, which leaves the other tests and the cell's figures."""
    try:
        yield
    except MeasureError as error:
        message = f"{name} could not be measured. {error.message}"
        for each in found:
            each.errors.append(Notice(code=error.code, message=message, hint=error.hint))


@dataclass(frozen=True)
class _LoadTests:
    """The load tests of one job."""

    model: ModelUnderTest
    load: Load
    budget: LoadTestBudget
    observer: Observer
    latencies_s: Mapping[Cell, float]
    found: dict[Cell, LoadResults] = field(default_factory=dict)

    def run(self, cell: Cell) -> None:
        """Run every test that was asked for on one cell, but for the changing shapes."""
        load, found = self.load, self.found[cell]
        sessions = _Sessions(self.model.context, self.observer, cell)
        tested = CellUnderLoad(sessions.open, self.latencies_s[cell], self.budget, found.warnings)
        before = sensors.read_counters()
        if load.streams:
            with _failing_alone("The streams", found):
                found.streams = measure_streams(tested, load.streams)
        if load.offline:
            with _failing_alone("The offline throughput", found):
                cpus = self.model.context.host.profile.usable_cpus
                found.offline = measure_offline(tested, cpus, cell.scenario.batch)
        for rate in load.rates or ():
            with _failing_alone(f"The rate {rate:g}", found):
                found.arrivals.append(measure_arrivals(tested, rate, load.concurrency))
        if load.p99_ms:
            with _failing_alone("The highest rate", found):
                found.highest_rate = find_highest_rate(tested, load.p99_ms, load.concurrency)
        if load.sustained_s:
            with _failing_alone("The sustained run", found):
                gpu = gpu_of(cell.config)
                found.sustained = measure_sustained(tested, load.sustained_s, load.concurrency, gpu)
        found.warnings += sessions.caveats()
        found.warnings += sensors.disturbances(before, sensors.read_counters())

    def change_shapes(self, alike: Sequence[Cell]) -> None:
        """Test changing shapes on the cells of one configuration, one for each scenario.

        With real samples, only the first is fed.
        """
        cells = {number: cell for number, cell in enumerate(alike) if cell in self.found}
        found = [self.found[cell] for cell in cells.values()]
        if len({repr(cell.scenario.shapes) for cell in cells.values()}) < 2:
            for each in found:
                each.errors.append(_ONE_SHAPE)
            return
        first, *_ = cells.values()
        path = first.feeds_path.with_name("feeds-changing")
        write_values(path, [self.model.feeds.make(number)[0] for number in cells])
        mixed = replace(first, feeds_path=path, feeds=len(cells))
        sessions = _Sessions(self.model.context, self.observer, mixed, warm=False)
        latency_s = sum(self.latencies_s[cell] for cell in cells.values()) / len(cells)
        with _failing_alone("Changing shapes", *found):
            names = [cell.scenario.name for cell in cells.values()]
            changes = measure_changes(CellUnderLoad(sessions.open, latency_s, self.budget), names)
            for each, change in zip(found, changes, strict=True):
                each.changing_shapes = change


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
    latencies_s = {
        cell: result.latency_ms.p50 / 1e3
        for cell, result in results.items()
        if result.latency_ms and not result.wrong
    }
    tests = _LoadTests(model, load, budget, observer, latencies_s)
    for cell in latencies_s:
        results[cell].load = found = LoadResults(rounds=budget.rounds)
        if binding_request(cell.config):
            found.errors.append(_BOUND_TENSORS)
        else:
            tests.found[cell] = found
            tests.run(cell)
    for alike in zip(*model.cells_by_scenario, strict=True) if load.changing_shapes else ():
        tests.change_shapes(alike)
