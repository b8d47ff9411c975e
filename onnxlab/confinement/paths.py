"""What every confined process may open: the system's libraries, its Python, and the hardware."""

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import onnxlab

EXTRA_PATHS = "ONNXLAB_RUNTIME_PATHS"

_SYSTEM = """
    usr bin sbin lib lib32 lib64 nix/store etc/alternatives etc/ld.so.* etc/localtime
    etc/os-release etc/locale.alias etc/vulkan etc/OpenCL etc/glvnd etc/nv_tegra_release
    opt/rocm* opt/amdgpu* opt/intel opt/nvidia opt/cuda run/opengl-driver
"""
_PLAIN_DEVICES = "dev/null dev/zero dev/random dev/urandom"
_ACCELERATORS = """
    dev/nvidia* dev/nvmap dev/nvhost-* dev/nvgpu dev/nvsci* dev/host1x-fence dev/dri/renderD*
    dev/kfd dev/dxg dev/accel
"""
_PASSED_VARIABLES = re.compile(
    r"PATH|HOME|LANG|LC_\w+|LOCPATH|(DY)?LD_LIBRARY_PATH|(CUDA|NVIDIA|HIP|ROCR|VK)_(?!TF32)\w+"
    rf"|{EXTRA_PATHS}"
)
_PACKAGE = Path(onnxlab.__file__).parent
_QUESTION = Path(__file__).with_name("interpreter.py")
_QUESTION_TIMEOUT_S = 120


def _found(patterns: str) -> list[Path]:
    return [path for pattern in patterns.split() for path in Path("/").glob(pattern)]


def _extra() -> list[Path]:
    named = filter(None, os.environ.get(EXTRA_PATHS, "").split(os.pathsep))
    return [Path(each).expanduser().absolute() for each in named]


def environment(python: Path) -> dict[str, str]:
    """No tokens reach a process that runs uploaded models, and no setting that changes a timing."""
    passed = {name: text for name, text in os.environ.items() if _PASSED_VARIABLES.fullmatch(name)}
    # In any other interpreter, it would put the worker's packages before the runtime's.
    if python == Path(sys.executable) and "PYTHONPATH" in os.environ:
        passed["PYTHONPATH"] = os.environ["PYTHONPATH"]
    return passed | {
        "ORT_DISABLE_TELEMETRY": "1",
        "OPENBLAS_NUM_THREADS": "1",  # numpy's BLAS would start threads that spin.
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # As NVML counts them.
    }


def devices(*, accelerators: bool) -> list[Path]:
    if not accelerators:
        return _found(_PLAIN_DEVICES)
    named = [path for path in _extra() if path.is_relative_to("/dev")]
    return [*_found(_PLAIN_DEVICES + _ACCELERATORS), *named]


def checkout() -> Path | None:
    """If onnxlab runs from a clone. Its folder must be listed to import from it, but may not be
    read, since it can hold `.env` or a lab's data."""
    return _PACKAGE.parent if (_PACKAGE.parent / "pyproject.toml").exists() else None


def _link_chain(path: Path) -> Iterable[Path]:
    for _ in range(40):
        yield path
        if not path.is_symlink():
            return
        path = Path(os.path.normpath(path.parent / path.readlink()))


@functools.cache
def _system_paths() -> list[Path]:
    lines = [line for path in _found("etc/ld.so.conf.d/*") for line in path.read_text().split("\n")]
    libraries = [Path(line.strip()) for line in lines if line.startswith("/")]
    return [*_found(_SYSTEM), *libraries]


@functools.cache
def _interpreter_paths(python: Path) -> list[Path]:
    """Asking needs no sandbox: it is the host's own program, and no model is involved. If it gives
    no answer, the probe that is started next says why."""
    named: list[str] = []
    with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
        answer = subprocess.run(
            [python, _QUESTION],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            env=environment(python),
            timeout=_QUESTION_TIMEOUT_S,
        )
        named = json.loads(answer.stdout.strip().rpartition(b"\n")[2])
    return [link for path in (python, *map(Path, named)) for link in _link_chain(path)]


def runtime_paths(python: Path, custom_ops: Iterable[str] = ()) -> tuple[Path, ...]:
    """All that must be readable for this interpreter to run onnxlab's code and onnxruntime."""
    libraries = [Path(each) for each in custom_ops if each.startswith("/")]
    beside = [path for library in libraries for path in library.parent.glob("*.so*")]
    found = [*_system_paths(), *_interpreter_paths(python), *libraries, *beside, *_extra()]
    clone = checkout()
    wanted = (path for path in found if not (clone and path.resolve() == clone.resolve()))
    return tuple(dict.fromkeys([_PACKAGE, *wanted]))
