"""Each test breaks one thing. After each, the whole database and every process are checked."""

import contextlib
import os
import signal
import time
import zipfile
from datetime import timedelta

import psutil
import pytest

from onnxlab.host.locks import FolderLock
from onnxlab_api.context import Periods
from onnxlab_api.runs.states import MAX_LOST_ATTEMPTS
from tests import graphs
from tests.lab import audit, faults
from tests.lab.breakable import DISK_MB, breakable_cluster, revive
from tests.processes import PATIENCE_S, eventually, gone

LEASE_S = 6
LONG = {"effort": "normal", "levels": "basic,all"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with breakable_cluster(tmp_path_factory.mktemp("faults"), "ab", LEASE_S) as cluster:
        yield cluster


@pytest.fixture
def lab(shared):
    online = "SELECT 1 FROM hosts WHERE online_until > now() AT TIME ZONE 'UTC'"
    eventually(lambda: len(audit.query(shared, online)) == len(shared.workers))
    yield shared
    assert audit.flaws(shared) == []
    eventually(lambda: not shared.descendants())
    assert all(program.running() for program in (shared.server, *shared.workers.values()))


def job(lab, run):
    (only,) = lab.get(run)["jobs"]
    return only


def history(lab, run):
    return [attempt.state for attempt in audit.attempts(lab, run)]


def measured(lab, run):
    """Wait until the run has succeeded, and return the host that measured it."""
    run = lab.ended(run)
    assert {result["state"] for result in run["results"]} == {"ok"}, run
    (host,) = {result["host"] for result in run["results"]}
    return host


def suspended(probe):
    with contextlib.suppress(psutil.NoSuchProcess):
        return probe.status() == psutil.STATUS_STOPPED


def frozen_in_its_rounds(lab, model):
    """Return a run, and the name of its worker, which is frozen while a probe is suspended.

    If this process is held up until the run has ended, it submits another."""
    run = lab.submit(model, **LONG)

    def caught():
        nonlocal run
        found = job(lab, run)
        if found["state"] == "done":
            run = lab.submit(model, **LONG)
        elif found["provisional_results"]:
            worker = lab.workers[found["host"]]
            worker.process.send_signal(signal.SIGSTOP)
            if any(map(suspended, worker.probes())):
                return found["host"]
            worker.process.send_signal(signal.SIGCONT)
        return None

    name = eventually(caught)
    return run, name


def keep_online(lab, name):
    """A frozen worker sends no heartbeats, and a job is offered only to a host that is online."""
    until = f"now() AT TIME ZONE 'UTC' + interval '{LEASE_S} s'"
    return audit.query(
        lab, f"UPDATE hosts SET online_until = {until} WHERE name = %s RETURNING 1", name
    )


@contextlib.contextmanager
def held_up(lab, model):
    """A run on `a` that has started, and cannot finish before the block ends."""
    with FolderLock(lab.workers["a"].home / "lock") as lock:
        eventually(lock.try_acquire)
        run = lab.submit(model, on="a")
        eventually(lambda: "waiting for another" in str(job(lab, run)["progress"]))
        yield run


@contextlib.contextmanager
def awaiting_words(worker, words):
    before = worker.said().count(words)
    yield
    eventually(lambda: worker.said().count(words) > before)


def test_a_killed_probe_fails_its_own_cell_only(lab, dense):
    def kill_a_probe():
        """Return the run, unless it ended first, or the probe had had its last turn."""
        run, name = frozen_in_its_rounds(lab, dense)
        worker = lab.workers[name]
        with contextlib.suppress(StopIteration, psutil.NoSuchProcess):
            next(filter(suspended, worker.probes())).kill()
        worker.process.send_signal(signal.SIGCONT)
        run = lab.ended(run)
        return any(result["error"] for result in run["results"]) and run

    run = eventually(kill_a_probe)
    ok, failed = sorted(run["results"], key=lambda result: bool(result["error"]))
    assert (ok["state"], failed["error"]["code"], failed["latency_ms"]) == ("ok", "crashed", None)
    assert history(lab, run) == ["done"]


def test_a_killed_worker_takes_its_probes_along_and_another_measures_its_job(lab, dense):
    run, name = frozen_in_its_rounds(lab, dense)
    worker = lab.workers[name]
    probes = worker.probes()
    missed = set(probes) - set(lab.descendants())
    assert all(map(gone, missed))  # So the search for orphans does find probes.
    worker.kill()
    eventually(lambda: all(map(gone, probes)))
    assert measured(lab, run) != name
    assert history(lab, run) == ["lost", "done"]
    revive(worker)


def test_a_job_that_keeps_killing_its_worker_fails(lab, tmp_path):
    model = graphs.write(tmp_path / "m.onnx", graphs.HANGS_ON_MANY_ROWS)  # So it cannot end first.
    run, worker = lab.submit(model, on="a", dims={"rows": 11}), lab.workers["a"]
    for attempt in range(1, MAX_LOST_ATTEMPTS + 1):
        eventually(lambda number=attempt: job(lab, run)["attempts"] == number and worker.probes())
        worker.kill()
        revive(worker)
    ended = lab.ended(run)
    assert (ended["state"], ended["jobs"][0]["error"]["code"]) == ("failed", "worker_lost")
    assert history(lab, run) == ["lost"] * MAX_LOST_ATTEMPTS


def test_a_stopped_worker_hands_its_job_back(lab, dense):
    worker = lab.workers["a"]
    with held_up(lab, dense) as run:
        worker.process.terminate()
        assert worker.process.wait(PATIENCE_S) == 0
        assert history(lab, run) == ["returned"]
    revive(worker)
    assert measured(lab, run) == "a"


def test_a_worker_that_returns_after_its_lease_is_refused_and_goes_on(lab, dense):
    run, name = frozen_in_its_rounds(lab, dense)
    worker = lab.workers[name]
    with awaiting_words(worker, "abandoned"), faults.frozen(worker.process):
        eventually(lambda: job(lab, run)["attempts"] == 2)
    assert measured(lab, run) != name
    assert history(lab, run) == ["lost", "done"]
    assert measured(lab, lab.submit(dense, on=name)) == name


def test_a_killed_api_costs_no_measurement(lab, dense):
    with awaiting_words(lab.workers["a"], "Trying again"), held_up(lab, dense) as run:
        queued = lab.submit(dense, on="a")
        lab.server.kill()
    time.sleep(LEASE_S)
    lab.server.start()
    lab.await_server(lab.server)
    assert (measured(lab, run), measured(lab, queued)) == ("a", "a")
    assert history(lab, run) == ["done"]


def test_a_restart_of_postgresql_costs_no_measurement(lab, dense):
    with awaiting_words(lab.workers["a"], "Trying again"), held_up(lab, dense) as run:
        queued = lab.submit(dense, on="a")
        lab.postgres.kill()
    refused = lab.api.post("/runs", files={"model": ("m.onnx", dense.read_bytes())})
    assert (refused.status_code, refused.json()["code"]) == (503, "database_unavailable")
    time.sleep(LEASE_S)
    lab.postgres.start()
    assert (measured(lab, run), measured(lab, queued)) == ("a", "a")
    assert history(lab, run) == ["done"]


def test_a_frozen_api_does_not_blame_its_workers(lab, dense):
    time.sleep(LEASE_S)  # Lets the grace after an earlier outage run out.
    # The worker wakes last, so that the reaper is sure to find the lease run out.
    with held_up(lab, dense) as run, faults.frozen(lab.workers["a"].process):
        time.sleep(LEASE_S / 10)  # For a renewal that is on its way.
        with faults.frozen(lab.server.process):
            time.sleep(1.25 * LEASE_S)
        time.sleep(LEASE_S / 4)
    assert measured(lab, run) == "a"
    assert history(lab, run) == ["done"]


@pytest.mark.parametrize("fault", [faults.flush, lambda r: r.restart()], ids=["flush", "restart"])
def test_a_message_that_redis_loses_is_sent_again(lab, dense, fault):
    with (
        held_up(lab, dense) as running,
        faults.frozen(lab.workers["b"].process),
        lab.redis.connect() as client,
    ):
        client.client_kill_filter(_type="normal", skipme=True)  # So that the message lies there.
        waiting = lab.submit(dense, on="b")
        eventually(lambda: keep_online(lab, "b") and client.keys("onnxlab:host.*"))
        fault(lab.redis)
    assert (measured(lab, running), measured(lab, waiting)) == ("a", "b")
    assert history(lab, running) == history(lab, waiting) == ["done"]
    assert measured(lab, lab.submit(dense, on="a")) == "a"


def test_while_redis_is_frozen_runs_are_accepted_and_finished(lab, dense):
    with contextlib.ExitStack() as freeze:
        with held_up(lab, dense) as running:
            freeze.enter_context(faults.frozen(lab.redis.process))
            waiting = [lab.submit(dense, on=name) for name in "ab"]
        assert measured(lab, running) == "a"
        time.sleep(LEASE_S)
        assert [lab.get(run)["state"] for run in waiting] == ["queued", "queued"]
    assert [measured(lab, run) for run in waiting] == ["a", "b"]


def test_a_message_delivered_twice_starts_one_attempt(lab, dense):
    hosts = [row.id for row in audit.query(lab, "SELECT id FROM hosts")]
    with contextlib.ExitStack() as refusals:
        for worker in lab.workers.values():
            refusals.enter_context(awaiting_words(worker, "not claimed"))
        run = lab.submit(dense)
        faults.deliver(lab.redis, job(lab, run)["id"], hosts * 2)
        measured(lab, run)
    assert history(lab, run) == ["done"]


def stored(lab):
    # Unlike rglob, os.walk passes over a folder that the server deletes meanwhile.
    walk = os.walk(lab.server.disk.from_outside)
    files = {(folder, name) for folder, _, names in walk for name in names}
    return files, audit.query(lab, "SELECT count(*) FROM runs")


def test_an_upload_cut_short_leaves_nothing(lab, tmp_path):
    model, before = graphs.write(tmp_path / "m.onnx", w=(16, 8), spare=(2**20,)), stored(lab)
    with faults.half_an_upload(lab, model.read_bytes()):
        eventually(lambda: stored(lab) != before)
    eventually(lambda: stored(lab) == before)
    measured(lab, lab.submit(model))


def test_a_full_store_refuses_an_upload_and_goes_on_with_its_runs(lab, dense, tmp_path):
    model = graphs.write(tmp_path / "m.onnx", w=(16, 8), spare=(2**18,))
    with contextlib.ExitStack() as filling:
        with held_up(lab, dense) as run:
            filling.enter_context(lab.server.disk.full(but_bytes=2**18))
            before = stored(lab)
            reply = lab.api.post("/runs", files={"model": (model.name, model.read_bytes())})
        measured(lab, run)
        assert (reply.status_code, reply.json()["code"]) == (507, "disk_full"), reply.text
        assert stored(lab) == before
    measured(lab, lab.submit(model))


def test_an_archive_that_fills_the_store_is_not_called_damaged(lab, tmp_path):
    model = graphs.write(tmp_path / "m.onnx", w=(16, 8), spare=[0.0] * 2**18)
    with zipfile.ZipFile(packed := tmp_path / "m.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(model, model.name)
    with lab.server.disk.full(but_bytes=2**18):
        reply = lab.api.post("/runs", files={"model": (packed.name, packed.read_bytes())})
    assert (reply.status_code, reply.json()["code"]) == (507, "disk_full"), reply.text


def failure(lab, run):
    ended = lab.ended(run)
    assert (ended["state"], ended["results"]) == ("failed", [])
    return ended["jobs"][0]["error"]


def test_a_worker_whose_disk_is_full_says_so(lab, dense):
    disk = lab.workers["a"].disk
    with contextlib.ExitStack() as filling:
        with held_up(lab, dense) as overtaken:
            filling.enter_context(disk.full())
        assert failure(lab, overtaken)["code"] == "disk_full"
        assert failure(lab, lab.submit(dense, on="a"))["code"] == "disk_full"
    assert measured(lab, lab.submit(dense, on="a")) == "a"


def test_outputs_that_fill_a_workers_disk_are_not_blamed_on_the_model(lab, tmp_path):
    size = DISK_MB * 2**20 // 4
    text = f"g (float[1] x) => (float[{size}] y) {{ y = Expand(x, shape) }}"
    run = lab.ended(lab.submit(graphs.write(tmp_path / "wide.onnx", text, shape=[size])))
    assert [result["error"]["code"] for result in run["results"]] == ["disk_full"]


def test_the_default_periods_restart_a_dead_workers_job_within_45_s():
    """benchmarks/recovery.py measures it."""
    periods = Periods()
    longest_wait_for_the_reaper = timedelta(seconds=1.5 * periods.tick_s)
    assert periods.lease + longest_wait_for_the_reaper < timedelta(seconds=40)
    # Else the job could be offered to the dead host first, and wait for that offer to lapse.
    assert periods.online < periods.lease - timedelta(seconds=periods.tick_s)
