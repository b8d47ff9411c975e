"""`onnxlab up`, `serve` and `worker`, as real processes."""

import csv
import json
import socket
import subprocess

import httpx
import numpy as np
import pytest

from tests import graphs
from tests.processes import PATIENCE_S, QUICK, eventually, onnxlab, probes, server, started


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    home = tmp_path_factory.mktemp("up")
    with server(home) as process:
        process.home = home
        yield process


def curl(*arguments):
    command = ["curl", "--silent", "--noproxy", "*", *arguments]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def test_curl_is_enough_and_results_outlast_a_restart(tmp_path, dense):
    with server(tmp_path) as lab:
        spec = 'spec={"levels":["all"],"effort":"quick"}'
        queued = curl("-F", f"model=@{dense}", "-F", spec, f"{lab.url}/api/v1/runs")
        run = curl(f"{lab.url}/api/v1/runs/{queued['id']}?wait={PATIENCE_S}")
        assert (run["state"], run["results"][0]["state"]) == ("done", "ok")
    assert lab.returncode == 0
    with server(tmp_path, "serve") as lab:
        assert curl(f"{lab.url}/api/v1/runs/{queued['id']}") == run


def test_a_command_uses_the_lab_on_its_home_and_prints_the_rest_document(up, dense):
    done = onnxlab(up.home, "bench", dense, *QUICK, "--dim", "batch=3", "--format", "json")
    run = json.loads(done.stdout)
    assert run["results"][0]["shapes"] == {"x": [3, 16]}
    assert curl(f"{up.url}/api/v1/runs/{run['id']}") == run
    markdown = onnxlab(up.home, "show", run["id"], "--format", "markdown").stdout
    assert markdown.startswith("### dense.onnx on ")


def test_a_named_provider_that_is_missing_exits_3_and_the_rest_is_measured(up, dense, tmp_path):
    arguments = ["bench", dense, *QUICK, "--provider", "cpu,cuda", "--format", "csv"]
    done = onnxlab(tmp_path, *arguments, ONNXLAB_URL=up.url)
    assert done.returncode == 3
    assert [row["state"] for row in csv.DictReader(done.stdout.splitlines())] == [
        "ok",
        "unavailable",
    ]
    assert "CUDAExecutionProvider" in done.stderr


def test_samples_and_a_spec_file_reach_the_report(up, tmp_path):
    model = graphs.write(tmp_path / "m.onnx", "g (float[n] x) => (float[n] y) { y = Relu(x) }")
    np.save(tmp_path / "cat.npy", np.array([-1.0, 2.0]))
    np.save(tmp_path / "torch.npy", np.array([1.0, 2.0]))
    (tmp_path / "spec.yaml").write_text("levels: basic\neffort: quick\n")
    flags = ["--inputs", tmp_path / "cat.npy", "--expected", tmp_path / "torch.npy"]
    report = onnxlab(up.home, "bench", model, *flags, "--spec", tmp_path / "spec.yaml").stdout
    for words in ("cpu basic", "cat.npy; sha256:", "from float64", "the export is at fault"):
        assert words in report
    assert "compared with the expected outputs." in report


def test_an_unknown_axis_exits_2_and_lists_the_real_ones(up, dense):
    done = onnxlab(up.home, "bench", dense, "--dim", "n=1")
    assert (done.returncode, "batch" in done.stderr) == (2, True)


def test_stopping_a_command_stops_the_labs_probes_even_in_a_hang(up, tmp_path):
    model = graphs.write(tmp_path / "m.onnx", graphs.HANGS_ON_MANY_ROWS)
    with started(up.home, "bench", model, "--dim", "rows=11"):
        # A worker's own start has probes too.
        eventually(lambda: "running" in [r["state"] for r in curl(f"{up.url}/api/v1/runs")["runs"]])
        eventually(lambda: probes(up.pid))
    eventually(lambda: not probes(up.pid))
    assert curl(f"{up.url}/api/v1/runs")["runs"][0]["state"] == "cancelled"


def test_a_second_server_is_refused_on_the_same_home_or_port(up, tmp_path):
    assert up.url in onnxlab(up.home, "up", "--port", 0).stderr
    assert "--port" in onnxlab(tmp_path, "up", "--port", httpx.URL(up.url).port).stderr


def test_a_worker_with_its_own_home_serves_a_lab_that_has_none(tmp_path, dense):
    with (
        server(tmp_path / "lab", "serve") as lab,
        started(tmp_path / "host", "worker", "--name", "rig-1", ONNXLAB_URL=lab.url) as worker,
    ):
        done = onnxlab(tmp_path / "lab", "bench", dense, *QUICK, "--format", "json")
    assert json.loads(done.stdout)["results"][0]["host"] == "rig-1"
    assert worker.returncode == 0


def test_an_unreachable_lab_exits_3(tmp_path, dense):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        done = onnxlab(tmp_path, "bench", dense, ONNXLAB_URL=url)
    assert (done.returncode, f"Cannot reach the lab at {url}" in done.stderr) == (3, True)
