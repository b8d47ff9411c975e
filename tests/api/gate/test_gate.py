import io

import numpy as np
import pytest
from sqlalchemy import update

from onnxlab_api.runs.reaper import reap
from onnxlab_db.database import now
from onnxlab_db.tables import HostRow
from tests.api.conftest import only_sqlite
from tests.api.gates import Behaviour, outcome

pytestmark = only_sqlite
PASS, UNMEASURED = ("pass",), ("error", "not_measured")


def set_policy(repo, **policy):
    return repo.api.put("/names/net/policy", json={"policy": policy}).raise_for_status().json()


def put_to_sleep(lab, worker):
    with lab.database.write() as session:
        session.execute(update(HostRow).filter_by(id=worker.id).values(online_until=now(session)))


def test_what_fails_a_gate_and_what_leaves_it_undecided(repo):
    repo.check(base := repo.model(10))
    retrained = repo.model(10, weights=0.3)
    assert outcome(repo.pull(retrained)) == PASS
    assert outcome(repo.pull(retrained, spec={"max_drift": "40%"})) == PASS
    assert outcome(repo.pull(retrained, spec={"max_drift": 0})) == ("fail", "drift")
    assert outcome(repo.pull(repo.model(5, wrong=True))) == ("fail", "wrong_outputs")
    assert outcome(repo.pull(repo.model(5, fails="load_failed"))) == ("fail", "cell_lost")
    assert outcome(repo.pull(repo.model(5, fails="runtime_changed"))) == UNMEASURED
    other = repo.model(5, signature="second", fails="run_failed")
    assert outcome(repo.pull(other)) == ("fail", "cell_lost")
    assert outcome(repo.pull(9.8, spread=0.03)) == PASS  # Inconclusive, but surely not slower.
    assert outcome(repo.pull(base, spread=0.3)) == PASS
    assert not repo.order["contest"]["rivals"]["base"]["decides"]

    for strict, status in ((False, 0), (True, 1)):
        gate = repo.pull(10, spread=0.05, spec={"strict": strict})["gate"]
        assert (gate["outcome"], gate["exit_status"]) == ("undecided", status)
    assert "A slowdown of 6.6% would have been seen" in gate["reasons"][0]["message"]
    repo.behaviours[base] = Behaviour(10, fails="crashed")
    assert outcome(repo.pull(10)) == UNMEASURED


def test_other_inputs_are_gated_on_the_time_of_a_call(repo):
    first = repo.check(10)
    larger = repo.model(40, signature="larger")
    for run in (repo.pull(larger), landed := repo.check(larger)):
        assert (outcome(run), run["gate"]["exit_status"]) == (("fail", "slower"), 1)
        assert (
            "own inputs, which differ: x: first -> larger" in run["gate"]["reasons"][0]["message"]
        )
    assert (repo.baseline(), len(repo.alerts())) == (first["id"], 1)
    assert outcome(repo.pull(repo.model(40, signature="larger"))) == PASS
    smaller = repo.check(repo.model(5, signature="smaller"))
    assert (outcome(smaller), repo.baseline()) == (PASS, smaller["id"])
    assert [(each["run"], each["state"]) for each in repo.alerts()] == [(landed["id"], "resolved")]


def test_an_inconclusive_check_tries_one_other_host(repo, new_worker):
    base = repo.model(10)
    repo.check(base)
    second, _ = new_worker(), new_worker()
    run = repo.finish(repo.submit(12, pull_request=7), spread=0.5)
    assert (run["state"], run["results"]) == ("queued", [])
    assert repo.worker.claim(run["jobs"][0]["id"]).status_code == 409
    assert outcome(repo.finish(run, worker=second)) == ("fail", "slower")

    run = repo.finish(repo.submit(12, pull_request=8), spread=0.5)
    assert outcome(repo.finish(run, spread=0.5, worker=second)) == ("undecided", "inconclusive")
    assert outcome(repo.pull(base, 9, spread=0.5)) == PASS  # Noise that decides nothing.
    assert outcome(repo.pull(12, 10, spread=0.5, spec={"effort": "quick"}))[0] == "undecided"


@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        ({"p50_ms": 10.6, "p99_ms": 26, "memory_mb": 1e5, "load_ms": 1e5}, PASS),
        ({"p50_ms": 9.4}, ("fail", "over_budget")),
        ({"p50_ms": 9.6}, ("undecided", "budget_undecided")),
        ({"p99_ms": 17}, ("fail", "over_budget")),
        ({"memory_mb": 1}, ("fail", "over_budget")),
        (
            {"load_ms": 1e-4, "on": "arch=x86_64,cpu=any", "provider": "CPU"},
            ("fail", "over_budget"),
        ),
        ({"p50_ms": 1, "scenario": "decode"}, ("undecided", "budget_undecided")),
    ],
)
def test_a_budget_fails_when_its_whole_interval_is_over(repo, host, budget, expected):
    if "on" in budget:
        budget = budget | {"on": f"arch={host.profile.arch}"}
    repo.check(10)
    assert outcome(repo.pull(10, spec={"budgets": budget})) == expected
    assert repo.order["contest"]["needs_p99"] == ("p99_ms" in budget)


def test_faults_of_the_target_branch_are_not_a_pull_requests(repo):
    set_policy(repo, budgets={"p50_ms": 11})
    assert not repo.check(20)["gate"]["became_baseline"]
    repo.check(10)
    for traits in ({"wrong": True}, {"fails": "load_failed"}):
        assert outcome(repo.check(repo.model(20, **traits)))[0] == "fail"
        assert outcome(repo.pull(repo.model(20, **traits))) == PASS
    assert outcome(repo.pull(20)) == ("fail", "slower", "over_budget")


def test_flags_lie_over_the_policy(repo):
    policy = {"threshold_pct": 30, "dims": {"batch": [2]}, "budgets": [{"p50_ms": 20}]}
    assert set_policy(repo, **policy)["policy"] == policy
    spec = repo.check(10)["spec"]
    assert (spec["levels"], spec["priority"], spec["dims"]) == (["all"], "gate", {"batch": [2]})
    assert outcome(repo.pull(12)) == PASS
    tight = repo.pull(12, spec={"threshold_pct": 2, "budgets": {"load_ms": 1e5}})
    assert (outcome(tight), len(tight["spec"]["budgets"])) == (("fail", "slower"), 2)
    assert "threshold_pct" in tight["gate"]["notes"][0]["message"]

    set_policy(repo, dims={"rows": 1})
    refusal = repo.api.post("/checks", json={"model": repo.model(1), "name": "net"}).json()
    assert (refusal["code"], "policy" in refusal["hint"]) == ("unknown_dim", True)
    typo = repo.api.put("/names/net/policy", files={"policy": ("p.toml", "budget = 1")})
    assert "Did you mean 'budgets'" in typo.json()["detail"]


def test_a_policys_samples_feed_every_check(repo):
    np.savez(sample := io.BytesIO(), x=np.ones((3, 16), np.float32))
    form = [("policy", ("p.yaml", "threads: 1")), ("inputs", ("a.npz", sample.getvalue()))]
    form.append(("inputs", ("output_0.pb", b"another version's")))
    stored = repo.api.put("/names/net/policy", files=form).json()["real_samples"]
    assert [file["name"] for file in stored["inputs"]] == ["a.npz"]
    assert repo.submit(10)["real_samples"]["samples"][0]["shapes"] == {"x": [3, 16]}


def test_coverage_never_depends_on_who_is_awake(repo, lab, new_worker):
    board = new_worker(name="board", arch="aarch64", labels={"rack": "b"})
    put_to_sleep(lab, board)

    def job_of(run, online):
        return next(
            n for n, job in enumerate(run["jobs"]) if job["waiting"]["hosts_online"] == online
        )

    run = repo.submit(10, spec={"wait_s": 0.001})
    assert repo.finish(run, job=job_of(run, online=True))["gate"] is None
    reap(lab)
    gate = repo.get(run)["gate"]
    assert (gate["outcome"], gate["exit_status"], repo.baseline()) == ("error", 3, None)
    assert "board" in gate["reasons"][0]["message"]

    set_policy(repo, advisory="rack=b")
    assert repo.check(10)["gate"]["notes"][0]["code"] == "advisory_absent"
    board.enrol()
    run = repo.submit(repo.model(10))
    adviser = next(n for n, job in enumerate(run["jobs"]) if job["advisory"])
    repo.finish(run, job=1 - adviser)
    repo.behaviours[run["model"]["id"]] = Behaviour(20)
    run = repo.finish(run, job=adviser, worker=board)
    assert (outcome(run), run["gate"]["excused"][0]["excuse"]) == (PASS, "advisory")

    set_policy(repo, on=["gpu=any", repo.worker.enrolment["name"]], wait_s=0.001)
    run = repo.submit(40)
    repo.finish(run, job=job_of(run, online=True))
    reap(lab)
    assert outcome(repo.get(run)) == ("fail", "slower", "not_measured")
    slip = repo.api.post("/checks", json={"model": repo.model(1), "name": "a", "spec": {"on": "x"}})
    assert slip.json()["code"] == "no_such_target"


def test_a_provider_that_stops_working_is_a_gap(repo):
    working = repo.worker.enrolment["runtimes"][0]["providers"]
    working.append("openvino")
    repo.worker.enrol()
    repo.check(10)
    working.remove("openvino")
    repo.worker.enrol()
    assert outcome(repo.pull(10)) == UNMEASURED
    assert outcome(repo.pull(10, spec={"providers": "cpu"})) == PASS


def test_a_check_is_one_call_with_a_form(repo, dense):
    def post(path, files, **data):
        files = {key: ("m.onnx", dense.read_bytes()) for key in files}
        return repo.api.post(path, files=files, data=data, headers={"Idempotency-Key": path[:7]})

    fields = {"name": "Net", "branch": "main", "pull_request": "", "spec": "threads = 1"}
    run = post("/checks", ["model"], **fields).json()
    assert (run["version"]["name"], run["version"]["pull_request"]) == ("net", None)
    repo.behaviours[run["model"]["id"]] = Behaviour(10)
    repo.finish(run)
    again = post("/checks?wait=5&format=markdown", ["model"], **fields)
    assert (again.status_code, again.headers["Onnxlab-Exit-Status"]) == (200, "0")
    assert "Undecided" in again.text
    assert "name: " in post("/checks", ["model"], name="a b").json()["detail"]

    assert post("/comparisons", ["model"]).json()["code"] == "nothing_to_compare"
    compared = repo.finish(post("/comparisons", ["model", "base"]).json())
    assert (compared["kind"], outcome(compared)) == ("compare", PASS)
    assert [setting["level"] for setting in repo.order["settings"]] == ["all"]
