"""A year of history. The lab itself stores a few runs, whose rows are then copied under new ids.

Nine results in ten are from checks, each of a new model on five pools, of which every fourth has
landed. The others are from benchmarks on all ten. Only the newest hundredth have raw samples, which
PostgreSQL keeps apart from their rows. Beyond the newest 100,000 results, `older` does the copying.
"""

import hashlib
import itertools
import json
import secrets
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from benchmarks.scale import older
from benchmarks.scale.lab import POOLS, Host, Size, Templates, add_model

TABLES = ("names", "schedules", "series", "models", "runs", "versions", "rivals", "jobs")
TABLES += (
    "attempts",
    "results",
    "comparisons",
    "standings",
    "points",
    "alerts",
    "latest_latencies",
)
_CHECKED_POOLS, _BENCH_EVERY, _LANDS_EVERY, _ALERT_EVERY = 5, 37, 4, 50
_FIRST_ID = 1000
_WHOLE_RESULTS = 100_000


def _seed(lab, host: Host) -> dict[str, str]:
    """The ids of a benchmark and of a check that passed. A third check opens an alert."""
    api, spec, ids = lab.client("submitter"), {"on": host.name}, {}
    for number, step in enumerate(("first", "check", "slower", "bench")):
        body = {"model": add_model(lab, number), "spec": spec}
        if step != "bench":
            body |= {"name": "seed", "branch": "main", "commit": f"{number}" * 40}
        reply = api.post("/runs" if step == "bench" else "/checks", json=body)
        ids[step] = reply.raise_for_status().json()["id"]
        host.complete(host.claim(host.offer(10)), slower=step == "slower")
    return ids


def _read(connection, table: str) -> list[dict]:
    names = [column.name for column in connection.execute(f"SELECT * FROM {table}").description]
    with connection.cursor().copy(f"COPY {table} TO STDOUT") as copy:
        return [dict(zip(names, row, strict=True)) for row in copy.rows()]


class _Writer:
    def __init__(self, connection, hosts: list[Host], seeds: dict, size: Size, span: timedelta):
        self.connection, self.hosts, self.size, self.span = connection, hosts, size, span
        self.rows = {table: _read(connection, table) for table in TABLES}
        self.waiting, self.ids = defaultdict(list), itertools.count(older.FIRST_WHOLE_ID)
        self.runs = {kind: self.find("runs", id=seeds[kind])[0] for kind in ("check", "bench")}
        self.baselines, self.results = {}, 0

    def find(self, table: str, **values) -> list[dict]:
        return [row for row in self.rows[table] if values.items() <= row.items()]

    def add(self, table: str, like: dict, swaps: dict | None = None, **changed) -> dict:
        row = like | changed
        for old, new in (swaps or {}).items():
            row["document"] = row["document"].replace(old, new)
        self.waiting[table].append(row)
        return row

    def flush(self) -> None:
        for table in TABLES:
            if rows := self.waiting.pop(table, None):
                columns = ", ".join(f'"{name}"' for name in rows[0])
                with self.connection.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row([*row.values()])

    def name(self, number: int) -> None:
        name_id, name = _FIRST_ID + number, f"model-{number:03}"
        self.add("names", self.rows["names"][0], id=name_id, name=name)
        self.add("schedules", {}, name_id=name_id, every_s=86400, due_at="2100-01-01")
        for host in self.hosts[:POOLS]:
            series = name_id * POOLS + int(host.id, 16)
            where = {"id": series, "name_id": name_id, "pool": host.profile.pool}
            if (int(host.id, 16) - number) % POOLS < _CHECKED_POOLS:
                self.add("series", self.rows["series"][0], **where)
                latency = self.rows["latest_latencies"][0]
                labels = json.loads(latency["labels"]) | {"name": name, "pool": host.profile.pool}
                self.add("latest_latencies", latency, digest=series, labels=json.dumps(labels))

    def job(self, run: dict, like: dict, host: Host, swaps: dict, version: dict | None) -> None:
        (job,) = self.find("jobs", run_id=like["id"])
        (attempt,) = self.find("attempts", job_id=job["id"])
        results, pool, at = (
            self.find("results", attempt_id=attempt["id"]),
            host.profile.pool,
            run["ended_at"],
        )
        swaps = swaps | {each["id"]: secrets.token_hex(16) for each in results}
        swaps |= {self.hosts[0].name: host.name, job["pool"]: pool}
        job_id, own = secrets.token_hex(8), {"attempt_id": secrets.token_hex(8)}
        self.add("jobs", job, id=job_id, run_id=run["id"], pool=pool)
        environment = attempt["environment"].replace('"CPU 0"', f'"{host.profile.cpu}"')
        where = {"host_id": host.id, "host_name": host.name, "environment": environment}
        self.add("attempts", attempt, id=own["attempt_id"], job_id=job_id, ended_at=at, **where)
        bare = {"samples": None} if self.results < 0.99 * self.size.results else {}
        for each in results:
            self.add("results", each, swaps, id=swaps[each["id"]], **own, **bare)
        self.results += len(results)
        for each in self.find("comparisons", attempt_id=attempt["id"]):
            self.add("comparisons", each, swaps, **own)
        for each in self.find("standings", model_id=like["model_id"]):
            self.add("standings", each, swaps, model_id=run["model_id"], pool=pool, at=at)
        if version and version["landed"]:
            (point,) = self.find("points", run_id=like["id"])
            own = {"series_id": version["name_id"] * POOLS + int(host.id, 16) % POOLS, "at": at}
            own |= {"run_id": run["id"], "version_id": version["id"], "host": host.name}
            self.add("points", point, id=next(self.ids), result_id=swaps[point["result_id"]], **own)

    def version(self, run: dict, like: dict, number: int) -> dict:
        name_id, turn = _FIRST_ID + number % self.size.names, number // self.size.names
        landed, at = turn % _LANDS_EVERY == 0, run["created_at"]
        own = {"id": next(self.ids), "name_id": name_id, "run_id": run["id"], "landed": landed}
        own |= {"commit": secrets.token_hex(20), "baseline_since": at if landed else None}
        own |= {"built_commit": own["commit"], "position": own["id"] if landed else None}
        own |= {
            "approved": landed,
            "previous_id": self.baselines.get(name_id, {}).get("version_id"),
        }
        own |= {} if landed else {"branch": f"topic-{number}", "pull_request": number}
        version = self.add("versions", self.find("versions", run_id=like["id"])[0], **own)
        version["is_baseline"] = False
        if base := self.baselines.get(name_id):
            self.add("rivals", self.find("rivals", run_id=like["id"])[0], run_id=run["id"], **base)
        if landed:
            self.baselines[name_id] = {"version_id": version["id"], "model_id": run["model_id"]}
        if landed and number % _ALERT_EVERY == 0:
            state = "open" if self.results > 0.98 * self.size.results else "resolved"
            own = {"name_id": name_id, "version_id": version["id"], "state": state, "opened_at": at}
            self.add("alerts", self.rows["alerts"][0], id=secrets.token_hex(8), **own)
        return version

    def run(self, number: int, checks: int | None) -> None:
        like = self.runs["bench" if checks is None else "check"]
        (model,) = self.find("models", id=like["model_id"])
        ago = self.span * (1 - self.results / self.size.results) + timedelta(hours=1)
        at = datetime.now(UTC).replace(tzinfo=None) - ago
        digest = f"sha256:{hashlib.sha256(str(number).encode()).hexdigest()}"
        own = {"id": next(self.ids), "digest": digest, "created_at": at, "measured_at": at}
        self.add("models", model, **own)
        own = {"id": secrets.token_hex(8), "model_id": own["id"], "created_at": at, "ended_at": at}
        run = self.add("runs", like, **own)
        version = None if checks is None else self.version(run, like, checks)
        swaps = {model["digest"]: digest, like["id"]: run["id"]}
        first = 0 if checks is None else checks % self.size.names
        for pool in range(first, first + (POOLS if checks is None else _CHECKED_POOLS)):
            alike = self.hosts[pool % POOLS :: POOLS]
            self.job(run, like, alike[number % len(alike)], swaps, version)


def _write_newest(lab, templates: Templates, size: Size, span: timedelta) -> None:
    hosts = [Host(lab, templates, n) for n in range(size.hosts)]
    seeds = _seed(lab, hosts[0])
    with lab.connect() as connection:
        connection.execute("SET session_replication_role = replica")  # No checks of foreign keys.
        writer, checks = _Writer(connection, hosts, seeds, size, span), itertools.count()
        for number in range(size.names):
            writer.name(number)
        for number in itertools.takewhile(
            lambda _: writer.results < size.results, itertools.count()
        ):
            writer.run(number, next(checks) if number % _BENCH_EVERY else None)
            if number % 1000 == 0:
                writer.flush()
        writer.flush()
        latest = [each["version_id"] for each in writer.baselines.values()]
        connection.execute("UPDATE versions SET is_baseline = true WHERE id = ANY(%s)", [latest])
        for table in ("names", "series", "models", "versions", "points"):
            connection.execute(f"SELECT setval('{table}_id_seq', (SELECT max(id) FROM {table}))")


def fill(lab, templates: Templates, size: Size) -> None:
    began, parts = time.monotonic(), max(1, round(size.results / _WHOLE_RESULTS))
    span = timedelta(days=365) / parts
    _write_newest(lab, templates, size._replace(results=size.results // parts), span)

    def multiply(table: str) -> None:
        with lab.connect() as connection:
            older.multiply(connection, table, parts - 1, span)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(multiply, older.TABLES if parts > 1 else ()))
    with lab.connect() as connection:
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")
        totals = "SELECT count(*), pg_database_size(current_database()) FROM results"
        results, stored = connection.execute(totals).fetchone()
    seconds = time.monotonic() - began
    print(f"{results:,} results, {stored / 1e9:.1f} GB, written in {seconds:.0f} s", flush=True)
