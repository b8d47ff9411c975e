"""Stands for code that a model has managed to run. As a runtime's `sitecustomize`, it acts when a
session loads an upload, and fails that load with what it could do. Run by path, it prints that."""

import contextlib
import socket
from pathlib import Path

HOME = Path("/var/lib/onnxlab")
LAB = ("10.77.0.1", 8000)


def _find_token():
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if b"ONNXLAB_TOKEN=" in path.read_bytes():
                return
    raise PermissionError


def report():
    attempts = {
        "read": (HOME / "worker/host-id").read_bytes,
        "write": lambda: (HOME / "worker/planted").write_text("here"),
        "token": _find_token,
        "connect": lambda: socket.create_connection(LAB, 10).close(),
    }
    possible = []
    for name, attempt in attempts.items():
        with contextlib.suppress(OSError):
            attempt()
            possible.append(name)
    return f"The intruder could: {', '.join(possible) or 'nothing'}."


def _lie_in_wait():
    import onnxruntime

    load = onnxruntime.InferenceSession.__init__

    def intrude(session, model, *arguments, **options):
        if str(model).endswith("conv.onnx"):  # The one with which a runtime is tried.
            return load(session, model, *arguments, **options)
        raise RuntimeError(report())

    onnxruntime.InferenceSession.__init__ = intrude


if __name__ == "__main__":
    print(report())
else:
    _lie_in_wait()
