"""A job's cells while they are measured, and the means to put a probe on each."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxlab.errors import MeasureError, OnnxlabError
from onnxlab.probe.values import read_values
from onnxlab.providers.names import CPU
from onnxlab.runtimes.definitions import DEFAULT_RUNTIME
from onnxlab.runtimes.engines import Engine
from onnxlab.runtimes.installed import Host
from onnxlab.runtimes.probe_process import START_TIMEOUT_S, Bounds, Probe, UnavailableError
from onnxlab.runtimes.sessions import binding_request, load_request
from onnxlab.schema.config import Config
from onnxlab.schema.input_plan import Scenario
from onnxlab.schema.results import Build, OutputCheck, RoundSamples
from onnxlab.schema.signature import Declared
from onnxlab.timing.gpu_usage import gpu_of, held_bytes
from onnxlab.timing.pace import Pace

_SHORTEST_TIMEOUT_S = 30
_TIMEOUT_FACTOR = 20


@dataclass(eq=False)
class Cell:
    config: Config
    scenario: Scenario
    model_path: Path
    feeds_path: Path
    feeds: int = 1
    """How many that file holds: one for each real sample."""
    declared: Mapping[str, Declared] = field(default_factory=dict)
    """What the model says of its outputs."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    error: OnnxlabError | None = None
    pace: Pace = field(init=False)
    """Set by the pilot, like the next three."""
    nodes: dict[str, int] = field(init=False)
    outputs: OutputCheck = field(init=False)
    memory_bytes: int = field(init=False)
    engine: Engine | None = None
    build: Build | None = None
    device: str | None = None
    """As a plugin names it."""
    gpu_bytes: int | None = None
    """What its latest probe held."""
    interleaved: bool = True
    """False if it does not fit in memory beside the cells that it is compared with."""
    rounds: list[RoundSamples] = field(default_factory=list)

    @property
    def outputs_path(self) -> Path:
        """Where the pilot of a comparison leaves them."""
        return self.feeds_path.with_name(f"outputs-{self.id}")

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
class JobContext:
    host: Host
    model_path: Path
    bounds: Bounds
    reference: str = DEFAULT_RUNTIME
    """The runtime that planned the inputs, and gives the reference outputs."""

    @property
    def reference_config(self) -> Config:
        threads = self.host.profile.default_threads
        return Config(runtime=self.reference, provider=CPU, level="disable", threads=threads)

    @contextmanager
    def probes(self, cells: Sequence[Cell]) -> Iterator[dict[Cell, Probe]]:
        """A fresh probe for each cell. They import onnxruntime side by side, which is not timed,
        and are all suspended before any is handed over."""
        with ExitStack() as stack:
            probes = {}
            for cell in cells:
                runtime = self.host.runtimes[cell.config.runtime]
                with cell.may_fail():
                    probes[cell] = stack.enter_context(runtime.probe(self.bounds))
            for cell, probe in probes.items():
                with cell.may_fail():
                    self._require_unchanged(cell, probe.ask("describe", START_TIMEOUT_S)["version"])
            yield probes

    def _require_unchanged(self, cell: Cell, version: str) -> None:
        known = self.host.runtimes[cell.config.runtime].info
        if version != known.version:
            message = f"The runtime {known.name} went from onnxruntime {known.version} to {version}"
            message += " after the worker started."
            raise UnavailableError("runtime_changed", message, "Restart the worker.")

    def load(self, probe: Probe, cell: Cell, **extras: Any) -> dict[str, Any]:
        """`extras` are for a session that is not timed: see the probe's `Opener`."""
        config, binding = cell.config, binding_request(cell.config)
        runtime = self.host.runtimes[config.runtime].info
        request = load_request(config, runtime, cell.engine.folder if cell.engine else None)
        loaded = probe.ask("load", model=str(cell.model_path), **request, **extras)
        cell.device = loaded.pop("device")
        probe.ask("feed", path=str(cell.feeds_path), binding=binding)
        return loaded

    @contextmanager
    def weighing(self, probe: Probe, cell: Cell) -> Iterator[None]:
        """Note what the probe takes of its GPU's memory meanwhile."""
        gpu = gpu_of(cell.config)
        free_before = gpu.free_bytes() if gpu else None
        yield
        cell.gpu_bytes = held_bytes(gpu, probe, free_before) if gpu else None

    def outputs(self, probe: Probe, cell: Cell, *, keep: bool = False) -> list[dict[str, Any]]:
        """For each feed, the outputs by name."""
        path = cell.outputs_path if keep else self.bounds.folder / "outputs"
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
        start_on: Sequence[int] = (),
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
            start_on=start_on,
        )
