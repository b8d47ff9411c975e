"""The canary, and what a machine does at each level."""

import csv
import json
import os
import socket
import sys

import httpx
import pytest

from onnxlab.host.confinement import canary
from onnxlab.host.confinement.proof import METHODS, best_confinement, confinement_of, try_method
from onnxlab.runtimes.installer import add_runtime
from onnxlab.runtimes.measuring_host import this_host
from tests import graphs
from tests.processes import PATIENT, QUICK, eventually, onnxlab, server, started

BARE = {"landlock": 0, "bubblewrap": False}


@pytest.mark.parametrize("method", METHODS)
def test_the_canary_gets_nowhere(method):
    assert try_method(method).model_dump() == {"level": "full", "method": method, "gaps": []}


def test_each_of_the_canarys_attempts_works_without_a_sandbox(tmp_path):
    (private := tmp_path / "private").touch(0o600)
    (given := tmp_path / "given").touch()
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind("")
        unix.listen()
        aims = tcp.getsockname()[1], unix.getsockname(), os.getpid()
        tried = canary._attempts(str(private), str(given), *aims)
        del tried[canary.SETTINGS]  # It is open only to root.
        for attempt in tried.values():
            attempt()
    assert len(tried) == 10


def test_a_home_in_a_runtimes_folder_counts_as_no_confinement(scene, tmp_path_factory):
    wide = {"ONNXLAB_RUNTIME_PATHS": str(scene.home.parent)}
    why = f"since a runtime needs {scene.home.parent}. Move one of them"
    said = scene.run("doctor", "--no-calibrate", environment=wide).said
    assert f"confinement none. A job can read {scene.home}/worker, {why}" in said
    apart = wide | {"ONNXLAB_STORE": str(tmp_path_factory.mktemp("store"))}
    said = scene.run("serve", "--host", "0.0.0.0", "--port", 0, environment=apart).said
    assert f"A job can read {scene.home}/keys, {why}" in said


def test_a_runtime_reads_more_only_if_the_owner_says_so(tmp_path, monkeypatch):
    (sdk := tmp_path / "sdk").mkdir()
    (sdk / "setup.sh").write_text("true\n")
    script = tmp_path / "python"
    script.write_text(f'#!/bin/sh\n. {sdk}/setup.sh\nexec {sys.executable} "$@"\n')
    script.chmod(0o755)
    refused = onnxlab(tmp_path / "home", "runtime", "add", "vendor", "--python", script)
    assert "Permission denied" in refused.stderr
    assert "ONNXLAB_RUNTIME_PATHS" in refused.stderr

    monkeypatch.setenv("ONNXLAB_RUNTIME_PATHS", str(sdk))
    add_runtime(worker := tmp_path / "home/worker", "vendor", python=str(script))
    flags = [*QUICK, "--runtime", "vendor", "--format", "json"]
    model = graphs.write(tmp_path / "dense.onnx")
    run = json.loads(onnxlab(tmp_path / "home", "bench", model, *flags).stdout)
    assert [result["state"] for result in run["results"]] == ["ok"]

    script.with_name("wide").write_text(
        f'#!/bin/sh\nLD_LIBRARY_PATH={tmp_path} exec {sys.executable} "$@"\n'
    )
    script.with_name("wide").chmod(0o755)
    add_runtime(worker, "wide", python=str(script.with_name("wide")))
    assert (best_confinement().level, this_host(None, worker).confinement.level) == ("full", "none")


def test_a_persons_own_lab_works_unconfined_and_says_so(scene):
    run = json.loads(scene.bench("--format", "json", **BARE).stdout)
    assert [result["state"] for result in run["results"]] == ["ok"]
    assert run["jobs"][0]["environment"]["host"]["confinement"]["level"] == "none"
    said = scene.run("doctor", "--no-calibrate", **BARE).said
    assert "confinement none. This kernel has no Landlock. bubblewrap is not installed" in said


def test_unconfined_a_server_beyond_loopback_starts_only_if_its_owner_says_so(scene):
    done = scene.run("serve", "--host", "0.0.0.0", "--port", 0, **BARE)
    assert done.returncode == 2
    assert "cannot confine other people's models" in done.said
    assert "apt install bubblewrap" in done.said
    allowed = scene.variables(**BARE) | {"ONNXLAB_ALLOW_UNCONFINED": "1"}
    with started(scene.home, "serve", "--host", "0.0.0.0", "--port", 0, **allowed) as lab:
        assert "onnxlab is at https://" in lab.stdout.readline()


def test_unconfined_a_lab_on_loopback_reads_no_uploads_once_it_has_tokens(scene, dense):
    def upload(**headers):
        form = {"model": ("m.onnx", dense.read_bytes() + b"\x32\x01" + str(len(headers)).encode())}
        return httpx.post(f"{lab.url}/api/v1/runs", files=form, headers=headers, **PATIENT)

    with server(scene.home, "serve", **scene.variables(**BARE)) as lab:
        assert upload().status_code == 202
        token = onnxlab(scene.home, "token", "create", "--role", "submitter").stdout.strip()
        assert upload(Authorization=f"Bearer {token}").json()["code"] == "unconfined"


def test_unconfined_a_worker_joins_a_lab_with_tokens_only_if_its_owner_says_so(scene, tmp_path):
    def token(role):
        return onnxlab(home, "token", "create", "--role", role).stdout.strip()

    with server(home := tmp_path / "server", "serve") as lab:
        joining = {"ONNXLAB_URL": lab.url, "ONNXLAB_TOKEN": token("worker")}
        done = scene.run("worker", environment=joining, **BARE)
        assert done.returncode == 2
        assert "ONNXLAB_ALLOW_UNCONFINED=1" in done.said

        viewer = {"ONNXLAB_TOKEN": token("viewer")}
        allowed = joining | scene.variables(**BARE) | {"ONNXLAB_ALLOW_UNCONFINED": "1"}
        with started(scene.home, "worker", "--name", "bare", **allowed):
            eventually(lambda: "bare" in onnxlab(home, "hosts", **viewer).stdout)
            listed = onnxlab(home, "hosts", "--format", "csv", **viewer).stdout
    (row,) = csv.DictReader(listed.splitlines())
    assert row["confinement"] == "none"


def test_a_process_proves_its_confinement_once(tmp_path):
    proven = best_confinement()
    assert confinement_of([tmp_path]) is proven
