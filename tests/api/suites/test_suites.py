"""Suites over REST, with a scripted worker."""

import csv
import io
import json
from datetime import timedelta
from xml.etree import ElementTree

import numpy as np
import pytest

from onnxlab.report.suites.formats import render_suite
from onnxlab.report.suites.summary import explanations
from onnxlab.schema.suites import MAX_SUITE_MODELS, Suite
from tests import graphs
from tests.api.conftest import only_sqlite
from tests.api.gate.test_commit_order import at, blamed, rechecks
from tests.api.gates import Behaviour, outcome


class Suites:
    """Plays a repository of several models. `models` has their ids by name."""

    def __init__(self, repo):
        self.repo, self.api = repo, repo.api
        self.models = {name: repo.model(10) for name in ("net", "a/b", "c")}

    def body(self, changes=(), spec=None, **fields):
        listed = (self.models | dict(changes)).items()
        models = [{"name": name, "model": model, "spec": spec or {}} for name, model in listed]
        return {"models": models, "branch": "main"} | fields

    def submit(self, changes=(), **fields):
        return self.api.post("/suites", json=self.body(changes, **fields)).raise_for_status().json()

    def get(self, suite, **query):
        return self.api.get(f"/suites/{suite['id']}", params=query).raise_for_status()

    def finish(self, suite, spread=0.005):
        self.shares = []
        for each in suite["models"]:
            if not (each["outcome"] or each["unchanged"]):
                self.repo.finish(self.repo.get({"id": each["run"]}), spread)
                self.shares.append(self.repo.order["contest"]["jobs"])
        return self.get(suite).json()

    def check(self, changes=(), spread=0.005, **fields):
        return self.finish(self.submit(changes, **fields), spread)

    def pull(self, changes=(), **fields):
        pull = {"branch": "topic", "pull_request": 7, "commit": "p1", "parents": ["c0"]}
        return self.submit(changes, **pull | fields)

    def runs(self):
        return len(self.api.get("/runs").json()["runs"])


@pytest.fixture
def suites(repo):
    suites = Suites(repo)
    first = suites.check(**at(0))
    assert first["outcome"] == "undecided"
    assert suites.get(first, format="csv").text.count("first baseline") == 3
    return suites


def rows(suite):
    return [(m["name"], m["outcome"], *["unchanged"] * m["unchanged"]) for m in suite["models"]]


def measured(suite):
    return [each["name"] for each in suite["models"] if not each["unchanged"]]


def test_only_changed_models_are_measured_and_the_worst_comes_first(suites, repo):
    untouched = suites.pull()
    assert (untouched["state"], untouched["exit_status"], suites.runs()) == ("done", 0, 3)

    suite = suites.finish(suites.pull({"a/b": repo.model(11), "c": repo.model(15)}))
    assert rows(suite) == [("c", "fail"), ("a/b", "fail"), ("net", "pass", "unchanged")]
    assert (suite["exit_status"], suites.shares, suites.runs()) == (1, [2, 2], 5)

    reply = suites.get(suite, format="markdown")
    assert reply.headers["Onnxlab-Exit-Status"] == "1"
    assert reply.text.startswith("<!-- onnxlab suite: suite -->\n### Failed: c, a/b (2 of 3 models")
    assert f"[c]({suites.api.base_url.join('/runs/' + suite['models'][0]['run'])})" in reply.text
    junit = ElementTree.fromstring(suites.get(suite, format="junit").content)
    cases = [each for each in junit.iter("testcase") if each.get("name") == "outcome"]
    found = [(each.get("classname"), each[0].tag) for each in cases]
    assert found == [("c", "failure"), ("a/b", "failure"), ("net", "system-out")]
    table = csv.DictReader(io.StringIO(suites.get(suite, format="csv").text))
    assert [row["change %"][:2] for row in table] == ["50", "10", ""]
    assert {name[0] for name in suites.get(suite, format="bencher").json()} == {"a", "c"}


@only_sqlite
def test_a_models_explanation_is_of_the_cell_in_its_row(suites, repo):
    suite = suites.finish(suites.pull({"c": repo.model(15)}, spec={"threads": [1, 2]}))
    found = Suite.model_validate(suite)
    model = found.models[0]
    for worst in model.reasons:
        for each in model.check.comparisons:
            each.change_pct = 60 if each.candidate == worst.result else 50
        assert explanations(found)[0].text.startswith(f"c: {worst.message}")
    assert len({each.message for each in model.reasons}) == 2


@only_sqlite
def test_a_recheck_gets_a_part_of_its_models_share_of_the_risk(suites, repo):
    changes = {name: repo.model(10) for name in suites.models}
    assert suites.check(changes, spread=0.2, **at(1))["outcome"] == "undecided"
    (again,) = rechecks(repo, later=timedelta(minutes=3))
    repo.finish(again)
    assert (suites.shares, repo.order["contest"]["jobs"]) == ([3, 3, 3], 3 * 8)


def test_a_bad_model_hides_no_other_and_does_not_pass(suites, repo):
    body = suites.body({"net": "sha256:unknown", "c": repo.model(10)}, **at(1))
    body["models"] += [
        {"name": "lost", "error": {"code": "unreadable_file", "message": "No *such* file."}},
        {"name": "misfit", "model": repo.model(10), "spec": {"dims": {"nope": 2}}},
    ]
    suite = suites.finish(suites.api.post("/suites", json=body).json())
    assert (suite["outcome"], suite["exit_status"]) == ("error", 2)
    assert [row[1] for row in rows(suite)] == ["error", "error", "error", "pass", "pass"]
    assert r"lost: No \*such\* file." in suites.get(suite, format="markdown").text
    assert ElementTree.fromstring(suites.get(suite, format="junit").content).get("errors") == "3"
    assert suites.api.get("/names/misfit").status_code == 404

    broken = suites.finish(
        suites.pull({"net": "sha256:0", "c": repo.model(1, fails="load_failed")})
    )
    assert (broken["exit_status"], rows(broken)[:2]) == (1, [("c", "fail"), ("net", "error")])
    report = suites.get(broken, format="markdown").text
    assert ("cannot be accepted: c." in report, "onnxlab accept" in report) == (True, False)


def test_a_commits_page_has_the_models_that_got_no_check(suites, repo, table):
    suites.pull(commit="abcdef12")
    found = suites.api.get("/commits/abcdef").json()
    assert (found["status"], len(found["without_check"]), found["unchecked"]) == ("passed", 3, [])
    suites.finish(suites.pull({"net": "sha256:0", "c": repo.model(10)}, commit="abcdef12"))
    assert suites.api.get("/commits/abcdef").json()["status"] == "not_measured"
    shown = [(r["name"], r["status"], r["latency"]) for r in table("/commits/abcdef", "checks")]
    assert shown == [
        ("net", "not measured", ""),
        ("c", "passed", "same"),
        ("a/b", "passed", "unchanged"),
    ]


def test_a_model_that_leaves_the_suite_is_pointed_out_until_it_is_renamed_or_archived(suites, repo):
    del suites.models["c"], suites.models["a/b"]
    suite = suites.finish(suites.pull({"d": repo.model(30)}))
    assert (suite["exit_status"], suite["dropped"]) == (0, ["a/b", "c"])
    assert "not checked: a/b, c. If a model was renamed" in suites.get(suite, format="text").text
    suites.api.put("/names/a~b/archive").raise_for_status()
    assert suites.get(suite).json()["dropped"] == ["c"]
    suites.api.post("/names/c/rename", json={"name": "d"}).raise_for_status()
    renamed = suites.finish(suites.pull({"d": repo.model(30)}))
    assert (renamed["exit_status"], renamed["dropped"]) == (1, [])


@only_sqlite
def test_two_models_cannot_share_a_baseline_through_a_former_name(suites, repo):
    suites.api.post("/names/c/rename", json={"name": "d"}).raise_for_status()
    suites.models["d"] = suites.models["c"]
    suite = suites.check({"c": repo.model(1)}, **at(1))
    assert (suite["exit_status"], measured(suite), suites.runs()) == (2, ["c"], 3)
    assert "c was renamed to d" in suite["models"][0]["error"]["message"]


@only_sqlite
def test_bad_input_decides_the_status_before_a_model_that_could_not_be_measured(suites, repo):
    changes = {f"new{n}": repo.model(1) for n in range(7)} | {"zzz": "sha256:unknown"}
    assert suites.finish(suites.pull(changes))["exit_status"] == 2


@only_sqlite
def test_models_that_the_queue_has_no_room_for_are_errors(suites, repo):
    suite = suites.finish(suites.pull({f"new{n}": repo.model(1) for n in range(7)}))
    assert (suite["exit_status"], suite["models"][0]["error"]["code"]) == (3, "queue_full")


@only_sqlite
def test_an_unchanged_model_is_measured_when_more_is_asked_of_it(suites, repo):
    assert measured(suites.pull(spec={"effort": "thorough", "threshold_pct": 1})) == []
    suite = suites.finish(suites.pull(spec={"budgets": [{"p50_ms": 5}]}))
    assert [row[1] for row in rows(suite)] == ["fail"] * 3
    suites.api.put("/names/c/policy", json={"policy": {"threads": 1}}).raise_for_status()
    assert measured(suites.check(**at(1))) == ["c"]
    assert measured(suites.check(**at(2))) == []


@only_sqlite
def test_a_regression_that_lands_fails_later_commits_until_it_is_accepted(suites, repo, table):
    suites.models["net"] = repo.model(20)
    first, second = suites.submit(**at(1)), suites.submit(**at(2))
    assert (second["state"], measured(second)) == ("running", [])
    suites.finish(first)
    assert rows(suites.get(second).json())[0] == ("net", "fail", "unchanged")
    worst = table("/commits/c2", "checks")[0]
    assert (worst["status"], worst["latency"]) == ("failed", "slower")
    pull = suites.pull(parents=["c2"])
    assert (pull["outcome"], suites.runs()) == ("pass", 4)
    assert (
        "net: It is unchanged since commit c1, where it failed"
        in suites.get(pull, format="text").text
    )
    suites.api.post(f"/suites/{second['id']}/accept", json={"reason": "Fine"}).raise_for_status()
    assert (suites.submit(**at(3))["outcome"], suites.runs()) == ("pass", 4)
    assert blamed(repo) == [(None, "c1", "accepted")]


@only_sqlite
def test_a_pull_request_is_told_of_an_unchanged_model_that_was_never_measured(suites, repo):
    suites.models["net"] = repo.model(10)
    suites.api.post(f"/suites/{suites.submit(**at(1))['id']}/cancel").raise_for_status()
    report = suites.get(suites.pull(parents=["c1"]), format="markdown").text
    assert "net: It is unchanged since commit c1, where it could not be measured" in report
    assert measured(suites.submit(**at(2))) == ["net"]


@only_sqlite
def test_an_alert_blames_one_commit_if_the_model_was_unchanged_at_its_parent(suites, repo):
    assert measured(suites.check(**at(2))) == []
    suites.check({"net": repo.model(20)}, **at(3))
    suites.check({"net": suites.models["net"], "c": repo.model(20)}, **at(5))
    assert [each[:2] for each in blamed(repo)] == [(None, "c3"), ("c0", "c5")]


def test_accepting_a_suite_approves_what_can_be_approved(suites, repo):
    changes = {"net": repo.model(20), "a/b": repo.model(30), "c": repo.model(10, wrong=True)}
    suite = suites.pull(changes)
    path, reason = f"/suites/{suite['id']}/accept", {"reason": "Wider"}
    assert "still running" in suites.api.post(path, json=reason).text
    suites.finish(suite)
    accepted = Suite(**suites.api.post(path, json=reason).json())
    assert {m.name: m.accepted for m in accepted.models} == {"c": False, "a/b": True, "net": True}
    assert "cannot be accepted: c." in render_suite(accepted, "text")
    del changes["c"]
    assert suites.finish(suites.pull(changes))["outcome"] == "pass"
    suites.api.delete(path).raise_for_status()
    assert suites.finish(suites.pull(changes))["outcome"] == "fail"


def test_cancelling_cancels_all_but_no_check_of_an_earlier_commit(suites, repo):
    suites.models["net"] = repo.model(10)
    earlier = suites.submit(**at(1))
    suite = suites.submit({"a/b": repo.model(10), "c": repo.model(10)}, **at(2))
    cancelled = suites.api.post(f"/suites/{suite['id']}/cancel").json()
    assert (cancelled["state"], cancelled["exit_status"]) == ("cancelled", 3)
    states = {each["name"]: repo.get({"id": each["run"]})["state"] for each in suite["models"]}
    assert states == {"net": "queued", "a/b": "cancelled", "c": "cancelled"}
    assert suites.finish(earlier)["outcome"] == "pass"


@only_sqlite
def test_a_push_that_takes_a_change_back_supersedes_the_suite_before_it(suites, repo):
    first = suites.pull({"net": repo.model(20)})
    assert suites.pull(commit="p2", parents=["p1"])["outcome"] == "pass"
    assert suites.get(first).json()["state"] == "cancelled"


@only_sqlite
def test_a_shallow_clone_of_an_old_branch_is_held_to_the_models_of_its_time(suites, repo):
    suites.check(**at(1, "shallow"))
    suites.check({"net": repo.model(5)}, **at(2, "shallow"))
    assert measured(suites.pull(parents=["c1"])) == []
    assert suites.finish(suites.pull({"net": repo.model(10)}, parents=["c1"]))["outcome"] == "pass"


@pytest.mark.parametrize("clone", ["whole", "shallow"])
def test_a_late_commit_shows_that_a_later_one_changed_a_model_back(suites, repo, clone):
    reverted = suites.submit(**at(2, clone))
    assert measured(reverted) == measured(suites.submit(**at(3, clone))) == []
    assert suites.check({"net": repo.model(5)}, **at(1, clone))["outcome"] == "pass"
    (waiting,) = (each for each in suites.get(reverted).json()["models"] if each["check"])
    assert outcome(repo.finish(waiting["check"])) == ("fail", "slower")
    assert blamed(repo) == [(None, "c2", "open")]
    assert rows(suites.submit(**at(4, clone)))[0] == ("net", "fail", "unchanged")


@only_sqlite
def test_a_force_push_back_to_an_old_model_moves_the_baseline_back(suites, repo):
    suites.check({"net": repo.model(5)}, **at(1))
    suite = suites.check(commit="forced", parents=["c0"], commit_time=2000)
    assert (measured(suite), repo.baseline()) == (["net"], suite["models"][0]["run"])


@only_sqlite
def test_requests_are_repeatable_bounded_and_kept_within_their_project(suites, repo, holder):
    body, key = suites.body({"net": repo.model(10)}, **at(1)), {"Idempotency-Key": "k"}
    ids = {suites.api.post("/suites", json=body, headers=key).json()["id"] for _ in range(2)}
    assert (len(ids), suites.runs()) == (1, 4)
    assert "another request" in suites.api.post("/suites", json=suites.body(), headers=key).text
    twice = suites.body({"NET": suites.models["c"]})
    assert "same name: net" in suites.api.post("/suites", json=twice).json()["detail"]
    many = suites.body({f"m{n}": "" for n in range(MAX_SUITE_MODELS)})
    assert "at most 250" in suites.api.post("/suites", json=many).json()["detail"]
    assert "a suite's id" in suites.api.get(f"/runs/{min(ids)}").json()["hint"]
    assert holder("admin", "other").get(f"/suites/{ids.pop()}").status_code == 404


@only_sqlite
@pytest.mark.parametrize("count", [100, MAX_SUITE_MODELS])
def test_the_comment_on_many_failures_fits_and_names_the_worst(suites, repo, count):
    suite = Suite(**suites.finish(suites.pull({"net": repo.model(20)})))
    names = [f"{n:03}{'_' * 97}" for n in range(count)]
    suite.models = [suite.models[0].model_copy(update={"name": name}) for name in names]
    comment = render_suite(suite, "markdown")
    assert (len(comment) < 65_536, comment.count("<details>") == comment.count("</details>")) == (
        1,
        1,
    )
    assert ("[000" in comment, "[099" in comment, suite.id in comment[-200:]) == (True,) * 3


@only_sqlite
def test_a_form_carries_the_suites_file_and_its_models(repo, api, tmp_path):
    models = {"one": "x/m.onnx", "two": "y/m.onnx", "three": "z/other.onnx", "four": "gone.onnx"}
    text = "".join(f'[[models]]\nname="{name}"\npath="{path}"\n' for name, path in models.items())
    files = [("suite", ("suite.toml", f"threads = 1\n{text}"))]
    for number, name in enumerate(("x/m.onnx", "y/m.onnx", "other.onnx")):
        path = graphs.write(tmp_path / name, w=np.full((16, 8), number, np.float32))
        files.append(("model", (name, path.read_bytes())))
    reply = api.post("/suites", files=files, data={"branch": "main", "pull_request": ""})
    found = {each["name"]: each for each in reply.json()["models"]}
    assert (reply.status_code, found.pop("four")["error"]["code"]) == (202, "no_model")
    assert len({each["model"]["id"] for each in found.values()}) == 3
    assert repo.get({"id": found["one"]["run"]})["spec"]["threads"] == [1]


@only_sqlite
def test_other_samples_count_as_a_change(repo, api, dense, tmp_path, monkeypatch):
    def set_samples(value):
        np.save(tmp_path / "x.npy", np.full((1, 16), value, np.float32))
        files = {"inputs": ("x.npy", (tmp_path / "x.npy").read_bytes())}
        api.put(
            "/names/net/policy", data={"policy": json.dumps({})}, files=files
        ).raise_for_status()

    suites = Suites(repo)
    model = api.post("/runs", files={"model": ("m.onnx", dense.read_bytes())}).json()["model"]["id"]
    suites.models, repo.behaviours[model] = {"net": model}, Behaviour(10)
    set_samples(1)
    suites.check(**at(0))
    with monkeypatch.context() as patch:
        patch.delattr("onnxlab_api.models.parsers.parse")  # No process reads them again.
        assert measured(suites.pull(spec={"effort": "thorough"})) == []
    set_samples(2)
    assert measured(suites.pull()) == ["net"]
