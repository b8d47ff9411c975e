"""The lab as it is deployed, while nothing breaks."""

import json

import pytest

from tests.lab.cluster import Cluster
from tests.processes import eventually, onnxlab
from tests.servers import free_port


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("lab"), ONNXLAB_LEASE_S="10") as cluster:
        cluster.worker = cluster.add_worker("bench-1", "--label", "rack=b")
        yield cluster


def command(lab, *arguments):
    return onnxlab(lab.folder / "client", *arguments, ONNXLAB_URL=lab.url, ONNXLAB_TOKEN=lab.token)


def test_a_targeted_run_is_measured_and_listed(lab, dense):
    done = command(lab, "bench", dense, "--on", "rack=b", "--effort", "quick", "--format", "json")
    run = json.loads(done.stdout)
    assert (done.returncode, {result["host"] for result in run["results"]}) == (0, {"bench-1"})
    assert run["id"] in command(lab, "runs").stdout
    (row,) = [line for line in command(lab, "hosts").stdout.splitlines() if "bench-1" in line]
    assert {"idle", "rack=b"} <= set(row.split())


def test_replicas_share_the_runs_and_the_files(lab, dense):
    with lab.client(lab.add_server("server")) as replica:
        files = {"model": ("m.onnx", dense.read_bytes())}
        run = replica.post("/runs", files=files, data={"spec": '{"effort": "quick"}'}).json()
    assert lab.ended(run)["state"] == "done"


def test_a_sweep_yields_to_a_gate_and_keeps_its_rounds(lab, dense):
    sweep = lab.submit(dense, effort="thorough", dims={"batch": [*range(1, 9)]})  # It must last.
    eventually(lambda: lab.get(sweep)["jobs"][0]["provisional_results"])
    assert lab.ended(lab.submit(dense, priority="gate"))["state"] == "done"

    def rounds():
        (job,) = lab.get(sweep)["jobs"]
        assert (job["state"], job["attempts"]) == ("running", 1)
        return job["provisional_results"][0]["evidence"]["rounds"]

    before = rounds()
    eventually(lambda: rounds() > before)
    assert "cancelled" in command(lab, "cancel", sweep["id"]).stdout
    eventually(lambda: not lab.worker.probes())


def test_a_worker_says_which_of_lab_and_broker_it_cannot_reach(lab):
    port = free_port()
    done = onnxlab(lab.folder / "lost", "worker", ONNXLAB_URL=f"http://127.0.0.1:{port}")
    assert (done.returncode, "Cannot reach the lab" in done.stderr) == (3, True)

    lab.settings["ONNXLAB_BROKER_PUBLIC_URL"] = f"rediss://127.0.0.1:{port}"
    joining = {"ONNXLAB_URL": lab.add_server("misleading").url, "ONNXLAB_TOKEN": lab.worker_token}
    done = onnxlab(lab.folder / "lost", "worker", **joining)
    assert done.returncode == 3
    assert f"its broker at rediss://127.0.0.1:{port} does not" in done.stderr
