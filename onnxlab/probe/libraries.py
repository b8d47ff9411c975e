"""Native code from outside onnxruntime: NVIDIA's libraries, plugins and custom operators."""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil
from typing import Any

import onnxruntime as ort

_PLUGIN_MODULES = ("onnxruntime_ep_", "onnxruntime_qnn")


class UnavailableError(Exception):
    """This runtime cannot give what was asked for, whatever the model."""


def preload(providers: list[str]) -> None:
    """Libraries from pip are not on the loader's path. What fails here, the session reports."""
    if "CUDAExecutionProvider" in providers and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    if "TensorrtExecutionProvider" in providers and importlib.util.find_spec("tensorrt_libs"):
        importlib.import_module("tensorrt_libs")  # It loads them, which preload_dlls does not.


def plugin_modules() -> list[str]:
    return sorted({m.name for m in pkgutil.iter_modules() if m.name.startswith(_PLUGIN_MODULES)})


def plugin_provider(module: str) -> str:
    return str(importlib.import_module(module).get_ep_name())


def plugin_device(module: str, number: int, kind: str | None) -> Any:
    """Registers the plugin, and gives one of its devices: of a `kind` such as GPU, or of any."""
    if not hasattr(ort, "register_execution_provider_library"):
        raise UnavailableError(f"onnxruntime {ort.__version__} is too old for plugin providers")
    name = plugin_provider(module)
    # Some plugins call their provider whatever they are registered as.
    ort.register_execution_provider_library(
        name, importlib.import_module(module).get_library_path()
    )
    devices = [device for device in ort.get_ep_devices() if device.ep_name == name]
    fitting = [device for device in devices if kind in (None, device.device.type.name)]
    if number >= len(fitting):
        offered = ", ".join(map(device_name, devices))
        lack = f"offers no such device, only: {offered}" if devices else "found no device"
        raise UnavailableError(f"the plugin {module} {lack}")
    return fitting[number]


def device_name(device: Any) -> str:
    return f"{device.device.vendor} {device.device.type.name}".strip()


def custom_ops_path(library: str) -> str:
    """`library` is an absolute path, or a module that knows one, as onnxruntime_extensions does."""
    if library.startswith("/"):
        return library
    return str(importlib.import_module(library).get_library_path())
