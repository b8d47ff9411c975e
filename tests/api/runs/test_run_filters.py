"""Finding runs through REST and `onnxlab runs`. The tests play the worker."""

import json
from datetime import UTC, datetime

from sqlalchemy import event
from typer.testing import CliRunner

from onnxlab.schema.document import Notice
from onnxlab.schema.run_filter import RunFilter
from onnxlab_api.access import permissions
from onnxlab_api.runs import service as run_service
from onnxlab_cli.main import app
from onnxlab_db.tables import RunRow
from tests.api.conftest import only_sqlite


def test_runs_are_found_by_text_model_kind_state_and_date(repo, api, lab):
    def bench(model, file_name):
        body = {"model": model, "file_name": file_name, "spec": {"levels": ["all"]}}
        return api.post("/runs", json=body).raise_for_status().json()

    made = {"first": repo.check(10, commit="abcdef12" * 5), "slower": repo.check(20, commit="v2")}
    made["other"] = repo.check(made["first"]["model"]["id"], name="netter")
    made["watch"] = api.post("/names/net/watch/runs").json()["runs"][0]
    made["good"] = repo.finish(bench(repo.model(1), "ResNet_50%.onnx"))
    made["no cell"] = repo.finish(bench(repo.model(1, fails="load_failed"), "broken.onnx"))
    made["no job"] = bench(repo.model(1), "lost.onnx")
    job = repo.worker.claim(made["no job"]["jobs"][0]["id"]).json()
    refusal = Notice(code="not_a_model", message="It is no model.").model_dump()
    repo.worker.post(job, "complete", {"outcome": refusal}).raise_for_status()
    made["cancelled"] = api.post(f"/runs/{bench(repo.model(1), 'c.onnx')['id']}/cancel").json()
    with lab.database.write() as session:
        for day, run in enumerate(made.values(), 1):
            session.get(RunRow, run["id"]).created_at = datetime(2020, 3, day, 12).astimezone(UTC)
    labels = {run["id"]: label for label, run in made.items()}

    def found(**params):
        page = api.get("/runs", params=params).raise_for_status().json()
        return [labels[run["id"]] for run in page["runs"]]

    assert found() == [*made][::-1]
    assert found(state="failed") == ["no job", "no cell", "slower"]
    assert found(state="done") == ["good", "other", "first"]
    assert (found(state="open"), found(state="cancelled")) == (["watch"], ["cancelled"])
    assert found(kind="check", state="failed") == ["slower"]
    assert found(model="NET") == ["watch", "slower", "first"]
    assert found(model=made["first"]["model"]["id"]) == ["watch", "other", "first"]
    assert found(name=" NET") == found(name="net", model="net") == ["watch", "slower", "first"]
    assert found(name="netter", search="v2") == []
    assert found(model="broken.onnx") == ["no cell"]
    assert found(search="net") == ["good", "watch", "other", "slower", "first"]
    assert found(search="net", limit=2, before=made["watch"]["id"]) == ["other", "slower"]
    assert found(search="net", model="netter") == ["other"]
    for text in ("%", "_50", made["good"]["id"], made["good"]["model"]["id"][7:15]):
        assert found(search=text) == ["good"], text
    assert (found(search="ABCDEF1"), found(search="v2")) == (["first"], ["slower"])
    assert found(since="2020-03-02", until="2020-03-03") == ["other", "slower"]
    assert found(since="2020-03-07T12:01") == ["cancelled"]
    for wrong in ("yesterday", "0001-01-01T00:00+23:00"):
        assert "2026-03-02" in api.get("/runs", params={"since": wrong}).json()["detail"]
    assert api.get("/runs", params={"model": "nett"}).json()["code"] == "unknown_model"

    assert api.get("/runs", params={"name": "broken.onnx"}).json()["code"] == "unknown_name"

    def command(*flags):
        variables = {"ONNXLAB_URL": str(api.base_url.join("/"))}
        return CliRunner().invoke(app, ["runs", *flags], env=variables)

    flags = ["--kind", "bench", "--state", "failed", "--until", "2020-03-06", "--format", "json"]
    assert [labels[run["id"]] for run in json.loads(command(*flags).stdout)["runs"]] == ["no cell"]
    assert "No run matches" in command("--model", "net", "--search", "broken").stdout
    flags = ["--name", "netter", "--host", repo.worker.enrolment["name"], "--format", "json"]
    assert [labels[run["id"]] for run in json.loads(command(*flags).stdout)["runs"]] == ["other"]
    assert "--since" in str(command("--since", "03/02").exception)


@only_sqlite
def test_every_filter_is_answered_from_an_index(repo, lab):
    model, asked = repo.check(1, commit="abcdef12")["model"]["id"], []
    filters = [{"search": each} for each in ("ne", "abcdef", model)]
    filters += [{"kind": "tune"}, {"state": "failed"}, {"state": "open"}]
    filters += [{"model": each} for each in ("net", "m.onnx", model)] + [{"since": "2020-01-01"}]
    filters += [{"name": "net"}, {"host": repo.worker.enrolment["name"]}]
    with lab.database.read() as session:
        connection = session.connection()

        def note(_connection, _cursor, statement, parameters, *_):
            asked.append((statement, parameters))

        event.listen(connection.engine, "before_cursor_execute", note)
        for each in filters:
            run_service.list_runs(
                lab, permissions.operator(lab).project_id, 50, wanted=RunFilter(**each)
            )
        event.remove(connection.engine, "before_cursor_execute", note)
        lists = [each for each in asked if each[0].startswith("SELECT runs.created_at, runs.id")]
        assert len(lists) > len(filters)
        for statement, parameters in lists:
            plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters)
            steps = [step for *_, step in plan]
            # Going through a project's runs is cheap only if the index holds all that is asked.
            whole = [step for step in steps if step.endswith("(project_id=?)") and " runs " in step]
            assert all("COVERING" in step for step in whole), statement
            assert not any(step.startswith("SCAN") for step in steps), statement
