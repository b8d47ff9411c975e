"""A worker that keeps running while its lab changes under it gets work again by itself."""

import subprocess

import pytest

from tests.lab.cluster import Cluster, Program
from tests.processes import ONNXLAB, environment, eventually
from tests.servers import Redis


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, ONNXLAB_LEASE_S="6") as started:
        yield started


def beside_server(cluster, *arguments):
    env = environment(cluster.server.home, **cluster.settings)
    subprocess.run([ONNXLAB, *arguments], env=env, check=True, capture_output=True)


def restore(cluster, backup, **settings):
    """Into a new database, with the server at its old address."""
    cluster.server.kill()
    cluster.settings |= {"ONNXLAB_DATABASE_URL": cluster.postgres.new_database(), **settings}
    beside_server(cluster, "restore", backup)
    arguments = ["serve", "--port", cluster.url.rpartition(":")[2]]
    cluster.server = Program(cluster.server.home, arguments, cluster.settings)
    cluster.server.url = cluster.url
    cluster.callback(cluster.server.kill)
    cluster.await_server(cluster.server)


def state(cluster):
    return [host["state"] for host in cluster.api.get("/hosts").json()["hosts"]]


def test_a_running_worker_gets_work_after_each_kind_of_restore(cluster, dense, tmp_path):
    beside_server(cluster, "backup", tmp_path / "no-host.tar")
    worker = cluster.add_worker("a", ONNXLAB_CALIBRATE_ON_JOINING="0")
    beside_server(cluster, "backup", tmp_path / "old-login.tar")

    restore(cluster, tmp_path / "no-host.tar")
    assert cluster.ended(cluster.submit(dense))["state"] == "done"

    cluster.redis.restart()
    restore(cluster, tmp_path / "old-login.tar")
    assert cluster.ended(cluster.submit(dense))["state"] == "done"

    other_broker = cluster.enter_context(Redis())
    restore(cluster, tmp_path / "old-login.tar", ONNXLAB_BROKER_URL=other_broker.url)
    assert cluster.ended(cluster.submit(dense))["state"] == "done"

    worker.process.terminate()
    assert (worker.process.wait(60), state(cluster)) == (0, ["offline"])


def test_a_worker_that_is_cut_off_from_the_broker_does_not_pass_for_idle(cluster, dense, tmp_path):
    """It keeps to the address of a Redis that the lab has left."""
    address = f"127.0.0.1:{cluster.redis.port}"
    worker = cluster.add_worker("a", ONNXLAB_BROKER_ADDRESS=address)
    beside_server(cluster, "backup", tmp_path / "lab.tar")
    restore(cluster, tmp_path / "lab.tar", ONNXLAB_BROKER_URL=cluster.enter_context(Redis()).url)
    run = cluster.submit(dense, on="a", wait_s=10)
    worker.await_words("but its broker at")
    eventually(lambda: state(cluster) == ["offline"])
    assert cluster.ended(run)["jobs"][0]["error"]["code"] in ("no_host", "offers_not_taken")
    worker.process.terminate()
    assert worker.process.wait(60) == 0
