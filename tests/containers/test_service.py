"""The systemd service, and the commands that are run as its user."""

import json
from importlib.metadata import version

import pytest

from tests.containers.lab import MODEL, ONNXLAB, manual
from tests.processes import QUICK

PACKAGE = f"--package onnxruntime=={version('onnxruntime')}"


def test_the_manuals_command_adds_a_runtime_from_roots_checkout(lab):
    assert lab.host.attempt("sudo -u onnxlab ls /root/onnxlab").returncode
    commands = manual("sudo -u").replace("add cuda", f"add second {PACKAGE}")  # CUDA is 1.4 GB.
    with lab.rejoining("pi-1"), lab.host.online():
        lab.host.run(commands)
    assert lab.measures("pi-1", "second")


def test_a_runtime_can_be_added_in_the_workers_container(lab):
    with lab.server.online():
        lab.server.run(f"docker compose exec worker onnxlab runtime add second {PACKAGE}")
    with lab.rejoining("lab-cpu"):
        lab.server.run("docker compose restart worker")
    assert lab.measures("lab-cpu", "second")


@pytest.mark.parametrize("go", ["cd /root", "cd $(mktemp -d); rmdir $PWD"], ids=["closed", "gone"])
def test_commands_need_no_working_folder(lab, go):
    home = lab.host.run("sudo -u onnxlab mktemp -d")
    onnxlab = f"{go}; sudo -u onnxlab ONNXLAB_HOME={home} {ONNXLAB}"
    for arguments, said in (
        ("runtime add mine --package ./no-1.0-py3-none-any.whl", "by its full path"),
        ("runtime add default --custom-ops absent", "named 'absent'"),
    ):
        refused = lab.host.attempt(f"{onnxlab} {arguments}")
        assert (refused.returncode, said in refused.stderr) == (2, True), refused.stderr


@pytest.mark.parametrize("spoil", ["chmod 0 .", "rmdir $PWD"], ids=["closed", "gone"])
def test_a_temporary_lab_needs_no_working_folder(lab, spoil):
    """Of the two hosts, only the container has the server's packages."""
    script = f"""model=$(mktemp --suffix .onnx); base64 -d > $model
        export ONNXLAB_HOME=$(mktemp -d); unset ONNXLAB_URL ONNXLAB_TOKEN
        cd $(mktemp -d); {spoil}; onnxlab bench $model {" ".join(QUICK)} --format json"""
    run = json.loads(lab.as_worker("lab-cpu", script, lab.host.run(f"base64 {MODEL}")))
    assert run["results"][0]["state"] == "ok"


def test_the_service_comes_back_after_its_worker_is_killed(lab):
    with lab.rejoining("pi-1"):
        lab.host.run("systemctl kill --kill-whom=main --signal=KILL onnxlab-worker")
    assert lab.measures("pi-1")
