"""Submits runs to a lab of real processes while things break at random, then audits it.

python -m benchmarks.soak [--runs 200] [--workers 3] [--seed 1]
"""

import argparse
import contextlib
import json
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx
import psutil

from benchmarks.common import print_host, write_chain
from tests.lab import audit, faults
from tests.lab.breakable import breakable_cluster, revive
from tests.lab.cluster import QUICK, Cluster, Program
from tests.processes import eventually

LEASE_S = 6
CLIENTS = 6
PATIENCE_S = 600


class Chaos:
    """Each public method breaks one thing, and mends what an init system would."""

    def __init__(self, lab: Cluster, dice: random.Random) -> None:
        self._lab = lab
        self._dice = dice

    def _outage(self) -> None:
        time.sleep(self._dice.uniform(0, 1.5 * LEASE_S))

    def _worker(self) -> Program:
        """A busy one, if there is any."""
        workers = self._dice.sample([*self._lab.workers.values()], len(self._lab.workers))
        return max(workers, key=lambda worker: bool(worker.probes()))

    def kill_probe(self) -> None:
        for _ in range(100):
            for probe in (
                each for worker in self._lab.workers.values() for each in worker.probes()
            ):
                with contextlib.suppress(psutil.NoSuchProcess):
                    probe.kill()
                    return
            time.sleep(0.1)

    def kill_worker(self) -> None:
        worker = self._worker()
        worker.kill()
        self._outage()
        revive(worker)

    def freeze_worker(self) -> None:
        with faults.frozen(self._worker().process):
            time.sleep(1.5 * LEASE_S)

    def kill_api(self) -> None:
        self._lab.server.kill()
        self._outage()
        self._lab.server.start()
        self._lab.await_server(self._lab.server)

    def flush_redis(self) -> None:
        faults.flush(self._lab.redis)

    def restart_redis(self) -> None:
        self._lab.redis.restart()

    def freeze_redis(self) -> None:
        with faults.frozen(self._lab.redis.process):
            self._outage()

    def restart_postgresql(self) -> None:
        self._lab.postgres.kill()
        self._outage()
        self._lab.postgres.start()

    def double_messages(self) -> None:
        hosts = [row.id for row in audit.query(self._lab, "SELECT id FROM hosts")]
        newest = "SELECT j.id FROM jobs j JOIN runs r ON r.id = run_id ORDER BY created_at DESC"
        for job in audit.query(self._lab, f"{newest} LIMIT {CLIENTS}"):
            faults.deliver(self._lab.redis, job.id, hosts * 2)

    def cut_upload(self) -> None:
        with faults.half_an_upload(self._lab, bytes(4 * 2**20)):
            time.sleep(0.2)

    def fill_store(self) -> None:
        with self._lab.server.disk.full():
            self._outage()

    def fill_worker_disk(self) -> None:
        # Briefly, since that worker fails every job that it is offered meanwhile.
        with self._worker().disk.full():
            time.sleep(0.5)


def _rage(lab: Cluster, seed: int, over: Callable[[], bool]) -> Counter[str]:
    """Every kind of fault in turn, shuffled anew each time round."""
    dice = random.Random(seed)
    chaos, kinds = Chaos(lab, dice), [name for name in vars(Chaos) if not name.startswith("_")]
    done: Counter[str] = Counter()
    while True:
        for kind in dice.sample(kinds, len(kinds)):
            time.sleep(dice.uniform(1, 4))
            if over():
                return done
            getattr(chaos, kind)()
            done[kind] += 1


def _persist(lab: Cluster, method: str, path: str, **options: Any) -> Any:
    """As a CI script would: again after a broken connection or a 5xx."""
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            reply = lab.api.request(method, path, **options)
            if not reply.is_server_error:
                return reply.raise_for_status().json()
        time.sleep(0.5)
    raise TimeoutError(f"{method} {path} had no answer in {PATIENCE_S} s")


def _client(lab: Cluster, number: int, model: bytes) -> tuple[str, set[str]]:
    """The file name that marks its run, and the ids that it was given."""
    name = f"soak-{number}.onnx"
    spec = QUICK | {"levels": "basic,all" if number % 4 == 0 else "all"}
    form = {"files": {"model": (name, model)}, "data": {"spec": json.dumps(spec)}}
    # One in five behaves as if the first reply had been lost.
    runs = [
        _persist(lab, "POST", "/runs", headers={"Idempotency-Key": name}, **form)
        for _ in range(2 if number % 5 == 0 else 1)
    ]
    path, wait = f"/runs/{runs[0]['id']}", {"wait": 30}
    eventually(lambda: _persist(lab, "GET", path, params=wait)["ended_at"], PATIENCE_S)
    return name, {run["id"] for run in runs}


def _await_quiet(lab: Cluster) -> None:
    """An idle lab calibrates, and repeats disturbed runs. Wait until it has rested for a lease."""
    deadline, quiet_since = time.monotonic() + PATIENCE_S, time.monotonic()
    while (now := time.monotonic()) < min(deadline, quiet_since + LEASE_S):
        unended = audit.query(lab, "SELECT id FROM runs WHERE ended_at IS NULL")
        if unended or any(worker.probes() for worker in lab.workers.values()):
            quiet_since = now
        time.sleep(0.1)


def _flaws(lab: Cluster, given: dict[str, set[str]]) -> list[str]:
    stored: dict[str, set[str]] = {}
    for row in audit.query(lab, "SELECT file_name, id FROM runs WHERE repeat_of_id IS NULL"):
        stored.setdefault(row.file_name, set()).add(row.id)
    flaws = audit.flaws(lab)
    for name in given.keys() | stored.keys():
        if len(given.get(name, ())) != 1 or given[name] != stored.get(name):
            flaws.append(f"{name} was given {given.get(name)} and stored as {stored.get(name)}")
    flaws += [f"{process} is left over" for process in lab.descendants()]
    for program in (lab.server, *lab.workers.values()):
        if program.process.poll() is not None:
            flaws.append(f"The process that wrote {program.log} has ended")
    return flaws


def _flaws_at_rest(lab: Cluster, given: dict[str, set[str]]) -> list[str]:
    """The audit is made again if the lab began a repeat during it."""
    while True:
        _await_quiet(lab)
        runs = audit.query(lab, "SELECT count(*) FROM runs")
        flaws = _flaws(lab, given)
        if runs == audit.query(lab, "SELECT count(*) FROM runs"):
            return flaws


def _print_counts(title: str, counts: dict[str, int]) -> None:
    listed = ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))
    print(f"{sum(counts.values())} {title}: {listed}")


def soak(folder: Path, runs: int, workers: int, seed: int) -> list[str]:
    models = [write_chain(folder / "m.onnx", 2, seed=each).read_bytes() for each in range(5)]
    names = [f"worker-{number}" for number in range(workers)]
    with breakable_cluster(folder, names, LEASE_S) as lab, ThreadPoolExecutor(CLIENTS) as pool:
        start = time.monotonic()
        clients = [pool.submit(_client, lab, n, models[n // 3 % len(models)]) for n in range(runs)]
        try:
            injected = _rage(lab, seed, lambda: all(client.done() for client in clients))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        print(f"{runs} runs on {workers} workers in {time.monotonic() - start:.0f} s, seed {seed}")
        _print_counts("faults", injected)
        flaws = _flaws_at_rest(lab, dict(client.result() for client in clients))
        for table, outcome in (
            ("runs", "CASE WHEN repeat_of_id IS NULL THEN 'submitted' ELSE 'repeats' END"),
            ("jobs", "coalesce(error ->> 'code', state)"),
            ("attempts", "state"),
            ("results", "coalesce(document -> 'error' ->> 'code', state)"),
        ):
            counts = audit.query(lab, f"SELECT {outcome}, count(*) FROM {table} GROUP BY 1")
            _print_counts(table, dict(counts))
        return flaws


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("runs", 200), ("workers", 3), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = vars(parser.parse_args())
    print_host()
    folder = Path(tempfile.mkdtemp(prefix="onnxlab-soak-"))
    if flaws := soak(folder, **options):
        sys.exit("\n".join([*flaws, f"The logs are in {folder}."]))
    print("Nothing was lost or doubled, and no process is left over.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
