"""Where a session's tensors are put, and the proof of where its nodes run."""

from collections.abc import Callable
from typing import Any

from onnxlab.providers.catalog import CPU, provider_named, reported_name
from onnxlab.runtimes.probe_process import Probe, UnavailableError
from onnxlab.runtimes.sessions import uses_cuda_graph
from onnxlab.schema.config import Config


def binding_request(config: Config) -> dict[str, Any] | None:
    """Return how a probe's `feed` binds the tensors, or None to pass numpy arrays to `run`."""
    copies, graph = config.copies == "included", uses_cuda_graph(config)
    if copies and not graph:
        return None
    provider = provider_named(config.provider)
    if not (device := provider.tensor_device):
        message = f"onnxlab cannot keep tensors on the device of {config.provider}."
        raise UnavailableError("copies_unavoidable", message, "Measure it with copies included.")
    request = {"device": device, "device_id": config.device_id, "fixed": graph, "copies": copies}
    # A plugin's `device_id` chooses from its list, and the chosen device's tensors are on number 0.
    return request | ({"device_id": 0, "fenced": True} if provider.queues_work else {})


def prove_placement(
    probe: Probe, provider: str, computes_shapes: Callable[[str, str], bool] = lambda *_: False
) -> dict[str, int]:
    """Count each provider's nodes in a probe's session, and raise if `provider` has none.

    `computes_shapes` takes a node's name and operator. Such nodes belong on the CPU, so they are
    no fallback. Nor does a provider run a model by taking only them.
    """
    reply = probe.ask("placement")
    nodes = {reported_name(name): count for name, count in reply["nodes"].items()}
    on_data = {
        reported_name(name): sum(not computes_shapes(*node) for node in named)
        for name, named in reply["named"].items()
    }
    only_shapes = on_data.get(provider) == 0 and any(on_data.values())
    if provider != CPU and (only_shapes or not nodes.get(provider)):
        others = " and ".join(name for name in nodes if name != provider) or CPU
        message = f"{provider} took none of the model's nodes, so {others} would have run them all."
        if only_shapes:
            message = f"{provider} took only nodes that compute shapes, and {others} all the work."
        raise UnavailableError("no_nodes_taken", message, provider_named(provider).placement_hint)
    if provider != CPU and CPU in on_data:
        nodes[CPU] = on_data[CPU]
    return {name: count for name, count in nodes.items() if count}
