"""Workloads: what a cell's probe runs when it is told to time something."""

from typing import TYPE_CHECKING, Any, Protocol

from onnxlab.runtimes.probe_process import START_TIMEOUT_S, Probe, UnavailableError
from onnxlab.runtimes.sessions import binding_request, load_request

if TYPE_CHECKING:
    from onnxlab.timing.context import Cell, JobContext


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


class SessionCall(Workload):
    """One call of an onnxruntime session, set up as the cell's configuration says."""

    def start_probe(self, context: "JobContext", cell: "Cell") -> Probe:
        return context.start_probe(cell.config.runtime, cell.config.provider)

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
        config, binding = cell.config, binding_request(cell.config)
        runtime = context.host.runtimes[config.runtime].info
        request = load_request(config, runtime, cell.engine.folder if cell.engine else None)
        loaded = probe.ask("load", model=str(cell.model_path), **request, **extras)
        cell.device = loaded.pop("device")
        probe.ask("feed", path=str(cell.feeds_path), binding=binding)
        return loaded
