"""Benchmarks and profiles ONNX models. This is the library: no web server, database or queue."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxlab.local.calls import bench, bisect, compare, inspect, tune
    from onnxlab.remote.lab import Lab

__version__ = "0.1.0"
__all__ = ["Lab", "bench", "bisect", "compare", "inspect", "tune"]


def __getattr__(name: str) -> object:
    """Import the Python API on first use, since every command imports this package."""
    if name not in __all__:
        raise AttributeError(f"module 'onnxlab' has no attribute {name!r}")
    from onnxlab.scripting.arguments import showing_hints

    with showing_hints():  # In the light client, say what to install.
        if name == "Lab":
            from onnxlab.remote.lab import Lab

            return Lab
        from onnxlab.local import calls

    return getattr(calls, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
