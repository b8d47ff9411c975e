import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from onnxlab.client.connection import Connection
from onnxlab.errors import InputError
from onnxlab.remote.client import Client
from onnxlab_cli.main import app
from tests.api.conftest import only_sqlite
from tests.api.watching import Watched
from tests.processes import eventually


@pytest.fixture
def net(lab, api, new_worker, monkeypatch):
    """The command's runs are measured as it starts to wait for each. `net.percents` says, by model,
    how much slower the new runtime is."""

    def on_new_runtime(found):
        for result in found.results:
            result.runtime.name = "next" if result.side == "candidate" else "default"
        for comparison in found.comparisons:
            if percent := net.percents.get(found.results[0].model):
                comparison.verdict, comparison.change_pct = "slower", percent
                comparison.change_low_pct, comparison.change_high_pct = percent - 1, percent + 1

    def measure(run):
        net.alter = on_new_runtime
        net.finish(run)

    def follow(client, run, *rest):
        measure(run.model_dump())
        return real_follow(client, run, *rest)

    net, real_follow = Watched(lab, api, new_worker(name="first")), Client.follow
    net.percents, net.compare = {}, measure
    monkeypatch.setenv("ONNXLAB_URL", str(api.base_url.join("/")))
    monkeypatch.setattr(Client, "follow", follow)
    return net


def upgrade_check(*arguments):
    command = ["upgrade-check", "default", "next", *arguments]
    return CliRunner().invoke(app, command, catch_exceptions=False)


@only_sqlite
def test_more_baselines_than_the_queue_holds_give_one_report(net):
    assert upgrade_check().exit_code == 3
    models = [net.check(1, name=f"net-{number}")["model"]["id"] for number in range(7)]
    net.check(1, name="gpu")
    net.api.put("/names/gpu/policy", json={"policy": {"runtimes": "cuda"}}).raise_for_status()
    net.api.put("/names/net-1/policy", json={"policy": {"on": "gone"}}).raise_for_status()
    net.check(1, name="net-0", branch="old", target_branch="old", spec={"threads": 7})
    net.percents = {models[6]: 12}

    done = upgrade_check("--format", "csv")
    rows = {
        (row["name"], row["target_branch"]): row for row in csv.DictReader(io.StringIO(done.stdout))
    }
    assert done.exit_code == 1
    outcomes = [row["outcome"] for row in rows.values()]
    assert outcomes == ["skipped", "pass", "pass", "error", *["pass"] * 4, "fail"]
    assert (rows["net-0", "old"]["threads"], rows["net-6", "main"]["change_pct"]) == ("7", "12.0")
    assert "No host matches" in rows["net-1", "main"]["problems"]

    assert upgrade_check("--name", "net-1,NET-2").exit_code == 3
    done = upgrade_check("--name", "net-1", "--on", "first", "--format", "json")
    (entry,) = json.loads(done.stdout)["baselines"]
    assert (done.exit_code, entry["run"]["spec"]["runtimes"]) == (0, ["default", "next"])
    shown = upgrade_check("--name", "net-6", "--format", "markdown").stdout
    assert shown.startswith("### Failed: runtime next")
    assert "| +12.0% | +11.0 to +13.0 | slower |" in shown
    for wrong, code in ((["--name", "nte-1"], "unknown_name"), (["--on", "x"], "no_such_target")):
        with pytest.raises(InputError) as refusal:
            upgrade_check(*wrong)
        assert refusal.value.code == code


@only_sqlite
def test_ctrl_c_cancels_every_run_even_one_whose_answer_had_not_come(net, monkeypatch):
    for name in ("a", "b", "c"):
        net.check(1, name=name)
    real_send, sent = Connection.send, []

    def send(connection, method, path, *rest, **options):
        answer = real_send(connection, method, path, *rest, **options)
        sent.append(path)
        if sent == ["/upgrade-checks"]:
            raise KeyboardInterrupt
        return answer

    monkeypatch.setattr(Connection, "send", send)
    assert upgrade_check().exit_code == 130
    runs = net.api.get("/runs").json()["runs"]
    assert [run["state"] for run in runs if run["kind"] == "compare"] == ["cancelled"] * 3


def post(api, *fields, key=None, **params):
    """Send a form as `curl -F` does."""
    form = [(name, (None, text)) for name, text in (("old", "default"), ("new", "next"), *fields)]
    headers = {"Idempotency-Key": key} if key else {}
    return api.post("/upgrade-checks", files=form, headers=headers, params=params)


def test_repeating_the_request_queues_the_rest_and_gives_no_outcome_until_the_end(net):
    models = [net.check(1, name=f"net-{number}")["model"]["id"] for number in range(7)]
    net.percents = {models[0]: 12}
    first = post(net.api)
    key, entries = first.headers["Idempotency-Key"], first.json()["baselines"]
    assert first.status_code == 202
    assert [each["pending"] for each in entries] == [False] * 6 + [True]
    assert post(net.api, key=key).json()["baselines"][5]["run"]["id"] == entries[5]["run"]["id"]
    assert post(net.api, ("effort", "thorough"), key=key).json()["code"] == "idempotency_key_reused"
    crowded_out = post(net.api).json()  # Nothing of its own is in the queue to wait for.
    assert {each["error"]["code"] for each in crowded_out["baselines"]} == {"queue_full"}
    assert crowded_out["exit_status"] == 3

    for each in entries[:6]:
        net.compare(each["run"])
    unfinished = post(net.api, key=key, format="text")
    assert (unfinished.status_code, unfinished.text[:13]) == (202, "Not ended yet")
    assert "Onnxlab-Exit-Status" not in unfinished.headers
    net.compare(post(net.api, key=key).json()["baselines"][6]["run"])
    ended = post(net.api, key=key, format="csv")
    assert (ended.status_code, ended.headers["Onnxlab-Exit-Status"]) == (200, "1")
    outcomes = [row["outcome"] for row in csv.DictReader(io.StringIO(ended.text))]
    assert outcomes == ["fail", *["pass"] * 6]
    assert len(net.api.get("/runs", params={"kind": "compare"}).json()["runs"]) == 7


@only_sqlite
def test_one_request_that_waits_compares_more_baselines_than_the_queue_holds(net):
    for number in range(8):
        net.check(1, name=f"net-{number}")

    def open_runs():
        return net.api.get("/runs", params={"state": "open"}).json()["runs"]

    with ThreadPoolExecutor() as pool:
        reply = pool.submit(post, net.api, wait=120)
        for _ in range(8):
            eventually(open_runs)
            net.compare(net.api.get(f"/runs/{open_runs()[-1]['id']}").json())
        assert (reply.result().status_code, reply.result().json()["outcome"]) == (200, "pass")


@only_sqlite
def test_a_form_may_repeat_a_field_and_a_mistake_queues_nothing(net):
    for name in "abcd":
        net.check(1, name=name)
    for fields, code in (
        ([("names", "a,absent")], "unknown_name"),
        ([("name", "a")], "unknown_field"),
        ([("new", "other")], "invalid_request"),
        ([("on", "nowhere")], "no_such_target"),
    ):
        assert post(net.api, *fields).json()["code"] == code
    assert net.api.get("/runs", params={"kind": "compare"}).json()["runs"] == []
    fields = ("names", "A, b"), ("names", "d"), ("threshold_pct", "7%"), ("effort", "")
    entries = post(net.api, *fields).json()["baselines"]
    assert {each["name"]: each["run"]["spec"]["threshold_pct"] for each in entries} == {
        "a": 7,
        "b": 7,
        "d": 7,
    }
