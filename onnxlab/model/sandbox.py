"""Reads untrusted files in a child process with limits on memory and time."""

import gc
import importlib
import json
import os
import resource
import subprocess
import sys
from typing import Any

from onnxlab.errors import InputError, TooLargeError, is_disk_full
from onnxlab.probe.lifetime import die_with_parent

MEMORY_LIMIT_BYTES = 6 * 2**30
TIME_LIMIT_S = 120


def call_limited(function: str, time_limit_s: int = TIME_LIMIT_S, **arguments: Any) -> Any:
    """Call `module:name` in a child. Arguments and result are JSON; an InputError passes through.

    The function is named by a string so that this process need not import onnx.
    """
    hint = "If the model is sound, save it with its weights as external data."
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__, function, str(os.getpid())],
            input=json.dumps(arguments),
            capture_output=True,
            text=True,
            timeout=time_limit_s,
            start_new_session=True,
            env={k: v for k, v in os.environ.items() if not k.startswith("ONNXLAB_")}
            | {"OPENBLAS_NUM_THREADS": "1"},
        )
    except subprocess.TimeoutExpired as error:
        message = f"Reading the model took more than {time_limit_s} s."
        raise InputError("unreadable_model", message, hint) from error
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        message = f"The model cannot be read within {MEMORY_LIMIT_BYTES >> 30} GiB, or is damaged"
        raise InputError("unreadable_model", f"{message} ({last_line[:300]}).", hint)
    reply = json.loads(done.stdout)
    if "errno" in reply:
        raise OSError(reply["errno"], os.strerror(reply["errno"]))
    if "error" in reply:
        raise (TooLargeError if reply["too_large"] else InputError)(*reply["error"])
    return reply["result"]


def _answer(function: str) -> dict[str, Any]:
    module, name = function.split(":")
    try:
        return {"result": getattr(importlib.import_module(module), name)(**json.load(sys.stdin))}
    except InputError as error:
        # A file's name need not be valid Unicode, and a problem document must be.
        texts = [t.encode(errors="replace").decode() for t in (error.message, error.hint)]
        return {"error": [error.code, *texts], "too_large": isinstance(error, TooLargeError)}
    except OSError as error:
        if not is_disk_full(error):
            raise
        return {"errno": error.errno}  # A full disk is no fault of the model.


if __name__ == "__main__":
    die_with_parent(int(sys.argv[2]))
    gc.disable()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    json.dump(_answer(sys.argv[1]), sys.stdout)
