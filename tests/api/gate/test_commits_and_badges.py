"""How a commit stands across its models, and what a name's badge says."""

from datetime import timedelta
from xml.etree import ElementTree

from sqlalchemy import select

from onnxlab.report.badge import Badge
from onnxlab.stats import change_points
from onnxlab_db.tables import RunRow
from tests.api.conftest import only_sqlite
from tests.api.gate.test_commit_order import at
from tests.api.watching import HISTORY, Watched

COMMIT = "abcdef0123" * 4


def status(api, name="net", **params):
    reply = api.get(f"/names/{name}/badge.svg", params=params).raise_for_status()
    assert reply.headers["Content-Type"] == "image/svg+xml"
    assert "no-cache" in reply.headers["Cache-Control"]
    return ElementTree.fromstring(reply.text)[-1].text


def test_a_commit_lists_the_check_that_counts_for_each_model_the_worst_first(repo, api, page):
    models = {name: repo.model(10) for name in ("a", "b", "c", "d/e", "same", "late", "absent")}
    for name, model in models.items():
        repo.check(model, name=name)
    repo.pull(30, name="a", commit=COMMIT)
    for name, ms in {"a": 9, "b": 12, "c": 15, "d/e": 20, "same": models["same"]}.items():
        run = repo.pull(ms, name=name, commit=COMMIT)
        if name == "c":
            repo.accept(run)
    api.post(f"/runs/{repo.submit(9, name='b', commit=COMMIT, pull_request=7)['id']}/cancel")
    repo.submit(10, name="late", commit=COMMIT, pull_request=7)

    found = api.get(f"/commits/{COMMIT[:7].upper()}").json()
    assert (found["commit"], found["status"], found["unchecked"]) == (COMMIT, "failed", ["absent"])
    assert [
        (
            c["version"]["name"],
            c["status"],
            c["comparison"] and round(c["comparison"]["change_pct"]),
        )
        for c in found["checks"]
    ] == [
        ("d/e", "failed", 100),
        ("b", "failed", 20),
        ("late", "checking", None),
        ("c", "accepted", 50),
        ("same", "passed", None),
        ("a", "passed", -10),
    ]
    assert f'href="/commits/{COMMIT}"' in page(f"/runs/{run['id']}").text
    assert "2 failed, 1 checking, 1 accepted, 2 passed" in page(f"/commits/{COMMIT}").text


@only_sqlite
def test_a_commit_may_be_any_text_but_not_the_start_of_two(repo, api, page):
    for commit in ("abcdef1", "abcdef2", "release/<b>1"):
        repo.check(10, commit=commit)
    assert api.get("/commits/abcdef").json()["code"] == "ambiguous_commit"
    assert api.get("/commits/abc").json()["code"] == "unknown_commit"
    assert "release/&lt;b&gt;1" in page("/commits/release%2F%3Cb%3E1").text


def test_a_badge_follows_the_newest_commit_of_its_branch_and_nothing_else(lab, repo, api):
    repo.pull(10)
    assert status(api) == "not checked"
    repo.check(first := repo.model(10), commit="c0")
    assert status(api) == "first baseline"
    queued = repo.submit(10, commit="c1")
    assert status(api) == "checking"
    repo.finish(queued)
    repo.pull(30)
    assert status(api) == "passed"
    slow = repo.check(20, commit="c2")
    repo.check(first, commit="c0")
    assert (status(api), status(api, target_branch="next")) == ("failed", "not checked")
    repo.accept(slow)
    assert status(api) == "accepted"
    repo.check(model := repo.model(22), commit="c3")
    repo.check(model, commit="c3", spec={"threshold_pct": 50})
    assert status(api) == "failed", "one job of a matrix does not hide another"
    last = repo.check(20, commit="c4")
    assert status(api) == "passed"
    with lab.database.write() as session:
        run = session.scalar(select(RunRow).filter_by(id=last["id"]))
        run.ended_at -= timedelta(days=31)
    assert status(api) == f"passed on {run.ended_at:%Y-%m-%d}"
    api.put("/names/net/archive")
    assert status(api) == "archived"


@only_sqlite
def test_a_badge_is_not_green_while_the_watch_has_an_alert(lab, api, new_worker, monkeypatch):
    monkeypatch.setattr(change_points, "MIN_HISTORY", HISTORY)
    net = Watched(lab, api, new_worker())
    net.settled()
    net.slowdown = {"all": 1.5}
    net.watch(3)
    assert (len(net.alerts()), status(api)) == (1, "alert")


@only_sqlite
def test_a_lab_with_tokens_shows_a_badge_only_at_the_address_that_an_admin_made(
    repo, api, holder, page
):
    url = "/models/" + repo.check(10, name="a/b")["model"]["id"]
    assert "/api/v1/names/a~b/badge.svg)](" in page(url).text
    admin = holder("admin")
    assert api.get("/names/a~b/badge.svg").status_code == 401
    assert "[![" not in page(url, admin).text

    public = admin.put("/names/a~b/badge").json()["public_badge"]
    assert admin.put("/names/a~b/badge").json()["public_badge"] == public
    assert f"[![onnxlab]({api.base_url.join(public)})]" in page(url, admin).text
    admin.post("/names/a~b/rename", json={"name": "c"})
    assert "c: first baseline" in page(public).text
    key = public.removeprefix("/badges/").removesuffix(".svg")
    assert api.get("/names", headers={"Authorization": f"Bearer {key}"}).status_code == 401
    admin.delete("/names/c/badge")
    assert admin.put("/names/c/badge").json()["public_badge"] != public
    assert api.get(api.base_url.join(public)).status_code == 404


def test_a_badge_follows_suites_that_add_no_version(lab, repo, api):
    def suite(number, **model):
        body = {"models": [{"name": "net"} | model], "branch": "main"} | at(number)
        return api.post("/suites", json=body).raise_for_status().json()

    repo.check(10, **at(0))
    run = repo.check(model := repo.model(10), **at(1))
    with lab.database.write() as session:
        session.get(RunRow, run["id"]).ended_at -= timedelta(days=31)
    assert suite(2, model=model)["models"][0]["unchanged"]
    assert status(api) == "passed"
    missing = {"code": "no_file", "message": "There is no such file."}
    suite(0, error=missing)
    assert status(api) == "passed", "an old commit's job ran again"
    suite(3, error=missing)
    assert status(api) == "not measured"


def test_a_badge_holds_any_text_as_text():
    label = '"><script>&'
    assert ElementTree.fromstring(Badge(label, "passed", "best").to_svg())[2].text == label
