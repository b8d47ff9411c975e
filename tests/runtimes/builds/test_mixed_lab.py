"""Labs whose workers have other runtimes: OpenVINO, and an aarch64 one under qemu."""

import os
import shlex

import pytest

from onnxlab.report.writers.markdown import to_markdown
from onnxlab.runtimes.installer import add_runtime
from onnxlab.schema.runs import Run
from tests.lab.cluster import Cluster
from tests.processes import QUICK, onnxlab
from tests.runtimes.builds.cache import ROOT, installed_python

pytestmark = pytest.mark.runtimes

CORE = """processor\t: {}
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""


def emulated_python(folder):
    """A script, because an emulated process can start that and not an aarch64 program."""
    (folder / "proc").mkdir(parents=True)
    (folder / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    # onnxruntime crashes on an x86 machine's.
    (folder / "proc/cpuinfo").write_text("".join(map(CORE.format, range(os.cpu_count()))))
    qemu = ["qemu-aarch64-static", "-L", folder, "-cpu", "cortex-a72"]
    command = shlex.join(map(str, [*qemu, installed_python("aarch64-python")]))
    itself = 'export PYTHONEXECUTABLE="$0"'  # A worker starts its own Python for each job.
    (script := folder / "python").write_text(f'#!/bin/sh\n{itself}\nexec {command} "$@"\n')
    script.chmod(0o755)
    return script


def test_one_submission_runs_on_x86_with_two_runtimes_and_on_emulated_aarch64(tmp_path, conv):
    python = emulated_python(tmp_path / "sysroot")
    add_runtime(tmp_path / "x86/worker", "openvino")
    assert add_runtime(tmp_path / "arm/worker", "default", python=str(python)).emulated
    sources = os.pathsep.join(str(ROOT / folder) for folder in (".", "cli", "workers"))
    with Cluster(tmp_path) as lab:
        lab.add_worker("x86")
        command = (python, "-m", "onnxlab_cli")
        # qemu has neither Landlock nor seccomp.
        settings = {"PYTHONPATH": sources, "ONNXLAB_ALLOW_UNCONFINED": "1"}
        lab.add_worker("arm", command=command, **settings)
        submitted = lab.submit(conv)
        lab.get(submitted, wait=120)
        run = Run.model_validate(lab.ended(submitted))

    hosts = {job.host: job.environment.host for job in run.jobs}
    assert {name: (host.arch, host.emulated) for name, host in hosts.items()} == {
        "x86": ("x86_64", False),
        "arm": ("aarch64", True),
    }
    assert [hosts[name].confinement.level for name in ("x86", "arm")] == ["full", "none"]
    assert sorted((r.host, r.runtime.name, r.provider, r.emulated) for r in run.results) == [
        ("arm", "default", "cpu", True),
        ("x86", "default", "cpu", False),
        ("x86", "openvino", "openvino", False),
    ]
    for result in run.results:
        assert (result.state, result.outputs.verdict) == ("ok", "match")
        assert ("emulated" in [warning.code for warning in result.warnings]) == result.emulated
    assert to_markdown(run).count("EMULATED") == 1


def test_a_project_reuses_its_own_engines_and_not_anothers(tmp_path, conv):
    add_runtime(tmp_path / "worker", "openvino")
    flags = [*QUICK, "--provider", "openvino", "--format", "json"]
    reused = []
    for project in ("vision", "speech", "vision"):
        made = onnxlab(tmp_path, "token", "create", "--role", "submitter", "--project", project)
        done = onnxlab(tmp_path, "bench", conv, *flags, ONNXLAB_TOKEN=made.stdout.strip())
        reused += [result.build.reused for result in Run.model_validate_json(done.stdout).results]
    assert reused == [False, False, True]
    assert len(list(tmp_path.glob("worker/project-engines/*/*/*.blob"))) == 2
