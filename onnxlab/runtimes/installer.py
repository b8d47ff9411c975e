"""Adds, checks and removes a host's runtimes. A runtime appears whole and proven, or not at all."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import uv

from onnxlab.errors import ConflictError, InputError, MeasureError, NotFoundError, listing
from onnxlab.host.confinement.paths import environment as child_environment
from onnxlab.host.locks import FolderLock
from onnxlab.runtimes.definitions import (
    BUILT_PYTHON,
    DEFAULT_RUNTIME,
    ENVIRONMENT,
    FILE_NAME,
    VENV_PYTHON,
    Definition,
    added_names,
    runtime_folder,
    site_packages,
)
from onnxlab.runtimes.discovery import discover_runtime, failure_text
from onnxlab.runtimes.kept import keep_environment, kept_folder
from onnxlab.runtimes.measuring_host import PROVEN_PROVIDERS_FILE, discover_named
from onnxlab.runtimes.presets import PRESETS, preset_packages
from onnxlab.runtimes.readiness import require_ready
from onnxlab.schema.runtimes import KEPT_VERSION, RuntimeInfo, split_kept_name
from onnxlab.schema.spec import RUNTIME_NAME

_NUMPY_1 = "numpy<2"
_NUMPY_1_COMPLAINT = b"compiled using NumPy 1.x"
_USE_NUMPY = "import numpy, onnxruntime as ort; ort.OrtValue.ortvalue_from_numpy(numpy.ones(1))"
_IMPORT_TIMEOUT_S = 300
_UNATTENDED_TIMEOUT_S = 900


@contextmanager
def _staging_folder(worker_folder: Path) -> Iterator[Path]:
    """Lock the runtimes, and yield an empty folder beside them that no worker looks into."""
    staging = runtime_folder(worker_folder, ".changing")
    try:
        with FolderLock(staging.parent) as lock:
            if not lock.try_acquire():
                message = "Another command is changing this host's runtimes."
                raise ConflictError("runtimes_busy", message, "Wait for it to end.")
            shutil.rmtree(staging, ignore_errors=True)  # A killed command leaves it.
            staging.mkdir()
            try:
                yield staging
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        message = f"Cannot change the runtimes in {staging.parent}: {error.strerror}."
        hint = "Run this as the user that runs the worker, and check that the disk has free space."
        if sys.platform == "win32":
            hint += " Stop the worker first, since Windows cannot move a runtime that is in use."
        raise InputError("runtimes_unwritable", message, hint) from error


def _interpreter(typed: str) -> Path:
    # A Path would turn ./python into python, which is looked up in PATH.
    program = os.path.expanduser(typed)  # noqa: PTH111
    if not (found := shutil.which(program) or shutil.which(f"{program}.exe")):
        hint = "--python takes an interpreter, such as /opt/venv/bin/python, or a script for one."
        raise InputError("invalid_runtime", f"{typed} is not a program that can be run.", hint)
    return Path(found).absolute()  # Not resolved: a link is what selects a virtual environment.


def _library(typed: str) -> str:
    """Return a custom operators' library as an absolute path, or as a module's name."""
    path = Path(typed).expanduser()
    if os.path.isfile(path):  # noqa: PTH113  # Path.is_file raises in a closed folder.
        return str(path.absolute())
    if typed.replace("-", "_").isidentifier():
        return typed.replace("-", "_")
    hint = "--custom-ops takes a shared library, or a module such as onnxruntime_extensions."
    raise InputError("invalid_runtime", f"There is no file {typed}.", hint)


def _working_folder_is_open() -> bool:
    """Return whether this user may enter the current folder. After `sudo -u`, it often may not."""
    try:
        return os.access(Path.cwd(), os.X_OK)
    except OSError:
        return False


def _needs_numpy_1(python: Path) -> bool:
    """Return whether an interpreter has numpy 2, and an onnxruntime that was compiled for numpy 1.

    Such builds do not declare it, and their version does not tell, since vendors make their own.
    """
    # A helper that onnxruntime starts could keep a pipe open, so the errors go to a file.
    with suppress(OSError, subprocess.TimeoutExpired), tempfile.TemporaryFile() as errors:
        subprocess.run(
            [python, "-c", _USE_NUMPY],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            cwd=python.anchor,
            env=child_environment(python),
            timeout=_IMPORT_TIMEOUT_S,
            check=False,
        )
        errors.seek(0)
        return _NUMPY_1_COMPLAINT in errors.read()
    return False


def run_uv_unattended(*arguments: str | Path, fed: str = "") -> str:
    """Return what uv prints, or raise a MeasureError with its reason. It leaves no cache behind.

    It runs in the root folder, since a project's settings in the current one could replace the
    packages that are asked for.
    """
    try:
        done = subprocess.run(
            [uv.find_uv_bin(), "--no-python-downloads", "--no-cache", "--quiet", *arguments],
            input=fed,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd=Path(sys.executable).anchor,
            timeout=_UNATTENDED_TIMEOUT_S,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        message = f"uv did not end within {_UNATTENDED_TIMEOUT_S} s."
        raise MeasureError("install_failed", message) from error
    if done.returncode:
        # The reason goes to whoever submitted the job, and an index's address may hold a secret.
        reason = re.sub(r"\w+://[^\s`)]+", "the package index", " ".join(done.stderr.split()))
        raise MeasureError("install_failed", f"uv says: {reason.removeprefix('error: ')[:500]}")
    return done.stdout


def _build_environment(
    environment: Path, base: Path, packages: Sequence[str], *, unattended: bool
) -> None:
    """Make a virtual environment with the packages. uv reports on standard error meanwhile.

    `unattended` is for a job: uv is then silent, and takes only wheels, so that no build runs.
    """
    folder, hint = None, "uv has given the reason above."
    if not _working_folder_is_open():  # uv would stop at looking for its settings there.
        folder = environment.parent
        hint += " This user cannot enter the current folder, so name any file by its full path."

    def run_uv(*arguments: str | Path, why: str = "") -> None:
        if unattended:
            run_uv_unattended(*arguments)
            return
        command = [uv.find_uv_bin(), "--no-python-downloads", *arguments]
        if subprocess.run(command, stdin=subprocess.DEVNULL, cwd=folder, check=False).returncode:
            message = f"Could not install {listing(packages)} for {base}. {why}Nothing was changed."
            raise InputError("install_failed", message, hint)

    environment = environment.absolute()
    python = environment / VENV_PYTHON
    only_wheels = ["--only-binary=:all:"] * unattended
    install = ["pip", "install", *only_wheels, "--python", str(python), "--"]
    run_uv("venv", "--quiet", "--relocatable", "--no-project", "--python", base, environment)
    run_uv(*install, *packages)
    builds = [
        record.parent.name.partition("-")[0].replace("_", "-")
        for record in sorted(site_packages(environment).glob("*.dist-info/RECORD"))
        if b"\nonnxruntime/__init__.py," in b"\n" + record.read_bytes()
    ]
    if len(builds) != 1:
        message = f"A runtime needs one build of onnxruntime, and these bring: {listing(builds)}."
        hint = "Builds overwrite each other. Name exactly one with --package, beside any plugins."
        raise InputError("invalid_runtime", message, hint)
    if _needs_numpy_1(python):
        why = f"This build of onnxruntime needs {_NUMPY_1}. "
        run_uv(*install, *packages, _NUMPY_1, why=why)


def _packages_for(name: str, packages: Sequence[str], python: str | None) -> list[str]:
    if packages or python or name == DEFAULT_RUNTIME:
        return list(packages)
    if name not in PRESETS:
        message = f"Say what the runtime {name} is to hold, with --package or --python."
        raise InputError("invalid_runtime", message, f"These need neither: {listing(PRESETS)}.")
    return preset_packages(name)


def add_runtime(
    worker_folder: Path,
    name: str,
    packages: Sequence[str] = (),
    python: str | None = None,
    custom_ops: Sequence[str] = (),
    *,
    replace: bool = False,
    unattended: bool = False,
) -> RuntimeInfo:
    """Add a runtime, and try each of its providers.

    `packages` go into a new environment of `python`, or of this interpreter. `python` alone is used
    as it is. With neither, `name` selects one of the `PRESETS`. A runtime that is named after a
    provider must run that provider.
    """
    if not RUNTIME_NAME.fullmatch(name := name.lower()):
        hint = "Use up to 40 letters, digits and ._-, as in ort-1.28."
        raise InputError("invalid_runtime", f"{name!r} cannot be a runtime's name.", hint)
    packages = _packages_for(name, packages, python)
    base = _interpreter(python) if python else None
    definition = Definition(
        python=BUILT_PYTHON if packages else base,
        packages=packages,
        custom_ops=list(dict.fromkeys(map(_library, custom_ops))),
    )
    folder = runtime_folder(worker_folder, name)
    with _staging_folder(worker_folder) as staging:
        if folder.exists() and not replace:
            message = f"This host already has a runtime {name}."
            raise InputError("runtime_exists", message, "--replace puts the new one in its place.")
        (new := staging / "new").mkdir()
        if packages:
            python_to_use = base or Path(sys.executable)
            _build_environment(new / ENVIRONMENT, python_to_use, packages, unattended=unattended)
        interpreter = definition.interpreter(new)
        try:
            runtime = discover_runtime(
                name, interpreter, definition.custom_ops, new / PROVEN_PROVIDERS_FILE
            )
        except MeasureError as error:
            message = f"The runtime {name} does not work, so nothing was changed. "
            message += failure_text(error)
            hint = "It needs Python 3.8 or newer, numpy, and onnxruntime 1.16 or newer."
            if _needs_numpy_1(interpreter):
                hint = f"Its onnxruntime was compiled for numpy 1, so install '{_NUMPY_1}' there."
            raise InputError("invalid_runtime", message, hint) from error
        require_ready(runtime, adding=True)
        (new / FILE_NAME).write_text(definition.model_dump_json(indent=2), encoding="utf-8")
        if folder.exists():
            folder.rename(staging / "old")
        new.rename(folder)
        keep_environment(worker_folder, name, staging / "old")
    return runtime.info


def _require_added(worker_folder: Path, name: str) -> None:
    if name not in (added := added_names(worker_folder)):
        message = f"No runtime {name!r} was added to this host."
        raise NotFoundError("runtime_missing", message, f"Those added are: {listing(added)}.")


def require_runtimes(worker_folder: Path, names: Iterable[str]) -> None:
    """Raise a NotFoundError unless each name is `default`, or that of an added runtime."""
    for name in names:
        if (own := split_kept_name(name)[0]) != DEFAULT_RUNTIME:
            _require_added(worker_folder, own)


def check_runtime(worker_folder: Path, name: str) -> RuntimeInfo:
    """Try a runtime afresh, and raise an InputError if it would not be added today."""
    if (name := name.lower()) != DEFAULT_RUNTIME:
        _require_added(worker_folder, name)
    runtime = discover_named(worker_folder, name, afresh=True)
    require_ready(runtime)
    return runtime.info


def remove_runtime(worker_folder: Path, name: str) -> None:
    """Remove a runtime with what is kept of it or, given `NAME@VERSION`, only that kept version.

    An interpreter that was only named, and not built, is left alone.
    """
    own, version = split_kept_name(name := name.lower())
    kept = kept_folder(worker_folder, own)
    with _staging_folder(worker_folder) as staging:
        if version and RUNTIME_NAME.fullmatch(own) and KEPT_VERSION.fullmatch(version):
            if not (kept / version).exists():
                message = f"This host has not kept version {version} of the runtime {own}."
                raise NotFoundError("runtime_missing", message, "See `onnxlab runtime list`.")
            (kept / version).rename(staging / "kept")
            return
        _require_added(worker_folder, name)
        runtime_folder(worker_folder, name).rename(staging / "old")
        if name == DEFAULT_RUNTIME:  # The worker's own interpreter replaces it.
            keep_environment(worker_folder, name, staging / "old")
        elif kept.exists():
            kept.rename(staging / "kept")
