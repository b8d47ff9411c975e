"""Plants a leak, or one late allocation, in every call of onnxruntime that a probe makes."""

import os

_SITECUSTOMIZE = """
import sys
if any(each.endswith("start.py") for each in sys.orig_argv):
    import ctypes, time, onnxruntime
    libc, run, began = ctypes.CDLL(None), onnxruntime.InferenceSession.run, []
    libc.malloc.restype = ctypes.c_void_p

    def lose(size):
        ctypes.memset(libc.malloc(size), 1, size)

    def leaking(*arguments):
        if {per_call}:
            lose({per_call})
        if not began:
            began.append(time.monotonic())
        elif {once} and len(began) == 1 and time.monotonic() > began[0] + {after_s}:
            began.append(lose({once}))
        return run(*arguments)

    onnxruntime.InferenceSession.run = leaking
"""


def planted(folder, per_call=0, once=0, after_s=0):
    """Return the variables with which a command's probes lose so many bytes."""
    folder.mkdir(parents=True, exist_ok=True)
    text = _SITECUSTOMIZE.format(per_call=per_call, once=once, after_s=after_s)
    (folder / "sitecustomize.py").write_text(text)
    paths = [str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths)}
