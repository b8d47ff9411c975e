"""Expiry, last use and rotation."""

import contextlib
from datetime import datetime, timedelta

import httpx
import pytest
from sqlalchemy import event, insert, select, update

from onnxlab_api import periodic_tasks
from onnxlab_api.access import permissions, tokens
from onnxlab_cli.server.lab_parts import attach_lab, database_as_it_is
from onnxlab_db import migrate, rows
from onnxlab_db.database import now
from onnxlab_db.tables import HostRow, TokenRow
from tests.api.access.test_access import code, send
from tests.api.conftest import ScriptedWorker, only_sqlite
from tests.processes import PATIENT, eventually


@pytest.fixture
def admin(holder):
    return holder("admin")


@pytest.fixture
def using(api):
    """A client with this secret."""
    with contextlib.ExitStack() as stack:

        def using(secret):
            options = PATIENT | {"headers": {"Authorization": f"Bearer {secret}"}}
            return stack.enter_context(httpx.Client(base_url=api.base_url, **options))

        yield using


@pytest.fixture
def logins(backend, request):
    return lambda: request.getfixturevalue("redis_server").connect().acl_users() if backend else []


def expire(lab, token_id):
    with lab.database.write() as session:
        session.get(TokenRow, token_id).expires_at = now(session)


def listed(admin, token_id):
    return next(each for each in admin.get("/tokens").json()["tokens"] if each["id"] == token_id)


def between(start, end):
    return datetime.fromisoformat(end) - datetime.fromisoformat(start)


def lifetime(token):
    return round(between(token["created_at"], token["expires_at"]).total_seconds()) / 86_400


def signed_in(api, client):
    """Says whether that browser still is."""
    cookie = client.post("/session").cookies["onnxlab_session"]
    return lambda: api.get("/runs", headers={"Cookie": f"onnxlab_session={cookie}"}).is_success


def test_an_expired_token_says_so_and_ends_its_sessions(lab, api, admin, using):
    issued = admin.post("/tokens", json={"role": "viewer", "expires": "90d"}).json()
    assert (lifetime(issued), admin.issued.expires_at) == (90, None)
    browser = signed_in(api, client := using(issued["token"]))
    assert browser()
    expire(lab, issued["id"])
    for _ in ("before the periodic task", "after it"):
        assert code(refused := client.get("/runs")) == (401, "token_expired")
        assert "The token expired on 20" in refused.json()["detail"]
        assert not browser()
        found = listed(admin, issued["id"])
        assert (found["expired"], found["revoked_at"]) == (True, None)
        tokens.end_expired(lab)
    assert code(admin.post(f"/tokens/{issued['id']}/rotate")) == (422, "cannot_rotate")


@only_sqlite
def test_a_lifetime_needs_a_unit_and_a_sane_length(admin):
    for bad in (90, "90", "0d", "-1d", "4000d", "soon", ""):
        reply = admin.post("/tokens", json={"role": "viewer", "expires": bad})
        assert (reply.status_code, reply.json()["detail"][:8]) == (422, "expires:")
    forever = admin.post("/tokens", json={"role": "viewer", "expires": " Never"})
    assert forever.json()["expires_at"] is None


def test_a_workers_token_expires_as_if_it_were_revoked(
    lab, admin, holder, backend, host, measurement, dense, logins
):
    worker = ScriptedWorker(holder("worker"), backend.get("broker_url"), host, measurement)
    run, assignment = send(admin, dense), worker.take()
    expire(lab, worker.api.issued.id)
    assert code(worker.complete(assignment)) == (401, "token_expired")
    tokens.end_expired(lab)
    assert worker.welcome["queue"] not in logins()
    assert admin.get(f"/runs/{run['id']}").json()["state"] == "queued"
    assert admin.get("/hosts").json()["hosts"][0]["state"] == "offline"
    worker.api = holder("worker")
    worker.enrol()
    assert worker.take()["run_id"] == run["id"]


def test_a_use_is_listed_at_once_and_saved_later_without_a_write_for_it(
    settings, lab, admin, holder, monkeypatch
):
    viewer, idle = holder("viewer"), holder("viewer")
    with monkeypatch.context() as patch:
        statements, engine = [], lab.database._engine
        patch.setattr(lab.token_uses, "unsaved", dict)  # So the periodic task saves none.
        event.listen(engine, "before_cursor_execute", lambda *sent: statements.append(sent[2]))
        for _ in range(5):
            viewer.get("/runs").raise_for_status()
        assert any("FROM tokens" in each for each in statements)
        assert not any("UPDATE tokens" in each for each in statements)
    used = datetime.fromisoformat(listed(admin, viewer.issued.id)["last_used_at"])
    assert listed(admin, idle.issued.id)["last_used_at"] is None
    tokens.save_uses(lab)
    assert lab.token_uses.unsaved() == {}
    with contextlib.closing(attach_lab(settings)) as replica:
        found = tokens.list_tokens(replica, permissions.operator(replica)).tokens
    assert [each.last_used_at for each in found[1:]] == [used, None]


@only_sqlite
def test_a_server_saves_uses_and_ends_expired_tokens_unasked(settings, request, monkeypatch):
    settings.lease_s = 2
    monkeypatch.setattr(periodic_tasks, "_SAVE_USES_EVERY_S", 0.1)
    lab, viewer = request.getfixturevalue("lab"), request.getfixturevalue("holder")("viewer")
    viewer.get("/runs")
    expire(lab, viewer.issued.id)

    def is_done():
        with lab.database.read() as session:
            return all(session.execute(select(TokenRow.last_used_at, TokenRow.revoked_at)).one())

    eventually(is_done)


def test_both_secrets_work_during_the_overlap_and_only_the_new_one_after(lab, api, admin, using):
    new = {"role": "submitter", "project": "vision", "advances": False, "expires": "30d"}
    issued = admin.post("/tokens", json=new).json()
    browsers = [signed_in(api, old := using(issued["token"]))]
    rotated = admin.post(f"/tokens/{issued['id']}/rotate").json()
    former, fresh = rotated["former"], using(rotated["token"])
    for key in ("id", "role", "project", "advances"):
        assert rotated[key] == issued[key]
    assert between(rotated["created_at"], former["expires_at"]) == timedelta(days=1)
    assert (lifetime(rotated), former["former_secret_of"]) == (30, issued["id"])
    assert listed(admin, issued["id"])["last_used_at"] is None
    assert listed(admin, former["id"])["last_used_at"]
    browsers += [signed_in(api, old), signed_in(api, fresh)]
    assert [each() for each in browsers] == [True] * 3
    assert old.put("/names/net/policy", json={"policy": {}}).json()["code"] == "may_not_advance"
    assert code(admin.post(f"/tokens/{former['id']}/rotate")) == (422, "cannot_rotate")

    expire(lab, former["id"])
    tokens.end_expired(lab)
    assert code(refused := old.get("/runs")) == (401, "token_expired")
    assert "was rotated" in refused.json()["detail"]
    assert fresh.get("/runs").is_success
    assert [each() for each in browsers] == [False, False, True]


def test_no_former_secret_outlasts_a_shorter_overlap_or_a_revocation(admin, holder, using):
    first = holder("viewer")
    path, clients = f"/tokens/{first.issued.id}", [first]

    def rotate(**given):
        rotated = admin.post(f"{path}/rotate", json=given).raise_for_status().json()
        clients.append(using(rotated["token"]))
        return rotated

    def working():
        return [each.get("/runs").is_success for each in clients]

    assert rotate()["expires_at"] is None
    brief = rotate(expires="1h")
    assert brief["former"]["expires_at"] == brief["expires_at"]
    assert working() == [True] * 3
    assert rotate(overlap="0", expires="never")["expires_at"] is None
    assert working() == [False] * 3 + [True]
    admin.delete(f"/tokens/{rotate()['former']['id']}").raise_for_status()
    assert working() == [False] * 4 + [True]
    rotate()
    admin.delete(path).raise_for_status()
    assert working() == [False] * 6
    assert code(admin.post(f"{path}/rotate")) == (422, "cannot_rotate")
    assert holder("admin", "vision").post(f"/tokens/{admin.issued.id}/rotate").status_code == 404


def test_hosts_keep_their_identity_and_jobs_through_a_rotation(
    lab, admin, holder, using, backend, host, measurement, dense, logins
):
    shared, broker = holder("worker"), backend.get("broker_url")
    moved = ScriptedWorker(shared, broker, host, measurement)
    run, assignment = send(admin, dense), moved.take()
    forgotten = ScriptedWorker(shared, broker, host, measurement)
    rotated = admin.post(f"/tokens/{shared.issued.id}/rotate").json()
    beat = {"progress": {"stage": "x"}}
    assert moved.post(assignment, "heartbeat", beat).status_code == 204
    moved.api = using(rotated["token"])
    expire(lab, rotated["former"]["id"])
    tokens.end_expired(lab)
    assert moved.post(assignment, "heartbeat", beat).status_code == 204
    moved.complete(assignment).raise_for_status()
    assert admin.get(f"/runs/{run['id']}").json()["state"] == "done"

    moved.enrol()
    assert code(shared.post(f"/hosts/{forgotten.id}/heartbeat")) == (401, "token_expired")
    with lab.database.write() as session:
        session.execute(update(HostRow).values(online_until=now(session)))
    tokens.withdraw_stale_logins(lab)
    kept = [each.welcome["queue"] in logins() for each in (moved, forgotten)]
    assert kept == [bool(backend), False]
    forgotten.api = moved.api
    forgotten.enrol()
    assert {each["id"] for each in admin.get("/hosts").json()["hosts"]} == {moved.id, forgotten.id}


def test_the_token_of_the_settings_can_be_rotated_across_restarts(lab, admin):
    tokens.register_worker_token(lab, old := "a" * 32)
    token_id = permissions.identify(lab, old, exposed=True).id
    new = admin.post(f"/tokens/{token_id}/rotate").json()["token"]
    for named in (old, new):
        tokens.register_worker_token(lab, named)
        assert {permissions.identify(lab, each, exposed=True).id for each in (old, new)} == {
            token_id
        }


def test_tokens_from_before_they_could_expire_go_on_working(settings, request):
    with contextlib.closing(database_as_it_is(settings)) as database, database.write() as session:
        migrate.upgrade_to(session.connection(), "0006")
        (old,) = (each for each in rows.reflect(session, ["tokens"]) if each.name == "tokens")
        fixed = {"project_id": 1, "name": "", "role": "admin", "advances": True}
        fixed |= {"from_settings": False, "created_at": now(session)}
        for name, revoked_at in (("kept", None), ("gone", now(session))):
            row = {"id": name, "digest": permissions.digest(name), "revoked_at": revoked_at}
            session.execute(insert(old).values(fixed | row))
    using = request.getfixturevalue("using")
    assert code(using("gone").get("/runs")) == (401, "token_revoked")
    found = listed(admin := using("kept"), "kept")
    assert (found["expires_at"], found["expired"]) == (None, False)
    assert using(admin.post("/tokens/kept/rotate").json()["token"]).get("/runs").is_success
    assert [each["action"] for each in admin.get("/audit").json()["entries"]] == ["token_rotated"]
