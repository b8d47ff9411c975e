"""Status 1 means a failed gate, whatever becomes of the command's output."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from onnxlab.host.locks import FolderLock
from tests import generative, graphs
from tests.processes import ONNXLAB, QUICK, eventually, onnxlab, server


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with server(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


def run(command, redirection, **variables):
    """In `redirection`, `$GONE` is a pipe whose reader has left."""
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer):
        script = ["bash", "-c", f'exec "$@" {redirection}', "bash", *map(str, command)]
        env = os.environ | {"GONE": str(writer)} | variables
        return subprocess.run(script, env=env, pass_fds=[writer], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("redirection", "fails", "status"),
    [
        (">&$GONE 2>&1", False, 0),
        (">&$GONE", True, 1),
        (">/dev/full", False, 2),
        (">/dev/full", True, 1),
    ],
)
def test_a_gates_status_and_files_survive_its_output(
    lab, dense, tmp_path, redirection, fails, status
):
    other = graphs.write(tmp_path / "other.onnx", w=np.ones((16, 8), np.float32))
    flags = [*QUICK, "--max-drift", "0.001", "--report", f"junit={tmp_path}/t.xml"]
    command = [ONNXLAB, "compare", dense, other if fails else dense, *flags]
    done = run(command, redirection, ONNXLAB_URL=lab.url)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    assert ("Cannot write to standard output: No space" in done.stderr) == ("full" in redirection)
    assert bool(ElementTree.parse(tmp_path / "t.xml").findall(".//failure")) == fails


def test_one_report_that_cannot_be_written_costs_no_other(lab, dense, tmp_path):
    reports = ["--report=csv=/dev/full", f"--report=json={tmp_path}/run.json"]
    model = tmp_path / "模型.onnx"
    model.write_bytes(dense.read_bytes())
    command = [ONNXLAB, "check", model, "--name=n", "--branch=main", "--commit=1", *QUICK, *reports]
    done = run([*command, "--format=json"], "", ONNXLAB_URL=lab.url, PYTHONIOENCODING="ascii")
    assert (done.returncode, "Cannot write /dev/full" in done.stderr) == (2, True), done.stderr
    assert json.loads(done.stdout) == json.loads((tmp_path / "run.json").read_text())
    assert json.loads(done.stdout)["model"]["file_name"] == model.name


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--batch 2 --dim batch=3", "different sizes for batch"),
        ("--chunk-ms 20", "takes no sound in chunks"),
    ],
)
def test_bad_input_that_only_a_worker_finds_exits_with_2(lab, tmp_path, flags, said):
    command = [ONNXLAB, "bench", generative.write(tmp_path / "m.onnx"), *QUICK, *flags.split()]
    done = run(command, "2>&1", ONNXLAB_URL=lab.url)
    assert (done.returncode, said in " ".join(done.stdout.split())) == (2, True), done.stdout


@pytest.mark.parametrize(
    ("arguments", "redirection", "status"),
    [
        ("--help", ">&$GONE", 0),
        ("--version", ">/dev/full", 2),
        ("runs", ">&- 2>&-", 0),
        ("check --no-such-flag", "2>/dev/full", 2),
        ("show no-such-run", "2>&$GONE", 2),
    ],
)
def test_other_commands_keep_their_status(lab, arguments, redirection, status):
    done = run([ONNXLAB, *arguments.split()], redirection, ONNXLAB_URL=lab.url)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr


@pytest.mark.parametrize(
    ("raised", "status"),
    [
        ("KeyError", 3),
        ("EOFError", 3),
        ("SystemExit(1)", 3),
        ("BrokenPipeError(32, 'of some socket')", 3),
        ("KeyboardInterrupt", 130),
    ],
)
def test_no_accident_passes_for_a_failed_gate(raised, status):
    lines = ["from onnxlab_cli.main import app, main", "@app.command()", "def accident():"]
    lines += [f"    raise {raised}", "main(['accident'])"]
    assert run([sys.executable, "-c", "\n".join(lines)], "").returncode == status


def test_an_action_that_cannot_write_its_summary_is_no_failed_gate(tmp_path):
    variables = {"RUNNER_TEMP": str(tmp_path), "INPUT_ARGS": "'", "GITHUB_OUTPUT": "/dev/full"}
    command = [sys.executable, "-m", "onnxlab_cli.action"]
    done = run(command, ">&$GONE", GITHUB_STEP_SUMMARY="/dev/full", **variables)
    assert (done.returncode, "No space left" in done.stderr) == (3, True), done.stderr


@pytest.mark.parametrize("held", ["home", "host"])
def test_the_wait_for_a_lock_ends_at_its_deadline(lab, dense, tmp_path, held):
    folder = tmp_path if held == "home" else Path(os.environ["ONNXLAB_HOST_LOCK"])
    with FolderLock(folder) as lock:
        eventually(lock.try_acquire)
        variables = {"ONNXLAB_URL": lab.url} if held == "host" else {}
        done = onnxlab(tmp_path, "bench", dense, *QUICK, "--wait", "2", **variables)
    assert (done.returncode, "for over 2 s" in done.stdout + done.stderr) == (3, True), done.stderr
