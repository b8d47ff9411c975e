"""Every host at work, for half as many CI clients, which each check on two pools and wait.

A job takes 20 s, as a real comparison does. The models have been uploaded before.
"""

import itertools
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.scale.lab import POOLS, Host, Size, Templates, add_model

JOB_S, LASTS_S, MODELS = 20, 60, 4
_BYTES = "SELECT pg_database_size(current_database()), (SELECT count(*) FROM results)"


def _percentile(values: list[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(share * len(values)))]


class _Fleet:
    def __init__(self, lab, hosts: list[Host], models: list[str]):
        self.lab, self.hosts, self.models = lab, hosts, models
        self.over = threading.Event()
        self.submitted, self.claimed, self.ended, self.health = {}, [], [], []

    def beat(self, host: Host, pause_s: float) -> None:
        while not self.over.wait(pause_s):
            host.api.post(f"/hosts/{host.id}/heartbeat").raise_for_status()
            pause_s = host.welcome["heartbeat_s"]

    def work(self, host: Host) -> None:
        while not self.over.is_set():
            if not (job_id := host.offer(2)):
                continue
            assignment, start = host.claim(job_id), time.monotonic()
            self.claimed.append((assignment["run_id"], start))
            for ref in assignment["manifest"]["files"].values():
                host.call(assignment, "GET", f"files/{ref['sha256']}")
            while (left_s := start + JOB_S - time.monotonic()) > 0:
                time.sleep(min(left_s, assignment["renew_every_s"]))
                progress = {"stage": "measuring", "fraction": 0.5}
                host.call(assignment, "POST", "heartbeat", json={"progress": progress})
                host.call(assignment, "GET", "urgent")
            host.complete(assignment)

    def check(self, number: int, delay_s: float) -> None:
        time.sleep(delay_s)
        api, until = self.lab.client("submitter"), time.monotonic() + LASTS_S
        on = [f"pool={self.hosts[(2 * number + n) % POOLS].profile.pool}" for n in range(2)]
        for turn in itertools.takewhile(lambda _: time.monotonic() < until, itertools.count()):
            body = {"model": self.models[turn % MODELS], "name": f"model-{number:03}"}
            body |= {"spec": {"on": on}, "commit": uuid.uuid4().hex, "branch": "main"}
            body |= {} if (number + turn) % 4 == 0 else {"branch": "topic", "pull_request": "1"}
            start = time.monotonic()
            run = api.post("/checks", json=body).raise_for_status().json()
            self.submitted[run["id"]] = start
            while run["state"] in ("queued", "running"):
                run = api.get(f"/runs/{run['id']}?wait=10").raise_for_status().json()
            self.ended.append(run)

    def watch(self) -> None:
        api = self.lab.client("admin")
        while not self.over.wait(0.2):
            start = time.monotonic()
            api.get(f"{self.lab.url}/healthz").raise_for_status()
            self.health.append(1000 * (time.monotonic() - start))


def _is_whole(run: dict) -> bool:
    once = [job["attempts"] for job in run["jobs"]] == [1, 1]
    return once and run["state"] == "done" and bool(run["gate"]) and len(run["results"]) == 4


def run(lab, templates: Templates, size: Size) -> None:
    models, clients = [add_model(lab, 100 + n) for n in range(MODELS)], size.hosts // 2
    fleet = _Fleet(lab, [Host(lab, templates, n) for n in range(size.hosts)], models)
    with lab.connect() as connection:
        before = connection.execute(_BYTES).fetchone()
    (server := psutil.Process(lab.pid)).cpu_percent()
    with ThreadPoolExecutor(3 * size.hosts + 1) as pool:
        helpers = [pool.submit(fleet.watch), *(pool.submit(fleet.work, h) for h in fleet.hosts)]
        helpers += [
            pool.submit(fleet.beat, h, 7 * n / size.hosts) for n, h in enumerate(fleet.hosts)
        ]
        checks = [pool.submit(fleet.check, n, JOB_S * n / clients) for n in range(clients)]
        errors = [each.exception() for each in checks]
        fleet.over.set()
        errors = [each for each in (*errors, *(h.exception() for h in helpers)) if each]
    with lab.connect() as connection:
        grown, results = (
            b - a for a, b in zip(before, connection.execute(_BYTES).fetchone(), strict=True)
        )
    starts = [
        at - fleet.submitted[run_id] for run_id, at in fleet.claimed if run_id in fleet.submitted
    ]
    print(f"{size.hosts} hosts, {clients} clients: {len(fleet.submitted)} runs, ", end="")
    print(f"{sum(map(_is_whole, fleet.ended))} whole, {len(errors)} errors {errors[:3] or ''}")
    print(f"  /healthz p99 {_percentile(fleet.health, 0.99):.0f} ms;", end=" ")
    print(f"the server took {server.cpu_percent():.0f}% of a core")
    print(f"  from submitting to the claim: p50 {_percentile(starts, 0.5):.2f} s,", end=" ")
    print(f"p99 {_percentile(starts, 0.99):.2f} s, at most {max(starts):.2f} s")
    rounds = templates.contest.results[0].evidence.rounds
    print(
        f"  the database grew by {grown / results / 1000:.1f} KB a result of {rounds} rounds",
        flush=True,
    )
