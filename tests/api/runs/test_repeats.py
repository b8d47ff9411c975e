"""The lab measures disturbed results again. The tests play the workers, and move the time."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from onnxlab_api.runs import repeats
from onnxlab_db.tables import LatestResultRow
from tests.api.conftest import only_sqlite
from tests.api.gates import BUSY, Behaviour


@pytest.fixture
def settings(settings, request):
    return settings.model_copy(update={"repeat_disturbed": getattr(request, "param", True)})


@pytest.fixture
def wait(lab, api):
    """Lets time pass while a host is busy or quiet. Gives the runs that are then queued."""

    def wait(worker, hours=5, *, busy=False):
        api.post(f"/hosts/{worker.id}/heartbeat?cpus_busy={busy}").raise_for_status()
        with lab.database.write() as session:
            for row in session.scalars(
                select(LatestResultRow).where(LatestResultRow.repeat_at.is_not(None))
            ):
                row.repeat_at -= timedelta(hours=hours)
        repeats.queue_due(lab)
        queued = api.get("/runs", params={"state": "queued"}).json()["runs"]
        return [api.get(f"/runs/{run['id']}").json() for run in queued]

    return wait


def report(worker, ms, *warnings):
    (result,) = worker.measurement.results
    result.latency_ms.p50, result.warnings = ms, [*warnings]
    worker.complete(worker.take()).raise_for_status()


def test_a_disturbed_result_is_measured_again_on_its_pool_once_the_host_is_quiet(
    new_worker, bench, wait, page
):
    worker, _ = new_worker(name="big"), new_worker(name="other", cpu="Other")
    first = bench(worker, all=14.1, warning="host_busy")
    assert "14.1" not in page("/").text
    assert "The lab will measure it again" in page("/").text
    assert wait(worker, hours=0) == wait(worker, busy=True) == []
    (again,) = wait(worker, hours=0)
    assert (again["repeat_of"], again["model"]) == (first["id"], first["model"])
    assert [job["pool"] for job in again["jobs"]] == [first["jobs"][0]["pool"]]
    assert [run["id"] for run in wait(worker)] == [again["id"]]
    assert f'href="/runs/{first["id"]}"' in page(f"/runs/{again['id']}").text

    report(worker, 2.3)
    assert "2.30 ms" in page("/").text
    assert wait(worker) == []


def test_a_host_that_is_always_disturbed_gets_three_more_tries(new_worker, bench, wait, page):
    first = bench(worker := new_worker(), all=14.1, warning="host_busy")
    for _ in range(3):
        (again,) = wait(worker)
        assert again["repeat_of"] == first["id"]
        report(worker, 14.1, BUSY)
    assert wait(worker) == []
    assert "Run it again when the host is quiet" in page("/").text


@only_sqlite
def test_repeats_that_fail_count_as_tries(new_worker, bench, wait):
    bench(worker := new_worker(), all=14.1, warning="host_busy")
    failure = {"outcome": {"code": "load_failed", "message": "It does not load."}}
    for _ in range(3):
        assert len(wait(worker)) == 1
        worker.post(worker.take(), "complete", failure).raise_for_status()
    assert wait(worker) == []


@only_sqlite
def test_a_host_that_is_never_quiet_must_do_in_the_end(new_worker, bench, wait):
    bench(worker := new_worker(), all=14.1, warning="host_busy")
    assert len(wait(worker, hours=7, busy=True)) == 1


@only_sqlite
def test_a_clean_result_or_a_cancellation_ends_the_tries(api, new_worker, bench, wait):
    bench(worker := new_worker(), all=14.1, warning="host_busy")
    bench(worker, all=2.3)
    assert wait(worker) == []

    bench(worker, all=14.1, warning="host_busy")
    (again,) = wait(worker)
    api.post(f"/runs/{again['id']}/cancel").raise_for_status()
    assert wait(worker) == wait(worker) == []


@only_sqlite
@pytest.mark.parametrize("settings", [False], indirect=True)
def test_a_lab_without_repeats_promises_none(new_worker, bench, wait, page):
    bench(worker := new_worker(), all=14.1, warning="host_busy")
    assert wait(worker) == []
    assert "Run it again when the host is quiet" in page("/").text


@only_sqlite
def test_of_disturbed_checks_only_the_baseline_is_measured_again(repo, wait):
    baseline = repo.check(repo.model(10, disturbed=True))
    (again,) = wait(repo.worker)
    assert (again["kind"], again["model"]["id"]) == ("watch", baseline["model"]["id"])
    repo.behaviours[baseline["model"]["id"]] = Behaviour(10)
    repo.finish(again)

    repo.pull(repo.model(10, disturbed=True))
    assert wait(repo.worker) == []
