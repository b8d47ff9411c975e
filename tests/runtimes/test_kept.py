"""The previous onnxruntime of a runtime, which a host keeps."""

import shutil
import subprocess
from pathlib import Path

import pytest

from onnxlab.errors import NotFoundError
from onnxlab.runtimes import installer
from onnxlab.runtimes.installer import add_runtime, remove_runtime
from onnxlab.runtimes.measuring_host import this_host
from tests.runs import run_on
from tests.upgrades import Upgradable

pytestmark = pytest.mark.slow


def start_worker(folder):
    return this_host("test-host", folder, keep=True)


def kept(folder):
    return sorted(path.name for path in folder.glob("kept/default/*"))


def versions_measured(host, model, **spec):
    results = run_on(host, model, **spec).results
    assert [result.error for result in results] == [None] * len(results)
    return {result.runtime.name: result.runtime.version for result in results}


@pytest.mark.parametrize("runs_scripts", [True, False], ids=["by script", "as on Windows"])
def test_an_onnxruntime_that_pip_replaced_still_runs_but_only_if_it_is_named(
    tmp_path, dense, monkeypatch, runs_scripts
):
    monkeypatch.setattr("onnxlab.runtimes.kept._RUNS_SCRIPTS", runs_scripts)
    own, folder = Upgradable(tmp_path / "own"), tmp_path / "a worker's folder"
    own.install("1.40.0")
    add_runtime(folder, "default", python=str(own.python))
    assert [info.previous for info in start_worker(folder).runtime_infos] == [None]
    for version in ("1.41.0", "1.42.0", "1.42.0"):
        own.install(version)
        host = start_worker(folder)
    assert kept(folder) == ["1.41.0", "1.42.0"]
    assert [(i.name, i.previous) for i in host.runtime_infos] == [("default", "1.41.0")]
    assert versions_measured(host, dense) == {"default": "1.42.0"}
    both = versions_measured(host, dense, runtimes="default@1.41.0,default")
    assert both == {"default@1.41.0": "1.41.0", "default": "1.42.0"}

    for name in ("default@1.40.0", "default@..", "..@1.41.0"):
        with pytest.raises(NotFoundError):
            remove_runtime(folder, name)
    remove_runtime(folder, "default@1.41.0")
    assert kept(folder) == ["1.42.0"]


def test_a_kept_onnxruntime_has_the_cuda_libraries_beside_it_and_never_removes_them(tmp_path):
    own, folder = Upgradable(tmp_path / "own"), tmp_path / "worker"
    (library := own.packages / "nvidia/cudnn/lib/libcudnn.so.9").parent.mkdir(parents=True)
    library.write_text("old")
    own.install("1.40.0")
    add_runtime(folder, "default", python=str(own.python))
    start_worker(folder)
    own.install("1.41.0")
    library.unlink()
    library.write_text("new")
    python = start_worker(folder).runtimes["default@1.40.0"].python
    code = "import onnxruntime; print(onnxruntime.__file__, end='')"
    package = Path(subprocess.check_output([python, "-c", code], text=True)).parent
    assert package.is_relative_to(folder)
    assert (package.parent / library.relative_to(own.packages)).read_text() == "new"
    remove_runtime(folder, "default@1.40.0")
    assert library.exists()


def test_a_replaced_environment_is_kept_if_a_worker_last_ran_on_it(tmp_path, dense, monkeypatch):
    def build(environment, _, packages, **options):  # In place of uv, which would download.
        Upgradable(environment).install(packages[0])

    monkeypatch.setattr(installer, "_build_environment", build)
    add_runtime(tmp_path, "mine", ["1.40.0"])
    start_worker(tmp_path)
    for version in ("1.41.0", "1.42.0"):
        add_runtime(tmp_path, "mine", [version], replace=True)
    host = start_worker(tmp_path)
    assert versions_measured(host, dense, runtimes="mine@1.40.0") == {"mine@1.40.0": "1.40.0"}
    assert [path.parent.name for path in tmp_path.glob("kept/mine/*/env")] == ["1.40.0"]
    remove_runtime(tmp_path, "mine")
    assert not (tmp_path / "kept/mine").exists()


def test_a_worker_that_cannot_keep_its_onnxruntime_starts_and_leaves_no_part_of_it(
    tmp_path, monkeypatch, caplog
):
    def fill_the_disk(_, target, **__):
        target.mkdir(parents=True)
        raise OSError("No space left on device")

    monkeypatch.setattr(shutil, "copytree", fill_the_disk)
    assert start_worker(tmp_path).working == ["default"]
    assert kept(tmp_path) == []
    assert "No space left on device" in caplog.text
