"""Writers that meet on PostgreSQL: a test holds one before its commit, and starts another."""

import contextlib
import hashlib
import random
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import event, func, select, text, update
from sqlalchemy.orm import Session

from onnxlab_api.models import files, retention
from onnxlab_api.runs import dispatch, locks, reaper
from onnxlab_db.database import now
from onnxlab_db.store import Upload
from onnxlab_db.tables import (
    AttemptRow,
    FileRow,
    FilterValueRow,
    JobRow,
    LatestLatencyRow,
    LatestResultRow,
    ResultRow,
    RunRow,
    VersionRow,
)
from tests.api.gates import outcome, scripted_measurement
from tests.processes import PATIENCE_S, eventually

WAITING = text(
    "SELECT count(*) FROM pg_stat_activity "
    "WHERE datname = current_database() AND wait_event_type = 'Lock'"
)


@pytest.fixture
def backend(postgres, redis_server, monkeypatch):
    """A lab with no periodic tasks, so that the only writers are the test's."""
    tasks = "onnxlab_api.app.running_periodic_tasks"
    monkeypatch.setattr(tasks, lambda _: contextlib.nullcontext())
    url = postgres.new_database("migrated")
    return {"database_url": url, "broker_url": redis_server.url, "max_queued_jobs": 1000}


def read(lab, query):
    with lab.database.read() as session:
        return session.scalars(query).all()


@pytest.fixture
def meet(lab):
    """Returns whether the second had to wait for the first, and what each returned."""

    def meet(first, second):
        held, released = threading.Event(), threading.Event()

        def hold(session):
            if not held.is_set():
                session.flush()
                held.set()
                released.wait(PATIENCE_S)

        event.listen(Session, "before_commit", hold)
        try:
            with ThreadPoolExecutor(2) as pool:
                try:
                    one = pool.submit(first)
                    assert held.wait(PATIENCE_S)
                    other = pool.submit(second)
                    eventually(lambda: other.done() or read(lab, WAITING)[0])
                    waited = not other.done()
                finally:
                    released.set()
            return waited, one.result(), other.result()
        finally:
            event.remove(Session, "before_commit", hold)

    return meet


@pytest.fixture
def claimed(repo):
    """Claims a run's job, and returns a function that completes it."""

    def claimed(run, worker=repo.worker):
        pool = worker.api.get(f"/hosts/{worker.id}").json()["pool"]
        job = next(each for each in run["jobs"] if each["pool"] == pool)
        assignment = worker.claim(job["id"]).raise_for_status().json()
        found = scripted_measurement(worker.measurement, assignment, repo.behaviours, "h", 0.005)
        body = {"outcome": found.model_dump()}
        return lambda: worker.post(assignment, "complete", body).status_code

    return claimed


@pytest.fixture
def queue(repo):
    def queue(model=10, file_name=None):
        model = model if isinstance(model, str) else repo.model(model)
        body = {"model": model, "file_name": file_name or f"{uuid.uuid4().hex}.onnx"}
        reply = repo.api.post("/runs", json=body | {"spec": {"levels": ["all"]}})
        return reply.raise_for_status().json()

    return queue


def test_unrelated_completions_overlap(repo, meet, claimed, queue):
    for name in ("a", "b"):
        repo.check(10, name=name)
    checks = [repo.submit(20, name=name) for name in ("a", "b")]
    for runs in (checks, [queue(), queue()]):
        assert meet(*map(claimed, runs)) == (False, 204, 204)
        assert [repo.get(run)["state"] for run in runs] == ["done", "done"]
    assert sorted(alert["name"] for alert in repo.alerts()) == ["a", "b"]


def test_claims_and_submissions_overlap_with_unrelated_work(repo, meet, claimed, queue):
    one, other = queue(), queue()
    waited, complete, _ = meet(lambda: claimed(one), lambda: claimed(other))
    assert not waited
    model = repo.model(10)
    waited, status, check = meet(complete, lambda: repo.submit(model))
    assert (waited, status, check["state"]) == (False, 204, "queued")


def test_a_names_lock_is_the_same_under_its_former_name(repo, api, meet, claimed):
    repo.check(10)
    complete, model = claimed(repo.submit(9)), repo.model(9)
    api.post("/names/net/rename", json={"name": "new"}).raise_for_status()
    waited, _, check = meet(complete, lambda: repo.submit(model, name="net"))
    assert (waited, check["rivals"][0]["version"]["run"]) == (True, repo.baseline("new"))


def test_a_writer_that_waited_for_a_renaming_takes_the_new_names_lock(lab, repo, api, meet):
    def held():
        with locks.writing(lab, locks.of_job(job)) as session:
            own = "FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
            return set(session.scalars(text(f"SELECT objid {own}")))

    job = repo.submit(10)["jobs"][0]["id"]
    before = held()
    waited, _, during = meet(lambda: api.post("/names/net/rename", json={"name": "new"}), held)
    assert waited
    assert before != during == held()


def test_an_upload_overlaps_with_a_completion(api, meet, claimed, queue, dense):
    def upload():
        model = api.post("/inspections", files={"model": ("m.onnx", dense.read_bytes())})
        return model.status_code, api.post("/files/missing", json={"sha256": []}).status_code

    assert meet(claimed(queue()), upload) == (False, 204, (200, 200))


def store(lab, project_id=1):
    with lab.store.scratch() as scratch, Upload(lab.store) as upload:
        upload.write(b"weights")
        files.record(lab, project_id, [ref := upload.hold(scratch)])
    return ref.sha256


@pytest.mark.parametrize("projects", [(1, 1), (1, 2)])
def test_one_file_that_arrives_twice_at_once_is_whole(projects, lab, api, meet):
    api.post("/projects", json={"name": "other"}).raise_for_status()
    waited, sha256, _ = meet(lambda: store(lab, projects[0]), lambda: store(lab, projects[1]))
    assert (waited, lab.store.path(sha256).read_bytes()) == (True, b"weights")
    assert sorted(read(lab, select(FileRow.project_id))) == sorted(set(projects))


def test_retention_spares_a_file_that_is_arriving(lab, api, meet):
    sha256 = hashlib.sha256(b"weights").hexdigest()
    assert meet(lambda: store(lab), lambda: retention.remove_unowned(lab, {sha256}))[0]
    assert lab.store.path(sha256).exists()


def test_two_jobs_that_end_together_end_their_run(repo, meet, claimed, queue, new_worker):
    other = new_worker(cpu="Another")
    for run in (queue(), repo.submit(10)):
        assert meet(claimed(run), claimed(run, other)) == (True, 204, 204)
        assert repo.get(run)["state"] == "done"
    assert repo.baseline() == run["id"]


def test_a_job_is_claimed_once_and_completed_once(lab, repo, meet, claimed, queue, new_worker):
    job, other = queue()["jobs"][0]["id"], new_worker()
    _, *replies = meet(lambda: repo.worker.claim(job), lambda: other.claim(job))
    assert [reply.status_code for reply in replies] == [200, 409]
    complete = claimed(queue())
    assert meet(complete, complete) == (True, 204, 204)
    assert len(read(lab, select(ResultRow))) == 1


def test_a_check_is_held_to_the_baseline_that_is_being_set(repo, meet, claimed):
    repo.check(10)
    faster, model = repo.submit(5), repo.model(10)
    _, _, later = meet(claimed(faster), lambda: repo.submit(model))
    assert later["jobs"][0]["waiting"]["cause"] == "queue"
    assert outcome(repo.finish(later)) == ("fail", "slower")


def test_a_check_that_waits_for_another_starts_as_that_ends(repo, meet, claimed):
    repo.check(10)
    faster, later = repo.submit(5), repo.submit(10)
    waited, _, complete = meet(claimed(faster), lambda: claimed(later))
    assert (waited, complete(), outcome(repo.get(later))) == (True, 204, ("fail", "slower"))


def test_a_watch_run_ends_after_the_check_that_replaces_its_baseline(api, repo, meet, claimed):
    repo.check(10)
    (watch,) = api.post("/names/net/watch/runs").json()["runs"]
    assert meet(claimed(repo.submit(5)), claimed(watch)) == (True, 204, 204)
    series = [each["id"] for each in api.get("/names/net/series").json()["series"]]
    points = (p for id_ in series for p in api.get(f"/names/net/series/{id_}").json()["points"])
    assert [each["excluded"] for each in points if each["source"] == "watch"] == ["not_baseline"]


@pytest.mark.parametrize("completion_first", [True, False])
@pytest.mark.parametrize("rival", ["cancelling", "expiry", "a newer push"])
def test_a_completion_wins_or_loses_whole(rival, completion_first, lab, api, repo, meet, claimed):
    change, model = {"branch": "topic", "pull_request": 1}, repo.model(10)
    complete = claimed(run := repo.submit(10, **change))
    with lab.database.write() as session:
        session.execute(update(AttemptRow).values(lease_expires_at=now(session) - timedelta(1)))
    act, lost = {
        "cancelling": (lambda: api.post(f"/runs/{run['id']}/cancel"), "cancelled"),
        "expiry": (lambda: reaper.reap(lab), "queued"),
        "a newer push": (lambda: repo.submit(model, **change), "cancelled"),
    }[rival]
    status = meet(complete, act)[1] if completion_first else meet(act, complete)[2]
    stored = bool(read(lab, select(ResultRow)))
    expected = (204, "done", True) if completion_first else (409, lost, False)
    assert (status, repo.get(run)["state"], stored) == expected


def test_two_first_results_of_one_model_leave_the_later(lab, repo, meet, claimed, queue):
    claimed(queue())()  # With no new filter value to wait for.
    model = repo.model(10)
    one, other = queue(model), queue(model)
    assert meet(claimed(one), claimed(other)) == (True, 204, 204)
    latest = read(lab, select(LatestResultRow.document))
    assert [each["run"] for each in latest if each["model"] == model] == [other["id"]]


def test_two_completions_bring_the_same_new_filter_values(lab, meet, claimed, queue):
    assert meet(claimed(queue()), claimed(queue()))[1:] == (204, 204)
    assert read(lab, select(FilterValueRow.value).filter_by(key="level")) == ["all"]


def test_two_models_of_one_file_name_leave_the_later_latency(lab, meet, claimed, queue):
    claimed(queue(30))()
    assert meet(claimed(queue(10, "m.onnx")), claimed(queue(20, "m.onnx")))[1:] == (204, 204)
    assert sorted(read(lab, select(LatestLatencyRow.p50_ms))) == [20, 30]


def test_a_repeat_is_completed_alone(lab, meet, claimed, queue):
    claimed(first := queue())()
    repeat = queue()
    with lab.database.write() as session:
        session.get_one(RunRow, repeat["id"]).repeat_of_id = first["id"]
    assert meet(claimed(repeat), claimed(queue())) == (True, 204, 204)


def test_one_idempotency_key_makes_one_run(api, repo, meet):
    body = {"model": repo.model(10)}

    def send():
        return api.post("/runs", json=body, headers={"Idempotency-Key": "k"}).json()["id"]

    waited, one, other = meet(send, send)
    assert (waited, one) == (True, other)


def withdraw_offers(lab):
    with lab.database.write() as session:
        session.execute(update(JobRow).values(offered_to=None, offered_at=None))


def test_two_replicas_offer_a_host_one_job(lab, repo, meet, queue):
    queue(), queue(), withdraw_offers(lab)

    def offer():
        return len(dispatch._offer_waiting_jobs(lab))

    assert meet(offer, offer) == (True, 1, 0)


def test_an_offer_passes_over_a_job_that_is_being_claimed(lab, meet, claimed, queue, new_worker):
    taken, waiting, other = queue(), queue(), new_worker()
    withdraw_offers(lab)
    waited, *_ = meet(lambda: claimed(taken, other), lambda: dispatch.dispatch(lab))
    offered = read(lab, select(JobRow.run_id).where(JobRow.offered_to.is_not(None)))
    assert (waited, offered) == (False, [waiting["id"]])


def test_a_claim_withdraws_an_offer_that_it_did_not_see(lab, meet, claimed, queue):
    run = queue()
    withdraw_offers(lab)
    assert meet(lambda: dispatch.dispatch(lab), lambda: claimed(run))[0]
    assert read(lab, select(func.count(JobRow.offered_to))) == [0]


def test_a_crowd_of_writers_ends_every_run_and_never_deadlocks(lab, api, repo, new_worker):
    """The runs share their models, names and file names, so that the writers meet on every row."""
    workers = [repo.worker, new_worker(cpu="Another")]
    workers = {api.get(f"/hosts/{each.id}").json()["pool"]: each for each in workers}
    models = [repo.model(ms) for ms in (10, 10, 15)]

    def submit(dice):
        body, path = {"model": dice.choice(models), "spec": {"levels": ["all"]}}, "/runs"
        if dice.random() < 0.2:
            body, path = body | {"base": dice.choice(models)}, "/comparisons"
        elif dice.random() < 0.7:
            place = {"branch": dice.choice(["main", "topic"]), "commit": uuid.uuid4().hex}
            body, path = body | place | {"name": dice.choice("abc")}, "/checks"
        return api.post(path, json=body).raise_for_status().json()

    def work(dice):
        jobs = read(lab, select(JobRow).filter_by(state="queued"))
        for job in dice.sample(jobs, min(3, len(jobs))):
            reply = (worker := workers[job.pool]).claim(job.id)
            if reply.status_code == 200:
                order = reply.json()
                found = scripted_measurement(worker.measurement, order, repo.behaviours, "h", 0.005)
                reply = worker.post(order, "complete", {"outcome": found.model_dump()})
            assert reply.status_code in (204, 409), reply.text
        return bool(jobs)

    def take_part(seed):
        dice = random.Random(seed)
        for _ in range(4):
            run = submit(dice)
            if dice.random() < 0.1:
                api.post(f"/runs/{run['id']}/cancel").raise_for_status()
                reaper.reap(lab)
            work(dice)
        while work(dice):
            pass

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(take_part, range(8)))
    assert set(read(lab, select(RunRow.state))) <= {"done", "cancelled"}
    assert read(lab, select(func.max(AttemptRow.number))) == [1]
    assert not read(lab, select(JobRow.id).where(JobRow.offered_to.is_not(None)))
    assert not read(lab, select(VersionRow.id).join(VersionRow.run).where(RunRow.gate.is_(None)))
    baselines = read(lab, select(VersionRow.name_id).filter_by(is_baseline=True))
    assert len(baselines) == len(set(baselines)) > 0
