"""Health, metrics, logs and retention."""

import dataclasses
import json
import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import Engine, event, update

from onnxlab_api.models import retention
from onnxlab_cli.logs import JsonFormatter, TextFormatter
from onnxlab_db.tables import FileRow
from tests import graphs
from tests.api.conftest import only_sqlite
from tests.api.gates import Behaviour
from tests.processes import eventually


def test_health_answers_while_the_broker_and_then_the_database_hang(
    api, backend, request, monkeypatch
):
    def health():
        reply = api.get(api.base_url.join("/healthz"))
        return reply.status_code, *(reply.json()[key] for key in ("status", "database", "broker"))

    eventually(lambda: health() == (200, "ok", "ok", "ok"))
    if not backend:
        return
    monkeypatch.setattr("onnxlab_api.monitoring.health._PATIENCE_S", 0.3)
    redis, postgres = (
        psutil.Process(request.getfixturevalue(name).process.pid)
        for name in ("redis_server", "postgres")
    )
    frozen = [redis, postgres, *postgres.children()]
    try:
        redis.suspend()
        eventually(lambda: health() == (200, "degraded", "ok", "down"))
        for process in filter(psutil.Process.is_running, frozen):
            process.suspend()
        assert health() == (503, "down", "down", "down")
    finally:
        for process in filter(psutil.Process.is_running, frozen):
            process.send_signal(signal.SIGCONT)
    eventually(lambda: health() == (200, "ok", "ok", "ok"))


def scrape(client, name, *labels):
    text = client.get(client.base_url.join("/metrics")).raise_for_status().text
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {tuple(s.labels[key] for key in labels): s.value for s in samples if s.name == name}


def test_metrics_show_the_latest_sound_latency_of_real_hardware_to_its_project(
    api, submit, new_worker, holder, measurement, tmp_path
):
    def latencies(client=api):
        return scrape(client, "onnxlab_latency_p50_seconds", "model", "level")

    def measure():
        submit(model=model)
        worker.complete(worker.take())

    worker, model = new_worker(name="rig"), graphs.write(tmp_path / "a{b},c.onnx")
    worker.measurement = measurement.model_copy(deep=True)
    results = {each.level: each for each in worker.measurement.results if each.state == "ok"}
    measure()
    expected = {(model.name, level): r.latency_ms.p50 / 1000 for level, r in results.items()}
    assert latencies() == expected

    results["all"].latency_ms.p50, results["disable"].outputs.verdict = 7, "mismatch"
    measure()
    results["all"].latency_ms.p50, worker.measurement.environment.host.emulated = 900, True
    measure()
    assert latencies() == {(model.name, "all"): 0.007}

    submit(), submit(), worker.take()
    jobs = scrape(api, "onnxlab_jobs", "priority", "state")
    assert (jobs["sweep", "queued"], jobs["sweep", "running"], jobs["gate", "queued"]) == (1, 1, 0)
    assert scrape(api, "onnxlab_queue_age_seconds", "priority")["sweep",] > 0
    assert scrape(api, "onnxlab_hosts", "host", "state")["rig", "busy"] == 1
    stranger = holder("admin", "vision")
    assert (latencies(stranger), scrape(stranger, "onnxlab_jobs", "project")) == (
        {},
        {("vision",): 0},
    )


def test_metrics_follow_a_names_target_branch_and_no_pull_request(api, repo):
    def latencies():
        return scrape(api, "onnxlab_latency_p50_seconds", "name", "branch", "model")

    repo.check(10)
    repo.check(8)
    repo.pull(50)
    assert latencies() == {("net", "main", ""): 0.008}

    repo.behaviours = dict.fromkeys(repo.behaviours, Behaviour(9))
    repo.finish(*api.post("/names/net/watch/runs").json()["runs"])
    assert latencies() == {("net", "main", ""): 0.009}


def test_a_scrape_reads_only_the_results_that_the_last_one_did_not(api, repo, monkeypatch):
    def scraped():
        reads.clear()
        return *scrape(api, "onnxlab_latency_p50_seconds", "name").values(), len(reads)

    def note(connection, cursor, statement, *_):
        if statement.startswith("SELECT attempts.id, results.document"):
            reads.append(statement)

    monkeypatch.setattr("onnxlab_api.monitoring.result_summaries._ATTEMPTS_AT_ONCE", 1)
    reads = []
    repo.check(10)
    repo.check(8)
    event.listen(Engine, "before_cursor_execute", note)
    try:
        assert [scraped(), scraped()] == [(0.008, 2), (0.008, 0)]
        repo.check(6)
        assert scraped() == (0.006, 1)
    finally:
        event.remove(Engine, "before_cursor_execute", note)


@only_sqlite
def test_a_runs_life_is_logged_under_its_id_one_line_an_event(submit, new_worker, caplog):
    caplog.set_level(logging.INFO, "onnxlab_api")
    worker, run = new_worker(name="two\nlines"), submit().json()
    worker.take()
    worker.enrol()
    worker.complete(worker.take())
    entries = [json.loads(JsonFormatter().format(record)) for record in caplog.records]
    events = [entry["event"] for entry in entries if entry.get("run_id") == run["id"]]
    assert events == ["submitted", "claimed", "lost", "claimed", "ended"]
    lines = "\n".join(map(TextFormatter().format, caplog.records)).splitlines()
    assert (len(lines), run["id"] in lines[-1]) == (len(entries), True)


def age(lab):
    with lab.database.write() as session:
        session.execute(update(FileRow).values(used_at=datetime(2000, 1, 1, tzinfo=UTC)))


def sweep(lab):
    retention.sweep(dataclasses.replace(lab, keep_files=timedelta(days=1)))
    return sum(path.is_file() for path in lab.store.folder.rglob("*"))


def test_retention_spares_open_runs_and_kept_models_and_never_touches_results(
    lab, api, submit, new_worker, dense, tmp_path
):
    np.save(tmp_path / "x.npy", np.ones((1, 16), np.float32))
    files = {
        "model": ("m.onnx", dense.read_bytes()),
        "inputs": ("x.npy", (tmp_path / "x.npy").read_bytes()),
    }
    worker, run = new_worker(), api.post("/runs", files=files).json()
    model = f"/models/{run['model']['id']}"
    age(lab)
    assert sweep(lab) == 2
    worker.complete(worker.take())
    done = api.get(f"/runs/{run['id']}").json()
    assert api.put(f"{model}/kept").json()["kept"]
    age(lab)
    assert sweep(lab) == 1
    api.delete(f"{model}/kept")
    retention.sweep(lab)
    assert api.get(model).json()["has_files"]
    assert sweep(lab) == 0

    assert (api.get(f"/runs/{run['id']}").json(), api.get(model).json()["has_files"]) == (
        done,
        False,
    )
    again = api.post("/runs", json={"model": run["model"]["id"]})
    for reply in (again, api.get(f"{model}/inspection"), api.put(f"{model}/kept")):
        assert (reply.status_code, reply.json()["code"]) == (410, "files_removed")
    api.post(f"/runs/{submit().json()['id']}/cancel").raise_for_status()
    assert (sweep(lab), api.get(model).json()["has_files"]) == (1, True)


def test_a_file_stays_while_any_project_uses_it_and_only_old_leftovers_go(lab, holder, dense):
    files = {"model": ("m.onnx", dense.read_bytes())}
    ours, theirs = holder("submitter"), holder("submitter", "vision")
    run = ours.post("/runs", files=files).json()
    ours.post(f"/runs/{run['id']}/cancel")
    theirs.post("/runs", files=files).raise_for_status()
    age(lab)
    old = [lab.store.path("a" * 64), lab.store.incoming / "cut", lab.store.folder / "aa" / "notes"]
    new = [lab.store.path("a" * 63 + "b"), lab.store.incoming / "arriving"]
    for path in (*old, *new):
        path.parent.mkdir(exist_ok=True)
        path.touch()
        os.utime(path, (0, 0) if path in old else None)
    assert sweep(lab) == 4
    assert [path.exists() for path in (*old, *new)] == [False, False, True, True, True]
    assert ours.post("/runs", json={"model": run["model"]["id"]}).status_code == 410


def test_a_submission_that_races_a_sweep_always_has_its_file(lab, api, submit):
    with ThreadPoolExecutor(2) as pool:
        for _ in range(8):
            age(lab)
            swept, run = pool.submit(sweep, lab), submit().raise_for_status().json()
            swept.result()
            assert api.get(f"/models/{run['model']['id']}").json()["has_files"]
            api.post(f"/runs/{run['id']}/cancel")
