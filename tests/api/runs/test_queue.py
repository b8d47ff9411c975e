"""Targets, the order of the queue, and hosts that are drained or away."""

import json

import pytest
import redis
from sqlalchemy import select

from onnxlab.schema.manifest import Manifest
from onnxlab.schema.runs import NewRun
from onnxlab.schema.spec import Spec
from onnxlab_api.models import files
from onnxlab_api.runs import submission
from onnxlab_db.tables import JobRow, ModelRow, ProjectRow
from tests.api.runs.test_jobs import expire, get


@pytest.fixture
def ask(submit):
    return lambda **spec: submit(json.dumps(spec))


def job(run):
    return run.json()["jobs"][0]["id"]


@pytest.fixture
def workers(new_worker):
    gpus = [{"name": "NVIDIA RTX 4090", "memory_mb": 24000}]
    return {
        "pi": new_worker(name="pi", arch="aarch64", cpu="Cortex-A76", labels={"rack": "a"}),
        "big": new_worker(name="big", cpu="Intel Xeon", gpus=gpus, labels={"rack": "a"}),
        "one": new_worker(name="one", cpu="AMD EPYC"),
        "two": new_worker(name="two", cpu="AMD EPYC", labels={"rack": "b"}),
    }


def test_targets_reach_the_hosts_that_they_select(api, ask, workers):
    for on, names in [
        ("two", {"two"}),
        ("arch=ARM64", {"pi"}),
        ("gpu=4090", {"big"}),
        ("rack=a", {"pi", "big"}),
        ("rack=a, cpu=xeon", {"big"}),
        (["gpu=any", "rack=b"], {"big", "two"}),
    ]:
        run = ask(on=on).json()
        assert {name for name, worker in workers.items() if worker.offers()} == names
        api.post(f"/runs/{run['id']}/cancel")
    assert workers["one"].claim(job(ask(on="two"))).status_code == 409


def test_a_target_that_nothing_matches_is_refused_with_what_exists(ask, workers):
    problem = ask(on=["pi", "arch=riscv64"]).json()
    assert (problem["status"], "'arch=riscv64'" in problem["detail"]) == (422, True)
    assert "pi (rack=a, arch=aarch64, cpu=Cortex-A76)" in problem["hint"]
    assert ask(on="rack=").json()["code"] == "invalid_spec"


def test_a_job_goes_to_the_host_of_its_pool_that_has_the_provider(ask, new_worker):
    plain, equipped = new_worker(), new_worker()
    equipped.enrolment["runtimes"][0]["providers"] = ["cpu", "openvino"]
    equipped.enrol()
    jobs = [job(ask(providers="openvino")) for _ in range(2)]
    assert (plain.offers(), equipped.offers()) == ([], jobs[:1])


def test_a_job_for_an_offline_host_waits_visibly_and_then_fails(lab, api, ask, new_worker):
    api.post(f"/hosts/{new_worker(name='pi').id}/leave")
    run = ask(on="pi").json()
    waiting = run["jobs"][0]["waiting"]
    assert (waiting["hosts"], waiting["hosts_online"]) == (["pi"], False)
    assert waiting["deadline"] > run["created_at"]
    expire(lab, JobRow.stranded_since)
    assert (get(api, run)["state"], get(api, run)["jobs"][0]["error"]["code"]) == (
        "failed",
        "no_host",
    )
    assert api.delete("/hosts/pi").status_code == 204
    assert ask(on="pi").json()["code"] == "no_such_target"


def test_a_job_that_only_waits_its_turn_outlasts_wait_s(lab, api, ask, new_worker):
    run, worker = ask().json(), new_worker()
    expire(lab, JobRow.stranded_since)
    assert get(api, run)["jobs"][0]["waiting"]["cause"] == "queue"
    assert worker.take()["run_id"] == run["id"]


def test_gates_go_first_and_a_sweep_is_told_to_yield(api, ask, new_worker):
    worker, _ = new_worker(), ask()
    sweep = worker.take()
    later = ask().json()
    assert worker.urgent(sweep) is None
    gates = [ask(priority="gate").json() for _ in range(2)]
    assert [get(api, run)["jobs"][0]["waiting"]["place"] for run in (*gates, later)] == [1, 2, 3]
    gate = worker.claim(worker.urgent(sweep)).json()
    assert (gate["run_id"], worker.urgent(gate)) == (gates[0]["id"], None)
    assert (sweep["yields"], gate["yields"]) == (True, False)
    worker.complete(gate)
    assert worker.offers() == []
    worker.complete(sweep)
    assert worker.take()["run_id"] == gates[1]["id"]


def test_projects_take_turns(lab, ask, new_worker):
    mine = [ask().json()["id"] for _ in range(3)]
    with lab.database.write() as session:
        session.add(project := ProjectRow(name="other"))
        session.flush()
        model = session.scalars(select(ModelRow)).one()
        copied = ("digest", "file_name", "size_bytes", "manifest", "signature", "created_at")
        session.add(ModelRow(project_id=project.id, **{key: getattr(model, key) for key in copied}))
    files.record(lab, project.id, Manifest.model_validate(model.manifest).files.values())
    new = NewRun(model=model.digest, spec=Spec())
    theirs = [submission.submit(lab, project.id, new).id for _ in range(2)]
    worker, started = new_worker(), []
    for _ in range(5):
        started.append(assignment := worker.take())
        worker.complete(assignment)
    assert [each["run_id"] for each in started] == [mine[0], theirs[0], mine[1], theirs[1], mine[2]]


def test_a_drained_host_finishes_its_job_and_takes_no_other(api, ask, new_worker):
    worker, _, waiting = new_worker(name="pi"), ask(), ask()
    assignment = worker.take()
    assert api.post("/hosts/pi/drain").json()["state"] == "draining"
    assert api.delete("/hosts/pi").json()["code"] == "host_online"
    worker.complete(assignment)
    worker.enrol()
    assert (api.get("/hosts").json()["hosts"][0]["state"], worker.offers()) == ("drained", [])
    assert api.post("/hosts/pi/resume").json()["state"] == "idle"
    assert worker.offers() == [job(waiting)]
    assert "Did you mean 'pi'?" in api.post("/hosts/pie/drain").json()["hint"]


def test_hosts_of_one_name_are_told_apart(api, new_worker):
    gone, here = new_worker(name="pi"), new_worker(name="pi")
    api.post(f"/hosts/{gone.id}/leave")
    hint = api.post("/hosts/pi/drain").json()["hint"]
    assert f"{gone.id} (offline" in hint
    assert f"{here.id} (idle" in hint


def test_a_full_queue_refuses_at_once(lab, ask):
    statuses = [ask().status_code for _ in range(lab.max_queued_jobs + 1)]
    assert statuses == [202] * lab.max_queued_jobs + [429]


def test_text_that_a_database_cannot_hold_is_no_failure_of_the_lab(api):
    assert api.get("/runs/a%00b").status_code in (404, 422)


@pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
def test_a_hosts_login_can_only_consume_its_own_queue(lab, api, new_worker, redis_server):
    worker, other = new_worker(), new_worker()
    assert redis_server.password not in worker.welcome["broker_url"]
    client = redis.Redis.from_url(worker.welcome["broker_url"])
    own, theirs = (f"onnxlab:{each.welcome['queue']}" for each in (worker, other))
    assert client.llen(own) == 0
    for forbidden in (["LPUSH", own, "x"], ["BRPOP", theirs, 1], ["FLUSHALL"], ["KEYS", "*"]):
        with pytest.raises(redis.exceptions.NoPermissionError):
            client.execute_command(*forbidden)

    redis_server.restart()
    api.post(f"/hosts/{worker.id}/heartbeat")
    assert redis.Redis.from_url(worker.welcome["broker_url"]).llen(own) == 0
