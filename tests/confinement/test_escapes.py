"""Code that runs while a model is read gets no further than the model."""

import json
import os
import secrets
import subprocess
import sys

import psutil
import pytest

from onnxlab.host.confinement.process import _DiskWatch
from onnxlab.host.confinement.sandbox import Sandbox
from onnxlab.runtimes.probe_process import ProbeBounds
from tests.processes import environment

PARSER, JOB = "onnxlab.model.sandbox", "onnxlab.jobs.job_process"
PROBE, BUILDER = "probe/start.py", "onnxlab.variants.child"
KERNELS = {
    "landlock": {},
    "bubblewrap": {"landlock": 0},
    "linux-5.13": {"landlock": 1, "bubblewrap": False},
}


def test_the_intruder_gets_everywhere_when_it_is_not_confined(scene):
    (scene.home / "onnxlab.db").touch()
    variables = environment(scene.home, **scene.variables(stage="free", act="escape"))
    command = [sys.executable, "-c", f"open({str(scene.model)!r})", "free"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert "could: model+database+engines+planting+network+token+signal." in done.stderr


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("stage", [PARSER, JOB, PROBE, BUILDER])
def test_it_can_read_its_model_and_nothing_else(scene, stage, kernel):
    name = {"model": scene.stored_name} if stage == PARSER else {}
    done = scene.bench("--variant", "float16", stage=stage, act="escape", **name, **KERNELS[kernel])
    # This is the level `partial`: the process that suspends probes must be able to signal.
    signal = "+signal" if (stage, kernel) == (JOB, "linux-5.13") else ""
    assert f"intruder could: model{signal}." in done.said
    assert not (scene.home / "planted").exists()
    with pytest.raises(BlockingIOError):
        scene.listener.accept()


@pytest.mark.parametrize(
    ("kernel", "level", "method"),
    [
        ("landlock", "full", "landlock"),
        ("bubblewrap", "full", "bubblewrap"),
        ("linux-5.13", "partial", "landlock"),
    ],
)
def test_an_honest_model_is_profiled_and_converted(scene, kernel, level, method):
    flags = ["--profile", "--variant", "int8-dynamic", "--format", "json"]
    done = scene.bench(*flags, **KERNELS[kernel])
    run = json.loads(done.stdout)
    assert [result["state"] for result in run["results"]] == ["ok", "ok"]
    assert run["jobs"][0]["variants"][0]["manifest"]
    found = run["jobs"][0]["environment"]["host"]["confinement"]
    assert (found["level"], found["method"]) == (level, method)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_probe_of_the_python_api_is_confined_too(scene, kernel):
    (scene.home / "onnxlab.db").touch()
    script = f"import onnxlab; print(onnxlab.bench({str(scene.model)!r}, effort='quick').results)"
    variables = scene.variables(stage=PROBE, act="escape", **KERNELS[kernel])
    options = {"env": environment(scene.home, **variables), "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-c", script], **options)
    assert "intruder could: model." in done.stdout + done.stderr


def test_a_probes_memory_is_watched_through_bubblewrap(host, tmp_path):
    bounds = ProbeBounds(tmp_path, 60, 2**32, lambda: None, Sandbox("bubblewrap"))
    with host.runtimes["default"].probe(bounds) as probe:
        peak = probe.ask("memory")["peak_memory_bytes"]
        assert psutil.Process(probe.pid).memory_info().rss == pytest.approx(peak, rel=0.2)


@pytest.mark.alone  # Other tests free room on the same disk.
def test_a_job_that_fills_the_disk_is_ended_and_cleared_away(scene):
    done = scene.bench(stage=PROBE, act="fill", environment={"ONNXLAB_JOB_DISK_MB": "20"})
    assert "wrote more than its limit of 20 MiB" in done.said
    assert "ONNXLAB_JOB_DISK_MB" in done.said
    assert not list(scene.home.rglob("filler-*"))


@pytest.mark.parametrize("stage", [JOB, PROBE])
def test_nothing_that_a_job_starts_outlives_it(scene, stage):
    name = f"linger-{secrets.token_hex(4)}"
    done = scene.bench(stage=stage, act="linger", name=name)
    assert done.returncode == 0
    everyone = psutil.process_iter(["cmdline"])
    left = [each for each in everyone if each.info["cmdline"] == [name, "600"]]
    for each in left:
        each.kill()
    assert not left


def test_the_worker_uploads_no_file_that_is_not_the_jobs(scene):
    done = scene.bench(stage=JOB, act="ask_to_keep")
    assert "asked to keep a file that is not its own" in done.said
    assert len(list(scene.home.glob("files/??/*"))) == 2  # The graph and its weights.


def test_the_server_takes_no_file_that_is_not_the_uploads(scene):
    done = scene.bench(stage=PARSER, act="name_foreign_file", model=scene.stored_name)
    assert "named a file that is no part of the upload" in done.said
    assert (scene.home / "onnxlab.db").exists()


def test_a_folder_that_a_job_deletes_while_its_files_are_counted_is_passed_over(
    tmp_path, monkeypatch
):
    (going := tmp_path / "going").mkdir()
    list_folder = os.scandir

    def delete_and_list(path):
        if path in (going, str(going)) and going.exists():
            going.rmdir()
        return list_folder(path)

    monkeypatch.setattr(os, "scandir", delete_and_list)
    assert not _DiskWatch((tmp_path,), 2**20, leader=-1).exceeded()
    assert not going.exists()


@pytest.mark.alone  # Other tests free room on the same disk.
def test_room_that_others_free_does_not_hide_what_a_job_writes(tmp_path):
    def write(path, mib):
        with path.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, mib * 2**20)

    (folder := tmp_path / "job").mkdir()
    write(others := tmp_path / "others", 200)
    watch = _DiskWatch((folder,), 2**20, leader=-1)
    others.unlink()
    assert not watch.exceeded()
    write(folder / "own", 100)
    assert watch.exceeded()
