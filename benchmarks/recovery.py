"""How long after kill -9 of its worker a job starts again on another, with the default lease.

python -m benchmarks.recovery
"""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.common import print_host, write_chain
from tests.lab import audit
from tests.lab.breakable import revive
from tests.lab.cluster import Cluster, Program
from tests.processes import eventually

TARGET_S = 45
KILLS = 3


def _restart_s(lab: Cluster, workers: dict[str, Program], model: Path) -> float:
    run = lab.submit(model, effort="thorough")
    # Progress shows just after a renewal, when the lease has the longest to run.
    eventually(lambda: lab.get(run)["jobs"][0]["progress"])
    worker = workers[lab.get(run)["jobs"][0]["host"]]
    killed_at = datetime.now(UTC)
    worker.kill()
    while not lab.get(run, wait=1)["ended_at"] and lab.get(run)["jobs"][0]["attempts"] < 2:
        assert (datetime.now(UTC) - killed_at).total_seconds() < 4 * TARGET_S, "it never restarted"
    lab.api.post(f"/runs/{run['id']}/cancel").raise_for_status()
    revive(worker)
    started_at = audit.attempts(lab, run)[1].started_at.replace(tzinfo=UTC)
    return (started_at - killed_at).total_seconds()


def main() -> None:
    print_host()
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as lab:
        workers = {name: lab.add_worker(name) for name in "ab"}
        model = write_chain(Path(folder) / "chain.onnx", 2)
        times = ", ".join(f"{_restart_s(lab, workers, model):.1f}" for _ in range(KILLS))
    print(f"The job started again after {times} s. The target is {TARGET_S} s.")


if __name__ == "__main__":
    main()
