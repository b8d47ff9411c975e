import contextlib

from onnxlab.schema.audit import AuditQuery
from onnxlab_api.access import audit, permissions
from onnxlab_cli.server.lab_parts import attach_lab, database_as_it_is, open_store
from onnxlab_cli.settings import Settings
from onnxlab_db.backup import back_up, restore
from tests.api.alerting import raise_alert
from tests.api.conftest import only_sqlite


def entries(client, **query):
    return client.get("/audit", params=query).raise_for_status().json()["entries"][::-1]


def told(client, **query):
    return [(each["action"], each["detail"]) for each in entries(client, **query)]


def test_it_says_who_changed_a_name_and_leaves_out_what_changed_nothing(api, repo):
    first = repo.check(repo.model(10))["id"]
    pull = repo.pull(repo.model(20))
    slow = repo.check(repo.model(30))
    admin = api.post("/tokens", json={"role": "admin", "name": "Release desk"}).json()
    api.headers["Authorization"] = f"Bearer {admin['token']}"
    for method, path, body in (
        ("PUT", "/names/net/policy", {"policy": {"threshold_pct": 5}}),
        ("PUT", "/names/net/policy", {"policy": {"threshold_pct": 7}}),
        ("PUT", "/names/net/watch", {"every": "6h"}),
        ("DELETE", "/names/net/watch", None),
        ("PUT", "/names/net/pin", {}),
        ("POST", f"/runs/{pull['id']}/accept", {"reason": "Wider.\nOn purpose."}),
        ("DELETE", f"/runs/{pull['id']}/accept", None),
        ("POST", f"/runs/{slow['id']}/accept", {"reason": "Deeper."}),
        ("DELETE", "/names/net/pin", None),
    ):
        for _ in range(2):
            api.request(method, path, json=body).raise_for_status()
    stale = {"policy": {"threshold_pct": 9}, "revision": "old"}
    assert api.put("/names/net/policy", json=stale).status_code == 409
    assert told(api, subject="net") == [
        ("policy_changed", "threshold_pct: unset → 5.0"),
        ("policy_changed", "threshold_pct: 5.0 → 7.0"),
        ("schedule_set", "Every 6h"),
        ("schedule_removed", ""),
        ("pinned", f"Run {first} on main"),
        ("accepted", f"Run {pull['id']}: Wider.\\nOn purpose."),
        ("acceptance_withdrawn", f"Run {pull['id']}"),
        ("accepted", f"Run {slow['id']}: Deeper."),
        ("pinned", f"Run {slow['id']} on main, since it was accepted"),
        ("unpinned", f"Run {slow['id']} on main"),
    ]
    callers = [(each["caller_id"], each["caller_name"]) for each in entries(api, subject="net")]
    person = (admin["id"], "Release desk")
    assert callers == [person] * 8 + [("lab", ""), person]


def test_it_follows_tokens_and_projects_by_project_and_without_secrets(holder):
    chief, admin = holder("admin"), holder("admin", "vision")
    issued = admin.post("/tokens", json={"role": "viewer", "name": "ci"}).json()
    rotated = admin.post(f"/tokens/{issued['id']}/rotate").json()
    for _ in range(2):
        chief.delete(f"/tokens/{issued['id']}")
        chief.put("/open-reading", json={"project": "vision"})
    chief.put("/open-reading", json={"project": "default"})
    assert [(each["action"], each["caller_id"]) for each in entries(admin)] == [
        *(("project_made", "own"), ("token_made", "own")),
        *(("token_made", admin.issued.id), ("token_rotated", admin.issued.id)),
        *(
            (each, chief.issued.id)
            for each in ("token_revoked", "reading_opened", "reading_closed")
        ),
    ]
    assert entries(admin, project="default") == []
    assert entries(chief, project="vision") == entries(admin)
    whole = chief.get("/audit").text
    for secret in (issued["token"], rotated["token"], chief.issued.token):
        assert secret not in whole
        assert permissions.digest(secret) not in whole

    pages = [chief.get("/audit", params={"limit": 4}).json()]
    while before := pages[-1]["next"]:
        pages.append(chief.get("/audit", params={"limit": 4, "before": before}).json())
    assert [len(each["entries"]) for each in pages] == [4, 4, 1]
    assert [each for page in pages for each in page["entries"]] == entries(chief)[::-1]


def test_it_has_accepted_alerts_and_channels_without_their_secrets(lab, api):
    new = {"name": "chat", "url": "https://hooks.invalid/private-path"}
    issued = api.post("/channels", json=new).raise_for_status().json()
    api.delete("/channels/chat").raise_for_status()
    alert = raise_alert(lab)
    for _ in range(2):
        api.post(f"/alerts/{alert}/accept", json={"reason": "Safer."}).raise_for_status()
    assert told(api) == [
        *((f"channel_{each}", issued["service"]) for each in ("added", "removed")),
        ("accepted", f"Alert {alert}: Safer."),
    ]
    assert {each["caller_id"] for each in entries(api)} == {"anyone"}
    assert "private-path" not in api.get("/audit").text


def test_a_change_whose_entry_cannot_be_written_is_not_made(holder, monkeypatch):
    admin = holder("admin")
    monkeypatch.setattr(audit, "printable", lambda _: 1 / 0)
    last = {"Connection": "close"}  # The server closes it anyway after such an error.
    assert admin.post("/tokens", json={"role": "viewer"}, headers=last).status_code == 500
    assert len(admin.get("/tokens").json()["tokens"]) == 1


def test_it_is_in_a_backup(lab, holder, tmp_path):
    admin = holder("admin")
    admin.post("/projects", json={"name": "slip"})
    admin.delete("/projects/slip")
    back_up(lab.database, lab.store, tmp_path / "lab.tar")
    (settings := Settings(home=tmp_path / "copy")).home.mkdir()
    with contextlib.closing(database_as_it_is(settings)) as database:
        restore(database, open_store(settings), tmp_path / "lab.tar")
    with contextlib.closing(attach_lab(settings)) as copy:
        found = audit.list_entries(copy, permissions.operator(copy), AuditQuery())
    assert found.model_dump(mode="json") == admin.get("/audit").json()
    assert len(found.entries) == 3


@only_sqlite
def test_its_page_filters_pages_and_exports_all_of_it_as_text(api, page, table):
    for number in range(60):
        api.post("/projects", json={"name": f"p{number}"})
    token = api.post("/tokens", json={"role": "admin", "name": "<b>x</b>"}).json()["token"]
    api.headers["Authorization"] = f"Bearer {token}"
    shown = page("/settings/audit").text
    assert (shown.count("<tr>"), "Older</a>" in shown, "<b>x" in shown) == (51, True, False)
    assert len(table("/settings/audit", "audit")) == 61
    (row,) = table("/settings/audit", "audit", action="token_made")
    assert (row["who"], row["detail"]) == ("anyone on the machine", "<b>x</b>, admin")
