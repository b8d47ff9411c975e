"""Finds out what an interpreter holds, and which of its providers really run."""

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import psutil
from pydantic import ValidationError

from onnxlab.errors import MeasureError
from onnxlab.host.confinement.paths import EXTRA_PATHS, environment, runtime_paths
from onnxlab.host.confinement.proof import best_confinement
from onnxlab.host.confinement.sandbox import Sandbox
from onnxlab.host.resources import total_memory_bytes
from onnxlab.host.system_files import read
from onnxlab.probe.values import write_values
from onnxlab.providers.catalog import CPU, PROVIDERS, provider_named, reported_name
from onnxlab.providers.provider import Device, DeviceFacts
from onnxlab.runtimes.placement import prove_placement
from onnxlab.runtimes.probe_process import START_TIMEOUT_S, Probe, ProbeBounds
from onnxlab.runtimes.sessions import load_request
from onnxlab.schema.config import Config
from onnxlab.schema.runtimes import RuntimeInfo

_PLUGIN_PREFIXES = ["onnxruntime_ep_", *filter(None, (p.plugin_module for p in PROVIDERS.values()))]
_TIMEOUT_S = 300
_BUILD_FILES = ("*.so*", "*.dylib", "*.dll", "*.pyd")
_BOOT_TIME_STEP_S = 60


@dataclass(frozen=True)
class Runtime:
    """A Python interpreter with one build of onnxruntime, and what was found out about it."""

    python: Path
    info: RuntimeInfo

    @property
    def paths(self) -> tuple[Path, ...]:
        """The paths that its probes must be able to read."""
        return () if self.info.error else runtime_paths(self.python, self.info.custom_ops)

    def probe(self, bounds: ProbeBounds) -> Probe:
        return Probe(self.python, bounds, self.info.custom_ops)

    @classmethod
    def absent(cls, name: str, error: str) -> "Runtime":
        """Return a runtime that does not start, for the reason `error`."""
        blank = dict.fromkeys(("version", "python", "numpy"), "")
        lists = {"listed_providers": (), "providers": ()}
        return cls(
            Path(), RuntimeInfo.model_validate({"name": name, "error": error} | blank | lists)
        )


def failure_text(error: MeasureError) -> str:
    """Say why a runtime or a provider does not work, with advice if the sandbox may be why."""
    advice = f" Probes are confined: if it needs more files, name them in {EXTRA_PATHS}."
    return f"{error.message.rstrip('. ')}." + advice * ("Permission denied" in error.message)


def _write_conv(folder: Path) -> None:
    """Write a model of a Conv and an Add, and its feed.

    A provider can be listed and even open a session, yet lack the library for its kernels. On
    CUDA, the Conv tests cuDNN, and the Add that onnxruntime's own kernels were built for this GPU.
    """
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 13]>
        check (float[1,4,16,16] x) => (float[1,4,14,14] y) { c = Conv(x, w)  y = Add(c, c) }"""
    )
    weights = np.ones((4, 4, 3, 3), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, folder / "conv.onnx")
    write_values(folder / "conv.feeds", [{"x": np.ones((1, 4, 16, 16), np.float32)}])


def _run_conv(probe: Probe, info: RuntimeInfo, provider: str) -> None:
    options = provider_named(provider).pinned_options(1)
    config = Config(
        runtime=info.name, provider=provider, level="all", threads=1, provider_options=options
    )
    probe.ask("load", model="conv.onnx", placement=True, **load_request(config, info))
    probe.ask("feed", path="conv.feeds")
    prove_placement(probe, provider)
    probe.ask("save_outputs", path="conv.outputs")


def _try_device(python: Path, bounds: ProbeBounds, info: RuntimeInfo, provider: str) -> Device:
    """Run a provider in a fresh probe, and return what it ran on."""
    descriptor = provider_named(provider)
    with Probe(python, bounds) as probe:
        probe.ask("describe", START_TIMEOUT_S)
        _run_conv(probe, info, provider)
        if not descriptor.simulator:
            return Device()
        facts = probe.ask("device", ask_vulkan=descriptor.simulator.asks_vulkan)
    return descriptor.device_of(DeviceFacts(**facts))


def _prove(python: Path, bounds: ProbeBounds, info: RuntimeInfo, provider: str) -> Device:
    """Run a provider on its real device or, failing that, on its simulator."""
    try:
        return _try_device(python, bounds, info, provider)
    except MeasureError:
        if not provider_named(provider).simulator:
            raise
    allowing = info.model_copy(update={"simulated": [provider]})
    device = _try_device(python, bounds, allowing, provider)
    # A real device that failed the first try may be listed, and yet not be the one that worked.
    return device if device.simulated else Device("a software stand-in", simulated=True)


def _find_plugins(modules: list[str], python: Path, bounds: ProbeBounds, info: RuntimeInfo) -> None:
    """Add to `info` the provider of each plugin module, or the reason why it does not load."""
    for module in modules:
        try:
            with Probe(python, bounds) as probe:
                provider = reported_name(probe.ask("plugin", module=module)["provider"])
        except MeasureError as error:
            info.broken_providers[module] = failure_text(error)
            continue
        if provider not in info.listed_providers:
            info.listed_providers.append(provider)
            info.plugins[provider] = module


def _boot() -> str:
    """Return what changes when the host starts again. Other systems' boot time wavers a little."""
    return read("proc/sys/kernel/random/boot_id") or str(psutil.boot_time() // _BOOT_TIME_STEP_S)


class _Record:
    """A file of what was found out since the host booted, which holds while `state` is the same.

    A worker starts for every `bench`, and the trial of a provider takes seconds on a GPU.
    """

    def __init__(self, path: Path | None, *state: object) -> None:
        text = json.dumps([_boot(), *RuntimeInfo.model_fields, *state], sort_keys=True)
        self._key = hashlib.sha256(text.encode()).hexdigest()
        self._path = path

    def read(self) -> list[str]:
        with contextlib.suppress(OSError, UnicodeDecodeError):
            key, *lines = (self._path.read_text(encoding="utf-8") if self._path else "").split("\n")
            if key == self._key:
                return lines
        return []

    def write(self, lines: list[str]) -> None:
        if self._path:
            with contextlib.suppress(OSError):
                self._path.write_text("\n".join([self._key, *lines]), encoding="utf-8")


def _installation(paths: tuple[Path, ...]) -> dict[str, list[int]] | None:
    """Return what changes when a package is installed in a runtime, or its onnxruntime is rebuilt.

    Return None if its onnxruntime is not to be found, since a change to it would then go unseen.
    """
    patterns = [f"onnxruntime/capi/{each}" for each in _BUILD_FILES]
    builds = [file for path in paths for pattern in patterns for file in path.glob(pattern)]
    found = {}
    for path in (*paths, *builds):
        with contextlib.suppress(OSError):
            status = path.stat()
            found[str(path)] = [status.st_ino, status.st_size, status.st_mtime_ns]
    return found if builds else None


def discover_runtime(
    name: str,
    python: Path,
    custom_ops: list[str] | None = None,
    proven_path: Path | None = None,
    checkpoint: Callable[[], None] = lambda: None,
) -> Runtime:
    """Return what an interpreter holds. Raises a MeasureError if not even the CPU provider runs.

    What worked is kept in files at `proven_path`, and is not tried again. Failures are not kept.
    """
    files = _installation(runtime_paths(python, custom_ops or ()))
    state = name, str(python), custom_ops, files, environment(python), best_confinement().method
    record = _Record(proven_path.with_suffix(".all") if proven_path and files else None, *state)
    with contextlib.suppress(ValidationError):
        return Runtime(python, RuntimeInfo.model_validate_json("".join(record.read())))
    info = _examine(name, python, custom_ops, proven_path, checkpoint)
    record.write([] if info.broken_providers else [info.model_dump_json()])
    return Runtime(python, info)


def _examine(
    name: str,
    python: Path,
    custom_ops: list[str] | None,
    proven_path: Path | None,
    checkpoint: Callable[[], None],
) -> RuntimeInfo:
    """Start an interpreter, and try each provider that it lists.

    The probes are confined as a job's are, so that a provider that the sandbox hinders shows as
    broken at once.
    """
    with tempfile.TemporaryDirectory(prefix="onnxlab-", ignore_cleanup_errors=True) as folder:
        _write_conv(Path(folder))
        sandbox = Sandbox(best_confinement().method, runtime_paths(python, custom_ops or ()))
        bounds = ProbeBounds(Path(folder), _TIMEOUT_S, total_memory_bytes(), checkpoint, sandbox)
        with Probe(python, bounds) as probe:
            described = probe.ask("describe", START_TIMEOUT_S)
            info = RuntimeInfo(
                name=name,
                listed_providers=[reported_name(each) for each in described.pop("providers")],
                providers=[CPU],
                custom_ops=custom_ops or [],
                **described,
            )
            _run_conv(probe, info, CPU)
            modules = probe.ask("plugins", prefixes=_PLUGIN_PREFIXES)["modules"]
        _find_plugins(modules, python, bounds, info)
        record = _Record(proven_path, info.model_dump(), environment(python))
        proven = {}
        with contextlib.suppress(ValueError):
            proven = {name: Device(*each) for name, each in json.loads("".join(record.read()))}
        for provider in info.listed_providers:
            if provider == CPU or provider_named(provider).is_remote:
                continue
            try:
                device = proven.get(provider) or _prove(python, bounds, info, provider)
            except MeasureError as error:
                reason = f"{failure_text(error)} {provider_named(provider).setup_hint}"
                info.broken_providers[provider] = reason.strip()
                continue
            proven[provider] = device
            info.providers.append(provider)
            info.simulated += [provider] * device.simulated
            info.devices |= {provider: device.name} if device.name else {}
        record.write([json.dumps([*proven.items()])])
    return info
