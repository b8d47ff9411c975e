import csv
import io
import json

import pytest
from typer.testing import CliRunner

from onnxlab.client.connection import Connection
from onnxlab.errors import InputError
from onnxlab.remote.client import Client
from onnxlab_cli.main import app
from tests.api.conftest import only_sqlite
from tests.api.watching import Watched

pytestmark = only_sqlite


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

    def follow(client, run, *rest):
        net.alter = on_new_runtime
        net.finish(run.model_dump())
        return real_follow(client, run, *rest)

    net, real_follow = Watched(lab, api, new_worker(name="first")), Client.follow
    net.percents = {}
    monkeypatch.setenv("ONNXLAB_URL", str(api.base_url.join("/")))
    monkeypatch.setattr(Client, "follow", follow)
    return net


def upgrade_check(*arguments):
    command = ["upgrade-check", "default", "next", *arguments]
    return CliRunner().invoke(app, command, catch_exceptions=False)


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


def test_ctrl_c_cancels_every_run_even_one_whose_answer_had_not_come(net, monkeypatch):
    for name in ("a", "b", "c"):
        net.check(1, name=name)
    real_send, sent = Connection.send, []

    def send(connection, method, path, *rest, **options):
        answer = real_send(connection, method, path, *rest, **options)
        sent.append(path)
        if path == "/comparisons" and sent.count(path) == 2:
            raise KeyboardInterrupt
        return answer

    monkeypatch.setattr(Connection, "send", send)
    assert upgrade_check().exit_code == 130
    runs = net.api.get("/runs").json()["runs"]
    assert [run["state"] for run in runs if run["kind"] == "compare"] == ["cancelled"] * 2
