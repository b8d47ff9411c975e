"""Renaming, archiving and removing names, with all that hangs on them."""

from datetime import timedelta

import pytest
from sqlalchemy import func, select, update

from onnxlab.schema.tokens import NewToken
from onnxlab.stats import change_points
from onnxlab_api.access import permissions, tokens
from onnxlab_api.gate import service
from onnxlab_db.database import now
from onnxlab_db.tables import Base, VersionRow
from tests.api.conftest import only_sqlite
from tests.api.gate.test_commit_order import at
from tests.api.gates import outcome
from tests.api.watching import HISTORY, Watched


@pytest.fixture
def net(lab, api, new_worker, monkeypatch):
    monkeypatch.setattr(change_points, "MIN_HISTORY", HISTORY)
    return Watched(lab, api, new_worker())


def rename(api, old, new):
    return api.post(f"/names/{old}/rename", json={"name": new})


def notes(run):
    return {each["code"]: f"{each['message']} {each['hint']}" for each in run["gate"]["notes"]}


def listed(api, **params):
    return [each["name"] for each in api.get("/names", params=params).json()["names"]]


def audited(api):
    entries = api.get("/audit").json()["entries"][::-1]
    return [(e["action"], e["subject"], e["detail"]) for e in entries if "name_" in e["action"]]


def test_all_follows_a_renaming_and_ci_with_the_former_name_is_still_gated(repo, api, page):
    api.put("/names/net/policy", json={"policy": {"threshold_pct": 5}})
    first = repo.check(10)
    api.put("/names/net/pin", json={}).raise_for_status()
    api.put("/names/net/watch", json={"every": "6h"}).raise_for_status()
    repo.accept(repo.pull(11)).raise_for_status()
    repo.check(20)
    queued, series = repo.submit(10), api.get("/names/net/series").json()["series"]

    info = rename(api, "net", "Vision/Net").json()
    assert (info["name"], info["former_names"]) == ("vision/net", ["net"])
    assert info["policy"] == {"threshold_pct": 5}
    assert len(info["acceptances"]) == 1
    assert {info["baselines"][0][key]["run"] for key in ("baseline", "pinned")} == {first["id"]}
    assert rename(api, "net", "vision/net").json() == info, "the request may be repeated"
    assert listed(api) == ["vision/net"]
    assert [each["name"] for each in api.get("/watches").json()["schedules"]] == ["vision/net"]
    assert api.get("/names/vision~net/series").json()["series"] == [
        each | {"name": "vision/net"} for each in series
    ]
    (alert,) = repo.alerts()
    assert (alert["name"], alert["title"]) == ("vision/net", "vision/net is slower on main")
    metrics = page("/metrics").text
    assert ('name="vision/net"' in metrics, 'name="net"' in metrics) == (True, False)

    assert (repo.finish(queued)["name"], repo.alerts()[0]["state"]) == ("vision/net", "resolved")
    late = repo.pull(30, number=8, name="net")
    assert (late["name"], outcome(late)[0]) == ("vision/net", "fail")
    assert "net was renamed to vision/net" in notes(late)["name_renamed"]
    assert api.get("/runs", params={"model": "net"}).json()["runs"][0]["name"] == "vision/net"
    assert audited(api) == [("name_renamed", "vision/net", "From net")]


@only_sqlite
def test_a_suite_that_lists_a_former_name_shows_on_its_commit_under_the_new_one(repo, api):
    repo.check(model := repo.model(10), **at(0))
    rename(api, "net", "new")
    body = {"models": [{"name": "net", "model": model}], "branch": "main"} | at(1)
    assert api.post("/suites", json=body).json()["models"][0]["unchanged"]
    found = api.get("/commits/c1").json()
    assert ([each["name"] for each in found["without_check"]], found["unchecked"]) == (["new"], [])


def test_a_former_name_can_be_taken_back_given_to_another_or_forgotten(repo, api):
    ours, theirs = repo.check(10, name="a"), repo.check(10, name="b")
    rename(api, "a", "c")
    assert rename(api, "c", "a").json()["former_names"] == ["c"]
    rename(api, "a", "old-a")
    rename(api, "b", "a")
    assert (repo.baseline("a"), repo.baseline("c")) == (theirs["id"], ours["id"])
    assert api.delete("/names/c?confirm=c").json()["former_name_of"] == "old-a"
    assert (api.get("/names/c").status_code, repo.baseline("old-a")) == (404, ours["id"])


@pytest.mark.parametrize("landed", [False, True])
def test_a_new_name_with_a_baselines_bytes_is_told_a_command_that_works(repo, api, page, landed):
    api.put("/names/net/policy", json={"policy": {"threshold_pct": 5}})
    repo.check(12)
    old = repo.check(model := repo.model(10))
    new = (repo.check if landed else repo.pull)(model, name="vision/net")
    assert "`onnxlab names rename net vision/net`" in notes(new)["same_bytes_as_baseline"]
    queued = repo.submit(20, name="vision/net")

    info = rename(api, "net", "vision/net").raise_for_status().json()
    assert (listed(api), info["policy"]) == (["vision/net"], {"threshold_pct": 5})
    assert [each["baseline"]["run"] for each in info["baselines"]] == [(old, new)[landed]["id"]]
    assert len(api.get("/names/vision~net/versions").json()["versions"]) == 4
    assert outcome(repo.finish(queued)) == ("fail", "slower")
    (series,) = api.get("/names/vision~net/series").json()["series"]
    assert len(api.get(f"/names/vision~net/series/{series['id']}").json()["points"]) == 3 + landed
    assert page("/metrics").text.count('onnxlab_latency_p50_seconds{branch="main"') == 1
    service.queue_rechecks(repo.lab)
    assert api.get("/runs", params={"state": "open"}).json()["runs"] == []


@only_sqlite
def test_a_slowdown_that_came_with_the_new_name_is_found_after_the_joining(repo, api):
    old = repo.check(model := repo.model(10))
    repo.pull(model, name="new")
    repo.check(20, name="new")
    rename(api, "net", "new").raise_for_status()
    service.queue_rechecks(repo.lab)
    (recheck,) = api.get("/runs", params={"state": "open"}).json()["runs"]
    assert outcome(repo.finish(repo.get(recheck))) == ("fail", "slower")
    assert (repo.baseline("new"), len(repo.alerts())) == (old["id"], 1)


@only_sqlite
def test_the_names_of_two_models_are_not_joined(repo, api):
    repo.check(model := repo.model(10))
    repo.check(10, name="other")
    repo.check(model, name="twin")
    repo.check(model)
    repo.pull(model, name="strict")
    for name, threshold in (("net", 5), ("strict", 1)):
        api.put(f"/names/{name}/policy", json={"policy": {"threshold_pct": threshold}})
    for name, why in {"other": "bytes", "twin": "side by side", "strict": "policy"}.items():
        refused = rename(api, "net", name)
        assert (refused.status_code, why in refused.json()["detail"]) == (409, True)
    assert listed(api) == ["net", "other", "strict", "twin"]


@only_sqlite
def test_another_project_learns_nothing_from_the_same_bytes(repo, holder, dense, new_worker):
    def check(client, name):
        form = {"name": name, "branch": "main", "commit": "abcdef12"}
        run = client.post("/checks", data=form, files={"model": dense.read_bytes()}).json()
        repo.behaviours[run["model"]["id"]], repo.api = repo.behaviours[like], client
        return repo.finish(run)

    like, ours, theirs = repo.model(10), holder("admin"), holder("admin", "vision")
    repo.worker.api = holder("worker")
    repo.worker.id = repo.worker.enrolment["host_id"] = "f" * 32
    repo.worker.enrol()
    check(ours, "secret")
    assert "secret" not in str(check(theirs, "net"))
    assert "secret" not in theirs.get("/commits/abcdef12").text
    assert "secret" in notes(check(ours, "copy"))["same_bytes_as_baseline"]
    rename(ours, "secret", "hidden")
    assert theirs.get("/names/secret").status_code == 404


def test_an_archived_name_is_hidden_and_quiet_until_it_is_restored(net, lab, api, page, table):
    net.check(10)
    net.check(20)
    api.put("/names/net/watch", json={"every": "6h"})
    (watching,) = net.elapse(hours=1)

    assert api.put("/names/net/archive").json()["archived_at"]
    assert net.get(watching)["state"] == "cancelled"
    assert (listed(api), listed(api, archived=True)) == ([], ["net"])
    assert api.get("/watches").json()["schedules"] == api.get("/alerts").json()["alerts"] == []
    assert table("/", "map") == []
    metrics = page("/metrics").text
    assert 'name="net"' not in metrics
    assert 'onnxlab_alerts{project="default",state="open"} 0.0' in metrics
    with lab.database.write() as session:
        session.execute(update(VersionRow).values(recheck_due_at=now(session) - timedelta(days=1)))
    service.queue_rechecks(lab)
    assert net.elapse(days=1) == []
    with lab.database.write() as session:
        session.execute(update(VersionRow).values(recheck_due_at=None))
    assert api.post("/names/net/watch/runs").json()["code"] == "name_archived"
    worse = net.check(40)
    assert (outcome(worse)[0], "name_archived" in notes(worse)) == ("fail", True)
    assert len(api.get("/alerts", params={"name": "net"}).json()["alerts"]) == 1

    assert api.delete("/names/net/archive").json()["archived_at"] is None
    assert (listed(api), len(table("/", "map"))) == (["net"], 1)
    assert [each["state"] for each in api.get("/alerts").json()["alerts"]] == ["open"]
    assert [each["kind"] for each in net.elapse(minutes=1)] == ["watch"]
    assert [each[0] for each in audited(api)] == ["name_archived", "name_restored"]


def test_removing_a_name_takes_all_of_it_and_nothing_else(net, lab, api, page):
    def rows():
        with lab.database.read() as session:
            return {
                name: session.scalar(select(func.count()).select_from(table))
                for name, table in Base.metadata.tables.items()
            }

    api.post("/channels", json={"name": "hook", "url": str(api.base_url)}).raise_for_status()
    net.check(1, name="other")
    before = rows()
    net.settled()
    net.upgrade("2.0", 1.5)
    net.watch(4)
    net.accept(net.pull(2)).raise_for_status()
    failed = net.check(5)
    api.put("/names/net/watch", json={"every": "6h"})
    rename(api, "net", "a/b")
    running = net.submit(1, name="a/b")
    assignment = net.worker.claim(running["jobs"][0]["id"]).json()
    waiting, full = net.submit(1, name="a/b"), rows()

    for query in ("", "?confirm=net"):
        assert api.delete(f"/names/a~b{query}").json()["code"] == "not_confirmed"
    assert rows() == full
    assert api.delete("/names/a~b?confirm=a/b").json()["versions"] == 5
    own = ["names", "former_names", "versions", "acceptances", "series", "points", "alerts"]
    own += ["change_points", "runtime_changes", "schedules", "watch_runs", "deliveries"]
    for table in (*own, "latest_latencies"):
        assert rows()[table] == before[table] < full[table], table
    assert rows()["results"] == full["results"]
    assert [net.get(run)["state"] for run in (running, waiting)] == ["cancelled"] * 2
    assert net.worker.complete(assignment).status_code == 409
    for run in api.get("/runs").json()["runs"]:
        assert page(f"/runs/{run['id']}").status_code == 200
    for form in ("text", "markdown", "junit"):
        assert api.get(f"/runs/{failed['id']}/report", params={"format": form}).is_success
    assert net.accept(failed).json()["code"] == "nothing_to_accept"
    assert audited(api)[-1] == ("name_removed", "a/b", "With 5 versions")
    assert outcome(net.check(9, name="a/b")) == ("undecided", "no_baseline")


@only_sqlite
def test_a_token_that_moves_no_baseline_changes_no_name(lab, repo, api):
    repo.check(10)
    issued = tokens.create(
        lab, permissions.operator(lab), NewToken(role="submitter", advances=False)
    )
    api.headers["Authorization"] = f"Bearer {issued.token}"
    for reply in (
        rename(api, "net", "b"),
        *(f("/names/net/archive") for f in (api.put, api.delete)),
    ):
        assert reply.json()["code"] == "may_not_advance"
