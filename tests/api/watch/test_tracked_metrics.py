"""Peak memory, load time and file size: their gates, series and alerts, with a scripted worker."""

import csv
import io
import json
import random

import pytest
from sqlalchemy import update
from typer.testing import CliRunner

import onnxlab
from onnxlab.schema.manifest import Manifest
from onnxlab.schema.memory import Memory
from onnxlab.schema.metrics import TRACKED_METRICS, Estimate
from onnxlab.stats import change_points
from onnxlab.stats.verdicts import compare_exact, comparison_of
from onnxlab_cli.main import app
from onnxlab_db.tables.series import PointRow
from tests.api.gates import Behaviour, new_model, outcome
from tests.api.watching import HISTORY, Watched

KIB = 1024


class Tracked(Watched):
    """Its models also have a peak in MiB, a load time in ms and a size."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.costs, self.noise = {}, {"peak_memory": 0, "load_time": 0.01}
        self.host_adds = {"peak_memory": 0, "load_time": 0}
        self.knows_limits = self.splits_memory = True

    def model(self, ms=1, mib=100, load_ms=100, kib=0, **traits):
        model = new_model(self.lab, kib * KIB)
        self.behaviours[model] = Behaviour(ms, **traits)
        self.costs[model] = {"peak_memory": mib, "load_time": load_ms}
        return model

    def _measurement(self, assignment, worker, spread):
        found, contest = super()._measurement(assignment, worker, spread), assignment["order"]
        limits = (contest["contest"] or {}).get("max_increase_pct", {}) if self.knows_limits else {}
        manifests = (
            Manifest(**m) for m in (assignment["manifest"], *assignment["rivals"].values())
        )
        sizes = {each.id: each.size_bytes / 2**20 for each in manifests}
        figures = {}
        for result in found.results:
            own = {key: v + self.host_adds[key] for key, v in self.costs[result.model].items()}
            result.peak_memory_mb, result.load_ms = own["peak_memory"], own["load_time"]
            result.memory_range_mb = (result.peak_memory_mb,) * 2
            result.load_interval_ms = None
            result.memory = Memory() if self.splits_memory else None
            figures[result.id] = own | {"file_size": sizes[result.model]}
        for latency in [*found.comparisons]:
            ids = latency.base, latency.candidate
            for key, metric in TRACKED_METRICS.items():
                pair = base, ours = tuple(figures[each][key] for each in ids)
                limit = metric.threshold_at(limits.get(key, metric.least_threshold_pct), base)
                if metric.of_round:
                    ratio, reach = ours / base, 1 + self.noise[key]
                    estimate = Estimate(ratio, ratio / reach, ratio * reach)
                    new = comparison_of(*ids, estimate, 6, 0.99, limit)
                    new.base_value, new.candidate_value = pair
                elif key in limits:
                    new = compare_exact(*ids, pair, limit)
                else:
                    continue
                new.metric, new.against, new.limited = key, latency.against, key in limits
                found.comparisons.append(new)
        return found

    def policy(self, **limits):
        body = {"policy": {"max_increase_pct": limits}}
        self.api.put("/names/net/policy", json=body).raise_for_status()

    def settle(self):
        """Measures what the lab queues by itself, and returns those runs."""
        return [self.finish(run) for run in self.elapse(minutes=11)]

    def all_alerts(self):
        found = self.api.get("/alerts").json()["alerts"][::-1]
        return [(each["rule"], each["state"]) for each in found]

    def steps_in(self, metric, timing="interleaved"):
        (found,) = (m for m in self.history(0, timing)["metrics"] if m["metric"] == metric)
        return [(each["direction"], each["state"]) for each in reversed(found["change_points"])]


@pytest.fixture
def net(lab, api, new_worker, monkeypatch):
    monkeypatch.setattr(change_points, "MIN_HISTORY", HISTORY)
    return Tracked(lab, api, new_worker())


@pytest.mark.parametrize(
    ("metric", "kept", "broken"),
    [
        ("peak_memory", {"mib": 109}, {"mib": 120}),
        ("load_time", {"load_ms": 105}, {"load_ms": 130}),
        ("file_size", {"kib": 430}, {"kib": 500}),
    ],
)
def test_a_limit_is_off_until_it_is_set_and_then_fails_only_past_it(net, metric, kept, broken):
    net.check(net.model(kib=400))
    larger = net.model(**{"kib": 400} | broken)
    run = net.pull(larger)
    assert outcome(run) == ("pass",)
    text = net.api.get(f"/runs/{run['id']}/report", params={"format": "text"}).text
    assert f"{TRACKED_METRICS[metric].label.capitalize()}: +" in text
    net.policy(**{metric: "10%"})
    assert outcome(net.pull(net.model(**{"kib": 400} | kept))) == ("pass",)
    run = net.pull(larger)
    assert outcome(run) == ("fail", "increased")
    assert [each["metric"] for each in run["gate"]["reasons"]] == [metric]
    junit = net.api.get(f"/runs/{run['id']}/report", params={"format": "junit"}).text
    assert f"{TRACKED_METRICS[metric].label} is above that of the baseline" in junit.lower()
    assert outcome(net.pull(larger, spec={"max_increase_pct": {metric: 50}})) == ("pass",)


def test_a_flag_for_one_metric_leaves_the_policys_limits_on_the_others(net):
    net.check(net.model())
    net.policy(peak_memory=5)
    run = net.pull(net.model(mib=150), spec={"max_increase_pct": {"load_time": 20}})
    assert run["spec"]["max_increase_pct"] == {"peak_memory": 5, "load_time": 20}
    assert outcome(run) == ("fail", "increased")


def test_a_noisy_metric_is_undecided_and_an_old_worker_never_passes(net):
    net.check(net.model())
    net.policy(load_time=10)
    net.noise["load_time"] = 0.3
    assert outcome(net.pull(net.model(load_ms=105))) == ("undecided", "inconclusive")
    net.knows_limits = False
    assert outcome(net.pull(net.model())) == ("error", "not_measured")


def test_an_emulator_counts_for_the_size_and_not_for_the_memory(net):
    net.check(net.model(emulated=True))
    net.policy(peak_memory=5, file_size=5)
    gate = net.pull(net.model(mib=200, kib=100, emulated=True))["gate"]
    assert (gate["outcome"], gate["reasons"][0]["metric"]) == ("fail", "file_size")
    assert [each["metric"] for each in gate["excused"]] == ["peak_memory"]


def test_an_accepted_increase_covers_its_own_metric_up_to_its_size(net):
    net.check(net.model())
    net.policy(peak_memory=5, load_time=10)
    accepted = net.accept(net.pull(net.model(mib=130))).raise_for_status().json()
    (allowance,) = accepted["gate"]["acceptance"]["allowances"]
    assert (allowance["metric"], allowance["up_to_pct"]) == ("peak_memory", pytest.approx(30))
    assert outcome(net.pull(net.model(mib=132))) == ("pass",)
    assert [key.partition("#")[2] for key in net.order["contest"]["allowed_pct"]] == ["peak_memory"]
    assert outcome(net.pull(net.model(mib=160))) == ("fail", "increased")
    assert outcome(net.pull(net.model(mib=130, load_ms=125))) == ("fail", "increased")
    assert outcome(net.pull(net.model(1.2, mib=130))) == ("fail", "slower")
    assert outcome(net.check(net.model(mib=130), merges=[7])) == ("pass",)
    assert (net.settle(), net.all_alerts()) == ([], [])
    assert net.steps_in("peak_memory") == [("slower", "accepted")]


def test_an_increase_that_lands_alerts_once_is_inherited_and_resolves(net):
    net.check(net.model())
    net.policy(peak_memory=5)
    net.check(net.model(mib=150))
    (alert,) = net.api.get("/alerts").json()["alerts"]
    assert alert["title"] == "net has 50.0% higher peak memory on main"
    assert (alert["increase"]["base_value"], alert["increase"]["candidate_value"]) == (100, 150)
    assert (alert["change_pct"], alert["base_ms"]) == (None, None)  # Those are the latency's.
    assert outcome(net.pull(net.model(mib=150))) == ("pass",)
    assert outcome(net.check(net.model(mib=150))) == ("fail", "increased")
    assert net.all_alerts() == [("increased", "open")]
    net.check(net.model())
    assert net.all_alerts() == [("increased", "resolved")]


def test_small_increases_add_up_against_a_pin(net):
    net.check(net.model())
    net.policy(peak_memory=10)
    net.api.put("/names/net/pin", json={}).raise_for_status()
    assert outcome(net.check(net.model(mib=108))) == ("pass",)
    assert outcome(net.check(net.model(mib=116))) == ("fail", "increased_since_pinned")


def test_an_increase_with_no_limit_alerts_once_a_comparison_confirms_it(net):
    net.check(net.model())
    net.watch()
    larger = net.check(net.model(mib=150, load_ms=150))
    assert (outcome(larger), net.all_alerts()) == (("pass",), [])
    assert net.steps_in("peak_memory") == [("slower", "suspected")]
    net.check(net.model(mib=150, load_ms=150))
    (again,) = net.settle()
    assert again["spec"]["max_increase_pct"] == {"peak_memory": 5, "load_time": 10}
    (alert,) = net.alerts()
    assert alert["commit"] == larger["version"]["commit"]
    assert {f["increase"]["metric"] for f in alert["findings"]} == {"peak_memory", "load_time"}
    assert net.history(0, "interleaved")["change_points"] == []
    net.watch()  # The other timing meets the same version.
    net.settle()
    assert net.steps_in("peak_memory", "alone") == [("slower", "recorded")]
    assert net.all_alerts() == [("increased", "open")]

    net.check(net.model(load_ms=150))
    net.settle()
    assert net.all_alerts() == [("increased", "open")]
    net.check(net.model())
    net.settle()
    assert net.all_alerts() == [("increased", "resolved")]


def test_a_fluke_in_a_check_is_dismissed(net):
    net.check(net.model())
    net.check(model := net.model(load_ms=150))
    net.costs[model]["load_time"] = 100
    net.settle()
    assert (net.steps_in("load_time"), net.all_alerts()) == ([("slower", "dismissed")], [])
    assert net.settle() == []


def test_accepting_a_slowdown_accepts_what_came_with_it(net):
    net.check(net.model())
    net.accept(net.check(net.model(2, mib=200, kib=100))).raise_for_status()
    assert (net.settle(), net.all_alerts()) == ([], [("slower", "accepted")])
    assert net.steps_in("peak_memory") == net.steps_in("file_size") == [("slower", "accepted")]


def test_a_watch_finds_memory_that_no_commit_took(net):
    net.settled(net.model())
    net.kernel, net.host_adds["peak_memory"] = "Linux 6.2", 20
    net.watch(2)
    assert net.all_alerts() == []
    net.watch()
    (alert,) = net.alerts()
    assert alert["title"].startswith("net has 20.0% higher peak memory on ")
    assert alert["changed"] == ["kernel Linux 6.1 -> Linux 6.2"]
    net.slowdown["all"], net.kernel = 1.5, "Linux 6.3"
    net.watch(3)
    assert net.all_alerts() == [("increased", "open"), ("change_point", "open")]
    net.host_adds["peak_memory"] = 0
    net.watch(3)
    assert net.all_alerts() == [("increased", "resolved"), ("change_point", "open")]


def test_tiny_changes_and_pages_of_noise_raise_nothing(net):
    net.settled(net.model(mib=20, load_ms=2))
    chance = random.Random(0)
    for _ in range(6):
        net.host_adds = {"peak_memory": 3 + chance.randrange(9) / 256, "load_time": 4}
        net.watch()
    net.policy(peak_memory=0, load_time=0, file_size=0)
    assert outcome(net.check(net.model(mib=23, load_ms=6, kib=10))) == ("pass",)
    assert [m["change_points"] for m in net.history()["metrics"]] == [[], [], []]
    assert (net.settle(), net.all_alerts()) == ([], [])


@pytest.mark.parametrize("warning", [None, "host_busy"])
def test_a_larger_file_alerts_at_once_and_once_for_all_cells(net, warning):
    spec, net.warning = {"threads": [1, 2]}, warning
    net.check(net.model(kib=1000), spec=spec)
    net.watch()
    net.check(net.model(kib=1040), spec=spec)
    assert net.all_alerts() == []
    net.check(net.model(kib=1080), spec=spec)
    net.watch()
    (alert,) = net.alerts()
    assert (alert["title"], len(alert["findings"])) == ("net has 8.0% higher file size", 1)
    assert "Several versions add up to this." in alert["message"]
    assert net.settle() == []
    net.check(net.model(kib=1010), spec=spec)
    assert net.all_alerts() == [("increased", "resolved")]


def test_an_upgraded_lab_measures_from_its_last_size_and_not_from_its_old_memory(net):
    net.settled(net.model(kib=1000))
    net.check(net.model(kib=1040))
    net.watch()
    with net.lab.database.write() as session:
        session.execute(update(PointRow).values(backfilled=True))
    net.host_adds["peak_memory"] = 50
    net.check(net.model(kib=1080))
    net.watch(3)
    assert net.all_alerts() == []
    net.check(net.model(kib=1120))
    assert [each["increase"]["metric"] for each in net.alerts()] == ["file_size"]


def test_upgrading_a_worker_after_its_lab_raises_no_alert(net):
    net.splits_memory = False  # As a worker of 0.1.0.
    net.settled(net.model())
    net.splits_memory, net.host_adds = True, {"peak_memory": 50, "load_time": 50}
    net.watch(3)
    net.splits_memory, net.host_adds = False, {"peak_memory": 0, "load_time": 0}
    net.watch(3)  # Another host of the pool is not yet upgraded.
    assert (net.all_alerts(), net.steps_in("peak_memory", "alone")) == ([], [])


def test_a_size_that_was_accepted_in_other_cells_is_no_news_to_an_earlier_series(net):
    net.check(net.model(kib=1000), spec={"threads": 1})
    net.accept(net.check(net.model(2, kib=2000), spec={"threads": 2})).raise_for_status()
    net.check(net.model(2, kib=2000), spec={"threads": 1})
    assert net.all_alerts() == [("slower", "accepted")]


def test_memory_like_latency_is_accepted_only_in_the_cells_that_the_check_measured(net):
    small, large = {"threads": 1}, {"threads": 2}
    net.check(net.model(), spec=small)
    net.watch(HISTORY)
    net.accept(net.check(net.model(2, mib=200), spec=large)).raise_for_status()
    net.check(net.model(2, mib=200), spec=small)
    for _ in range(4):
        net.watch()
        net.settle()
    unseen = [("change_point", "open"), ("increased", "open")]
    assert sorted(net.all_alerts()) == [*unseen, ("slower", "accepted")]
    assert [a["increase"]["candidate_value"] for a in net.alerts() if a["increase"]] == [200]


def test_the_history_the_page_and_the_trackers_have_the_figures(net, monkeypatch):
    net.check(net.model())
    run = net.check(net.model(mib=150, load_ms=101, kib=1024))
    monkeypatch.setenv("ONNXLAB_URL", str(net.api.base_url.join("/")))
    text = CliRunner().invoke(app, ["watch", "history", "net"]).output
    assert "The peak memory changed by +50.0%" in " ".join(text.split())
    printed = CliRunner().invoke(app, ["watch", "history", "net", "--format", "csv"]).output
    new, old = csv.DictReader(io.StringIO(printed))
    assert [float(row["peak_memory_mib"]) for row in (old, new)] == [100, 150]
    assert (new["change_points"], new["file_size_change_points"]) == ("", "slower (alerted)")

    frame = onnxlab.Lab().history("net").to_frame().query("metric == 'peak_memory'")
    assert [*frame.value] == [100, 150]
    assert frame.change_points.iloc[-1] == "slower (suspected)"

    page = net.api.get(net.api.base_url.join(f"/models/{run['model']['id']}?name=net")).text
    assert all(f"{m.label.capitalize()} over time" in page for m in TRACKED_METRICS.values())

    def report(form):
        return json.loads(net.api.get(f"/runs/{run['id']}/report", params={"format": form}).text)

    ((cell, measures),) = report("bencher").items()
    every = report("bencher-all")
    assert (measures.keys(), every[cell]["latency"]) == ({"latency"}, measures["latency"])
    assert every[cell]["peak-memory"]["value"] == 150 * 2**20
    assert every[cell]["load-time"]["value"] == 101e6
    assert every["net"] == {"file-size": {"value": run["model"]["size_bytes"]}}
    first, *others = report("github-benchmark-all")
    assert [first] == report("github-benchmark")
    assert [each["unit"] for each in others] == ["MiB", "ms", "MiB"]
