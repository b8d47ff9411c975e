"""Jobs that move on to another host, and jobs that cannot start: their causes and deadlines."""

import contextlib
import json
from datetime import datetime, timedelta

import pytest

from onnxlab_api.runs.reaper import Uptime, reap
from onnxlab_db.tables import JobRow, RunRow
from tests.api.runs.test_jobs import LONG_AGO, expire, get

FULL = {"code": "disk_full", "message": "The disk filled up.", "hint": "Free some space."}


def job(api, run):
    return get(api, run)["jobs"][0]


def fail(worker, assignment, code="disk_full"):
    return worker.post(assignment, "complete", {"outcome": FULL | {"code": code}})


def fail_a_cell(worker, assignment, code):
    outcome = worker.measurement.model_dump()
    outcome["results"][0] |= {"state": "failed", "error": FULL | {"code": code}}
    worker.post(assignment, "complete", {"outcome": outcome}).raise_for_status()


@pytest.mark.parametrize("code", ["disk_full", "host_too_small", "worker_failed"])
def test_a_fault_of_one_host_moves_the_job_to_another(api, submit, new_worker, code):
    full, run = new_worker(name="full"), submit().json()
    assignment, spare = full.take(), new_worker(name="spare")
    assert [fail(full, assignment, code).status_code for _ in range(2)] == [204, 204]
    waiting = job(api, run)
    assert (waiting["error"], waiting["waiting"]["hosts"]) == (None, ["spare"])
    assert (full.offers(), full.claim(waiting["id"]).status_code) == ([], 409)
    spare.complete(spare.take())
    assert fail(full, assignment, code).status_code == 204
    done = job(api, run)
    assert (done["state"], done["host"], done["attempts"]) == ("done", "spare", 2)


def test_a_job_fails_once_every_host_that_fits_has_tried(api, submit, new_worker):
    workers = [new_worker(labels={"rack": "a"}) for _ in range(4)]
    unfit, run = new_worker(), submit(json.dumps({"on": "rack=a"})).json()
    while workers:
        (worker,) = [each for each in workers if each.offers()]
        fail(worker, worker.claim(job(api, run)["id"]).json())
        workers.remove(worker)
    assert (job(api, run)["error"], job(api, run)["attempts"], unfit.offers()) == (FULL, 4, [])


@pytest.mark.parametrize(
    ("code", "spec", "state"),
    [
        ("disk_full", {}, "queued"),
        ("out_of_memory", {}, "queued"),
        ("out_of_memory", {"limits": {"memory_mb": 100}}, "done"),
        ("load_failed", {}, "done"),
    ],
)
def test_a_cell_is_tried_elsewhere_if_the_host_may_be_at_fault(
    api, submit, new_worker, code, spec, state
):
    worker, run = new_worker(), submit(json.dumps(spec)).json()
    assignment, _ = worker.take(), new_worker()
    fail_a_cell(worker, assignment, code)
    assert (get(api, run)["state"], bool(get(api, run)["results"])) == (state, state == "done")


def test_a_cell_that_fails_everywhere_costs_three_measurements(api, submit, new_worker):
    workers, run = [new_worker() for _ in range(4)], submit().json()
    for _ in range(3):
        (worker,) = [each for each in workers if each.offers()]
        fail_a_cell(worker, worker.claim(job(api, run)["id"]).json(), "out_of_memory")
    assert get(api, run)["results"][0]["error"]["code"] == "out_of_memory"


@pytest.mark.parametrize("other", ["leaves", "ignores its offer"])
def test_avoiding_a_host_cannot_strand_a_job(lab, api, submit, new_worker, other):
    full, run = new_worker(), submit().json()
    assignment, spare = full.take(), new_worker()
    fail(full, assignment)
    if other == "leaves":
        api.post(f"/hosts/{spare.id}/leave")
    else:
        expire(lab, JobRow.offered_at)
    fail(full, full.take())
    assert job(api, run)["error"] == FULL


def test_a_host_that_is_online_and_takes_no_offer_ends_the_wait(lab, api, submit, new_worker):
    new_worker(name="deaf")
    runs = [submit().json() for _ in range(2)]
    expire(lab, JobRow.offered_at)
    reap(lab)
    for found in (job(api, run) for run in runs):
        assert (found["waiting"]["cause"], found["error"]) == ("offers_not_taken", None)
        assert found["waiting"]["message"].startswith("waiting for deaf: online, but not taking")
    expire(lab, JobRow.stranded_since)
    assert [job(api, run)["error"]["code"] for run in runs] == ["offers_not_taken"] * 2


def test_a_host_that_keeps_rejoining_does_not_restart_the_clock(lab, api, submit, new_worker):
    worker = new_worker()
    api.post(f"/hosts/{worker.id}/leave")
    run = submit().json()
    first = job(api, run)["waiting"]
    worker.enrol()
    reap(lab)
    api.post(f"/hosts/{worker.id}/leave")
    reap(lab)
    assert (job(api, run)["waiting"], first["cause"]) == (first, "no_host")


def test_a_late_claim_ends_the_trouble_for_the_jobs_behind(lab, api, submit, new_worker):
    worker, _, behind = new_worker(name="pi"), submit(), submit().json()
    expire(lab, JobRow.offered_at)
    worker.take()
    expire(lab, JobRow.stranded_since)
    assert job(api, behind)["waiting"]["message"] == "number 1 in the queue for pi"


def test_a_turn_that_never_comes_has_a_deadline_too(lab, api, submit, new_worker):
    worker, running, behind = new_worker(), submit().json(), submit().json()
    worker.take()
    deadline = datetime.fromisoformat(job(api, behind)["waiting"]["deadline"])
    assert deadline - datetime.fromisoformat(behind["created_at"]) == timedelta(days=7)
    expire(lab, RunRow.created_at)
    assert job(api, behind)["error"]["code"] == "queue_timeout"
    assert job(api, running)["state"] == "running"


@contextlib.contextmanager
def stopped(server):
    server.kill()
    try:
        yield
    finally:
        server.start()


@pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
def test_while_redis_is_down_a_job_says_so_until_its_deadline(
    lab, api, submit, new_worker, redis_server
):
    worker = new_worker()
    with stopped(redis_server):
        doomed = submit().json()
        reap(lab)
        assert job(api, doomed)["waiting"]["cause"] == "broker_unavailable"
        page = api.get(api.base_url.copy_with(path=f"/runs/{doomed['id']}")).text
        assert "broker, which does not answer (gives up at" in page
        expire(lab, JobRow.stranded_since)
        assert job(api, doomed)["error"]["code"] == "broker_unavailable"
        spared = submit().json()
        expire(lab, JobRow.offered_at)
    reap(lab)
    assert job(api, spared)["waiting"]["cause"] == "queue"
    assert worker.take()["run_id"] == spared["id"]


def test_rounds_that_wait_for_a_frozen_broker_are_no_outage_of_the_api():
    uptime, rounds = Uptime(timedelta(seconds=6)), (timedelta(seconds=s) for s in (0, 4, 8))
    assert [uptime.fair(LONG_AGO + at, broker_up=False) for at in rounds] == [False, False, True]


def test_an_idle_host_is_told_of_the_offers_that_it_has_not_read(api, submit, new_worker):
    worker, _ = new_worker(), submit()

    def unread():
        return api.post(f"/hosts/{worker.id}/heartbeat?idle=true").json()["unread_offers"]

    assert (unread(), len(worker.offers()), unread()) == (1, 1, 0)
