"""Runs one load test on several cells, which take turns so that they meet the same host."""

import copy
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from onnxlab.errors import MeasureError
from onnxlab.host import sensors
from onnxlab.jobs.load.cell_under_load import LoadTest, Reply, Round, Turn
from onnxlab.runtimes.probe_process import Probe
from onnxlab.schema.document import Notice
from onnxlab.schema.results import Progress
from onnxlab.timing.context import Cell, JobContext, unfailed
from onnxlab.timing.pace import WARM_UP_S
from onnxlab.timing.progress import Observer
from onnxlab.timing.rounds import decide_interleaving, held_together, starting_cpus, turn_orders

T = TypeVar("T")
_SLOWER_UNDER_LOAD = 4
"""A turn may take this many times as long as expected before it counts as a hang."""
_OTHERS_MATTER = 0.15
"""The share of the host's CPUs above which other work gets a warning."""
_NOT_INTERLEAVED = Notice(
    code="not_interleaved",
    message="The sessions alternated process by process, since under load they might not have "
    "fitted in memory together, or their GPU takes one process at a time.",
    hint="A small difference between them may come from the host. Measure fewer at once.",
)


class _RunningTest(Generic[T]):
    """One cell's test, stopped at the step that it asks for next."""

    def __init__(self, cell: Cell, test: LoadTest[T]) -> None:
        self.cell, self._test = cell, test
        self.step: Round | Turn | None = None
        """None once the test has ended."""
        self.outcome: T | MeasureError
        self.advance()

    def advance(self, reply: Any = None) -> None:
        try:
            self.step = self._test.send(reply)
        except StopIteration as end:
            self.step, self.outcome = None, end.value
        except MeasureError as error:
            self.fail(error)

    def fail(self, error: MeasureError) -> None:
        self.step, self.outcome = None, error


@dataclass
class _Conditions:
    """What the host was like during one test's rounds, for one configuration's cells."""

    length_s: float = 0
    others_s: float = 0
    """The CPU time of everything but the job and its probes."""
    interleaved: bool = True


@dataclass
class TurnTaker:
    """Runs load tests, and keeps what their figures must be read with."""

    context: JobContext
    observer: Observer
    _conditions: list[dict[str, _Conditions]] = field(default_factory=list)
    """For each test, by configuration. A long and quiet test must not hide a busy one."""
    _last_cpus: list[int] = field(default_factory=list)
    """The CPUs on which the latest turn ended. The next probe starts there too."""

    def run(self, tests: Mapping[Cell, LoadTest[T]]) -> dict[Cell, T | MeasureError]:
        """Return what each cell's test found, or why it failed. The cell itself does not fail."""
        running = [_RunningTest(cell, test) for cell, test in tests.items()]
        self._conditions.append(defaultdict(_Conditions))
        for number in itertools.count():
            asked = {test: test.step for test in running if isinstance(test.step, Round)}
            if not asked:
                break
            self.observer.intermission()
            stage = next(iter(asked.values())).stage
            self.observer.progress(Progress(stage=f"under load: {stage}"))
            by_cell = {_copy_for(test.cell, step): test for test, step in asked.items()}
            decide_interleaving([*by_cell])
            for together in held_together([*by_cell], number):
                self._run_round({cell: by_cell[cell] for cell in together})
        return {test.cell: test.outcome for test in running}

    def caveats(self, cell: Cell) -> Iterator[Notice]:
        found = [by_config[repr(cell.config)] for by_config in self._conditions]
        others = max((each.others_s / max(1, each.length_s) for each in found), default=0)
        if (share := others / self.context.host.profile.logical_cpus) > _OTHERS_MATTER:
            message = f"During a load test, other work took {share:.0%} of the host's CPUs."
            hint = "Nothing is filtered out of these figures. Stop that work, and run it again."
            yield Notice(code="host_busy", message=message, hint=hint)
        if not all(each.interleaved for each in found):
            yield _NOT_INTERLEAVED

    def _run_round(self, tests: Mapping[Cell, _RunningTest[T]]) -> None:
        with self.context.probes([*tests]) as probes:
            for cell in unfailed([*tests]):
                with cell.may_fail():
                    self.context.load(probes[cell], cell)
                    if isinstance(step := tests[cell].step, Round) and step.warm:
                        passes = 1 + cell.pace.warm_ups
                        self.context.time(probes[cell], cell, passes=passes, duration_s=WARM_UP_S)
                    tests[cell].advance()
            start, busy_s = time.monotonic(), sensors.read_counters().busy_s - time.process_time()
            probes_s = self._take_turns(tests, probes)
            others_s = sensors.read_counters().busy_s - time.process_time() - busy_s - probes_s
            length_s = time.monotonic() - start
        for cell, test in tests.items():
            conditions = self._conditions[-1][repr(cell.config)]
            conditions.length_s += length_s
            conditions.others_s += others_s
            conditions.interleaved &= cell.interleaved
            if isinstance(cell.error, MeasureError):
                test.fail(cell.error)

    def _take_turns(
        self, tests: Mapping[Cell, _RunningTest[T]], probes: Mapping[Cell, Probe]
    ) -> float:
        """Take turns until every test has ended its round, and return the probes' CPU seconds.

        The cells that have done the least go next, so that all spread over the whole round.
        """
        cpu_s = 0.0
        for order in turn_orders([*tests]):
            steps = {cell: tests[cell].step for cell in unfailed(order)}
            if not (turns := {c: step for c, step in steps.items() if isinstance(step, Turn)}):
                break
            least = min(turn.done for turn in turns.values())
            for cell in (cell for cell, turn in turns.items() if turn.done == least):
                with cell.may_fail():
                    reply = self._take_turn(cell, probes[cell], turns[cell])
                    cpu_s += reply["cpu_ns"] / 1e9
                    tests[cell].advance(reply)
        return cpu_s

    def _take_turn(self, cell: Cell, probe: Probe, turn: Turn) -> Reply:
        reply = probe.ask(
            "traffic",
            _SLOWER_UNDER_LOAD * turn.expected_s + self.context.bounds.timeout_s,
            kind="turn",
            pattern=turn.pattern,
            settle_ns=int(cell.pace.settle_s * 1e9) if turn.settles else 0,
            start_on=starting_cpus(cell, self._last_cpus),
            **turn.arguments,
        )
        self._last_cpus = reply["ended_on"]
        if turn.reads_memory:
            reply["allocated_bytes"] = probe.ask("allocated")["bytes"]
            reply["resident_bytes"] = probe.resident_bytes()
        return reply


def _copy_for(cell: Cell, asked: Round) -> Cell:
    """Return a copy of a cell for one round, which may fail without spoiling the cell's figures.

    Each call that is under way may need as much memory as the first.
    """
    twin = copy.copy(cell)
    twin.memory_bytes *= asked.threads
    twin.gpu_bytes = twin.gpu_bytes and twin.gpu_bytes * asked.threads
    return twin
