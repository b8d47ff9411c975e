"""The gate's commands and the GitHub Action, against a real lab with a real worker."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import httpx
import numpy as np
import pytest
from typer.testing import CliRunner

from onnxlab.errors import InputError
from onnxlab_cli.main import app
from tests import graphs
from tests.cli.runner import ACTION, github_api, run_action
from tests.processes import PATIENT, server

PULL = {"pull_request": {"number": 7, "head": {"ref": "main", "sha": "2"}, "base": {"ref": "main"}}}


def command(lab, *arguments):
    variables = {"ONNXLAB_URL": lab.url, "ONNXLAB_TOKEN": lab.token}
    return CliRunner().invoke(app, [*map(str, arguments)], env=variables, catch_exceptions=False)


def document(lab, *arguments):
    return json.loads(command(lab, *arguments, "--format", "json").stdout)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with server(tmp_path_factory.mktemp("lab")) as lab:
        issued = httpx.post(f"{lab.url}/api/v1/tokens", json={"role": "admin"}, **PATIENT)
        lab.token = issued.json()["token"]
        yield lab


@pytest.fixture
def retrained(tmp_path):
    return graphs.write(tmp_path / "-$(new) model.onnx", w=np.ones((16, 8), np.float32))


def test_no_input_is_pasted_into_a_script():
    assert not any("${{" in step["run"] for step in ACTION["runs"]["steps"])


@pytest.mark.parametrize("empty", ["url", "token"])
def test_the_action_never_measures_on_the_runner(lab, tmp_path, dense, empty):
    inputs = {"url": lab.url, "token": lab.token, "model": str(dense), "name": "n", empty: " "}
    job = run_action(tmp_path, "", PULL, inputs)
    assert (job.status, job.outputs["run"]) == (2, "")
    assert f"{empty} is empty" in job.summary


def test_the_action_installs_the_light_client(lab, tmp_path, dense):
    inputs = {"url": lab.url, "token": lab.token, "model": str(dense), "name": "light"}
    inputs |= {"args": "--effort quick --threads 1", "python": sys.executable}
    inputs |= {"packages": "six,\npsutil"}
    with github_api() as github:
        job = run_action(tmp_path, github.url, {}, inputs, installed=False)
    assert (job.status, job.outputs["outcome"]) == (0, "undecided"), job.log
    installed = {path.name for path in tmp_path.glob("*/onnxlab-client/lib/*/site-packages/*")}
    assert {"onnxlab_cli", "six.py", "psutil"} <= installed
    assert "numpy" not in installed


def test_a_pull_request_goes_from_the_action_to_a_comment_that_stays_current(
    lab, tmp_path, retrained
):
    def act(event, model, **more):
        inputs = {"url": lab.url, "token": lab.token, "name": "Net", "comment": "true"}
        inputs["args"] = "--effort quick --threads 1 --max-drift '1 %'"
        return run_action(tmp_path, github.url, event, inputs | {"model": model.name} | more)

    with github_api() as github:
        first = act({}, graphs.write_with_external_data(tmp_path / "old.onnx"))
        assert (first.status, first.outputs["outcome"], github.comments) == (0, "undecided", [])

        planted = {"id": 0, "user": {"type": "User"}, "body": "<!-- onnxlab check: net -->"}
        github.comments.append(dict(planted))
        pull = act(PULL, retrained)
        assert (pull.status, pull.outputs["outcome"]) == (1, "fail")
        assert [each["body"] for each in github.comments] == [planted["body"], pull.summary]
        assert f"run {first.outputs['run']}" in pull.summary
        assert json.loads(Path(pull.outputs["json"]).read_text())["version"]["commit"] == "2"

        command(lab, "names", "rename", "net", "vision/net")
        pull = act(PULL, retrained)
        assert (len(github.comments), "vision/net" in github.comments[1]["body"]) == (2, True)
        command(lab, "names", "rename", "vision/net", "net")

        broken = act(PULL, tmp_path / "missing.onnx")
        assert (broken.status, broken.outputs["outcome"]) == (2, "error")
        assert (len(github.comments), "Not measured" in github.comments[1]["body"]) == (2, True)

        refused = act(PULL, retrained, args="'", **{"github-token": "read-only"})
        assert (refused.status, "::warning title=onnxlab::No comment" in refused.log) == (2, True)

        run = pull.outputs["run"]
        assert "Retrained" in command(lab, "accept", run, "--reason", "Retrained").stdout
        github.pulls += [{"number": 7, "merged_at": None}, {"number": 8, "merged_at": "today"}]
        rebased = graphs.write(tmp_path / "rebased.onnx", w=np.full((16, 8), 2, np.float32))
        landing = {"args": "--effort quick --threads 1 --max-drift 1% --commit 3 --parents 2b"}
        assert act({}, rebased, **landing).outputs["outcome"] == "fail"
        github.pulls[0]["merged_at"] = "today"
        assert f"Run {run} was accepted" in act({}, rebased, **landing).summary

    assert run in command(lab, "names", "versions", "net").stdout
    assert document(lab, "names", "pin", "net")["baselines"][0]["pinned"]["commit"] == "1" * 40
    assert document(lab, "names", "unpin", "net")["baselines"][0]["pinned"] is None
    assert first.outputs["run"] in command(lab, "names").stdout


def test_a_comparison_gives_the_same_reports_to_the_command_and_over_rest(
    lab, tmp_path, dense, retrained
):
    flags = ["--effort", "quick", "--strict", "--report", f"junit={tmp_path / 'out.xml'}"]
    done = command(lab, "compare", dense, retrained, *flags, "--format", "json")
    run = json.loads(done.stdout)
    assert (done.exit_code, run["gate"]["outcome"]) == (1, "undecided")
    assert ElementTree.parse(tmp_path / "out.xml").getroot().get("failures") == "2"
    headers = {"Authorization": f"Bearer {lab.token}"}
    with httpx.Client(base_url=lab.url, headers=headers, **PATIENT) as api:
        reply = api.get(f"/api/v1/runs/{run['id']}/report")
        page = api.get(f"/runs/{run['id']}").text
    assert reply.text == command(lab, "show", run["id"]).stdout
    assert (reply.headers["Onnxlab-Exit-Status"], reply.headers["Onnxlab-Run"]) == ("1", run["id"])
    assert f"Undecided: {retrained.name} against dense.onnx" in page
    with pytest.raises(InputError, match="nothing to compare"):
        command(lab, "compare", dense)


def test_a_policy_can_be_changed_saved_and_set_again_without_losing_its_samples(lab, tmp_path):
    def policy(*flags):
        return json.loads(command(lab, "names", "policy", "kept", *flags).stdout)

    np.savez(tmp_path / "cat.npz", x=np.ones((1, 16), np.float32))
    policy("--shape", "x=1x16", "--budget", "p50_ms=5", "--inputs", tmp_path / "cat.npz")
    saved = policy("--threshold", "3%")
    assert saved == {"shapes": {"x": [[1, 16]]}, "budgets": [{"p50_ms": 5}], "threshold_pct": 3}
    (tmp_path / "policy.json").write_text(json.dumps(policy()))
    assert policy("--strict") == saved | {"strict": True}
    assert policy("--spec", tmp_path / "policy.json") == saved
    assert "cat.npz" in command(lab, "names", "show", "kept").stdout
    assert policy("--clear") == {}
    assert document(lab, "names", "show", "kept")["real_samples"] is None
