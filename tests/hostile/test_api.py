"""Schemathesis against the OpenAPI document, on a lab that has some of everything."""

import copy
import gzip
import json
import shutil
from collections.abc import MutableMapping
from contextlib import closing, contextmanager, suppress

import httpx
import pytest
import schemathesis
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi import checks

import onnxlab
from onnxlab.schema.protocol import LEASE_HEADER
from onnxlab_api.alerts import channels
from onnxlab_cli.server.home import open_store
from onnxlab_cli.server.lab_parts import open_database
from onnxlab_cli.server.listening import listen
from onnxlab_cli.server.serving import open_lab, serving
from onnxlab_cli.settings import Settings
from onnxlab_db.backup import back_up, restore
from onnxlab_db.database import Database
from onnxlab_db.migrate import upgrade
from onnxlab_db.store import Store
from tests.api.conftest import ScriptedWorker
from tests.contract import homes, surface
from tests.processes import PATIENCE_S, PATIENT
from tests.servers import Postgres, Redis

HOME = homes.FOLDER / onnxlab.__version__
ANSWERS = json.loads(gzip.decompress((HOME / homes.ANSWERS).read_bytes()))
SCHEMA = schemathesis.openapi.from_dict(copy.deepcopy(surface.openapi()))
OPERATIONS = {each.ok().label: each.ok() for each in SCHEMA.get_all_operations()}
CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
DIRECT = {"no_proxy": "*"}
RUNS = [ANSWERS[f"/runs/{each['id']}"] for each in ANSWERS["/runs"]["runs"]]
MODELS = sorted({run["model"]["id"] for run in RUNS})
HOST = ANSWERS["/hosts"]["hosts"][0]["id"]
KNOWN = {
    "run_id": [run["id"] for run in RUNS],
    "result_id": [result["id"] for run in RUNS for result in run["results"]],
    "alert_id": [each["id"] for each in ANSWERS["/alerts"]["alerts"]],
    "series_id": [1],
    "name": ["net"],
    **dict.fromkeys(("model_id", "model", "base"), MODELS),
    "host": [HOST],
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A released version's data folder, migrated once for all the tests to copy."""
    home = shutil.copytree(HOME, tmp_path_factory.mktemp("released") / "home")
    open_database(Settings(home=home)).close()
    return home


@pytest.fixture(scope="module")
def servers(home, tmp_path_factory):
    """PostgreSQL's template holds the data folder, so that each new database starts with it."""
    own, folder = Settings(home=home), tmp_path_factory.mktemp("backup")
    with Postgres() as postgres, Redis() as redis, closing(open_database(own)) as source:
        back_up(source, open_store(own), folder / "lab.tar")
        with closing(Database(postgres.url("template1"))) as target:
            upgrade(target)
            restore(target, Store(folder / "restored", 0), folder / "lab.tar")
        yield postgres, redis


@pytest.fixture(scope="module")
def serve_copies(home, servers, tmp_path_factory):
    """A context manager that serves a new copy of the lab on each database, and gives the URLs."""
    postgres, redis = servers

    @contextmanager
    def serve_copy(**backend):
        copied = shutil.copytree(home, tmp_path_factory.mktemp("lab") / "home")
        own = Settings(home=copied, lease_s=3600, **backend)
        lab = open_lab(own, own_tokens={"admin": "admin", "worker": "worker"})
        channels.remove(lab, 1, "hook")  # With no channel, a test of one sends nothing anywhere.
        with listen("127.0.0.1", 0) as listener, serving(lab, listener):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"

    @contextmanager
    def serve_copies():
        shared = {"database_url": postgres.new_database(), "broker_url": redis.url}
        with serve_copy() as on_sqlite, serve_copy(**shared) as on_postgresql:
            yield {"sqlite": on_sqlite, "postgresql": on_postgresql}

    return serve_copies


@pytest.fixture(scope="module")
def urls_for_reading(serve_copies):
    with serve_copies() as urls:
        yield urls


@pytest.fixture
def urls(label, serve_copies, urls_for_reading):
    """The routes that change nothing share their labs, and each of the others has its own."""
    if label.startswith("GET ") and "workers" not in OPERATIONS[label].tags:
        yield urls_for_reading
    else:
        with serve_copies() as urls:
            yield urls


def start_a_job(url, host):
    """Claim a job, and return the ids that take a worker's requests past the check of its lease."""

    def client(role):
        headers = {"Authorization": f"Bearer {role}"}
        return httpx.Client(base_url=f"{url}/api/v1", headers=headers, **PATIENT)

    with client("worker") as api, client("admin") as admin:
        worker, body = ScriptedWorker(api, None, host, None), {"model": MODELS[0]}
        claimed, queued = (admin.post("/runs", json=body).json()["jobs"][0]["id"] for _ in "12")
        assignment = worker.claim(claimed).json()
    leased = {"attempt_id": [assignment["attempt_id"]], LEASE_HEADER: [assignment["lease"]]}
    return leased | {"job_id": [queued], "host_id": [worker.id]}


@pytest.mark.parametrize("label", OPERATIONS)
def test_no_request_gets_a_500_or_an_undocumented_reply(urls, host, label):
    """Making a case costs more than answering it, so each is sent to the labs of both databases."""
    operation = OPERATIONS[label]
    role = "worker" if "workers" in operation.tags else "admin"
    known = {
        backend: KNOWN | (start_a_job(url, host) if role == "worker" else {})
        for backend, url in urls.items()
    }
    cases = st.one_of(operation.as_strategy(mode) for mode in GenerationMode)
    options = {"headers": {"Authorization": f"Bearer {role}"}, "proxies": DIRECT}

    @settings(max_examples=settings.default.max_examples // 10, phases=[Phase.generate])
    @given(cases, st.randoms(use_true_random=False))
    def ask(case, dice):
        replaced = [
            (part, key, dice.randrange(len(values)))
            for part in (case.path_parameters, case.query, case.headers, case.body)
            for key, values in known["sqlite"].items()
            if isinstance(part, MutableMapping) and key in part and dice.random() < 0.8
        ]
        with suppress(TypeError, ValueError):
            if 0 < float((case.query or {}).get("wait")) <= 3600:
                case.query["wait"] = 0.01
        for backend, url in urls.items():
            note(f"On {backend}")
            for part, key, number in replaced:
                part[key] = known[backend][key][number]
            reply = case.call(base_url=url, timeout=PATIENCE_S, **options)
            case.validate_response(reply, checks=CHECKS)

    ask()
