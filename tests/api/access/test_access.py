import hashlib
import re
import socket

import numpy as np
import pytest
from fastapi.routing import iter_route_contexts
from sqlalchemy import select

from onnxlab.schema.protocol import LEASE_HEADER
from onnxlab_api.access import permissions, tokens
from onnxlab_api.app import create_app
from onnxlab_api.hosts import enrolment
from onnxlab_dashboards.site import add_pages
from onnxlab_db.database import now
from onnxlab_db.tables import HostRow, TokenRow
from tests.api.conftest import ScriptedWorker, only_sqlite
from tests.processes import PATIENCE_S

PUBLIC = {"/healthz", "/ca.pem", "/docs", "/openapi.json", "/sign-in"}
OWN_PROOF = {
    "/sign-in/start": 404,
    "/sign-in/callback": 404,
    "/api/v1/token-exchange": 422,
    "/badges/{key}.svg": 404,
}
"""These take another proof than a token, and give this status to a request that has none."""
PUBLIC_FILES = {
    "/static-offline-docs": "favicon.png",
    "/static": "onnxlab.css",
    "/static/plotly": "plotly.min.js",
}
NO_DATA = {"/viewer", "/docs/oauth2-redirect"}
READERS, WRITERS = {"viewer", "submitter", "admin"}, {"submitter", "admin"}
WHO_MAY = {
    r"\w+ /api/v1/session|GET /project": READERS,
    r"PUT /api/v1/(open-reading|hosts/.*/price)": {"admin"},
    r"\w+ /settings/(audit|rotations|prunings)|GET /api/v1/audit": {"admin"},
    r"\w+ /new|PUT /settings/policies/.*|POST /settings/watches/.*": WRITERS,
    r"GET /(runs|results|models|names|compare|hosts|settings|viewer).*": READERS,
    r"GET (/api/v1)?/commits/.*": READERS,
    r"(PUT|DELETE|POST) /api/v1/names/.*/(policy|pin|archive|rename)": WRITERS,
    r"(PUT|DELETE) /api/v1/names/.*/badge": {"admin"},
    r"(PUT|DELETE) /api/v1/datasets/.*": WRITERS,
    r"POST /api/v1/(upgrade-checks|checks|comparisons|bisections|tunings)": WRITERS,
    r"(PUT|DELETE|POST) /api/v1/names/.*/watch.*": WRITERS,
    r"DELETE /api/v1/runs/.*/accept": WRITERS,
    r"(POST|DELETE) /api/v1/suites.*": WRITERS,
    r"GET /api/v1/suites/.*": READERS,
    r"GET /api/v1/(names.*|watches|datasets)": READERS,
    r"\w+ /api/v1/(tokens|projects).*|\w+ .*/(drain|resume|calibrate|kept)|DELETE .*": {"admin"},
    r"\w+ /api/v1/(channels|trusts).*": {"admin"},
    r"POST /api/v1/alerts/.*": WRITERS,
    r"GET (/api/v1)?/alerts.*": READERS,
    r"(POST|PUT) /api/v1/hosts.*|\w+ /api/v1/(jobs|attempts)/.*": {"worker"},
    r"(POST|PUT) /api/v1/(runs|files|models|inspections).*|GET /api/v1/room": WRITERS,
    r"GET (/|/runs/.*|/metrics|/api/v1/(runs|results|models|hosts).*)": READERS,
}


@pytest.fixture
def worker_of(holder, backend, host, measurement):
    def worker_of(project="default"):
        client = holder("worker", project)
        return ScriptedWorker(client, backend.get("broker_url"), host, measurement)

    return worker_of


def send(client, model, **files):
    return client.post("/runs", files={"model": ("m.onnx", model.read_bytes()), **files}).json()


def code(reply):
    return reply.status_code, reply.json()["code"]


@only_sqlite
def test_every_route_is_open_to_its_roles_and_to_nobody_else(lab, api, holder):
    clients = {role: holder(role) for role in (*READERS, "worker")}
    add_pages(app := create_app(lab, exposed=False))
    walked = 0
    for route in iter_route_contexts(app.routes):
        url = api.base_url.join(re.sub(r"{\w+}", "0" * 64, route.path))
        if route.path in {*PUBLIC, *PUBLIC_FILES}:
            assert api.get(url if route.methods else f"{url}/{PUBLIC_FILES[route.path]}").is_success
            continue
        for method in route.methods or ["GET"]:
            if route.path in OWN_PROOF:
                assert api.request(method, url).status_code == OWN_PROOF[route.path]
                continue
            assert api.request(method, url).status_code == 401, route.path
            if route.path in NO_DATA:
                continue
            name = f"{method} {route.path}"
            allowed = next(roles for rule, roles in WHO_MAY.items() if re.fullmatch(rule, name))
            replies = {role: client.request(method, url) for role, client in clients.items()}
            refused = {role for role, reply in replies.items() if reply.status_code == 403}
            assert refused == clients.keys() - allowed, name
            walked += 1
    assert walked > 25
    paths = api.get(api.base_url.join("/openapi.json")).json()["paths"]
    secured = {path for path, each in paths.items() if all("security" in o for o in each.values())}
    assert paths.keys() - secured == paths.keys() & {*PUBLIC, *OWN_PROOF}


def test_a_lab_is_open_only_on_loopback_to_its_own_pages_until_its_first_token(lab, api):
    assert api.get("/runs", headers={"Origin": str(api.base_url.join("/"))[:-1]}).is_success
    assert code(api.get("/runs", headers={"Host": "lab.example"})) == (403, "foreign_host")
    for origin in ("http://lab.example", "http://127.0.0.1:1", "null"):
        assert code(api.post("/runs", headers={"Origin": origin})) == (403, "foreign_origin")
    with pytest.raises(permissions.UnauthenticatedError):
        permissions.identify(lab, None, exposed=True)

    issued = api.post("/tokens", json={"role": "admin"}).json()
    admin = {"Authorization": f"Bearer {issued['token']}"}
    assert code(api.get("/runs")) == (401, "token_required")
    assert code(api.get("/runs", headers={"Authorization": "Bearer x"})) == (401, "unknown_token")
    assert api.get("/runs", headers=admin | {"Host": "lab.example"}).is_success
    assert issued["token"] not in api.get("/tokens", headers=admin).text
    with lab.database.read() as session:
        assert issued["token"] not in str(session.execute(select(TokenRow.__table__)).all())

    assert api.delete(f"/tokens/{issued['id']}", headers=admin).json()["revoked_at"]
    assert code(api.get("/runs", headers=admin)) == (401, "token_revoked")
    assert code(api.get("/runs")) == (401, "token_required")


@only_sqlite
def test_an_upload_without_a_token_is_refused_before_its_body_is_sent(api, holder):
    holder("admin")
    with socket.create_connection(("127.0.0.1", api.base_url.port), PATIENCE_S) as connection:
        connection.sendall(b"POST /api/v1/runs HTTP/1.1\r\nHost: a\r\nContent-Length: 9999\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 401")


def test_hashes_and_ids_give_nothing_of_another_project(holder, worker_of, dense, tmp_path):
    worker, ours, theirs = worker_of(), holder("submitter", "vision"), holder("admin")
    np.save(tmp_path / "x.npy", np.ones((1, 16), np.float32))
    run = send(ours, dense, inputs=("x.npy", (tmp_path / "x.npy").read_bytes()))
    worker.complete(worker.take())
    result = ours.get(f"/runs/{run['id']}").json()["results"][0]["id"]
    model = f"/models/{run['model']['id']}"
    for path in (f"/runs/{run['id']}", f"/results/{result}/samples", f"{model}/inspection"):
        assert theirs.get(path).status_code == 404
    assert theirs.get(f"{model}/node?name=a").json()["code"] == "unknown_model"
    assert theirs.get(theirs.base_url.join(f"/runs/{run['id']}")).status_code == 404
    assert theirs.post(f"/runs/{run['id']}/cancel").status_code == 404
    assert theirs.get("/runs").json()["runs"] == []
    assert theirs.post("/runs", json={"model": run["model"]["id"]}).status_code == 404

    ref = {"sha256": hashlib.sha256(dense.read_bytes()).hexdigest(), "size": dense.stat().st_size}
    hashes = {"sha256": [ref["sha256"]]}
    assert theirs.post("/files/missing", json=hashes).json() == hashes
    manifest = {"graph": "m.onnx", "files": {"m.onnx": ref}}
    assert theirs.post("/models", json=manifest).json()["code"] == "files_not_uploaded"
    new = {
        "model": send(theirs, dense)["model"]["id"],
        "real_samples": run["real_samples"]["files"],
    }
    assert theirs.post("/runs", json=new).json()["code"] == "files_not_uploaded"


def test_an_admin_manages_its_project_and_an_admin_of_default_the_lab(holder, worker_of):
    chief, admin = holder("admin"), holder("admin", "vision")
    common, own = worker_of(), worker_of("vision")
    assert admin.post("/tokens", json={"role": "viewer"}).json()["project"] == "vision"
    elsewhere = {"role": "admin", "project": "Speech "}
    assert code(admin.post("/tokens", json=elsewhere)) == (403, "not_lab_admin")
    assert chief.post("/tokens", json=elsewhere).json()["new_project"]
    assert chief.get("/projects").json()["projects"] == ["default", "speech", "vision"]
    assert admin.get("/projects").json()["projects"] == ["vision"]
    assert {each["project"] for each in admin.get("/tokens").json()["tokens"]} == {"vision"}
    assert admin.delete(f"/tokens/{chief.issued.id}").status_code == 404

    assert code(admin.post(f"/hosts/{common.id}/drain")) == (403, "not_lab_admin")
    assert admin.post(f"/hosts/{own.id}/drain").json()["state"] == "drained"
    assert chief.post(f"/hosts/{own.id}/resume").json()["state"] == "idle"
    assert [each["id"] for each in holder("viewer").get("/hosts").json()["hosts"]] == [common.id]


def test_a_worker_token_reaches_only_its_own_hosts_and_jobs(holder, worker_of, dense):
    private = worker_of("vision")
    job = send(holder("submitter"), dense)["jobs"][0]["id"]
    assert (private.offers(), private.claim(job).status_code) == ([], 409)

    common, other = worker_of(), holder("worker")
    assert other.post(f"/jobs/{job}/claim", json={"host_id": common.id}).status_code == 404
    assert code(other.post("/hosts", json=common.enrolment)) == (403, "host_taken")
    for action in ("heartbeat", "leave"):
        assert other.post(f"/hosts/{common.id}/{action}").status_code == 404
    assignment = common.take()
    (ref,) = assignment["manifest"]["files"].values()
    path = f"/attempts/{assignment['attempt_id']}/files/{ref['sha256']}"
    lease = {LEASE_HEADER: assignment["lease"]}
    assert other.get(path, headers=lease).status_code == 409
    assert common.api.get(path, headers=lease).content == dense.read_bytes()
    path, beat = f"/attempts/{assignment['attempt_id']}/heartbeat", {"progress": {"stage": "x"}}
    assert other.post(path, headers=lease, json=beat).status_code == 409
    assert common.api.post(path, headers=lease, json=beat).status_code == 204


def test_revoking_hands_back_the_job_and_frees_the_host_for_a_new_token(
    lab, holder, worker_of, dense, backend, request
):
    def logins():
        return request.getfixturevalue("redis_server").connect().acl_users() if backend else []

    admin, worker = holder("admin"), worker_of()
    run, assignment = send(admin, dense), worker.take()
    assert (worker.welcome["queue"] in logins()) == bool(backend)
    let_in = permissions.identify(lab, worker.api.issued.token, exposed=True)
    admin.delete(f"/tokens/{worker.api.issued.id}").raise_for_status()
    with pytest.raises(permissions.UnauthenticatedError):
        enrolment.keep_online(lab, let_in, worker.id)
    assert worker.welcome["queue"] not in logins()
    assert worker.complete(assignment).status_code == 401
    assert admin.get(f"/runs/{run['id']}").json()["state"] == "queued"
    assert admin.get("/hosts").json()["hosts"][0]["state"] == "offline"

    assert holder("worker", "vision").post("/hosts", json=worker.enrolment).status_code == 403
    worker.api = holder("worker")
    worker.enrol()
    assert worker.take()["run_id"] == run["id"]


def test_a_new_worker_token_in_the_settings_replaces_the_old_for_good(lab):
    for token in ("a" * 32, "a" * 32, "b" * 32, "a" * 32):
        tokens.register_worker_token(lab, token)
    assert permissions.identify(lab, "b" * 32, exposed=True).roles == {"worker"}
    with pytest.raises(permissions.UnauthenticatedError, match="revoked"):
        permissions.identify(lab, "a" * 32, exposed=True)


@only_sqlite
def test_a_json_body_is_bounded_whether_or_not_its_length_is_told(api):
    body, kind = b" " * (4 * 2**20 + 1), {"Content-Type": "application/json"}
    for path in ("/runs", "/models", "/files/missing", "/hosts", "/tokens"):
        for content in (body, iter([body])):
            assert code(api.post(path, content=content, headers=kind)) == (
                413,
                "document_too_large",
            )


def test_a_heartbeat_keeps_its_host_online_by_the_labs_clock(lab, new_worker):
    worker = new_worker()
    with lab.database.read() as session:
        before = now(session)
    worker.api.post(f"/hosts/{worker.id}/heartbeat").raise_for_status()
    with lab.database.read() as session:
        host = session.get(HostRow, worker.id)
        assert before <= host.last_seen_at <= now(session)
        assert before <= host.online_until - lab.periods.online <= now(session)
