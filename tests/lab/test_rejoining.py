"""A worker that keeps running while its lab changes under it gets work again by itself."""

import pytest

from tests.lab.cluster import Cluster
from tests.processes import PATIENCE_S, eventually


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, ONNXLAB_LEASE_S="6") as started:
        yield started


def restore(cluster, backup, **settings):
    """Restore a backup into a new database, and start the server at its old address."""
    cluster.server.kill()
    cluster.settings |= {"ONNXLAB_DATABASE_URL": cluster.postgres.new_database(), **settings}
    cluster.beside_server("restore", backup)
    cluster.server = cluster.add_server("server", cluster.url.rpartition(":")[2])


def state(cluster):
    return [host["state"] for host in cluster.api.get("/hosts").json()["hosts"]]


def test_a_running_worker_gets_work_after_each_kind_of_restore(cluster, dense, tmp_path):
    cluster.beside_server("backup", tmp_path / "no-host.tar")
    worker = cluster.add_worker("a", ONNXLAB_CALIBRATE_ON_JOINING="0")
    cluster.beside_server("backup", tmp_path / "old-login.tar")

    restore(cluster, tmp_path / "no-host.tar")
    assert cluster.ended(cluster.submit(dense))["state"] == "done"

    cluster.redis.restart()
    restore(cluster, tmp_path / "old-login.tar")
    assert cluster.ended(cluster.submit(dense))["state"] == "done"

    other_broker = cluster.add_redis()
    restore(cluster, tmp_path / "old-login.tar", ONNXLAB_BROKER_URL=other_broker.url)
    assert cluster.ended(cluster.submit(dense))["state"] == "done"

    worker.process.terminate()
    assert (worker.process.wait(PATIENCE_S), state(cluster)) == (0, ["offline"])


def test_a_worker_that_is_cut_off_from_the_broker_does_not_pass_for_idle(cluster, dense, tmp_path):
    """The worker keeps to the address of a Redis that the lab has left."""
    address = f"127.0.0.1:{cluster.redis.port}"
    worker = cluster.add_worker("a", ONNXLAB_BROKER_ADDRESS=address)
    cluster.beside_server("backup", tmp_path / "lab.tar")
    restore(cluster, tmp_path / "lab.tar", ONNXLAB_BROKER_URL=cluster.add_redis().url)
    run = cluster.submit(dense, on="a", wait_s=10)
    worker.await_words("but its broker at")
    eventually(lambda: state(cluster) == ["offline"])
    assert cluster.ended(run)["jobs"][0]["error"]["code"] in ("no_host", "offers_not_taken")
    worker.process.terminate()
    assert worker.process.wait(PATIENCE_S) == 0
