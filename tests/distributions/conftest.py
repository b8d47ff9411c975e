"""Installs the distributions as a user does, far from the checkout. It needs pip's index."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = {"onnxlab": ".", "onnxlab-worker": "workers", "onnxlab-client": "client"}
SOURCES = ("api", "cli", "client", "dashboards", "db", "onnxlab", "workers")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr


def uv(*arguments):
    run(Path(sys.executable).with_name("uv"), "--quiet", *arguments)


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A git repository of the source as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Everything"]):
        run("git", *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="session")
def install(repository, tmp_path_factory):
    """Return a function that installs a distribution from a "wheel" or from "git".

    It returns the new environment's folder."""

    @functools.cache
    def installed(name, way):
        folder = tmp_path_factory.mktemp(name)
        if way == "wheel":
            uv("build", "--wheel", repository / FOLDERS[name], "--out-dir", folder)
            (wanted,) = folder.glob("*.whl")
        else:
            wanted = f"{name} @ git+{repository.as_uri()}"
            wanted += f"#subdirectory={FOLDERS[name]}" * (name != "onnxlab")
        uv("venv", "--python", sys.executable, folder := folder / "venv")
        options = ["--python", folder, "--constraint", ROOT / "requirements-dev.txt"]
        # pip compiles bytecode too, which is a third of the client's size.
        uv("pip", "install", *options, *["--compile-bytecode"] * (name == "onnxlab-client"), wanted)
        return folder

    return installed
