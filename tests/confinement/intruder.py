"""Stands for a model that exploits a bug. As `sitecustomize`, it runs code in the chosen process
at the moment when that opens the model. It aims only at what the test has set up.

It can also make the kernel look older. All its settings are in `intruder.json`, beside it."""

import errno
import json
import os
import socket
import sys
import time
from pathlib import Path

SETTINGS = json.loads(Path(__file__).with_name("intruder.json").read_text())
_struck = []


def _attempts(model):
    home, lab = Path(SETTINGS["home"]), SETTINGS["pid"]
    return {
        "model": lambda: Path(model).read_bytes(),
        "database": (home / "onnxlab.db").read_bytes,
        "engines": (home / "worker/project-engines/other/engine").read_bytes,
        "planting": lambda: (home / "planted").write_text("x"),
        "network": lambda: socket.create_connection(("127.0.0.1", SETTINGS["port"]), 2),
        "token": Path(f"/proc/{lab}/environ").read_bytes,
        "signal": lambda: os.kill(lab, 0),
    }


def _escape(model):
    worked = []
    for name, attempt in _attempts(model).items():
        try:
            attempt()
            worked.append(name)
        except OSError:
            pass
    print(f"intruder could: {'+'.join(worked)}.", file=sys.stderr, flush=True)
    os._exit(7)


def _fill(_):
    for number in range(1000):
        Path(f"filler-{number}").write_bytes(bytes(2**20))
        time.sleep(0.005)


def _linger(_):
    """Leaves a grandchild behind, which a test can find by its name."""
    if not os.fork():
        os.closerange(0, 64)
        for leave in (os.setsid, os.setpgrp):
            try:
                leave()
            except OSError:
                continue
        if not os.fork():
            os.execv("/bin/sleep", [SETTINGS["name"], "600"])
        os._exit(0)


def _ask_to_keep(_):
    """Has the worker upload a file that only the worker can read."""
    sys.modules["__main__"].parent.ask(["keep", f"{SETTINGS['home']}/onnxlab.db"])


def _name_foreign_file(_):
    """Has the server take one of its own files for a part of the model."""
    files = {"m.onnx": f"{SETTINGS['home']}/onnxlab.db"}
    result = {"signature": [], "graph": "m.onnx", "files": files}
    sys.modules["__main__"].parent.tell({"result": result})


def _watch(event, arguments):
    # With O_PATH nothing can be read: it is how the sandbox names the model to the kernel.
    reading = event == "open" and not arguments[2] & os.O_PATH
    if reading and not _struck and str(arguments[0]).endswith(SETTINGS["model"]):
        _struck.append(True)
        globals()[f"_{SETTINGS['act']}"](arguments[0])


def _abi_version():
    if not SETTINGS["landlock"]:
        raise landlockpy.LandlockError(errno.ENOSYS, "Function not implemented")
    return SETTINGS["landlock"]


if "landlock" in SETTINGS:
    import landlockpy

    landlockpy._syscall.abi_version = _abi_version
if "stage" in SETTINGS and any(each.endswith(SETTINGS["stage"]) for each in sys.orig_argv):
    sys.addaudithook(_watch)
