"""A watch that compares a new onnxruntime with the one that its host has kept."""

import pytest

from onnxlab.report.lab.series import findings
from onnxlab.schema.series import SeriesHistory
from onnxlab.stats import change_points
from onnxlab_api.results import latest_results
from tests.api.conftest import only_sqlite
from tests.api.watching import HISTORY, Watched


@pytest.fixture
def net(lab, api, new_worker, monkeypatch):
    monkeypatch.setattr(change_points, "MIN_HISTORY", HISTORY)
    return Watched(lab, api, new_worker(name="first"))


def told(net):
    return " ".join(line.text for line in findings(SeriesHistory(**net.history())))


def upgrade_and_compare(net, version, factor):
    net.upgrade(version, factor)
    net.watch()
    return net.finish(*net.elapse(seconds=0))


def test_a_slower_runtime_alerts_at_its_first_point_with_no_history_on_a_drifting_host(net, page):
    model = net.check(1, spec={"levels": ["basic", "all"]})["model"]["id"]
    net.watch()
    net.slowdown = {"basic": 0.9, "all": 0.9}
    run = upgrade_and_compare(net, "2.0", 1.05)
    assert run["spec"]["runtimes"] == ["default@1.0", "default"]
    (alert,) = net.alerts()
    assert (alert["changed"], alert["run"]) == (["runtime 1.0 -> 2.0"], run["id"])
    assert [round(each["change_pct"]) for each in alert["findings"]] == [5, 5]
    assert [cause["message"] for cause in alert["causes"]] == ["Conv is slower."]
    said = told(net)
    assert "+5.0% (+4.5% to +5.5%)" in said
    assert "both versions of onnxruntime interleaved. What changed: runtime 1.0 -> 2.0." in said
    assert "Conv is slower." in said
    assert [len(net.history(0, t)["points"]) for t in ("alone", "interleaved")] == [2, 1]
    assert "Conv is slower." in page(f"/models/{model}").raise_for_status().text

    net.check(model, spec={"levels": ["basic", "all"]})  # The other timing meets the same event.
    assert net.elapse(hours=1) == []
    assert net.history(0, "interleaved")["events"][0]["comparison"]["run"] == run["id"]


@only_sqlite
def test_the_series_does_not_find_the_step_again_and_only_a_mending_version_resolves_it(net):
    net.settled()
    upgrade_and_compare(net, "2.0", 1.1)
    net.watch(4)
    assert (net.steps(), len(net.alerts())) == ([("slower", "alerted")], 1)
    net.slowdown = {"all": 0.985}
    upgrade_and_compare(net, "3.0", 1.05)
    assert net.alerts()[0]["state"] == "open"
    upgrade_and_compare(net, "4.0", 1)
    assert [alert["state"] for alert in net.alerts()] == ["resolved"]
    assert net.steps() == [("slower", "resolved"), ("faster", "recorded"), ("faster", "recorded")]


@only_sqlite
def test_a_version_that_is_as_slow_within_the_noise_resolves_no_small_slowdown(net):
    net.settled()
    upgrade_and_compare(net, "2.0", 1.026)
    upgrade_and_compare(net, "3.0", 1.019)
    assert [alert["state"] for alert in net.alerts()] == ["open"]
    upgrade_and_compare(net, "4.0", 1.005)
    assert [alert["state"] for alert in net.alerts()] == ["resolved"]


def wrong_on(net, *versions):
    def alter(found):
        for result in found.results:
            if net.runtime in versions and "@" not in result.runtime.name:
                result.outputs.verdict = "mismatch"

    return alter


@only_sqlite
@pytest.mark.parametrize("watched_before", [0, 1])
def test_a_runtime_that_makes_the_outputs_wrong_alerts_until_they_are_right(net, watched_before):
    net.check(1)
    net.watch(watched_before)
    net.alter = wrong_on(net, "2.0")
    net.upgrade("2.0", 1)
    net.watch()
    assert net.alerts() == []
    for run in net.elapse(minutes=11):
        net.finish(run)
    net.watch(2)
    (alert,) = net.alerts()
    assert (alert["rule"], alert["state"]) == ("stopped_running", "open")
    assert alert["title"] == "net gives wrong outputs on first"
    assert alert["changed"] == ["runtime 1.0 -> 2.0"]
    net.upgrade("3.0", 1)
    net.watch()
    assert [alert["state"] for alert in net.alerts()] == ["resolved"]


@only_sqlite
def test_a_cell_whose_outputs_were_never_right_has_lost_nothing(net):
    net.check(1)
    net.api.put("/names/net/policy", json={"policy": {"levels": "basic"}}).raise_for_status()
    net.alter = wrong_on(net, "1.0")
    net.watch(3)
    assert net.history()["points"][0]["excluded"] == "wrong_outputs"
    assert net.steps() == net.alerts() == []


@only_sqlite
@pytest.mark.parametrize("factor", [0.95, 1, 1.05])
def test_a_kernel_that_slows_both_versions_alerts_whatever_the_comparison_says(net, factor):
    net.settled()
    net.kernel, net.slowdown = "Linux 6.8", {"all": 1.3}
    upgrade_and_compare(net, "2.0", factor)
    for alert in net.alerts():
        net.api.post(f"/alerts/{alert['id']}/accept", json={"reason": "Safer."}).raise_for_status()
    net.watch(4)
    (alert,) = (each for each in net.alerts() if each["state"] == "open")
    assert alert["changed"] == ["kernel Linux 6.1 -> Linux 6.8"]
    assert alert["change_pct"] == pytest.approx(130 * factor - 100)
    assert "Interleaved with 1.0, onnxruntime 2.0 is" in alert["message"]


@only_sqlite
def test_a_kernel_is_still_found_if_a_slower_runtime_comes_before_it_is_confirmed(net):
    net.settled()
    net.kernel, net.slowdown = "Linux 6.8", {"all": 1.3}
    net.watch()
    upgrade_and_compare(net, "2.0", 1.05)
    net.watch(4)
    changed = {each for alert in net.alerts() for each in alert["changed"]}
    assert changed == {"kernel Linux 6.1 -> Linux 6.8", "runtime 1.0 -> 2.0"}


@only_sqlite
def test_a_first_watch_run_notices_a_runtime_that_is_new_since_the_check(net):
    net.check(1)
    upgrade_and_compare(net, "2.0", 1.05)
    assert [alert["changed"] for alert in net.alerts()] == [["runtime 1.0 -> 2.0"]]


@only_sqlite
def test_a_runtime_that_is_as_fast_is_said_to_be(net):
    net.settled()
    upgrade_and_compare(net, "2.0", 1)
    assert net.steps() == net.alerts() == net.elapse(hours=1) == []
    assert "onnxruntime 2.0 is as fast: +0.0% (-0.5% to +0.5%)." in told(net)


@only_sqlite
@pytest.mark.parametrize(
    ("trouble", "runs", "words"),
    [
        ("not kept", 0, "No host of the pool has kept 1.0 beside 2.0."),
        ("broken", 1, "The driver is too old."),
        ("noisy", 4, "The comparison was inconclusive."),
    ],
)
def test_without_a_verdict_the_series_decides_and_says_why(net, trouble, runs, words):
    net.settled()
    net.upgrade("2.0", 1.1, kept=trouble != "not kept")
    net.watch()
    compared = 0
    while queued := net.elapse(minutes=11):
        for run in queued:
            comparing = run["kind"] == "compare"
            compared += comparing
            net.broken = {"all"} if comparing and trouble == "broken" else set()
            net.finish(run, spread=0.2)
    (alert,) = net.alerts()
    assert (compared, alert["changed"]) == (runs, ["runtime 1.0 -> 2.0"])
    assert f"not compared with 1.0, so only the series can tell. {words}" in alert["message"]


@only_sqlite
def test_a_pool_that_is_upgraded_host_by_host_is_compared_once_where_both_versions_are(
    net, new_worker
):
    twin = new_worker(name="twin")
    net.check(1)
    net.watch()
    run = upgrade_and_compare(net, "2.0", 1.05)
    assert run["spec"]["on"][0].startswith("name=first,")
    for net.runtime, worker in (("1.0", twin), ("2.0", None)):
        net.watch(worker=worker)
        assert net.elapse(hours=1) == []
    assert [alert["state"] for alert in net.alerts()] == ["open"]


@only_sqlite
def test_a_disturbed_point_asks_for_the_comparison_and_watch_now_queues_it_once(net):
    net.check(1)
    net.watch()
    net.upgrade("2.0", 1.05)
    net.warning = "host_busy"
    net.watch()
    assert "onnxruntime 2.0 is yet to be compared with 1.0." in told(net)
    route = "/names/net/watch/runs?runtimes_only=true"
    first, second = (net.api.post(route).raise_for_status().json() for _ in range(2))
    assert [run["id"] for run in first["runs"]] == second["already_open"]
    net.finish(*first["runs"])
    assert len(net.alerts()) == 1


@only_sqlite
def test_the_old_version_stays_out_of_the_latest_results(net, page):
    model = net.check(1)["model"]["id"]
    net.watch()
    upgrade_and_compare(net, "2.0", 1.05)
    latest = latest_results.of_models(net.lab, net.project_id, [model])
    assert {each.runtime for each in latest} == {"default"}
    assert "default@1.0" not in page("/metrics").raise_for_status().text
