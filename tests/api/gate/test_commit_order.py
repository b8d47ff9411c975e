"""Landings that overlap, arrive out of order or stay undecided."""

from dataclasses import replace
from datetime import timedelta

import pytest

from onnxlab_api.gate import commits
from onnxlab_api.gate import service as gate_service
from onnxlab_api.models import retention
from onnxlab_db.tables import VersionRow
from tests.api.conftest import only_sqlite
from tests.api.gates import Behaviour, outcome

PASS, SLOWER = ("pass",), ("fail", "slower")


def at(number, clone="whole"):
    """The fields of a commit on a straight branch."""
    earlier = [f"c{each}" for each in reversed(range(number))]
    fields = {"commit": f"c{number}", "parents": earlier[:1], "commit_time": 1000 + number}
    return fields | {"ancestors": earlier, "commit_time": 1} if clone == "whole" else fields


def blamed(repo):
    return [(each["after_commit"], each["commit"], each["state"]) for each in repo.alerts()]


def notes(run):
    return [each["code"] for each in run["gate"]["notes"]]


def rechecks(repo, later=timedelta()):
    """Those that the lab has queued by that time."""
    with repo.lab.database.write() as session:
        for version in session.query(VersionRow).filter(VersionRow.recheck_due_at.is_not(None)):
            version.recheck_due_at -= later
    gate_service.queue_rechecks(repo.lab)
    versions = repo.api.get("/names/net/versions").json()["versions"][::-1]
    return [repo.get({"id": v["run"]}) for v in versions if v["recheck_of"] and not v["outcome"]]


def test_a_landing_is_held_to_the_baseline_that_the_one_before_leaves(repo):
    repo.check(60)
    faster, doubled = repo.submit(30, commit="faster"), repo.submit(60, commit="doubled")
    (job,) = doubled["jobs"]
    assert job["waiting"]["cause"] == "earlier_check"
    assert ("commit faster" in job["waiting"]["message"], bool(job["waiting"]["deadline"])) == (
        1,
        1,
    )
    assert repo.worker.claim(job["id"]).status_code == 409
    assert outcome(repo.finish(faster)) == PASS
    assert job["id"] in repo.worker.offers()
    assert outcome(repo.finish(doubled)) == SLOWER
    assert (repo.baseline(), blamed(repo)) == (faster["id"], [(None, "doubled", "open")])


@only_sqlite
def test_cancelling_a_landing_frees_those_that_wait_for_it(repo):
    first, second = repo.submit(10), repo.submit(20)
    repo.api.post(f"/runs/{first['id']}/cancel").raise_for_status()
    assert outcome(repo.finish(second)) == ("undecided", "no_baseline")
    assert (repo.baseline(), rechecks(repo, timedelta(days=1))) == (second["id"], [])


@only_sqlite
@pytest.mark.parametrize("clone", ["whole", "shallow"])
def test_a_commit_that_arrives_late_is_held_to_its_parent(repo, clone):
    first = repo.check(10, **at(0, clone))
    faster = repo.check(5, **at(3, clone))
    late = repo.check(10, **at(1, clone))
    assert (outcome(late), late["rivals"][0]["version"]["run"]) == (PASS, first["id"])
    assert (repo.baseline(), repo.alerts()) == (faster["id"], [])


def test_a_slowdown_that_a_late_commit_reveals_loses_the_baseline(repo):
    repo.check(10, **at(0))
    hidden = repo.check(10, **at(2))
    late = repo.check(5, **at(1))
    assert (repo.baseline(), notes(late)) == (hidden["id"], ["baseline_kept", "recheck_planned"])
    (again,) = rechecks(repo)
    assert (again["version"]["recheck_of"], again["spec"]["priority"]) == (hidden["id"], "gate")
    assert outcome(repo.finish(again)) == SLOWER
    assert (repo.baseline(), blamed(repo)) == (late["id"], [(None, "c2", "open")])
    assert repo.accept(again).json()["gate"]["became_baseline"]
    assert (repo.baseline(), blamed(repo)[0][2]) == (hidden["id"], "accepted")


@only_sqlite
@pytest.mark.parametrize(
    ("late_ms", "expected"),
    [
        ("same bytes", [(None, "c1", "open")]),
        (20, [("c0", "c2", "resolved"), (None, "c1", "open")]),
        (15, [(None, "c2", "open"), (None, "c1", "open")]),
        (10, [(None, "c2", "open")]),
    ],
)
def test_an_alert_names_a_range_until_the_commits_in_it_arrive(repo, late_ms, expected):
    repo.check(10, **at(0))
    slow = repo.model(20)
    repo.check(slow, **at(2), repository="https://git.example/a/b")
    assert blamed(repo) == [("c0", "c2", "open")]
    page = repo.api.get(repo.api.base_url.join(f"/alerts/{repo.alerts()[0]['id']}")).text
    assert "one of those after c0, up to c2" in page
    assert "https://git.example/a/b/compare/c0...c2" in page
    repo.check(slow if late_ms == "same bytes" else late_ms, **at(1))
    for again in rechecks(repo):
        repo.finish(again)
    assert blamed(repo) == expected


@only_sqlite
def test_a_late_regression_that_is_mended_already_opens_no_alert(repo):
    repo.check(10, **at(0))
    mended = repo.check(10, **at(2))
    assert outcome(repo.check(20, **at(1))) == SLOWER
    assert (repo.baseline(), repo.alerts(), rechecks(repo)) == (mended["id"], [], [])


@only_sqlite
def test_a_rerun_is_held_to_the_baseline_of_its_own_time(repo):
    repo.check(first := repo.model(10), **at(0))
    repo.check(slow := repo.model(20), **at(1))
    newest = repo.check(5, **at(2))
    assert outcome(repo.check(first, **at(0))) == PASS
    assert outcome(again := repo.check(slow, **at(1))) == SLOWER
    assert (repo.baseline(), notes(again)) == (newest["id"], ["overtaken"])


@only_sqlite
def test_a_commit_that_is_very_late_moves_nothing(repo, monkeypatch):
    monkeypatch.setattr(commits, "MAX_LATE_COMMITS", 2)
    runs = [repo.check(10, **at(number)) for number in (0, 2, 3)]
    late = repo.check(5, **at(1))
    assert (late["rivals"][0]["version"]["run"], notes(late)) == (runs[0]["id"], ["overtaken"])
    assert (repo.baseline(), rechecks(repo)) == (runs[-1]["id"], [])


@only_sqlite
def test_a_rewritten_branch_leaves_the_commits_that_it_dropped_behind(repo):
    repo.check(10, **at(0))
    repo.check(5, **at(1))
    rewritten = repo.check(10, commit="other", parents="c0")
    assert (outcome(rewritten), repo.baseline()) == (PASS, rewritten["id"])


@only_sqlite
def test_with_nothing_sent_the_order_is_that_of_arrival_and_a_failure_says_so(repo):
    repo.check(10, commit="c0")
    repo.check(5, commit="c2")
    late = repo.check(10, commit="c1")
    assert (outcome(late), notes(late)[0]) == (SLOWER, "order_assumed")


@only_sqlite
def test_an_undecided_landing_is_blamed_and_not_a_later_one_with_its_bytes(repo):
    repo.check(10, **at(0))
    slow = repo.model(12)
    assert outcome(repo.check(slow, spread=0.5, **at(1))) == ("undecided", "inconclusive")
    assert outcome(repo.check(slow, **at(2))) == SLOWER
    assert blamed(repo) == [(None, "c1", "open")]


@only_sqlite
@pytest.mark.parametrize(("ms", "expected"), [(12, SLOWER), (9, PASS)])
def test_an_undecided_landing_is_measured_again_when_the_host_is_quiet(repo, ms, expected):
    def beat(busy):
        repo.api.post(f"/hosts/{repo.worker.id}/heartbeat?cpus_busy={busy}").raise_for_status()

    first, noisy = repo.check(10), repo.check(ms, spread=0.5, commit="noisy")
    assert (notes(noisy)[-1], rechecks(repo)) == ("recheck_planned", [])
    beat(busy=True)
    assert rechecks(repo, timedelta(hours=1)) == []
    beat(busy=False)
    (again,) = rechecks(repo)
    assert again["spec"]["priority"] == "sweep"
    assert outcome(repo.finish(again)) == expected
    assert repo.baseline() == (noisy if expected == PASS else first)["id"]
    assert blamed(repo) == [(None, "noisy", "open")] * (expected == SLOWER)
    assert rechecks(repo, timedelta(days=1)) == []


@only_sqlite
def test_the_lab_gives_up_on_a_landing_after_three_more_tries(repo):
    repo.check(10)
    repo.check(12, spread=0.5)
    for _ in range(3):
        (again,) = rechecks(repo, timedelta(hours=5))
        repo.finish(again, spread=0.5)
    assert rechecks(repo, timedelta(days=1)) == []


@only_sqlite
def test_accepting_a_regression_decides_again_only_the_commits_that_changed_the_model(repo):
    repo.check(10)
    guilty = repo.check(slow := repo.model(12))
    repo.check(slow)
    retrained = repo.check(12)
    repo.accept(guilty).raise_for_status()
    (again,) = rechecks(repo)
    assert (outcome(repo.finish(again)), repo.baseline()) == (PASS, retrained["id"])


@only_sqlite
def test_accepting_a_commit_that_was_taken_back_disturbs_nothing(repo):
    strict = {"spec": {"max_drift": "1%"}}
    pinned = repo.check(10)
    repo.api.put("/names/net/pin", json={}).raise_for_status()
    drifted = repo.check(repo.model(5, weights=0.5), **strict)
    reverted = repo.check(10, **strict)
    repo.accept(drifted).raise_for_status()
    assert (repo.baseline(), rechecks(repo)) == (reverted["id"], [])
    assert repo.api.get("/names/net").json()["baselines"][0]["pinned"]["run"] == pinned["id"]


@only_sqlite
@pytest.mark.parametrize("slow_first", [False, True])
def test_the_jobs_of_a_matrix_are_each_held_to_the_commit_before(repo, slow_first):
    repo.check(10, commit="c0")
    model = repo.model(10)
    for threads, ms in [(1, 10), (2, 30)][:: -1 if slow_first else 1]:
        repo.behaviours[model] = Behaviour(ms)
        run = repo.check(model, commit="c1", spec={"threads": threads})
        assert outcome(run) == (SLOWER if ms == 30 else PASS)
    assert blamed(repo) == [(None, "c1", "open")]


@only_sqlite
def test_a_landing_that_names_no_commit_is_not_taken_for_dropped(repo):
    repo.check(10, **at(0))
    repo.check(5, commit=None)
    assert outcome(repo.check(10, **at(1))) == SLOWER


@only_sqlite
def test_a_dropped_commit_takes_its_pin_and_its_approval_along(repo):
    repo.check(10, **at(0))
    repo.accept(repo.pull(20, commit="p7", parents="c0")).raise_for_status()
    repo.check(20, commit="c1", parents="c0 p7", commit_time=50)
    repo.check(5, commit="c2", parents="c1", commit_time=60)
    repo.api.put("/names/net/pin", json={}).raise_for_status()
    slow = repo.model(15)
    assert outcome(repo.check(slow, commit="x1", parents="c0", commit_time=70)) == SLOWER
    assert outcome(repo.check(slow, commit="x2", parents="x1", commit_time=80)) == SLOWER
    assert outcome(repo.check(10, commit="x3", parents="x2", commit_time=90)) == PASS
    assert outcome(repo.check(15, commit="y", parents="c0", commit_time=10)) == SLOWER
    assert blamed(repo) == [(None, "x1", "resolved"), (None, "y", "open")]


@only_sqlite
def test_a_force_push_onto_a_commit_whose_files_are_gone_is_held_to_the_baseline(repo, lab):
    repo.check(10, **at(0))
    dropped = repo.check(10, **at(1))
    retention.sweep(replace(lab, keep_files=timedelta()))
    amended = repo.check(20, commit="amended", parents="c0")
    assert (outcome(amended), repo.baseline()) == (SLOWER, dropped["id"])


@only_sqlite
def test_what_a_recheck_finds_wrong_cannot_be_accepted_through_the_first_run(repo):
    repo.check(10)
    first = repo.check(model := repo.model(12), spread=0.5)
    repo.behaviours[model] = Behaviour(12, wrong=True)
    repo.finish(*rechecks(repo, timedelta(hours=1)))
    assert "wrong outputs" in repo.accept(first).json()["detail"]


@only_sqlite
def test_a_recheck_follows_the_policy_and_yields_to_an_acceptance(repo):
    repo.check(10)
    first = repo.check(12, spread=0.5)
    repo.api.put("/names/net/policy", json={"policy": {"threshold_pct": 10}})
    (again,) = rechecks(repo, timedelta(hours=1))
    repo.accept(first).raise_for_status()
    assert (again["spec"]["threshold_pct"], outcome(repo.finish(again))) == (10, SLOWER)
    assert (repo.baseline(), repo.alerts()) == (first["id"], [])


@only_sqlite
def test_an_undecided_copy_of_a_cancelled_commit_is_measured_again(repo):
    repo.check(10)
    slow = repo.model(12)
    repo.api.post(f"/runs/{repo.submit(slow, commit='guilty')['id']}/cancel")
    repo.check(slow, spread=0.5)
    repo.finish(*rechecks(repo, timedelta(hours=1)))
    assert blamed(repo) == [(None, "guilty", "open")]


@only_sqlite
def test_curl_sends_ancestry_as_git_prints_it(repo, dense):
    def post(**fields):
        files, data = {"model": dense.read_bytes()}, {"name": "net", "branch": "main"} | fields
        return repo.api.post("/checks", files=files, data=data)

    first = repo.check(10, commit="a0")
    repo.check(5, commit="a2", parents="a1")
    empty = dict.fromkeys(["merges", "built_commit", "merge_queue"], "")
    for time in ("1700000000\n", "2023-11-14T23:13:20+01:00", ""):
        fields = {"parents": "a0 b7\n", "ancestors": "a0\r\nzz\n", "commit_time": time}
        run = post(commit="a1", **fields, **empty).json()
        assert first["model"]["id"] == run["rivals"][0]["model"]["id"]
    assert "commit_time" in post(commit_time="2023-11-14 23:13").json()["detail"]
    assert "at most 1000" in post(ancestors="a " * 1001).json()["detail"]
