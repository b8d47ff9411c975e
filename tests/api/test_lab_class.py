"""`onnxlab.Lab` on a real API. The tests play the worker."""

import math
import subprocess
import sys
from datetime import timedelta

import pytest

import onnxlab
from onnxlab.client import ci_identity
from onnxlab.errors import BusyError, InputError, NotFoundError, OnnxlabError
from onnxlab.remote import listing
from onnxlab.remote.client import Client
from onnxlab.schema.document import Notice
from tests.api.conftest import only_sqlite
from tests.api.watching import Watched

pytestmark = only_sqlite


@pytest.fixture
def remote(api, monkeypatch):
    for name in ("ONNXLAB_URL", "ONNXLAB_TOKEN", "GITHUB_ACTIONS", "GITLAB_CI"):
        monkeypatch.delenv(name, raising=False)
    with onnxlab.Lab(str(api.base_url.join("/"))) as remote:
        yield remote


def test_lists_hide_their_pages_and_take_dates_as_whole_days(repo, remote, monkeypatch):
    monkeypatch.setattr(listing, "_LARGEST_PAGE", 2)
    ids = [repo.check(10, commit=f"v{number}")["id"] for number in range(5)][::-1]
    today = remote.run(ids[0]).created_at.astimezone().date()
    assert [run.id for run in remote.runs(name="net", until=today, host=None)] == ids
    assert [run.id for run in remote.runs(limit=3)] == ids[:3]
    assert remote.runs(since=today + timedelta(days=1)) == []
    assert [each.commit for each in remote.versions("NET", limit=3)] == ["v4", "v3", "v2"]
    assert len(remote.results(kind="check")) == 9
    assert [each.name for each in remote.names()] == ["net"]
    assert [each.name for each in remote.hosts()] == [repo.worker.enrolment["name"]]
    assert ids[0] in repr(remote.runs())
    for wrong, said in (
        ({"hots": "x"}, "Did you mean 'host'"),
        ({"kind": "benchmark"}, "'bench'"),
        ({"name": "nte"}, "Did you mean 'net'"),
        ({"limit": 0}, "whole number"),
    ):
        with pytest.raises(InputError, match=said):
            remote.results(**wrong)


def test_a_frame_keeps_its_types_and_says_what_not_to_trust(new_worker, bench, remote):
    worker = new_worker()
    bench(worker, wrong=["all"], verdict="slower", disable=4, all=2)
    bench(worker, warning="host_busy", all=9)
    frame = remote.results().to_frame()
    assert frame[["p50_ms", "outputs", "disturbed", "reliable"]].to_numpy().tolist() == [
        [9, "match", True, False],
        [4, "match", False, True],
        [2, "mismatch", False, False],
    ]
    assert frame.query("reliable")[["p50_low_ms", "p50_high_ms"]].to_numpy().tolist() == [
        [4 * 0.98, 4 * 1.02]
    ]
    assert frame["items_per_s_low"][1] == pytest.approx(250 / 1.02)
    assert math.isnan(frame["ttft_ms"][0])
    assert len(frame[frame["side"] != "base"]) == 3
    assert (frame["threads"].dtype, frame["created_at"].dt.tz.tzname(None)) == ("Int64", "UTC")
    for rows in ("results", "comparisons", "quality", "load"):
        full, empty = (remote.results(kind=kind).to_frame(rows) for kind in ("bench", "tune"))
        assert empty.empty
        assert full.dtypes.to_dict() == empty.dtypes.to_dict()
    assert remote.runs().to_frame()["state"].tolist() == ["done", "done"]


def test_a_checks_rows_tell_the_baseline_from_the_candidate(repo, remote):
    repo.check(10, commit="v1")
    run = remote.run(repo.check(20, commit="v2")["id"])
    frame = run.to_frame().set_index("side")
    assert frame[["commit", "p50_ms"]].T.to_dict("list") == {
        "base": ["v1", 10],
        "candidate": ["v2", 20],
    }
    assert frame.reset_index()[run.to_frame().columns].equals(remote.results(limit=2).to_frame())
    row = run.to_frame("comparisons").query("metric == 'latency_p50'").iloc[0]
    assert (row["commit"], row["verdict"], row["unit"]) == ("v2", "slower", "ms")
    assert row["change_low_pct"] < row["change_pct"] == pytest.approx(100)
    assert row["base_result"] == frame["result"]["base"]
    assert remote.accept(run, "It is wider").gate.acceptance.reason == "It is wider"
    with pytest.raises(InputError, match="Did you mean 'comparisons'"):
        run.to_frame("comparison")


def test_a_history_has_every_page_and_marks_what_is_left_out(
    lab, api, new_worker, remote, monkeypatch
):
    net = Watched(lab, api, new_worker())
    net.check(10)
    net.watch(2)
    net.warning, net.kernel = "host_busy", "Linux 7"
    net.watch()
    paged = Client.pages_by_age
    monkeypatch.setattr(Client, "pages_by_age", lambda *given, **_: paged(*given, limit=1))
    frame = remote.history("net").to_frame().query("source == 'watch'")
    latency = frame.query("metric == 'latency_p50'")
    assert latency["at"].is_monotonic_increasing
    assert latency["value"].tolist() == [10] * 3
    assert latency["excluded"].fillna("").tolist() == ["", "", "disturbed"]
    assert latency["events"].tolist() == ["", "", "kernel Linux 6.1 -> Linux 7"]


def test_waiting_can_give_up_and_only_the_submitters_interrupt_cancels(remote, dense, capsys):
    def interrupt(_progress):
        raise KeyboardInterrupt

    run = remote.bench(dense, wait=False)
    assert run.state == "queued"
    assert run.to_frame().empty
    with pytest.raises(BusyError, match=r"still queued after 0\.2 s"):
        remote.wait(run, timeout_s=0.2)
    assert f"Run {run.id} is waiting" in capsys.readouterr().err
    with pytest.raises(KeyboardInterrupt):
        remote.wait(run.id, progress=interrupt)
    assert remote.run(run).state == "queued"
    assert remote.wait(remote.cancel(run)).state == "cancelled"
    with pytest.raises(KeyboardInterrupt):
        remote.tune(dense, progress=interrupt)
    assert [each.state for each in remote.runs(kind="tune")] == ["cancelled"]


def test_a_run_that_fails_raises_its_jobs_error(remote, new_worker, dense):
    worker, refusal = new_worker(), Notice(code="disk_full", message="It is full.", hint="Free it.")

    def fail(_progress):
        worker.post(worker.take(), "complete", {"outcome": refusal.model_dump()})

    with pytest.raises(OnnxlabError, match=r"failed\. It is full\.\nFree it"):
        remote.bench(dense, progress=fail)


def test_a_check_finds_its_origin_as_the_command_does(remote, dense, monkeypatch):
    variables = {"GITLAB_CI": "1", "CI_COMMIT_SHA": "abc", "CI_COMMIT_BRANCH": "topic"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.warns(UserWarning, match="does not use the spec's objective") as warned:
        run = remote.check(dense, name="Net", pull_request=7, objective="memory", wait=False)
    assert [each.filename for each in warned if "objective" in str(each.message)] == [__file__]
    version = run.version
    assert (version.name, version.branch, version.commit) == ("net", "topic", "abc")
    assert version.pull_request == "7"


@pytest.mark.parametrize("method", ["bench", "compare"])
def test_a_warning_points_at_the_callers_line(remote, dense, method):
    models = [dense] * (1 + (method == "compare"))
    with pytest.warns(UserWarning, match="does not use the spec's objective") as warned:
        getattr(remote, method)(*models, objective="memory", wait=False)
    assert [each.filename for each in warned if "objective" in str(each.message)] == [__file__]


def test_a_name_is_renamed_archived_and_removed(repo, remote):
    run = repo.check(10, commit="v1")["id"]
    renamed = remote.rename("Net", "vision/net")
    assert (renamed.name, renamed.former_names) == ("vision/net", ["net"])
    remote.archive("net")
    assert (remote.names(), len(remote.names(archived=True))) == ([], 1)
    assert [remote.restore("vision/net")] == remote.names()
    with pytest.raises(InputError, match="Nothing was removed"):
        remote.remove("vision/net", confirm="net")
    assert remote.remove("vision/net", confirm="vision/net").versions == 1
    assert (remote.names(), remote.run(run).state) == ([], "done")


def test_an_upgrade_check_gives_frames_by_name(lab, api, new_worker, remote):
    net = Watched(lab, api, new_worker())
    net.check(1, name="a"), net.check(1, name="b")

    def measure(_progress):
        net.finish(remote.run(remote.runs(state="open")[-1]).model_dump())

    upgrade = remote.upgrade_check("default", "next", names=("b",), progress=measure)
    assert (upgrade.outcome, upgrade.exit_status) == ("pass", 0)
    assert set(upgrade.to_frame("comparisons")["name"]) == {"b"}
    assert repr(upgrade).startswith("Passed: runtime next")


def test_a_suite_shows_its_report_and_has_results_of_what_it_measured(repo, remote, tmp_path):
    def measure(_progress):
        repo.finish(remote.run(remote.runs(state="open")[-1]).model_dump())

    (file := tmp_path / "suite.toml").write_text('[[models]]\nname = "a"\npath = "a.onnx"')
    model = repo.model(3)
    (tmp_path / "a.onnx").write_bytes(repo.api.get(f"/models/{model}/download").content)
    first, again = (
        remote.check_suite(file, branch="main", commit=commit, progress=measure) for commit in "12"
    )
    assert first.to_frame()[["name", "p50_ms"]].to_numpy().tolist() == [["a", 3]]
    assert again.models[0].unchanged
    assert again.to_frame().empty
    assert "unchanged" in repr(again)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda lab, model: lab.bench(model, level="all"), "Did you mean 'levels'"),
        (lambda lab, model: lab.bench(model, wait=60), "True or False"),
        (lambda lab, model: lab.bench(model, wait=False, variants_to="x"), "without waiting"),
        (lambda lab, model: lab.compare(model, model, metric=len), "cannot be sent"),
        (lambda lab, model: lab.compare(model), "two models"),
        (lambda lab, model: lab.check(model, name="a b"), "cannot be a name"),
        (lambda lab, model: lab.upgrade_check("a", "b", name="x"), "Did you mean 'names'"),
        (lambda lab, model: lab.run(None), "neither a run"),
    ],
)
def test_bad_input_queues_nothing_and_has_its_fix_in_the_traceback(remote, dense, call, said):
    with pytest.raises(InputError, match=said):
        call(remote, dense)
    assert remote.runs() == []


def test_the_variables_token_goes_only_to_the_variables_lab(api, holder, monkeypatch, tmp_path):
    url, token = str(api.base_url.join("/")), holder("viewer").issued.token
    monkeypatch.setenv("ONNXLAB_TOKEN", token)
    monkeypatch.setenv("ONNXLAB_URL", url)
    assert onnxlab.Lab().runs() == onnxlab.Lab(url.rstrip("/")).runs() == []
    assert token not in repr(onnxlab.Lab())
    monkeypatch.setenv("ONNXLAB_URL", f"{url}another")
    monkeypatch.setenv("ONNXLAB_ID_TOKEN", "for.another.lab")
    monkeypatch.setattr(ci_identity, "identity_token", lambda _: pytest.fail("It was offered."))
    with pytest.raises(InputError, match="needs a token"):
        onnxlab.Lab(url).runs()
    with pytest.raises(NotFoundError):
        onnxlab.Lab(url, token).run("absent")

    monkeypatch.delenv("ONNXLAB_URL")
    monkeypatch.setenv("ONNXLAB_HOME", str(tmp_path))
    (tmp_path / "server-url").write_text(url)  # As a server that was killed leaves it.
    with pytest.raises(InputError, match="No lab was given"):
        onnxlab.Lab()
    with pytest.raises(InputError, match="The url is not valid"):
        onnxlab.Lab("lab.example")


def test_it_needs_no_numpy_onnx_or_pandas_until_a_frame_is_asked_for(repo, remote, dense):
    repo.check(1)
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["numpy", "onnx", "pandas", "scipy", "psutil", "sqlalchemy"]))
import onnxlab
lab = onnxlab.Lab({remote.url!r})
print(lab.bench({str(dense)!r}, wait=False).state, lab.history("net"), lab.run(lab.runs()[1]))
lab.results().to_frame()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.startswith("queued Series"), done.stderr
    assert "A frame needs pandas. Run: pip install" in done.stderr
