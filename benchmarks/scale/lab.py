"""A real server, and hosts that answer its orders with copies of real measurements."""

import base64
import contextlib
import json
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import httpx
import psycopg
import redis

from benchmarks.common import write_chain
from onnxlab.runtimes.measuring_host import this_host
from onnxlab.schema.host_profile import HostProfile
from onnxlab.schema.manifest import Manifest
from onnxlab.schema.protocol import LEASE_HEADER, PROTOCOL_VERSION
from onnxlab.schema.results import Measurement
from tests.processes import onnxlab, server
from tests.runs import compare_on, measure_on
from tests.servers import Postgres

POOLS = 10


class Size(NamedTuple):
    results: int
    names: int
    hosts: int


class DurablePostgres(Postgres):
    def command(self):
        # Four replicas would take all of the 100 connections that are the default.
        return [*super().command(), "--fsync=on", "--max_wal_size=4GB", "--max_connections=200"]


@dataclass
class Templates:
    checkup: dict
    bench: Measurement
    contest: Measurement

    @classmethod
    def measure(cls, folder: Path):
        host, model = this_host("template"), write_chain(folder / "chain.onnx", 40)
        checkup = json.loads(onnxlab(folder / "doctor", "doctor", "--format", "json").stdout)
        bench = measure_on(host, model, effort="normal", levels=None)
        return cls(checkup, bench, compare_on(host, model, model, effort="normal"))


@contextlib.contextmanager
def open_lab(home: Path, database_url: str, broker_url: str, lease_s: str):
    urls = {"ONNXLAB_DATABASE_URL": database_url, "ONNXLAB_BROKER_URL": broker_url}
    with server(home, "serve", **urls, ONNXLAB_LEASE_S=lease_s) as lab:
        lab.home, lab.tokens = home, {}

        def client(role: str) -> httpx.Client:
            headers = {"Authorization": f"Bearer {lab.tokens[role]}"} if lab.tokens else {}
            options = {"timeout": 120, "trust_env": False, "verify": False}
            return httpx.Client(base_url=f"{lab.url}/api/v1", headers=headers, **options)

        lab.client, lab.connect = client, lambda: psycopg.connect(database_url, autocommit=True)
        for role in ("admin", "worker", "submitter"):
            lab.tokens[role] = client("admin").post("/tokens", json={"role": role}).json()["token"]
        yield lab


def add_model(lab, seed: int) -> str:
    path = write_chain(lab.home / "chain.onnx", 40, seed=seed)
    reply = lab.client("submitter").post("/inspections", files={"model": path.open("rb")})
    return reply.raise_for_status().json()["model"]


class Host:
    """It says what a worker says, and reads its Celery queue with the login that it was given."""

    def __init__(self, lab, templates: Templates, number: int):
        self.api, self.templates = lab.client("worker"), templates
        self.id, self.name = f"{number:032x}", f"host-{number:03}"
        checkup = templates.checkup
        self.profile = HostProfile(**checkup["profile"] | {"cpu": f"CPU {number % POOLS}"})
        enrolment = {"protocol": PROTOCOL_VERSION, "host_id": self.id, "name": self.name}
        enrolment |= checkup | {"name": self.name, "profile": self.profile.model_dump(mode="json")}
        self.welcome = self.api.post("/hosts", json=enrolment).raise_for_status().json()
        self.broker = redis.Redis.from_url(
            self.welcome["broker_url"], protocol=2, socket_timeout=30
        )

    def offer(self, wait_s: float) -> str | None:
        popped = self.broker.brpop([f"onnxlab:{self.welcome['queue']}"], wait_s)
        return popped and json.loads(base64.b64decode(json.loads(popped[1])["body"]))[0][0]

    def claim(self, job_id: str) -> dict:
        reply = self.api.post(f"/jobs/{job_id}/claim", json={"host_id": self.id})
        return reply.raise_for_status().json()

    def call(self, assignment: dict, method: str, action: str, **body) -> httpx.Response:
        headers = {LEASE_HEADER: assignment["lease"], "Content-Type": "application/json"}
        path = f"/attempts/{assignment['attempt_id']}/{action}"
        return self.api.request(method, path, headers=headers, **body).raise_for_status()

    def complete(self, assignment: dict, slower: bool = False) -> None:
        self.call(assignment, "POST", "complete", content=self.answer(assignment, slower))

    def answer(self, assignment: dict, slower: bool = False) -> str:
        """Return the body of a job's completion."""
        order, templates = assignment["order"], self.templates
        found = (templates.contest if order["contest"] else templates.bench).model_copy()
        manifests = {"candidate": assignment["manifest"], **assignment["rivals"]}
        models = {side: Manifest(**each).id for side, each in manifests.items()}
        models[None] = models["candidate"]
        found.environment = found.environment.model_copy(update={"host": self.profile})
        found.results = [
            each.model_copy(update={"model": models[each.side], "host": self.name, "warnings": []})
            for each in found.results
            if each.side in models
        ]
        low, verdict = (9, "slower") if slower else (-1, "same")
        change = {"change_low_pct": low, "change_pct": low + 1, "change_high_pct": low + 2}
        found.comparisons = [
            each.model_copy(update=change | {"verdict": verdict})
            for each in found.comparisons
            if each.against in models
        ]
        text = found.model_dump_json()
        for result in found.results:
            text = text.replace(result.id, uuid.uuid4().hex)
        return f'{{"outcome": {text}}}'
