"""Submissions, claims and completions a second, with 1, 2 and 4 replicas.

The work comes in waves. In each, every host claims a job at once, half as many checks are submitted
at once, and then every host completes its job at once, so each completion leads to an offer. Each
check is of a new model on two pools, under a name of its own, and every fourth lands. The lease is
an hour, so there are no heartbeats and no reaper: `fleet` has those.
"""

import contextlib
import statistics
import threading
import time
import uuid
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.scale.lab import POOLS, Host, Templates, open_lab
from onnxlab_cli.server import serving
from onnxlab_cli.settings import Settings
from tests.api.gates import new_model
from tests.processes import server

REPLICAS = (1, 2, 4)
_LEASE_S = "3600"
_HELD = (
    "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND granted"
)


def _rate(call, items: list, at_once: int | None = None) -> tuple[float, list]:
    with ThreadPoolExecutor(at_once or len(items)) as pool:
        start = time.perf_counter()
        found = [*pool.map(call, items)]
        return len(items) / (time.perf_counter() - start), found


class _Waves:
    def __init__(self, lab, own, hosts: list[Host]):
        self.lab, self.own, self.hosts, self.number = lab, own, hosts, 0
        self.clients = [lab.client("submitter") for _ in hosts[::2]]

    def spread_over(self, urls: list[str]) -> None:
        for clients in (self.clients, [host.api for host in self.hosts]):
            for number, client in enumerate(clients):
                client.base_url = f"{urls[number % len(urls)]}/api/v1"

    def _check(self, number: int) -> dict:
        on = [f"pool={self.hosts[(2 * number + n) % POOLS].profile.pool}" for n in range(2)]
        body = {"model": new_model(self.own), "name": f"model-{number:03}", "spec": {"on": on}}
        body |= {"commit": uuid.uuid4().hex, "branch": "main"}
        lands = self.number == 0 or (number + self.number) % 4 == 0
        return body if lands else body | {"branch": "topic", "pull_request": self.number}

    def submit(self) -> float:
        checks = [(client, self._check(n)) for n, client in enumerate(self.clients)]
        self.number += 1
        return _rate(lambda c: c[0].post("/checks", json=c[1]).raise_for_status(), checks)[0]

    def claim(self) -> float:
        offers = [(host, host.offer(10)) for host in self.hosts]
        rate, claimed = _rate(lambda offer: (offer[0], offer[0].claim(offer[1])), offers)
        self.answers = [(host, each, host.answer(each)) for host, each in claimed]
        return rate

    def complete(self, at_once: int | None = None) -> float:
        def send(answer):
            host, assignment, content = answer
            host.call(assignment, "POST", "complete", content=content)

        return _rate(send, self.answers, at_once)[0]

    def wave(self) -> dict[str, float]:
        rates = {"claims": self.claim(), "submissions": self.submit()}
        psutil.cpu_percent()
        return rates | {"completions": self.complete(), "CPUs busy, %": psutil.cpu_percent()}

    def lock_share(self) -> tuple[float, float]:
        """Complete one job at a time. Return the rate, and the busiest lock's share of the time."""
        held, over = Counter(), threading.Event()

        def sample() -> int:
            samples = 0
            with self.lab.connect() as connection:
                while not over.wait(0.005):
                    held.update(lock for (lock,) in connection.execute(_HELD))
                    samples += 1
            return samples

        self.claim(), self.submit()
        with ThreadPoolExecutor(1) as pool:
            samples = pool.submit(sample)
            try:
                rate = self.complete(at_once=1)
            finally:
                over.set()
        return rate, max(held.values()) / samples.result()


def run(home: Path, database: str, broker: str, templates: Templates, hosts: int, waves: int):
    urls = {"ONNXLAB_DATABASE_URL": database, "ONNXLAB_BROKER_URL": broker}
    with open_lab(home, database, broker, _LEASE_S) as lab, contextlib.ExitStack() as stack:
        replicas = [lab.url] + [
            stack.enter_context(server(home, "serve", **urls, ONNXLAB_LEASE_S=_LEASE_S)).url
            for _ in range(max(REPLICAS) - 1)
        ]
        own = serving.open_lab(Settings(home=home, database_url=database, broker_url=broker))
        stack.callback(own.close)
        work = _Waves(lab, own, [Host(lab, templates, n) for n in range(hosts)])
        work.spread_over(replicas)
        work.submit(), work.wave()  # This sets the baselines, and warms every replica up.
        found = defaultdict(list)
        for count in REPLICAS * waves:
            work.spread_over(replicas[:count])
            found[count].append(work.wave())
        for count, rates in found.items():
            figures = {key: [each[key] for each in rates] for key in rates[0]}
            told = (
                f"{key} {statistics.median(each):.1f} ({min(each):.0f} to {max(each):.0f})"
                for key, each in figures.items()
            )
            print(f"  {count} replicas, a second: {', '.join(told)}", flush=True)
        work.spread_over(replicas[:1])
        rate, share = work.lock_share()
        print(f"  A completion by itself took {1000 / rate:.0f} ms,", end=" ")
        print(f"and held a lock that all need for {share:.0%} of that", flush=True)
        with lab.connect() as connection:
            done = connection.execute("SELECT count(*) FROM runs WHERE state = 'done'").fetchone()
        assert done[0] == (work.number - 1) * len(work.clients), "A run was lost."
