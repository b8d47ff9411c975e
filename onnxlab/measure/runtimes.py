"""The host that measures, and its runtimes: Python interpreters with one onnxruntime each."""

import socket
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from onnxlab.errors import MeasureError
from onnxlab.hardware.allowance import total_memory_bytes
from onnxlab.hardware.detect import detect_host
from onnxlab.hardware.profile import HostProfile
from onnxlab.measure.supervisor import Bounds, Probe, UnavailableError
from onnxlab.probe.values import write_values
from onnxlab.providers import CPU, full_name, short_name
from onnxlab.results import RuntimeInfo

DEFAULT_RUNTIME = "default"
_REMOTE_PROVIDERS = {"azure"}
_DISCOVERY_TIMEOUT_S = 300


@dataclass(frozen=True)
class Runtime:
    python: Path
    info: RuntimeInfo


@dataclass(frozen=True)
class Host:
    name: str
    profile: HostProfile
    runtimes: dict[str, Runtime]

    @property
    def runtime_infos(self) -> list[RuntimeInfo]:
        return [runtime.info for runtime in self.runtimes.values()]


def prove_placement(probe: Probe, provider: str) -> dict[str, int]:
    """Nodes per provider in a probe's session, provided that `provider` has some."""
    nodes = {short_name(name): count for name, count in probe.ask("placement")["nodes"].items()}
    if provider != CPU and not nodes.get(provider):
        message = f"{provider} took none of the model's nodes, so the CPU would have run them all."
        hint = "It may lack the model's operators or data types."
        raise UnavailableError("no_nodes_taken", message, hint)
    return nodes


def _write_conv(folder: Path) -> None:
    """A provider can be listed and even open a session, yet lack the library for its kernels."""
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 13]>
        check (float[1,4,16,16] x) => (float[1,4,14,14] y) { y = Conv(x, w) }"""
    )
    weights = np.ones((4, 4, 3, 3), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, folder / "conv.onnx")
    write_values(folder / "conv.feeds", [{"x": np.ones((1, 4, 16, 16), np.float32)}])


def _run_conv(probe: Probe, provider: str) -> None:
    name = full_name(provider)
    probe.ask("load", model="conv.onnx", provider=name, level="all", threads=1, placement=True)
    probe.ask("feed", path="conv.feeds")
    prove_placement(probe, provider)
    probe.ask("save_outputs", path="conv.outputs")


def discover_runtime(name: str, python: Path) -> Runtime:
    """Ask an interpreter what it holds, and try each of its providers."""
    with tempfile.TemporaryDirectory(prefix="onnxlab-") as folder:
        _write_conv(Path(folder))
        bounds = Bounds(Path(folder), _DISCOVERY_TIMEOUT_S, total_memory_bytes(), lambda: None)
        with Probe(python, bounds) as probe:
            described = probe.ask("describe")
            _run_conv(probe, CPU)
        listed = [short_name(provider) for provider in described.pop("providers")]
        info = RuntimeInfo(name=name, listed_providers=listed, providers=[CPU], **described)
        for provider in (p for p in listed if p != CPU and p not in _REMOTE_PROVIDERS):
            try:
                with Probe(python, bounds) as probe:
                    _run_conv(probe, provider)
                info.providers.append(provider)
            except MeasureError as error:
                info.broken_providers[provider] = error.message
    return Runtime(python, info)


def this_host(name: str | None = None, folder: Path | None = None) -> Host:
    """`folder` is the worker's, which holds the runtimes that were added."""
    runtimes = {DEFAULT_RUNTIME: discover_runtime(DEFAULT_RUNTIME, Path(sys.executable))}
    return Host(name or socket.gethostname(), detect_host(), runtimes)
