"""Whether this host has the room for a model, asked before any of it is downloaded."""

import shutil
from pathlib import Path

from onnxlab.errors import MeasureError
from onnxlab.host.allowance import free_memory_bytes

_PROBE_BYTES = 64 * 2**20
"""Python and onnxruntime with no model."""
SCRATCH_BYTES = 16 * 2**20


def _mib(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"


def require_memory(model_bytes: int) -> None:
    if (needed := model_bytes + _PROBE_BYTES) > (free := free_memory_bytes()):
        message = f"The model needs at least {_mib(needed)} of memory, and {_mib(free)} are free."
        raise MeasureError("host_too_small", message, "Choose a larger host with --on.")


def require_disk(folder: Path, size: int) -> None:
    if (needed := size + SCRATCH_BYTES) > (free := shutil.disk_usage(folder).free):
        message = f"The job needs {_mib(needed)} of disk, and {_mib(free)} are free."
        hint = "Free some space in the worker's ONNXLAB_HOME, or choose another host with --on."
        raise MeasureError("disk_full", message, hint)
