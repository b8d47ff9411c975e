"""A real API on loopback, with its database and broker. The tests play the workers."""

import contextlib
import csv
import functools
import io
import sys
import tempfile
import uuid
from pathlib import Path

import httpx
import pytest

from onnxlab.schema.document import Notice
from onnxlab.schema.protocol import LEASE_HEADER, PROTOCOL_VERSION
from onnxlab.schema.throughput import items_per_s
from onnxlab.schema.tokens import NewToken
from onnxlab_api.access import permissions, tokens
from onnxlab_cli.server.lab_parts import own_database
from onnxlab_cli.server.listening import listen
from onnxlab_cli.server.serving import open_lab, serving
from onnxlab_cli.settings import Settings
from onnxlab_db.database import Database
from onnxlab_db.migrate import upgrade
from onnxlab_workers.broker import make_app
from tests.api.gates import Repository
from tests.processes import PATIENT
from tests.receivers import LOOPBACK
from tests.servers import Postgres, Redis

only_sqlite = pytest.mark.parametrize("backend", [{}], ids=["sqlite"])
"""Marks a test in which the database plays no part, so that it runs only once."""

_MIGRATED = "migrated"
_CLIENT = PATIENT | {"verify": False}  # There is no TLS here, and loading the roots is slow.


def _migrate(url):
    with contextlib.closing(Database(url)) as database:
        upgrade(database)


@functools.cache
def _migrated_sqlite():
    """Return the bytes of an empty lab's database. Migrating takes as long as a short test."""
    with tempfile.TemporaryDirectory() as folder:
        _migrate(f"sqlite:///{folder}/lab.db")
        return Path(folder, "lab.db").read_bytes()


@pytest.fixture(scope="session")
def postgres():
    """A server whose database `migrated` holds an empty lab, for `backend` to copy."""
    with Postgres() as server:
        with server.connect() as connection:
            connection.execute(f"CREATE DATABASE {_MIGRATED}")
        _migrate(server.url(_MIGRATED))
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with Redis() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def backend(request):
    """The settings of an embedded lab, or of one on PostgreSQL and Redis. A test that does not
    use `lab` gets a database without tables."""
    if request.param == "sqlite":
        return {}
    template = _MIGRATED if "lab" in request.fixturenames else "template1"
    return {
        "database_url": request.getfixturevalue("postgres").new_database(template),
        "broker_url": request.getfixturevalue("redis_server").url,
    }


@pytest.fixture
def settings(tmp_path, backend):
    # The name has what a database URL would otherwise take for syntax.
    home = tmp_path / ("home 50% #1" if sys.platform == "win32" else "home ?50% #1")
    home.mkdir()
    # With so long a lease, hosts stay online without heartbeats, no offer lapses, and the periodic
    # tasks run only when a test calls them.
    limits = {"max_upload_mb": 2, "max_queued_jobs": 6, "lease_s": 3600}
    return Settings(home=home, channel_networks=LOOPBACK, **limits | backend)


@pytest.fixture
def lab(settings):
    if not (settings.database_url or own_database(settings).exists()):
        own_database(settings).write_bytes(_migrated_sqlite())
    return open_lab(settings)


@pytest.fixture
def api(lab):
    with listen("127.0.0.1", 0) as listener, serving(lab, listener):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api/v1"
        with httpx.Client(base_url=url, **_CLIENT) as client:
            yield client


@pytest.fixture
def holder(lab, api):
    """Makes a client with a new token, after which `api` itself is a stranger."""
    with contextlib.ExitStack() as stack:

        def holder(role, project="default"):
            issued = tokens.create(
                lab, permissions.operator(lab), NewToken(role=role, project=project)
            )
            headers = {"Authorization": f"Bearer {issued.token}"}
            client = httpx.Client(base_url=api.base_url, headers=headers, **_CLIENT)
            client.issued = issued
            return stack.enter_context(client)

        yield holder


@pytest.fixture
def submit(api, dense):
    def submit(spec="{}", model=dense):
        return api.post(
            "/runs", files={"model": (model.name, model.read_bytes())}, data={"spec": spec}
        )

    return submit


class ScriptedWorker:
    """A host that speaks the workers' protocol, and reports a given measurement for any job."""

    def __init__(self, api, broker_url, host, measurement, name=None, labels=None, **profile):
        self.api, self.measurement, self.id = api, measurement, uuid.uuid4().hex
        self.broker_url = broker_url
        self.enrolment = {
            "protocol": PROTOCOL_VERSION,
            "host_id": self.id,
            "name": name or f"host-{self.id[:4]}",
            "labels": labels or {},
            "profile": host.profile.model_dump() | profile,
            "runtimes": [runtime.model_dump() for runtime in host.runtime_infos],
        }
        self.enrol()

    def enrol(self):
        self.welcome = self.api.post("/hosts", json=self.enrolment).raise_for_status().json()

    def offers(self):
        """Takes the job ids that wait in this host's Celery queue."""
        ids = []
        with make_app(
            self.broker_url or self.welcome["broker_url"]
        ).connection_for_read() as connection:
            while message := connection.default_channel.basic_get(
                self.welcome["queue"], no_ack=True
            ):
                ids.append(message.decode()[0][0])
        return ids

    def claim(self, job_id):
        return self.api.post(f"/jobs/{job_id}/claim", json={"host_id": self.id})

    def take(self):
        return self.claim(self.offers()[-1]).raise_for_status().json()

    def post(self, assignment, action, body):
        path = f"/attempts/{assignment['attempt_id']}/{action}"
        return self.api.post(path, json=body, headers={LEASE_HEADER: assignment["lease"]})

    def urgent(self, assignment):
        path = f"/attempts/{assignment['attempt_id']}/urgent"
        return self.api.get(path, headers={LEASE_HEADER: assignment["lease"]}).json()["job_id"]

    def complete(self, assignment):
        text = self.measurement.model_dump_json()
        for result in self.measurement.results:
            text = text.replace(result.id, uuid.uuid4().hex)
        outcome = self.measurement.model_validate_json(text).model_dump()
        return self.post(assignment, "complete", {"outcome": outcome})


@pytest.fixture
def new_worker(api, backend, host, measurement):
    # A host's own login to Redis allows only Celery's blocking reads.
    return lambda **profile: ScriptedWorker(
        api, backend.get("broker_url"), host, measurement, **profile
    )


@pytest.fixture
def repo(lab, api, new_worker):
    return Repository(lab, api, new_worker())


@pytest.fixture
def page(api):
    def page(path, client=api, **query):
        return client.get(api.base_url.join(path), params=query, headers={"Accept": "text/html"})

    return page


@pytest.fixture
def table(page):
    def table(path, key, **query):
        content = page(path, csv=key, **query).raise_for_status().content
        return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))

    return table


@pytest.fixture
def bench(submit, measurement, dense):
    """Has a worker report these medians, by level, and the others' `verdict` against the best."""

    def bench(
        worker,
        model=dense,
        batch=1,
        copies="included",
        wrong=(),
        warning=None,
        verdict=None,
        **by_level,
    ):
        run = submit(f'{{"on": "{worker.enrolment["name"]}"}}', model).json()
        found = measurement.model_copy(deep=True)
        found.environment.host = found.environment.host.model_validate(worker.enrolment["profile"])
        (planned,) = found.inputs.scenarios[0].inputs
        planned.shape[0] = planned.free_axes[0].size = found.inputs.scenarios[0].batch = batch
        found.results = [r for r in found.results if r.state == "ok" and r.level in by_level]
        found.comparisons = []
        for result in found.results:
            ms = by_level[result.level]
            figures = {"p50": ms, "p50_low": ms * 0.98, "p50_high": ms * 1.02}
            result.latency_ms = result.latency_ms.model_copy(update=figures)
            result.model, result.host = run["model"]["id"], worker.enrolment["name"]
            result.copies, result.throughput_per_s = copies, 1000 / ms
            result.batch, result.items_per_s = batch, items_per_s(batch, [ms])
            result.shapes = {"x": planned.shape}
            result.outputs.verdict = "mismatch" if result.level in wrong else "match"
            result.warnings = [Notice(code=warning, message="Take care.")] if warning else []
        fastest, *others = sorted(found.results, key=lambda each: each.latency_ms.p50)
        for result in found.results:
            result.fastest = result is fastest
        for result in others if verdict else ():
            compared = {"base": fastest.id, "candidate": result.id, "verdict": verdict}
            found.comparisons.append(measurement.comparisons[0].model_copy(update=compared))
        worker.measurement = found
        worker.complete(worker.take()).raise_for_status()
        return run

    return bench
