import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_every_file_of_every_package(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    packed = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    packages = [ROOT / "onnxlab", *(path.parent for path in ROOT.glob("*/onnxlab_*/__init__.py"))]
    sources = {
        str(path.relative_to(package.parent))
        for package in packages
        for path in package.rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    assert "onnxlab_db/migrations/env.py" in sources
    assert sources <= packed


def requirements(folder):
    project = tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
    # A worker reaches its lab through Redis, and never through the SQLite broker.
    return {each.replace(",sqlalchemy", "") for each in project["dependencies"]}


def test_each_distribution_asks_for_the_versions_that_the_next_larger_does():
    assert requirements("client") < requirements("workers") < requirements(".")
