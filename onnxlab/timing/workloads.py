"""Workloads: what a cell's probe runs when it is told to time something."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from onnxlab.runtimes.engines import timing_cache_for
from onnxlab.runtimes.placement import binding_request
from onnxlab.runtimes.probe_process import START_TIMEOUT_S, Probe, UnavailableError
from onnxlab.runtimes.sessions import load_request
from onnxlab.schema.config import Config
from onnxlab.schema.results import Result
from onnxlab.schema.timings import MemoryReadings

if TYPE_CHECKING:
    from onnxlab.timing.context import Cell, JobContext
    from onnxlab.verify.outputs import Outputs


class Workload(Protocol):
    """How to start a probe and make it ready to be timed.

    From then on every probe answers the same commands (`time`, `traffic` and `memory`), so the
    rounds and the load tests need not know what one call is. Each method may raise a MeasureError.
    """

    def start_probe(self, context: "JobContext", cell: "Cell") -> Probe:
        """Start the probe's process, without waiting for it."""

    def wait_until_started(self, context: "JobContext", cell: "Cell", probe: Probe) -> None:
        """Return once the probe has finished its imports."""

    def load(
        self, context: "JobContext", cell: "Cell", probe: Probe, **extras: Any
    ) -> dict[str, Any]:
        """Load the model and its inputs, and return `load_ns` and `base_memory_bytes`."""

    def feed(self, context: "JobContext", cell: "Cell", probe: Probe) -> None:
        """Give a probe that has loaded the model the feeds at the cell's `feeds_path`."""
        probe.ask("feed", path=str(cell.feeds_path), binding=binding_request(cell.config))

    def known_reference(self, cell: "Cell") -> "Outputs | None":
        """Return the reference cell's outputs, if planning has run it already."""
        return None

    def examine(self, cell: "Cell", outputs: "Outputs") -> "Outputs":
        """Note in the cell what its pilot run's outputs show, and return those to be checked."""
        return outputs

    def end_round(self, context: "JobContext", cell: "Cell", probe: Probe) -> None:
        """Add to the cell's last round what is measured after its turns."""
        reply, this_round = probe.ask("memory", readings=cell.on_cpu), cell.rounds[-1]
        this_round.peak_memory_bytes = reply["peak_memory_bytes"]
        this_round.memory = reply["readings"] and MemoryReadings(**reply["readings"])

    def add_figures(self, cell: "Cell", result: Result, siblings: Sequence["Cell"]) -> None:
        """Add its own figures to a result. `siblings` are all the cells of its configuration."""
        return


class SessionCall(Workload):
    """One call of an onnxruntime session, set up as the cell's configuration says."""

    def start_probe(self, context: "JobContext", cell: "Cell") -> Probe:
        return context.start_probe(cell.config.runtime, on_cpu=cell.on_cpu)

    def wait_until_started(self, context: "JobContext", cell: "Cell", probe: Probe) -> None:
        version = probe.ask("describe", START_TIMEOUT_S)["version"]
        known = context.host.runtimes[cell.config.runtime].info
        if version != known.version:
            message = f"The runtime {known.name} went from onnxruntime {known.version} to {version}"
            message += " after the worker started."
            raise UnavailableError("runtime_changed", message, "Restart the worker.")

    def load(
        self, context: "JobContext", cell: "Cell", probe: Probe, **extras: Any
    ) -> dict[str, Any]:
        binding_request(cell.config)  # It may refuse, and should before the model has loaded.
        loaded = open_session(
            context, cell, probe, cell.config, model=str(cell.model_path), **extras
        )
        self.feed(context, cell, probe)
        return loaded


class CompiledCall(SessionCall):
    """One call of a model with EPContext nodes, which hold native code from whoever submitted it.

    So its probes may not write to the caches, from which other models' engines are loaded.
    """

    def start_probe(self, context: "JobContext", cell: "Cell") -> Probe:
        alone = replace(context, bounds=replace(context.bounds, cache_folder=None))
        return super().start_probe(context if cell.on_cpu else alone, cell)


def engines_root(context: "JobContext") -> Path:
    """Return the folder that holds a job's caches of engines."""
    return context.host.engines_folder or context.bounds.folder / "engines"


def open_session(
    context: "JobContext", cell: "Cell", probe: Probe, config: Config, **more: Any
) -> dict[str, Any]:
    """Have a probe open one of a cell's sessions. `more` names the `model`."""
    is_own = config.provider == cell.config.provider
    host, build, folder = context.host, None, None
    if cell.engine and is_own:
        build, engine = cell.engine.of_round(len(cell.rounds))
        folder, timings = engine.folder, engine.timings
    elif isinstance(cell.workload, CompiledCall):
        timings = None
    elif timings := timing_cache_for(engines_root(context), host, config):
        timings.open()  # So that an edited copy, as for a profile, gets the same kernels.
    info, part = host.runtimes[config.runtime].info, more.get("part", "")
    request = load_request(config, info, folder, timings.folder if timings else None, part)
    loaded = probe.ask("load", **request, **more)
    device = loaded.pop("device")
    cell.device = device if is_own else cell.device
    return loaded | {"build": build}
