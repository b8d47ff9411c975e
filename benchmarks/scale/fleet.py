"""Every host at work, for half as many CI clients, which each check on two pools and wait.

A client checks again as soon as it has its answer, so the length of a job sets the rate. The models
have been uploaded before.
"""

import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil

from benchmarks.scale.lab import POOLS, Host, Size, Templates, add_model

CHECKS_EACH, MODELS = 2, 4
_BYTES = """SELECT pg_total_relation_size('results'), pg_database_size(current_database()),
    (SELECT count(*) FROM results)"""


def _percentile(values: list[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(share * len(values)))]


class _Fleet:
    def __init__(self, lab, hosts: list[Host], models: list[str], job_s: float):
        self.lab, self.hosts, self.models, self.job_s = lab, hosts, models, job_s
        self.over = threading.Event()
        self.submitted, self.claimed, self.ended, self.health = {}, [], [], []
        self.refused = []

    def beat(self, host: Host, pause_s: float) -> None:
        while not self.over.wait(pause_s):
            host.api.post(f"/hosts/{host.id}/heartbeat").raise_for_status()
            pause_s = host.welcome["heartbeat_s"]

    def work(self, host: Host) -> None:
        while not self.over.is_set():
            if not (job_id := host.offer(2)):
                continue
            try:
                assignment, start = host.claim(job_id), time.monotonic()
            except httpx.HTTPStatusError as error:  # A real worker also takes the next.
                self.refused.append(error)
                continue
            self.claimed.append((assignment["run_id"], start))
            for ref in assignment["manifest"]["files"].values():
                host.call(assignment, "GET", f"files/{ref['sha256']}")
            while (left_s := start + self.job_s - time.monotonic()) > 0:
                time.sleep(min(left_s, assignment["renew_every_s"]))
                progress = {"stage": "measuring", "fraction": 0.5}
                host.call(assignment, "POST", "heartbeat", json={"progress": progress})
                if assignment["yields"]:
                    host.call(assignment, "GET", "urgent")
            host.complete(assignment)

    def check(self, number: int, delay_s: float) -> None:
        time.sleep(delay_s)
        api = self.lab.client("submitter")
        on = [f"pool={self.hosts[(2 * number + n) % POOLS].profile.pool}" for n in range(2)]
        for turn in range(CHECKS_EACH):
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


def run(lab, templates: Templates, size: Size, job_s: float) -> None:
    models, clients = [add_model(lab, 100 + n) for n in range(MODELS)], size.hosts // 2
    fleet = _Fleet(lab, [Host(lab, templates, n) for n in range(size.hosts)], models, job_s)
    with lab.connect() as connection:
        before = connection.execute(_BYTES).fetchone()
    (server := psutil.Process(lab.pid)).cpu_percent()
    with ThreadPoolExecutor(3 * size.hosts + 1) as pool:
        helpers = [pool.submit(fleet.watch), *(pool.submit(fleet.work, h) for h in fleet.hosts)]
        helpers += [
            pool.submit(fleet.beat, h, h.welcome["heartbeat_s"] * n / size.hosts)
            for n, h in enumerate(fleet.hosts)
        ]
        checks = [pool.submit(fleet.check, n, job_s * n / clients) for n in range(clients)]
        errors = [each.exception() for each in checks]
        fleet.over.set()
        errors = [each for each in (*errors, *(h.exception() for h in helpers)) if each]
        errors += fleet.refused
    with lab.connect() as connection:
        own, grown, results = (
            b - a for a, b in zip(before, connection.execute(_BYTES).fetchone(), strict=True)
        )
    starts = [
        at - fleet.submitted[run_id] for run_id, at in fleet.claimed if run_id in fleet.submitted
    ]
    print(f"{size.hosts} hosts, {clients} clients, jobs of {job_s:g} s: ", end="")
    print(f"{len(fleet.submitted)} runs, ", end="")
    print(f"{sum(map(_is_whole, fleet.ended))} whole, {len(errors)} errors {errors[:3] or ''}")
    print(f"  /healthz p99 {_percentile(fleet.health, 0.99):.0f} ms;", end=" ")
    print(f"the server took {server.cpu_percent():.0f}% of a core")
    print(f"  from submitting to the claim: p50 {_percentile(starts, 0.5):.2f} s,", end=" ")
    print(f"p99 {_percentile(starts, 0.99):.2f} s, at most {max(starts):.2f} s")
    rounds = templates.contest.results[0].evidence.rounds
    print(f"  a result of {rounds} rounds took {own / results / 1000:.1f} KB,", end=" ")
    print(f"and {grown / results / 1000:.1f} with its share of all other tables", flush=True)
