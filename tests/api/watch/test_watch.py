import csv
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import delete, select, update
from typer.testing import CliRunner

from onnxlab.schema.series import NewSchedule
from onnxlab.stats import change_points
from onnxlab_api.watch import remeasuring
from onnxlab_cli.main import app
from onnxlab_db.tables import FileRow
from onnxlab_db.tables.series import PointRow, SeriesRow
from tests.api.conftest import only_sqlite
from tests.api.watching import HISTORY, Watched
from tests.replay import replay

TWO_CELLS = {"spec": {"levels": ["basic", "all"]}}


@pytest.fixture
def net(lab, api, new_worker, monkeypatch):
    monkeypatch.setattr(change_points, "MIN_HISTORY", HISTORY)
    return Watched(lab, api, new_worker(name="first"))


def test_a_new_runtime_opens_one_alert_once_confirmed_which_resolves_when_latency_returns(net):
    net.settled(**TWO_CELLS)
    net.runtime, net.slowdown = "2.0", {"basic": 1.1, "all": 1.3}
    net.watch()
    assert net.steps() == [("slower", "suspected")]
    assert net.elapse(minutes=5) == []
    for _ in range(2):
        assert net.alerts() == []
        (fresh,) = net.elapse(minutes=11)
        net.finish(fresh)
    (alert,) = net.alerts()
    assert alert["changed"] == ["runtime 1.0 -> 2.0"]
    assert [round(each["change_pct"]) for each in alert["findings"]] == [30, 10]
    assert round(alert["candidate_ms"] / alert["base_ms"], 2) == 1.3
    assert [round(alert[key]) for key in ("change_low_pct", "change_high_pct")] == [30, 30]
    assert net.elapse(hours=1) == []

    net.slowdown = {"basic": 1.1}
    net.watch(3)
    assert [each["state"] for each in net.alerts()] == ["open"]
    net.runtime, net.slowdown = "1.0", {}
    net.watch(3)
    assert [each["state"] for each in net.alerts()] == ["resolved"]
    assert net.steps(0) == net.steps(1) == [("slower", "resolved"), ("faster", "recorded")]


@only_sqlite
def test_a_lab_confirms_what_a_replay_of_its_points_does(net):
    factors = [1, 1.01, 0.99] * 2 + [1.2, 1, 1] + [1.2] * 3 + [1] * 4 + [1.2] * 3 + [2.5] * 3
    net.check(1)
    for factor in factors:
        net.slowdown = {"all": factor}
        net.watch()
    history = net.history()
    ids = [point["id"] for point in reversed(history["points"])]
    alerted = sorted(ids.index(each["point"]) for each in history["change_points"] if each["alert"])
    assert alerted == [step.first for _, step in replay(factors, 2)]
    assert len(alerted) == len(net.alerts()) == 2
    assert net.steps()[0] == ("slower", "dismissed")
    assert "Nothing that is recorded changed." in net.alerts()[0]["message"]


@only_sqlite
def test_an_accepted_level_is_the_new_normal_and_an_improvement_raises_no_alert(net):
    net.settled(**TWO_CELLS)
    net.kernel, net.slowdown = "Linux 6.8", {"basic": 1.5}
    net.watch()
    net.slowdown = {"basic": 1.5, "all": 1.5}
    net.watch(2)
    (alert,) = net.alerts()
    net.api.post(f"/alerts/{alert['id']}/accept", json={"reason": "Safer."}).raise_for_status()
    net.watch(2)
    assert net.steps(0) == net.steps(1) == [("slower", "accepted")]
    net.slowdown = {"basic": 1.5, "all": 1.2}
    net.watch(3)
    assert net.steps() == [("slower", "accepted"), ("faster", "recorded")]
    assert len(net.alerts()) == 1
    net.slowdown = {"basic": 1.8, "all": 1.2}
    net.watch(3)
    assert [round(each["change_pct"]) for each in net.alerts()] == [50, 20]


@only_sqlite
def test_small_steps_that_add_up_are_confirmed_and_resolved_by_interleaved_comparisons(net):
    first = net.checked()
    for step in (1, 2):
        last = net.check(1.014**step, spread=0.001)
        assert last["gate"]["became_baseline"]
    (comparison,) = net.elapse(seconds=0)
    assert [each["model"]["id"] for each in comparison["rivals"]] == [first["model"]["id"]]
    net.finish(comparison)
    (alert,) = net.alerts()
    assert (round(alert["change_pct"], 1), alert["commit"]) == (2.8, last["version"]["commit"])
    assert alert["changed"][0].startswith("model ")
    assert round(alert["candidate_ms"] / alert["base_ms"], 3) == 1.028
    assert " ms, with both versions interleaved." in alert["message"]

    net.slowdown = {"all": 0.97}  # The host's luck is no mending.
    net.watch(3)
    assert net.alerts()[0]["state"] == "open"
    net.check(1)
    net.finish(*net.elapse(seconds=0))
    assert net.alerts()[0]["state"] == "resolved"


@only_sqlite
def test_small_steps_that_a_pin_has_caught_open_no_second_alert(net):
    net.api.put("/names/net/policy", json={"policy": {"pinned_threshold_pct": 3.5}})
    net.checked()
    net.api.put("/names/net/pin", json={}).raise_for_status()
    outcomes = [net.check(1.014**step, spread=0.001)["gate"]["outcome"] for step in (1, 2, 3)]
    assert outcomes == ["pass", "pass", "fail"]
    net.finish(*net.elapse(seconds=0))
    assert (net.steps(0, "interleaved"), net.alerts()) == ([("slower", "recorded")], [])


@only_sqlite
@pytest.mark.parametrize("files_gone", [False, True])
def test_a_model_that_changed_along_with_the_kernel_does_not_hide_it(net, files_gone):
    net.settled()
    with net.lab.database.read() as session:
        old = session.scalars(select(FileRow.sha256)).all()
    net.kernel, net.slowdown = "Linux 6.8", {"all": 1.2}
    run = net.submit(1)
    if files_gone:
        with net.lab.database.write() as session:
            session.execute(delete(FileRow).where(FileRow.sha256.in_(old)))
    net.finish(run)
    net.watch(3)
    (alert,) = net.alerts()
    assert [text.split()[0] for text in alert["changed"]] == ["model"] * files_gone + ["kernel"]


@only_sqlite
@pytest.mark.parametrize("model_ms", [0.95, 1.05])
def test_a_step_that_a_check_measured_does_not_hide_a_kernel_that_came_with_it(net, model_ms):
    net.settled()
    net.kernel, net.slowdown = "Linux 6.8", {"all": 1.3}
    if not (run := net.check(model_ms))["gate"]["became_baseline"]:
        net.accept(run).raise_for_status()
    net.watch(4)
    (alert,) = net.alerts()
    assert alert["changed"] == ["kernel Linux 6.1 -> Linux 6.8"]
    assert alert["change_pct"] == pytest.approx(130 * model_ms - 100)


@only_sqlite
@pytest.mark.parametrize("measured_since", [False, True])
def test_what_the_gate_has_dealt_with_opens_no_second_alert(net, measured_since):
    net.settled()
    net.pull(9)
    slow = net.check(2)
    newest, *others = net.history(0, "interleaved")["points"]
    assert (newest["excluded"], newest["commit"]) == ("not_baseline", slow["version"]["commit"])
    assert len(others) == 1
    net.watch(measured_since)
    net.accept(slow).raise_for_status()
    net.watch(4)
    assert (net.steps(), net.alerts()) == ([("slower", "accepted")], [])
    assert [event["kind"] for event in net.history()["events"]] == ["model"]


def test_a_difference_between_the_timings_is_no_step(net):
    net.bias = 1.2
    model = net.settled()["model"]["id"]
    for _ in range(HISTORY):
        net.check(model)
    net.watch(3)
    assert net.steps() == net.steps(0, "interleaved") == net.alerts() == []
    medians = [{p["p50_ms"] for p in net.history(0, t)["points"]} for t in ("alone", "interleaved")]
    assert medians == [{1}, {1.2}]


@only_sqlite
def test_a_step_among_checks_is_confirmed_and_resolved_by_runs_with_their_timing(net):
    net.bias = 1.2
    model = net.checked()["model"]["id"]
    net.kernel, net.slowdown = "Linux 6.8", {"all": 1.1}
    net.check(model)
    for _ in range(2):
        (fresh,) = net.elapse(minutes=11)
        assert [each["model"]["id"] for each in fresh["rivals"]] == [model]
        net.finish(fresh)
    assert [round(alert["change_pct"]) for alert in net.alerts()] == [10]
    net.kernel, net.slowdown = "Linux 6.1", {}
    net.watch(3)
    assert [alert["state"] for alert in net.alerts()] == ["resolved"]


@only_sqlite
def test_a_step_that_was_accepted_in_one_timing_is_not_found_again_in_the_other(net):
    model = net.checked()["model"]["id"]
    net.watch(HISTORY)
    net.slowdown = {"all": 1.5}
    net.watch(3)
    (alert,) = net.alerts()
    net.api.post(f"/alerts/{alert['id']}/accept", json={"reason": "Safer."}).raise_for_status()
    for _ in range(3):
        net.check(model)
    assert (net.steps(0, "interleaved"), len(net.alerts())) == ([], 1)


def test_a_stored_series_that_mixes_the_timings_keeps_its_points_and_goes_on_with_one(net):
    net.bias = 0.8
    model = net.settled()["model"]["id"]
    net.watch()
    for _ in range(3):
        net.check(model)
    with net.lab.database.write() as session:  # As version 0.1.0 stored them.
        kept, other = session.scalars(select(SeriesRow)).all()
        session.execute(update(PointRow).values(series_id=kept.id))
        kept.digest = kept.digest.partition("/")[0]
        session.delete(other)
    stored = net.history(0, None)["points"]
    net.watch(3)
    assert (net.history()["points"][3:], net.steps(), net.alerts()) == (stored, [], [])
    net.slowdown = {"all": 1.1}
    net.watch(3)
    assert [round(alert["change_pct"]) for alert in net.alerts()] == [10]


@only_sqlite
def test_flawed_results_and_short_histories_show_no_step(net):
    net.check(1)
    net.watch(HISTORY - 1)
    assert net.series()[0]["status"]["code"] == "history_too_short"
    net.watch()
    assert net.series()[0]["threshold_pct"] == 2
    net.slowdown, net.warning = {"all": 3}, "host_busy"
    net.watch(3)
    net.warning = None
    net.alter = lambda found: setattr(found.results[0].outputs, "verdict", "mismatch")
    net.watch(3)
    net.alter = lambda found: setattr(found.results[0], "emulated", True)
    net.watch()
    excluded = [point["excluded"] for point in net.history(1)["points"][:7]]
    assert excluded == ["wrong_outputs"] * 3 + ["disturbed"] * 3 + [None]
    assert net.history(0)["points"][0]["excluded"] == "emulated"
    assert net.steps(1) == [("stopped", "resolved")]
    assert [alert["title"] for alert in net.alerts()] == ["net gives wrong outputs on first"]


@only_sqlite
def test_an_advisory_host_raises_no_alert(net):
    net.check(1)
    net.api.put("/names/net/policy", json={"policy": {"advisory": "first"}}).raise_for_status()
    net.watch(HISTORY)
    net.slowdown = {"all": 2}
    net.watch(3)
    assert (net.steps(), net.alerts()) == ([("slower", "recorded")], [])


@only_sqlite
@pytest.mark.parametrize("how", ["broken", "vanished"])
def test_a_cell_that_stops_running_alerts_once_confirmed(net, how):
    net.check(1, **TWO_CELLS)
    getattr(net, how).add("all")
    net.watch()
    getattr(net, how).clear()
    net.watch()
    getattr(net, how).add("all")
    net.kernel = "Linux 6.8"
    net.watch()
    assert net.alerts() == []
    net.finish(*net.elapse(minutes=11))
    net.watch()
    (alert,) = net.alerts()
    assert (alert["rule"], alert["changed"]) == (
        "stopped_running",
        ["kernel Linux 6.1 -> Linux 6.8"],
    )
    assert ("The driver is too old." in alert["message"]) == (how == "broken")
    getattr(net, how).clear()
    net.watch()
    assert net.steps(0, "interleaved") + net.steps() == [
        ("stopped", "dismissed"),
        ("stopped", "resolved"),
    ]
    assert net.alerts()[0]["state"] == "resolved"


@only_sqlite
def test_a_cell_that_was_given_up_on_purpose_is_no_loss(net):
    net.api.put("/names/net/policy", json={"policy": {"levels": "disable,basic,all"}})
    net.check(1)
    net.api.put("/names/net/policy", json={"policy": {"levels": "basic,all"}})
    net.watch(2)

    def break_one(found):
        result = next(r for r in found.results if (r.side, r.level) == ("candidate", "basic"))
        result.state, result.latency_ms, result.outputs = "failed", None, None
        result.error = {"code": "load_failed", "message": "It broke."}
        found.results = [type(result).model_validate(dict(each)) for each in found.results]
        found.comparisons = [each for each in found.comparisons if each.candidate != result.id]

    net.alter = break_one
    net.accept(net.check(1)).raise_for_status()
    net.watch(2)
    assert net.alerts() == []
    assert [net.steps(index, "interleaved") for index in range(3)] == [[], [], []]
    assert [net.steps(index) for index in range(2)] == [[], []]


@only_sqlite
def test_a_series_survives_a_rename_and_splits_on_other_hardware_or_inputs(net, new_worker):
    def planned(found):
        return found.inputs.scenarios[0].inputs[0]

    net.check(1)
    net.watch()
    net.worker.enrolment["name"] = "renamed"
    net.worker.enrol()
    net.alter = lambda found: setattr(planned(found), "values_reason", "In other words.")
    net.watch()
    net.watch(worker=new_worker(name="twin"))
    history = net.history()
    assert [point["host"] for point in history["points"]] == ["twin", "renamed", "first"]
    assert [(e["kind"], e["before"]) for e in history["events"]] == [("host", "renamed")]
    older = net.history(limit=2, before=net.history(limit=2)["next"])
    assert (older["points"], older["events"], older["next"]) == (history["points"][2:], [], None)

    net.alter = lambda found: setattr(planned(found).values, "high", 255)
    net.watch()
    assert len(net.series()) == 2
    net.worker.enrolment["profile"]["cpu"] = "Another"
    net.api.post("/hosts/twin/drain").raise_for_status()
    net.worker.enrol()
    net.watch()
    assert len({series["pool"] for series in net.series()}) == 2
    assert net.steps(2) == []


def test_a_schedule_queues_one_run_however_many_replicas_and_times_are_due(net):
    net.check(1)
    net.check(1, branch="release", target_branch="release")
    net.api.put("/names/net/watch", json={"every": "6h"}).raise_for_status()
    with ThreadPoolExecutor() as replicas:
        list(replicas.map(remeasuring.queue_due, [net.lab] * 4))
    runs = net.open_runs()
    assert [(run["kind"], run["spec"]["priority"]) for run in runs] == [("watch", "sweep")] * 2
    assert len(net.elapse(days=3)) == 2
    for run in runs:
        net.finish(run)
    net.api.put("/names/net/watch", json={"every": "1d"}).raise_for_status()
    assert net.elapse(hours=5) == []
    for run in net.elapse(days=30):
        net.finish(run)
    assert [len(net.history(index)["points"]) for index in (0, 1)] == [2, 2]
    assert net.elapse(hours=23) == []
    net.api.delete("/names/net/watch").raise_for_status()
    assert net.elapse(days=2) == net.api.get("/watches").json()["schedules"] == []


@only_sqlite
def test_a_schedule_says_why_it_measured_nothing(net, holder):
    net.api.put("/names/net/policy", json={"policy": {}}).raise_for_status()
    net.api.put("/names/net/watch", json={"every": "1h"}).raise_for_status()
    net.elapse(seconds=0)
    assert net.api.get("/watches").json()["schedules"][0]["problem"]["code"] == "no_baseline"
    net.check(1)
    net.api.put("/names/net/policy", json={"policy": {"on": "gone"}}).raise_for_status()
    assert net.elapse(hours=2) == []
    assert net.api.get("/watches").json()["schedules"][0]["problem"]["code"] == "no_such_target"
    series_id = net.series("interleaved")[0]["id"]
    stranger = holder("admin", "other")
    stranger.put("/names/net/policy", json={"policy": {}}).raise_for_status()
    assert stranger.get("/watches").json()["schedules"] == []
    assert stranger.get(f"/names/net/series/{series_id}").json()["code"] == "unknown_series"


@only_sqlite
def test_a_commands_own_lab_follows_no_schedule(net):
    net.check(1)
    object.__setattr__(net.lab, "transient", True)
    found = net.api.put("/names/net/watch", json={"every": "1h"}).json()
    assert found["problem"]["code"] == "no_server"
    assert net.elapse(hours=2) == []
    net.watch()
    assert len(net.history()["points"]) == 1


@pytest.mark.parametrize(
    ("text", "seconds"), [("6h", 21_600), (" 1 Day", 86_400), ("1h30m", 5400), ("1.5 hours", 5400)]
)
def test_intervals_are_read_as_people_write_them(text, seconds):
    assert NewSchedule(every=text).every == seconds


@pytest.mark.parametrize("text", ["6", 6, "", "-1h", "5s", "1 month", "100d", "0 * * * *"])
def test_an_unclear_interval_is_refused(text):
    with pytest.raises(ValueError, match=r"with its unit|from 1m to 90d"):
        NewSchedule(every=text)


@only_sqlite
def test_the_commands_print_schedules_and_histories(net, monkeypatch):
    def onnxlab(*arguments):
        result = CliRunner().invoke(app, ["watch", *arguments], catch_exceptions=False)
        assert result.exit_code == 0
        return result.stdout

    monkeypatch.setenv("ONNXLAB_URL", str(net.api.base_url.join("/")))
    net.settled(commit="=cmd|[red]")
    net.runtime, net.slowdown = "2.0", {"all": 1.5}
    net.watch(3)
    shown = onnxlab("history", "NET", "--limit", "2")
    assert "Confirmed. The median changed by +50.0%" in shown
    assert "What changed: runtime 1.0 -> 2.0." in shown
    assert "=cmd|[red]" in shown
    assert "For older points: --series" in shown
    rows = list(csv.DictReader(io.StringIO(onnxlab("history", "net", "--format", "csv"))))
    assert [float(row["p50_ms"]) for row in rows] == [1.5] * 3 + [1] * (HISTORY + 1)
    assert [row["timing"] for row in rows[-2:]] == ["alone", "interleaved"]
    assert (rows[2]["change_points"], rows[2]["commit"]) == ("slower (alerted)", "'=cmd|[red]")
    assert "every 90m" in onnxlab("set", "net", "--every", "1h30m")
    assert "90m" in onnxlab("list")
    onnxlab("off", "net")
    assert "No name is watched" in onnxlab("list")
