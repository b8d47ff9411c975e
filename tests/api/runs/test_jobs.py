from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from sqlalchemy import update

from onnxlab.schema.protocol import LEASE_HEADER
from onnxlab_api.runs.reaper import reap
from onnxlab_db.tables import AttemptRow, JobRow

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
BEAT = {"progress": {"stage": "round 1 of 6"}}


def expire(lab, column):
    with lab.database.write() as session:
        session.execute(update(column.class_).where(column.is_not(None)).values({column: LONG_AGO}))
    reap(lab)


def get(api, run, **params):
    return api.get(f"/runs/{run['id']}", params=params).json()


def test_a_job_is_offered_claimed_and_published_with_its_samples(api, submit, new_worker, host):
    worker = new_worker()
    run = submit('{"levels": "all"}').json()
    assignment = worker.take()
    threads = host.profile.default_threads
    setting = {"runtime": "default", "provider": "cpu", "level": "all", "threads": threads}
    assert [{key: each[key] for key in setting} for each in assignment["order"]["settings"]] == [
        setting
    ]

    provisional = [worker.measurement.results[0].model_dump(mode="json")]
    worker.post(assignment, "heartbeat", BEAT | {"provisional_results": provisional})
    running = get(api, run)
    assert (running["state"], running["results"]) == ("running", [])
    assert running["jobs"][0]["progress"]["stage"] == "round 1 of 6"
    assert running["jobs"][0]["provisional_results"] == provisional

    worker.complete(assignment)
    done = get(api, run)
    assert (done["state"], len(done["results"]), len(done["comparisons"])) == ("done", 4, 1)
    assert done["jobs"][0]["environment"]["host"]["cpu"] == host.profile.cpu
    samples = api.get(f"/results/{done['results'][0]['id']}/samples").json()
    assert samples == worker.measurement.samples[worker.measurement.results[0].id].model_dump()


def test_waiting_returns_when_the_run_ends(api, submit, new_worker):
    worker, run = new_worker(), submit().json()
    assignment = worker.take()
    assert get(api, run, wait=0.1)["state"] == "running"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(get, api, run, wait=3600)
        worker.complete(assignment)
        assert waiting.result()["state"] == "done"


def test_a_run_waits_for_the_first_host_to_join(submit, new_worker):
    run = submit().json()
    assert new_worker().offers() == [run["jobs"][0]["id"]]


def test_a_run_has_a_job_per_pool_and_ends_with_the_last(api, submit, new_worker):
    twins, other = [new_worker(), new_worker()], new_worker(cpu="another")
    run = submit().json()
    (job_id,) = twins[0].offers() + twins[1].offers()
    assert other.claim(job_id).status_code == 409
    twins[0].complete(twins[0].claim(job_id).json())
    assert get(api, run)["state"] == "running"
    other.complete(other.take())
    assert (get(api, run)["state"], len(get(api, run)["results"])) == ("done", 8)


def test_a_busy_host_gets_the_next_job_when_it_falls_idle(submit, new_worker):
    worker = new_worker()
    _, second = submit(), submit().json()
    assignment = worker.take()
    assert worker.offers() == []
    worker.complete(assignment)
    assert worker.offers() == [second["jobs"][0]["id"]]


def test_a_doubled_message_or_completion_changes_nothing(api, submit, new_worker):
    worker, run = new_worker(), submit().json()
    with ThreadPoolExecutor() as pool:
        claims = list(pool.map(worker.claim, worker.offers() * 4))
    (won,) = [claim.json() for claim in claims if claim.status_code == 200]
    assert [worker.complete(won).status_code for _ in range(2)] == [204, 204]
    assert len(get(api, run)["results"]) == 4


def test_a_lost_message_is_sent_again(lab, submit, new_worker):
    worker, _ = new_worker(), submit()
    lost = worker.offers()
    expire(lab, JobRow.offered_at)
    assert worker.offers() == lost != []


def test_a_worker_that_lost_its_lease_can_write_nothing(lab, api, submit, new_worker):
    worker, run = new_worker(), submit().json()
    late = worker.take()
    expire(lab, AttemptRow.lease_expires_at)
    again = worker.take()
    assert worker.post(late, "heartbeat", BEAT).status_code == 409
    assert worker.complete(late).status_code == 409
    assert worker.complete(again | {"lease": late["lease"]}).status_code == 409
    worker.complete(again)
    assert (get(api, run)["jobs"][0]["attempts"], len(get(api, run)["results"])) == (2, 4)


def test_a_job_that_keeps_killing_its_worker_fails(api, submit, new_worker):
    worker, run = new_worker(), submit().json()
    for _ in range(3):
        worker.take()
        worker.enrol()
    assert (get(api, run)["state"], worker.offers()) == ("failed", [])
    assert get(api, run)["jobs"][0]["error"]["code"] == "worker_lost"


def test_a_worker_that_leaves_hands_its_job_back_at_no_cost(api, submit, new_worker):
    worker, run = new_worker(), submit().json()
    for _ in range(3):
        worker.take()
        api.post(f"/hosts/{worker.id}/leave")
        worker.enrol()
    assert get(api, run)["state"] == "queued"


def test_cancelling_reaches_the_worker_and_spares_a_finished_run(api, submit, new_worker):
    worker, run = new_worker(), submit().json()
    assignment = worker.take()
    assert api.post(f"/runs/{run['id']}/cancel").json()["state"] == "cancelled"
    assert worker.post(assignment, "heartbeat", BEAT).status_code == 409
    finished = submit().json()
    worker.complete(worker.take())
    assert api.post(f"/runs/{finished['id']}/cancel").json()["state"] == "done"


def test_an_error_from_the_worker_fails_the_run_with_its_reason(api, submit, new_worker):
    worker, run = new_worker(), submit().json()
    error = {"code": "no_inputs", "message": "None.", "hint": "Give some."}
    worker.post(worker.take(), "complete", {"outcome": error})
    assert (get(api, run)["state"], get(api, run)["jobs"][0]["error"]) == ("failed", error)


def test_a_lease_reaches_only_its_own_models_files(api, submit, new_worker, dense):
    worker, _ = new_worker(), submit()
    assignment = worker.take()
    (ref,) = assignment["manifest"]["files"].values()
    path, headers = (
        f"/attempts/{assignment['attempt_id']}/files",
        {LEASE_HEADER: assignment["lease"]},
    )
    assert api.get(f"{path}/{ref['sha256']}", headers=headers).content == dense.read_bytes()
    assert api.get(f"{path}/{'0' * 64}", headers=headers).status_code == 404
