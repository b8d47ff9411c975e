"""Making and removing projects, and their shares of the store."""

import dataclasses
import hashlib
import io
import shutil
import socket
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from onnxlab.schema.protocol import LEASE_HEADER
from onnxlab_api.access import permissions, projects
from onnxlab_api.models import quotas
from onnxlab_cli.settings import Settings
from onnxlab_db.database import now
from onnxlab_db.tables import FileRow
from tests import graphs
from tests.api.access.test_access import code, send
from tests.api.conftest import ScriptedWorker, only_sqlite
from tests.processes import PATIENCE_S

MIB = 2**20


@pytest.fixture
def settings(tmp_path, backend):
    return Settings(home=tmp_path, project_store_mb=1, lease_s=3600, **backend)


def route(content):
    return f"/files/{hashlib.sha256(content).hexdigest()}"


def put(client, content):
    return client.put(route(content), content=content)


def stored(admin):
    return {each["name"]: each["stored_bytes"] for each in admin.get("/projects").json()["details"]}


def test_a_project_is_made_only_on_purpose_if_the_request_says_so(holder):
    admin = holder("admin")
    assert admin.post("/projects", json={"name": "Vision"}).json()["name"] == "vision"
    assert code(admin.post("/projects", json={"name": "vision"})) == (422, "project_exists")
    new = {"role": "viewer", "makes_project": False}
    refused = admin.post("/tokens", json=new | {"project": "visoin"})
    assert code(refused) == (404, "unknown_project")
    assert "Did you mean 'vision'?" in refused.json()["hint"]
    assert not admin.post("/tokens", json=new | {"project": "vision"}).json()["new_project"]
    assert admin.get("/projects").json()["projects"] == ["default", "vision"]
    other = holder("admin", "vision")
    assert code(other.post("/projects", json={"name": "x"})) == (403, "not_lab_admin")
    assert code(other.delete("/projects/vision")) == (403, "not_lab_admin")


def test_only_an_empty_project_is_removed_and_its_tokens_end_with_it(
    holder, backend, host, measurement, dense
):
    admin, slip = holder("admin"), holder("admin", "visoin")
    send(holder("submitter", "vision"), dense)
    assert code(admin.delete("/projects/default")) == (422, "project_needed")
    assert "runs, models, files" in admin.delete("/projects/vision").json()["detail"]
    worker = ScriptedWorker(holder("worker", "visoin"), None, host, measurement)
    assert code(admin.delete("/projects/visoin")) == (422, "project_not_empty")
    worker.api.post(f"/hosts/{worker.id}/leave")
    slip.delete(f"/hosts/{worker.id}").raise_for_status()
    slip.post("/session").raise_for_status()
    admin.put("/open-reading", json={"project": "visoin"})

    assert admin.delete("/projects/visoin").json() == {"name": "visoin", "revoked_tokens": 2}
    assert code(slip.get("/runs")) == (401, "token_revoked")
    del slip.headers["Authorization"]
    assert code(slip.get("/runs")) == (401, "token_required")
    assert admin.get("/projects").json()["projects"] == ["default", "vision"]
    assert code(admin.delete("/projects/visoin")) == (404, "unknown_project")
    namesake = holder("admin", "visoin")
    assert len(namesake.get("/tokens").json()["tokens"]) == 1
    actions = [each["action"] for each in namesake.get("/audit").json()["entries"]]
    assert actions == ["token_made", "project_made"]
    assert admin.get("/audit?action=project_removed").json()["entries"][0]["project"] == "visoin"


def test_a_project_whose_only_suite_measured_nothing_says_why_it_stays(holder):
    admin, error = holder("admin"), {"code": "no_model", "message": "It was not built."}
    suite = {"models": [{"name": "net", "error": error}]}
    holder("submitter", "speech").post("/suites", json=suite).raise_for_status()
    assert not admin.get("/projects").json()["details"][1]["removable"]
    refused = admin.delete("/projects/speech")
    assert code(refused) == (422, "project_not_empty")
    assert "It has suites" in refused.json()["detail"]


def test_removing_the_project_of_the_only_token_does_not_open_the_lab(lab, api, holder):
    holder("admin", "visoin")
    projects.remove(lab, permissions.operator(lab), "visoin")
    assert code(api.get("/runs")) == (401, "token_required")


def test_a_full_share_refuses_new_files_of_that_project_only(lab, holder, dense):
    ours, theirs = holder("admin", "vision"), holder("admin")
    model = send(ours, dense)["model"]["id"]
    filling = bytes(MIB - dense.stat().st_size)
    put(ours, filling).raise_for_status()
    assert code(refused := put(ours, b"x")) == (413, "share_full")
    assert "onnxlab projects prune vision --unused 30d" in refused.json()["hint"]
    assert code(ours.put(route(b"x"), content=iter([b"x"]))) == (413, "share_full")
    assert code(ours.get("/room", params={"upload_bytes": 1})) == (413, "share_full")
    other = {"model": ("m.onnx", graphs.build(graphs.DENSE, w=(16, 4)).SerializeToString())}
    for path in ("/runs", "/inspections"):
        assert code(ours.post(path, files=other)) == (413, "share_full")
    assert put(theirs, b"x").is_success
    assert stored(theirs) == {"default": 1, "vision": MIB}
    assert not [*lab.store.incoming.iterdir()]

    assert send(ours, dense)["state"] == "queued"
    assert ours.post("/runs", json={"model": model}).status_code == 202
    assert ours.put("/names/net/policy", files={"policy": (None, "{}")}).is_success
    lab.store.path(hashlib.sha256(filling).hexdigest()).unlink()
    assert ours.get("/room", params={"upload_bytes": len(filling)}).is_success
    assert put(ours, filling).is_success


@only_sqlite
@pytest.mark.parametrize(
    "start", [f"PUT /api/v1/files/{'0' * 64}", "POST /api/v1/checks", "POST /api/v1/inspections"]
)
def test_an_upload_past_the_share_is_refused_before_its_body_is_sent(api, start):
    kind = "multipart/form-data; boundary=b" if "POST" in start else "application/octet-stream"
    head = f"{start} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\n"
    with socket.create_connection(("127.0.0.1", api.base_url.port), PATIENCE_S) as connection:
        connection.sendall(f"{head}Content-Length: {6 * MIB}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_neither_uploads_at_once_nor_an_archive_get_past_the_share(api):
    model, packed = graphs.build(graphs.DENSE, w=(16, 8)), io.BytesIO()
    model.doc_string = "a" * 2 * MIB
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("m.onnx", model.SerializeToString())
    refused = api.post("/runs", files={"model": ("m.zip", packed.getvalue())})
    assert code(refused) == (413, "share_full")
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda n: put(api, bytes([n]) * (MIB // 2)), range(6))
        assert sorted(each.status_code for each in replies) == [200] * 2 + [413] * 4


def test_a_measurements_files_are_taken_whatever_the_share(api, submit, new_worker, dense):
    worker, run = new_worker(), submit().json()
    put(api, bytes(MIB - dense.stat().st_size)).raise_for_status()
    assignment, trace = worker.take(), b"t" * MIB
    path = f"/attempts/{assignment['attempt_id']}{route(trace)}"
    api.put(path, content=trace, headers={LEASE_HEADER: assignment["lease"]}).raise_for_status()
    worker.complete(assignment).raise_for_status()
    assert api.get(f"/runs/{run['id']}").json()["state"] == "done"
    assert stored(api) == {"default": 2 * MIB}


def test_pruning_frees_a_projects_unused_files_and_nothing_else(lab, holder, dense):
    ours, theirs = holder("admin", "vision"), holder("admin")
    send(ours, dense)
    own, common, recent = b"o" * (MIB // 2), b"common", b"recent"
    for client, content in ((ours, own), (ours, common), (theirs, common)):
        put(client, content).raise_for_status()
    with lab.database.write() as session:
        session.execute(update(FileRow).values(used_at=now(session) - timedelta(days=31)))
    put(ours, recent)
    assert put(ours, new := b"n" * (MIB // 2)).status_code == 413
    asked = {"unused": "30d"}
    assert code(ours.post("/projects/default/prune", json=asked)) == (404, "unknown_project")
    pruned = ours.post("/projects/vision/prune", json=asked).json()
    assert (pruned["files"], pruned["freed_bytes"]) == (2, len(own + common))
    assert stored(theirs) == {"default": len(common), "vision": dense.stat().st_size + len(recent)}
    left = {path.read_bytes() for path in lab.store.folder.glob("??/*")}
    assert left == {common, recent, dense.read_bytes()}
    assert put(ours, new).is_success


@only_sqlite
def test_by_default_only_the_last_fifth_of_the_disk_is_kept_from_big_projects(
    lab, holder, monkeypatch
):
    lab = dataclasses.replace(lab, project_store_bytes=None)

    def room(project_id, free):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1000, free=free))
        with lab.database.read() as session:
            share = quotas.share_of(lab, session, project_id)
        return None if share.most_bytes is None else share.left_bytes

    put(holder("admin"), bytes(600))
    assert room(1, free=10) is None
    holder("admin", "vision")
    assert (room(1, free=400), room(1, free=200), room(1, free=100)) == (200, 0, 0)
    assert room(2, free=100) == 500
