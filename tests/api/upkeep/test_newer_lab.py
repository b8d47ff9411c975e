"""Clients and workers read the replies of a later version of the lab."""

import copy
import json
import threading

import pytest
from typer.testing import CliRunner

from onnxlab.client.connection import Connection
from onnxlab.client.replies import read_reply
from onnxlab.errors import InputError, OnnxlabError
from onnxlab.jobs.calibration.store import CalibrationStore
from onnxlab.jobs.confined_job import ConfinedJobs
from onnxlab.report.formats import render
from onnxlab.schema.protocol import Assignment
from onnxlab.schema.runs import Run
from onnxlab.schema.spec import parse_spec
from onnxlab_cli.exits import status_of
from onnxlab_cli.main import app
from onnxlab_workers.cache import ModelCache
from onnxlab_workers.idle_calibration import IdleCalibrator
from onnxlab_workers.task import JobTask
from tests.api.conftest import only_sqlite

pytestmark = only_sqlite
NEW = {"new_key": {"of": "a later version"}}


@pytest.fixture
def failed(repo):
    repo.check(1)
    return repo.check(2, spec={"budgets": {"p50_ms": 1}})


def read(data, kind=Run):
    return read_reply(kind, json.dumps(data).encode())


def words(data, place=()):
    """The place of every string."""
    if isinstance(data, str):
        yield place
    elif isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from words(value, (*place, key))


def with_value(data, place, value):
    inner = changed = copy.deepcopy(data)
    for key in place[:-1]:
        inner = inner[key]
    inner[place[-1]] = value
    return changed


def test_new_keys_are_ignored_in_replies_and_refused_from_users(failed):
    expected, spec = read(failed), failed["spec"]
    for table in (failed, failed["gate"], spec, spec["limits"], spec["budgets"][0]):
        table |= NEW
    assert read(failed) == expected
    with pytest.raises(InputError, match="unknown key 'new_key'"):
        parse_spec(spec)


def test_a_new_word_anywhere_is_shown_and_leaves_the_gates_status(failed):
    places = [each for each in words(failed) if not str(each[-1]).endswith(("_at", "_since"))]
    tried = set()
    for place in places:
        data = with_value(failed, place, "novel")
        try:
            Run.model_validate(data)
        except ValueError:
            run = read(data)
            assert (run.ended, status_of(run)) == (True, 1)
            assert json.loads(render(run, "json")) == data | {"nothing_measured": False}, place
            assert all(render(run, form) for form in ("text", "markdown", "junit", "csv")), place
            tried.add(place[-1])
    assert tried >= {"state", "kind", "outcome", "verdict", "metric", "level", "effort", "side"}


def test_a_spec_is_not_held_to_this_versions_limits(failed):
    failed["spec"] |= {"threads": [*range(1, 300)], "session_options": {"new.option": "1"}}
    assert len(read(failed).spec.threads) == 299


@pytest.mark.parametrize(
    ("place", "value"),
    [(("gate", "exit_status"), "high"), (("spec", "format"), 2), (("results", 0), {})],
)
def test_a_reply_that_cannot_be_read_says_so(failed, place, value):
    with pytest.raises(OnnxlabError, match=f"reply cannot be read: {place[0]}") as caught:
        read(with_value(failed, place, value))
    assert not isinstance(caught.value, InputError)


def test_a_page_that_is_no_document_says_so(api):
    with pytest.raises(OnnxlabError, match="reply cannot be read: Invalid JSON"):
        read_reply(Run, api.get(api.base_url.join("/")).content)


def test_a_new_word_does_not_excuse_an_unsafe_path(submit, new_worker):
    worker, _ = new_worker(), submit()
    data = with_value(worker.take(), ("order", "effort"), "novel")
    manifest = data["manifest"]
    manifest["files"]["../outside"] = manifest["files"][manifest["graph"]]
    with pytest.raises(OnnxlabError, match="reply cannot be read"):
        read(data, Assignment)


class Later(Connection):
    """Alters the replies of a real lab."""

    def __init__(self, api, alter):
        super().__init__(str(api.base_url.join("/")))
        self.alter = alter

    def send(self, method, path, body=None, **options):
        content = super().send(method, path, body, **options)
        return json.dumps(self.alter(json.loads(content))).encode() if content else content


def test_a_worker_hands_back_a_job_that_it_does_not_understand(
    api, submit, new_worker, host, tmp_path
):
    worker, job_id = new_worker(), submit().json()["jobs"][0]["id"]
    lab = Later(api, lambda reply: with_value(reply, ("order", "effort"), "novel"))
    surveyor = IdleCalibrator(lab, worker.id, CalibrationStore(host, tmp_path))
    cache, newer = ModelCache(tmp_path / "models", 2**20), new_worker()
    with ConfinedJobs(2**30) as jobs:
        assert JobTask(lab, worker.id, host, cache, surveyor, threading.Event(), jobs).run(job_id)
    assert newer.offers() == [job_id]


def test_changing_a_policy_keeps_the_keys_that_the_client_does_not_know(api, monkeypatch):
    """This lab does not know the key either, so its refusal shows that the key came back."""
    api.put("/names/net/policy", json={"policy": {"threads": 1}}).raise_for_status()
    later = Later(api, lambda reply: with_value(reply, ("policy", "new_key"), 1))
    monkeypatch.setattr("onnxlab.remote.client.Connection", lambda *_: later)
    arguments, variables = ["names", "policy", "net"], {"ONNXLAB_URL": later.url}
    shown = CliRunner().invoke(app, arguments, env=variables, catch_exceptions=False)
    assert json.loads(shown.stdout) == {"threads": [1], "new_key": 1}
    changed = CliRunner().invoke(app, [*arguments, "--threshold", "3"], env=variables)
    assert "unknown key 'new_key'" in str(changed.exception)
