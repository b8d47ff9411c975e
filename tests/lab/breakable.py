"""A cluster whose store and workers have small disks of their own."""

import contextlib

from tests.lab.cluster import Cluster
from tests.lab.faults import SmallDisk

DISK_MB = 48


@contextlib.contextmanager
def breakable_cluster(folder, worker_names, lease_s):
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(SmallDisk(folder / "store", DISK_MB))
        cluster = stack.enter_context(Cluster(folder, store.command, ONNXLAB_LEASE_S=str(lease_s)))
        cluster.server.disk, cluster.workers = store, {}
        for name in worker_names:
            disk = stack.enter_context(SmallDisk(folder / name / "worker", DISK_MB))
            cluster.workers[name] = cluster.add_worker(name, command=disk.command)
            cluster.workers[name].disk = disk
        yield cluster


def revive(worker):
    """Start a killed worker again, as systemd or Docker would."""
    worker.start()
    worker.await_words("Joined")
