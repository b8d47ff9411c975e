from tests.api.conftest import only_sqlite
from tests.api.gates import outcome


def states(repo):
    return [alert["state"] for alert in repo.alerts()]


def test_a_regression_opens_one_alert_and_each_further_one_another(repo):
    repo.check(10)
    repo.pull(15)
    assert repo.alerts() == []

    slow, origin = repo.model(12), {"commit": "abc", "repository": "https://git.example/a/b.git"}
    run = repo.check(slow, spec={"levels": ["basic", "all"]}, **origin)
    (alert,) = repo.alerts()
    assert (alert["title"], alert["rule"]) == ("net is slower on main", "slower")
    assert (alert["run"], alert["commit"], len(alert["findings"])) == (run["id"], "abc", 2)
    assert alert["change_low_pct"] < 19.9 < alert["change_pct"] < 20.1 < alert["change_high_pct"]
    assert (alert["base_ms"], alert["candidate_ms"]) == (10, 12)
    assert run["jobs"][0]["environment"]["host"]["cpu"] in alert["hardware"]

    assert outcome(repo.check(slow)) == outcome(repo.check(12)) == ("fail", "slower")
    assert states(repo) == ["open"]
    repo.check(15)
    assert states(repo) == ["open", "open"]
    repo.check(12)
    assert states(repo) == ["open", "resolved"]
    repo.check(10, commit="def")
    assert repo.alerts()[0]["closed"]["reason"] == "The check of commit def passed."

    assert outcome(repo.check(12, commit="abc")) == ("fail", "slower")
    assert states(repo) == ["resolved", "resolved"]


@only_sqlite
def test_only_evidence_from_the_same_branch_and_cells_resolves_an_alert(repo):
    repo.check(10)
    slow = repo.model(12)
    repo.check(slow)
    repo.pull(10)
    repo.check(10, branch="release", target_branch="release")
    assert outcome(repo.check(10, spread=0.3)) == ("undecided", "inconclusive")
    repo.api.post(f"/runs/{repo.submit(10)['id']}/cancel").raise_for_status()
    assert outcome(repo.check(slow)) == ("fail", "slower")
    assert states(repo) == ["open"]

    assert outcome(repo.check(repo.model(10, wrong=True))) == ("fail", "wrong_outputs")
    assert [(each["state"], each["rule"]) for each in repo.alerts()] == [
        ("resolved", "slower"),
        ("open", "wrong_outputs"),
    ]


def test_accepting_an_alert_accepts_its_version_and_the_other_way_round(repo):
    def accept(alert):
        return repo.api.post(f"/alerts/{alert['id']}/accept", json={"reason": "Wider."}).json()

    repo.check(10)
    run = repo.check(12)
    assert accept(repo.alerts()[0])["state"] == "accepted"
    assert repo.baseline() == run["id"]
    assert repo.get(run)["gate"]["acceptance"]["reason"] == "Wider."

    repo.check(15)
    repo.accept(repo.check(18), "Deeper.").raise_for_status()
    assert [alert["closed"]["reason"] for alert in repo.alerts()] == [
        "Wider.",
        "Deeper.",
        "Deeper.",
    ]

    repo.check(repo.model(25, wrong=True))
    worst = repo.alerts()[-1]
    assert [finding["rule"] for finding in worst["findings"]] == ["wrong_outputs", "slower"]
    assert accept(worst)["code"] == "nothing_to_accept"
    assert states(repo)[-1] == "open"


@only_sqlite
def test_an_accepted_pull_request_lands_without_an_alert(repo):
    repo.check(10)
    repo.accept(repo.pull(12)).raise_for_status()
    assert outcome(repo.check(12)) == ("pass",)
    assert repo.alerts() == []


@only_sqlite
def test_a_regression_whose_own_check_was_cancelled_is_still_the_one_to_blame(repo):
    repo.check(10)
    repo.api.post(f"/runs/{repo.submit(12, commit='guilty')['id']}/cancel")
    noticed, _ = repo.check(12), repo.check(12)
    (alert,) = repo.alerts()
    assert (alert["run"], alert["commit"], alert["state"]) == (noticed["id"], "guilty", "open")
    repo.api.post(f"/alerts/{alert['id']}/accept", json={"reason": "Wider."}).raise_for_status()
    assert repo.baseline() == noticed["id"]


@only_sqlite
def test_a_commit_right_behind_an_accepted_merge_passes(repo):
    repo.check(10)
    repo.accept(repo.pull(12)).raise_for_status()
    runs = [repo.submit(12), repo.submit(12)]
    assert {repo.finish(run)["gate"]["outcome"] for run in runs} == {"pass"}
    assert (repo.baseline(), repo.alerts()) == (runs[1]["id"], [])


def test_running_an_old_commits_job_again_moves_no_baseline_and_no_alert(repo):
    repo.check(5, commit="first")
    repo.accept(second := repo.check(10, commit="second"))
    repo.check(15, commit="third")
    again = repo.check(5, commit="first")
    assert (outcome(again), again["gate"]["notes"][0]["code"]) == (("pass",), "overtaken")
    assert (repo.baseline(), states(repo)) == (second["id"], ["accepted", "open"])
    assert outcome(repo.pull(15)) == ("pass",)
    assert repo.check(10, commit="third")["gate"]["became_baseline"]


@only_sqlite
def test_a_regression_after_a_new_signature_stays_open_until_it_is_taken_back(repo):
    repo.check(10)
    for ms, expected in ((10, []), (15, ["open"]), (15, ["open"]), (10, ["resolved"])):
        repo.check(repo.model(ms, signature="wider"))
        assert states(repo) == expected
