"""Listing results across runs. The tests play the workers."""

from onnxlab_api.runs import result_lists
from tests.api.conftest import ScriptedWorker


def listed(client, **params):
    """Return the entries of every page."""
    page = client.get("/results", params=params).raise_for_status().json()
    assert len(page["results"]) <= params.get("limit", 50)
    older = listed(client, **params | {"before": page["next"]}) if page["next"] else []
    return page["results"] + older


def test_results_are_paged_and_each_has_the_version_that_it_measured(repo, api, monkeypatch):
    monkeypatch.setattr(result_lists, "_RUNS_AT_A_TIME", 2)
    first, slower = repo.check(10, commit="v1"), repo.check(20, commit="v2")
    other = repo.check(10, name="other", commit="v3")
    watch = repo.finish(api.post("/names/net/watch/runs").json()["runs"][0])
    api.post("/runs", json={"model": first["model"]["id"]}).raise_for_status()  # It has none yet.

    every = [result["id"] for run in (watch, other, slower, first) for result in run["results"]]
    for limit in (1, 2, len(every), 200):
        assert [each["result"]["id"] for each in listed(api, limit=limit)] == every

    def found(**params):
        return [
            (each["kind"], each["version"]["commit"], each["result"]["latency_ms"]["p50"])
            for each in listed(api, limit=1, **params)
        ]

    assert sorted(found(name="net")) == [
        *[("check", "v1", 10)] * 2,
        ("check", "v2", 20),
        ("watch", "v1", 10),
    ]
    assert found(kind="watch") == [("watch", "v1", 10)]
    assert found(until="2020-01-01") == []
    (own,) = listed(api, model=slower["model"]["id"])  # Without its baseline's.
    assert listed(api, model=slower["model"]["id"][:19]) == [own]  # As a report shows it.
    assert (own["run"], own["outcome"], own["result"]["side"]) == (
        slower["id"],
        "fail",
        "candidate",
    )
    assert own["comparisons"][0]["verdict"] == "slower"
    assert api.get("/results", params={"before": "x"}).json()["code"] == "unknown_result"


def test_a_host_selects_its_runs_and_only_its_own_results(api, new_worker, submit):
    old, new = new_worker(name="old", cpu="Old"), new_worker(name="new", cpu="New")

    def measured(spec, *workers):
        run = submit(spec).json()
        for worker in workers:
            worker.measurement = worker.measurement.model_copy(deep=True)
            for result in worker.measurement.results:
                result.host = worker.enrolment["name"]
            worker.complete(worker.take()).raise_for_status()
        return run["id"]

    def runs(host):
        return [run["id"] for run in api.get("/runs", params={"host": host}).json()["runs"]]

    both, alone = measured("{}", old, new), measured('{"on": "new"}', new)
    new_worker(name="idle")
    old.enrolment["name"] = "renamed"
    old.enrol()
    assert (runs("old"), runs("new"), runs("idle")) == ([both], [alone, both], [])
    found = listed(api, host="old", limit=1)
    assert len(found) == len(old.measurement.results)
    assert {(each["run"], each["result"]["host"]) for each in found} == {(both, "old")}
    assert "Did you mean 'new'" in api.get("/results", params={"host": "neww"}).json()["hint"]


def test_another_project_sees_neither_results_nor_hosts(holder, backend, host, measurement, dense):
    own, stranger = holder("submitter", "speech"), holder("viewer", "vision")
    client = holder("worker", "speech")
    worker = ScriptedWorker(client, backend.get("broker_url"), host, measurement, name="private")
    own.post("/runs", files={"model": ("m.onnx", dense.read_bytes())}).raise_for_status()
    worker.complete(worker.take()).raise_for_status()

    result = listed(own)[0]["result"]["id"]
    assert listed(stranger) == []
    for wrong in ({"before": result}, {"host": "private"}, {"model": "m.onnx"}):
        assert stranger.get("/results", params=wrong).status_code == 404
    assert "private" not in stranger.get("/results", params={"host": "privat"}).json()["hint"]
