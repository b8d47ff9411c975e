"""A job's cells while they are measured, and the means to put a probe on each."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxlab.errors import MeasureError, OnnxlabError
from onnxlab.inputs.plan import Scenario
from onnxlab.measure.cells import Setting
from onnxlab.measure.pace import Pace
from onnxlab.measure.runtimes import Host
from onnxlab.measure.supervisor import START_TIMEOUT_S, Bounds, Probe
from onnxlab.probe.values import read_values
from onnxlab.providers import full_name
from onnxlab.results import OutputCheck, RoundSamples

_SHORTEST_TIMEOUT_S = 30
_TIMEOUT_FACTOR = 20


@dataclass(eq=False)
class Cell:
    setting: Setting
    scenario: Scenario
    feeds_path: Path
    feeds: int = 1
    """How many that file holds: one for each real sample."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    error: OnnxlabError | None = None
    pace: Pace = field(init=False)
    """Set by the pilot, like the next three."""
    nodes: dict[str, int] = field(init=False)
    outputs: OutputCheck = field(init=False)
    memory_bytes: int = field(init=False)
    rounds: list[RoundSamples] = field(default_factory=list)

    @contextmanager
    def may_fail(self) -> Iterator[None]:
        """A probe's failure ends this cell, and no other."""
        try:
            yield
        except MeasureError as error:
            self.error = error


def unfailed(cells: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell.error is None]


@dataclass(frozen=True)
class Rig:
    host: Host
    model_path: Path
    bounds: Bounds

    @contextmanager
    def probes(self, cells: Sequence[Cell]) -> Iterator[dict[Cell, Probe]]:
        """A fresh probe for each cell. They import onnxruntime side by side, which is not timed,
        and are all suspended before any is handed over."""
        with ExitStack() as stack:
            probes = {}
            for cell in cells:
                python = self.host.runtimes[cell.setting.runtime].python
                probes[cell] = stack.enter_context(Probe(python, self.bounds))
            for cell, probe in probes.items():
                with cell.may_fail():
                    probe.ask("describe", START_TIMEOUT_S)
            yield probes

    def load(self, probe: Probe, cell: Cell, *, placement: bool = False) -> dict[str, Any]:
        loaded = probe.ask(
            "load",
            model=str(self.model_path),
            provider=full_name(cell.setting.provider),
            level=cell.setting.level,
            threads=cell.setting.threads,
            placement=placement,
        )
        probe.ask("feed", path=str(cell.feeds_path))
        return loaded

    def outputs(self, probe: Probe, cell: Cell) -> list[dict[str, Any]]:
        """For each feed, the outputs by name."""
        path = self.bounds.folder / "outputs"
        probe.ask("save_outputs", self.bounds.timeout_s * cell.feeds, path=str(path))
        probe.ask("memory")
        outputs: list[dict[str, Any]] = read_values(path)
        return outputs

    def time(
        self,
        probe: Probe,
        cell: Cell,
        *,
        passes: int = 1,
        duration_s: float = 0,
        settle_s: float = 0,
        most: int | None = None,
        expected_s: float | None = None,
    ) -> dict[str, Any]:
        """Time passes through the cell's feeds, and return at most `most` of them. Given how long
        they should take, a hang is noticed much sooner."""
        timeout_s = self.bounds.timeout_s * passes * cell.feeds
        if expected_s is not None:
            timeout_s = min(timeout_s, max(_SHORTEST_TIMEOUT_S, _TIMEOUT_FACTOR * expected_s))
        return probe.ask(
            "time",
            timeout_s,
            count=passes,
            duration_ns=int(duration_s * 1e9),
            settle_ns=int(settle_s * 1e9),
            most=most or passes,
        )
