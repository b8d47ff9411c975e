from datetime import timedelta

from sqlalchemy import update

from onnxlab.schema.tokens import NewToken
from onnxlab_api.access import permissions, tokens
from onnxlab_api.models import retention
from onnxlab_db.tables import AcceptanceRow, FileRow
from tests.api.conftest import ScriptedWorker, only_sqlite
from tests.api.gates import Repository, outcome

PASS, SLOWER = ("pass",), ("fail", "slower")


def excuses(run):
    return {each["excuse"] for each in run["gate"]["excused"]}


def test_only_the_target_branch_advances_and_a_slow_pull_request_fails_twice(repo):
    early = repo.pull(10)
    assert (outcome(early), repo.baseline()) == (("undecided", "no_baseline"), None)
    first = repo.check(10, branch="refs/heads/main", pull_request="")
    assert outcome(first) == ("undecided", "no_baseline")
    assert (first["gate"]["exit_status"], repo.baseline()) == (0, first["id"])

    once, again = repo.pull(12), repo.pull(12)
    assert outcome(once) == outcome(again) == SLOWER
    assert again["gate"]["exit_status"] == 1
    change = "+20.0% (from 10.0 to 12.0 ms, 99% interval +19.4 to +20.6)"
    assert change in again["gate"]["reasons"][0]["message"]
    assert [each["version"]["run"] for each in again["rivals"]] == [first["id"]]
    for origin in ({"pull_request": 8}, {"branch": "topic"}, {"branch": None}):
        assert outcome(repo.check(5, **origin)) == PASS
    assert repo.baseline() == first["id"]

    faster = repo.check(5)
    assert (outcome(faster), repo.baseline()) == (PASS, faster["id"])
    assert outcome(repo.pull(10, 9)) == SLOWER
    release = repo.check(30, branch="release", target_branch="release")
    assert release["gate"]["became_baseline"]
    assert len(repo.api.get("/names/NET").json()["baselines"]) == 2
    page = repo.api.get("/names/net/versions", params={"limit": 2}).json()
    older = repo.api.get("/names/net/versions", params={"before": page["next"]}).json()
    assert [each["run"] for each in older["versions"]][::7] == [faster["id"], early["id"]]


@only_sqlite
def test_a_new_push_cancels_only_its_own_pull_requests_older_run(repo):
    old, matrix = (repo.submit(10, pull_request=7, commit="a") for _ in range(2))
    others = [repo.submit(10, pull_request=8), repo.submit(10), repo.submit(10)]
    assert repo.get(old)["state"] == "queued"
    new = repo.submit(10, pull_request="#7", commit="b")
    assert [repo.get(run)["state"] for run in (matrix, *others)] == ["cancelled"] + ["queued"] * 3
    gate = repo.get(old)["gate"]
    assert (gate["outcome"], gate["exit_status"]) == ("error", 3)
    assert new["id"] in gate["reasons"][0]["message"]


def test_a_regression_that_landed_fails_its_branch_and_not_those_that_inherit_it(repo):
    first = repo.check(10)
    landed = repo.submit(slow := repo.model(12))
    unrelated = repo.submit(12, pull_request=7)  # The regression's own check is still queued.
    assert outcome(repo.finish(landed)) == SLOWER
    unrelated = repo.finish(unrelated)
    assert (outcome(unrelated), excuses(unrelated)) == (PASS, {"inherited"})
    assert outcome(repo.pull(slow, spread=0.2)) == PASS
    assert outcome(repo.pull(13)) == SLOWER
    assert outcome(repo.pull(12.1, spread=0.05)) == ("undecided", "inconclusive")
    later = repo.check(12)
    assert (outcome(later), later["gate"]["reasons"][0]["inherited"]) == (SLOWER, True)
    assert repo.baseline() == first["id"]

    assert repo.accept(later).json()["gate"]["became_baseline"]
    assert repo.baseline() == later["id"]
    assert [each["side"] for each in repo.pull(12)["rivals"]] == ["base"]


def test_an_acceptance_covers_its_pull_request_and_one_landing_up_to_its_size(repo):
    repo.check(10)
    accepted = repo.accept(slow := repo.pull(12)).json()["gate"]
    assert round(accepted["acceptance"]["allowances"][0]["up_to_pct"], 1) == 20.6
    assert repo.accept(slow, "again").json()["gate"] == accepted
    pushed = repo.pull(12.05)
    assert (outcome(pushed), pushed["gate"]["passed_under"]["run"]) == (PASS, slow["id"])
    assert [*map(round, repo.order["contest"]["allowed_pct"].values())] == [21]
    assert outcome(repo.pull(13)) == outcome(repo.pull(12, number=8)) == SLOWER

    assert outcome(repo.check(10)) == PASS  # An unrelated commit leaves the acceptance alone.
    merged = repo.check(12)
    assert (outcome(merged), repo.baseline()) == (PASS, merged["id"])
    assert outcome(repo.check(14)) == SLOWER


@only_sqlite
def test_an_acceptance_lapses_and_never_covers_what_was_inherited(repo, lab):
    first = repo.check(10)
    repo.check(12)
    repo.accept(repo.pull(13.2)).raise_for_status()
    assert outcome(repo.pull(13.2)) == PASS
    merged = repo.check(13.2)
    assert (outcome(merged), merged["gate"]["reasons"][0]["inherited"]) == (SLOWER, True)
    assert repo.baseline() == first["id"]

    repo.check(10)
    repo.accept(repo.pull(11, 9)).raise_for_status()
    with lab.database.write() as session:
        for row in session.query(AcceptanceRow):
            row.created_at -= timedelta(days=31)
    assert outcome(repo.pull(11, 9)) == SLOWER


def test_an_acceptance_is_listed_and_can_be_withdrawn_until_it_lands(repo):
    def waiting():
        return [each["run"] for each in repo.api.get("/names/net").json()["acceptances"]]

    repo.check(10)
    early, late = repo.pull(12), repo.pull(12)
    repo.accept(late)
    assert waiting() == [late["id"]]
    assert repo.api.delete(f"/runs/{late['id']}/accept").json()["gate"]["acceptance"] is None
    assert (waiting(), outcome(repo.pull(12))) == ([], SLOWER)

    repo.accept(late)
    assert repo.check(12)["gate"]["notes"][0]["code"] == "other_bytes_accepted"
    assert waiting() == []
    assert repo.api.delete(f"/runs/{late['id']}/accept").json()["code"] == "already_landed"
    assert "merged since" in repo.accept(early).json()["detail"]


@only_sqlite
def test_slips_and_other_systems_spellings_do_not_leave_the_gate_idle(repo):
    first = repo.check(10, branch="origin/main", pull_request="null")
    assert repo.baseline() == first["id"]
    assert repo.pull(10, name="nett")["gate"]["notes"][-1]["hint"] == "Did you mean net?"
    assert repo.pull(10, name="nettt")["gate"]["notes"][-1]["code"] == "not_landed"  # Not nett.
    emptied = repo.api.put("/names/net/policy", files={"policy": ("policy.toml", b"\n")})
    assert emptied.json()["detail"] == "The policy is empty."
    loose = repo.api.put("/names/net/policy", json={"policy": {"max_drift": 5}})
    assert "500%" in loose.json()["detail"]


@only_sqlite
def test_what_cannot_be_accepted_says_why(repo, submit):
    first = repo.check(10)
    refused = {
        "baseline already": first,
        "passed": repo.pull(10),
        "wrong outputs": repo.pull(repo.model(12, wrong=True)),
        "over its budget": repo.pull(12, spec={"budgets": {"p50_ms": 5}}),
        "not measured its model": repo.pull(repo.model(12, fails="load_failed")),
        "is queued": repo.submit(12, pull_request=8),
        "is not a check": submit().json(),
    }
    for words, run in refused.items():
        reply = repo.accept(run)
        assert (reply.status_code, words in reply.json()["detail"]) == (422, True), words
    assert repo.accept(repo.pull(12), " ").status_code == 422


@only_sqlite
def test_a_pin_catches_small_steps_and_moves_only_with_an_acceptance(repo):
    first = repo.check(10)
    assert repo.api.put("/names/net/pin", json={"run": repo.pull(10)["id"]}).status_code == 422
    repo.api.put("/names/net/pin", json={}).raise_for_status()
    repo.api.put("/names/net/policy", json={"policy": {"pinned_threshold_pct": "5%"}})
    steps = [repo.check(10 * 1.013**step, spread=0.001) for step in range(1, 5)]
    assert [*map(outcome, steps)] == [PASS] * 3 + [("fail", "slower_than_pinned")]

    def pinned():
        found = repo.api.get("/names/net").json()["baselines"][0]["pinned"]
        return found and found["run"]

    assert pinned() == first["id"]
    repo.accept(steps[-1]).raise_for_status()
    assert pinned() == steps[-1]["id"]
    repo.api.delete("/names/net/pin").raise_for_status()
    assert pinned() is None


@only_sqlite
def test_a_token_that_may_not_advance_changes_nothing(lab, holder, host, measurement):
    repo = Repository(lab, holder("submitter"), None)
    repo.worker = ScriptedWorker(holder("worker"), None, host, measurement)
    first = repo.check(10)
    issued = tokens.create(
        lab, permissions.operator(lab), NewToken(role="submitter", advances=False)
    )
    (fork := holder("viewer")).headers["Authorization"] = f"Bearer {issued.token}"
    passed = repo.check(5, client=fork)
    assert outcome(passed) == PASS
    assert "--no-advance" in passed["gate"]["notes"][0]["message"]
    slow = repo.check(20, client=fork)
    assert outcome(slow) == SLOWER
    assert (repo.baseline(), outcome(repo.pull(20))) == (first["id"], SLOWER)
    replies = [
        fork.post(f"/runs/{slow['id']}/accept", json={"reason": "mine"}),
        fork.put("/names/net/policy", json={"policy": {}}),
        fork.put("/names/net/pin", json={}),
        fork.delete("/names/net/pin"),
    ]
    assert {reply.json()["code"] for reply in replies} == {"may_not_advance"}
    assert holder("submitter", "other").get("/names/net").status_code == 404


def test_retention_spares_what_the_next_check_needs(repo, lab):
    pinned = repo.check(10)
    repo.api.put("/names/net/pin", json={})
    runs = [pinned, repo.check(10), repo.check(10), repo.check(12), repo.check(12), repo.pull(12)]
    with lab.database.write() as session:
        long_ago = session.query(FileRow).first().used_at - timedelta(days=9)
        session.execute(update(FileRow).values(used_at=long_ago))
    retention.sweep(type(lab)(**vars(lab) | {"keep_files": timedelta(days=1)}))
    kept = [repo.api.get(f"/models/{run['model']['id']}").json()["has_files"] for run in runs]
    assert kept == [True, False, True, False, True, False]
    assert repo.accept(runs[3]).json()["code"] == "files_removed"
    assert outcome(repo.pull(12)) == PASS
