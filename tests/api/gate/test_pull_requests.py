"""Pull requests and merge queues whose ancestry is known."""

import pytest

from tests.api.conftest import only_sqlite
from tests.api.gates import outcome

PASS, SLOWER = ("pass",), ("fail", "slower")


def accepted(repo, ms, number):
    run = repo.pull(ms, number, commit=f"p{number}", parents="c0")
    repo.accept(run).raise_for_status()
    return run


def entry(repo, ms, number, parent, **fields):
    branch = f"gh-readonly-queue/main/pr-{number}-{parent}"
    return repo.pull(ms, number, branch=branch, commit=f"q{number}", parents=parent, **fields)


@only_sqlite
def test_an_old_branch_is_held_to_the_commit_that_it_left(repo):
    repo.check(10, commit="c0")
    repo.check(20, commit="c1", parents="c0")
    assert outcome(repo.pull(15, ancestors="x c0")) == SLOWER  # The head would hide it.
    assert outcome(repo.pull(20, parents="c1 x")) == PASS
    repo.check(5, commit="c2", parents="c1")
    stale = repo.pull(10, ancestors="x c0")
    assert (outcome(stale), stale["gate"]["notes"][0]["code"]) == (PASS, "earlier_baseline")
    assert outcome(repo.pull(10, ancestors="x c0", merges="c2")) == SLOWER


@only_sqlite
def test_an_unrelated_slowdown_cannot_use_an_approval(repo):
    repo.check(10, commit="c0")
    approval = accepted(repo, 12, 7)
    unrelated = repo.check(12, commit="c1", parents="c0", merges="8")
    assert (outcome(unrelated), len(repo.alerts())) == (SLOWER, 1)
    assert unrelated["gate"]["notes"][0]["code"] == "approval_not_used"
    assert outcome(repo.pull(12, 9, parents="c0", merges="7")) == SLOWER
    repo.check(10, commit="c2", parents="c1")
    merged = repo.check(12, commit="c3", parents="c2 p7")
    assert (outcome(merged), merged["gate"]["passed_under"]["run"]) == (PASS, approval["id"])
    assert outcome(repo.check(14, commit="c4", parents="c3", merges="p7")) == SLOWER


@only_sqlite
@pytest.mark.parametrize("sign", ["number", "later push", "same bytes"])
def test_a_squashed_or_rebased_change_finds_its_approval(repo, sign):
    repo.check(10, commit="c0")
    approval = accepted(repo, 12, 7)
    repo.pull(12, 7, commit="p7b", parents="c0")
    model = approval["model"]["id"] if sign == "same bytes" else 12
    merges = {"number": "#7", "later push": "p7b"}.get(sign)
    assert outcome(repo.check(model, commit="c1", parents="c0", merges=merges)) == PASS
    assert repo.api.get("/names/net").json()["acceptances"] == []


@only_sqlite
def test_an_approval_outlasts_a_landing_whose_check_was_cancelled(repo):
    repo.check(10, commit="c0")
    accepted(repo, 12, 7)
    repo.api.post(f"/runs/{repo.submit(12, commit='c1', parents='c0 p7')['id']}/cancel")
    after = repo.check(12, commit="c2", parents="c1")
    assert (outcome(after), repo.baseline(), repo.alerts()) == (PASS, after["id"], [])


@only_sqlite
def test_a_pull_request_can_be_accepted_until_its_landing_is_decided(repo):
    repo.check(10, commit="c0")
    early, late = (repo.pull(12, n, commit=f"p{n}", parents="c0") for n in (7, 8))
    landing = repo.submit(12, commit="c1", parents="c0 p7")
    repo.accept(early).raise_for_status()
    assert outcome(repo.finish(landing)) == PASS
    failed = repo.check(14.4, commit="c2", parents="c1 p8")
    assert failed["id"] in repo.accept(late).json()["hint"]


@only_sqlite
def test_an_approval_of_drift_covers_no_later_drift(repo):
    def check(weights, **fields):
        return repo.check(repo.model(10, weights=weights), spec={"max_drift": "1%"}, **fields)

    repo.check(10, commit="c0")
    repo.accept(check(0.05, pull_request=7, commit="p7", parents="c0")).raise_for_status()
    landing = repo.submit(repo.model(10, weights=0.05), commit="c1", parents="c0 p7")
    repo.api.post(f"/runs/{landing['id']}/cancel")
    assert outcome(check(0.9, pull_request=8, parents="c1")) == ("fail", "drift")
    assert outcome(check(0.05, commit="c2", parents="c1")) == PASS


@only_sqlite
@pytest.mark.parametrize("known", [{"parents": "p1"}, {"commit_time": 2}])
def test_an_older_push_that_arrives_late_cancels_nothing(repo, known):
    newer = repo.submit(10, pull_request=7, commit="p2", **known)
    repo.submit(10, pull_request=7, commit="p1", commit_time=1)
    assert repo.get(newer)["state"] == "queued"


@only_sqlite
def test_an_approval_that_its_merge_does_not_need_covers_no_other_regression(repo):
    repo.check(10, commit="c0")
    repo.check(slow := repo.model(15), commit="c1", parents="c0")
    accepted(repo, 30, 7)
    for commit, parents in (("c2", "c1 p7"), ("c3", "c2")):
        run = repo.check(slow, commit=commit, parents=parents)
        assert outcome(run) == SLOWER
        assert "An earlier commit brought this" in run["gate"]["reasons"][0]["message"]
    assert [(each["commit"], each["state"]) for each in repo.alerts()] == [("c1", "open")]


@only_sqlite
def test_a_pull_request_is_not_taken_for_merged_by_its_bytes_alone(repo):
    repo.check(10, commit="c0")
    pull = repo.pull(slow := repo.model(12), commit="p7", parents="c0")
    repo.check(slow, commit="c1", parents="c0")
    assert repo.accept(pull).is_success


def test_a_merge_queue_keeps_the_entries_behind_accepted_slowdowns(repo):
    repo.check(10, commit="c0")
    accepted(repo, 12, 1), accepted(repo, 11, 3)
    assert outcome(entry(repo, 12, 1, "c0")) == PASS
    assert outcome(entry(repo, 12, 2, "q1")) == PASS
    assert outcome(entry(repo, 13.2, 3, "q2")) == PASS
    assert outcome(entry(repo, 14, 4, "q3")) == SLOWER
    landed = repo.check(13.2, commit="q3", ancestors="q2 q1 c0", merges="3 2 1")
    assert (outcome(landed), repo.baseline(), repo.alerts()) == (PASS, landed["id"], [])


@only_sqlite
def test_an_entry_that_arrives_before_those_ahead_of_it_is_kept_too(repo):
    repo.check(10, commit="c0")
    accepted(repo, 12, 1)
    assert outcome(entry(repo, 12, 2, "q1", ancestors="q1 c0", merges="2 1")) == PASS
    assert outcome(entry(repo, 12, 3, "q9", ancestors="q9 c0", merges="3 9")) == SLOWER
    shallow = entry(repo, 12, 4, "q1")
    assert (outcome(shallow), shallow["gate"]["notes"][0]["code"]) == (PASS, "other_bytes_accepted")
    assert outcome(entry(repo, 14, 5, "q1")) == SLOWER
