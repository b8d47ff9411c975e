import csv
import io
import itertools
import random
import threading

import pytest

from onnxlab.errors import InputError
from onnxlab.jobs.load.arrivals import find_highest_rate, measure_arrivals
from onnxlab.jobs.load.shapes import measure_changes
from onnxlab.jobs.load.streams import measure_offline, measure_streams
from onnxlab.jobs.load.sustained import judge_speeds
from onnxlab.probe.traffic import Traffic
from onnxlab.report.formats import render
from onnxlab.report.runs.load_csv import COLUMNS, to_load_csv
from onnxlab.schema.spec import parse_spec
from onnxlab.stats.tails import tail_is_within
from onnxlab_cli.exits import status_of
from onnxlab_dashboards.standalone import to_report
from tests import graphs, queues
from tests.runs import run_on


@pytest.mark.parametrize("load", [0.2, 0.5, 0.8])
def test_poisson_arrivals_match_queueing_theory(load):
    target = queues.fixed_service(0.001, duration_s=250 / load)
    found = target.run(measure_arrivals, 1000 * load, threads=1)
    assert found.utilization == pytest.approx(load, rel=0.01)
    assert found.latency_ms.mean == pytest.approx(queues.mean_latency(load), rel=0.02)
    assert found.wait_ms == pytest.approx(found.latency_ms.mean - 1)
    assert found.latency_ms.p99 == pytest.approx(queues.p99_latency(load), rel=0.05)
    assert found.latency_ms.p99_low < queues.p99_latency(load) < found.latency_ms.p99_high
    assert target.cell.warnings == []


@pytest.mark.parametrize(("rate", "duration_s"), [(1000, 0.5), (1020, 5), (5000, 100)])
def test_an_overloaded_queue_has_no_latency_however_short_the_run(rate, duration_s):
    found = queues.fixed_service(0.001, duration_s=duration_s).run(
        measure_arrivals, rate, threads=1
    )
    assert (found.latency_ms, found.wait_ms) == (None, None)


def test_rounds_too_short_for_the_queue_are_flagged_and_a_thin_p99_is_withheld():
    target = queues.fixed_service(0.001, duration_s=0.3)
    assert target.run(measure_arrivals, 900, threads=1).latency_ms.p99 is None
    assert [each.code for each in target.cell.warnings] == ["queue_unsettled"]


def test_a_run_is_lengthened_to_support_p99_if_it_may_be():
    target = queues.fixed_service(0.001, duration_s=1, longest_s=40)
    assert target.run(measure_arrivals, 50, threads=1).latency_ms.p99


@pytest.mark.parametrize("bound_ms", [3, 10])
def test_the_highest_rate_is_just_under_the_one_in_theory(bound_ms):
    found = queues.fixed_service(0.001, duration_s=60).run(find_highest_rate, bound_ms, threads=1)
    assert 0.88 < found.rate / (1000 * queues.highest_load(bound_ms)) <= 1
    assert found.rate < found.missed_rate < found.capacity == pytest.approx(1000)
    assert [each.passed for each in found.trials if each.rate == found.rate] == [True, True]


@pytest.mark.parametrize(
    ("service_s", "bound_ms", "why"),
    [(0.01, 5, "single inference takes 10 ms"), (1, 5000, "too slow"), (0.01, 11, "A lower one")],
)
def test_a_bound_that_no_rate_keeps_says_why(service_s, bound_ms, why):
    found = queues.fixed_service(service_s, duration_s=40).run(
        find_highest_rate, bound_ms, threads=1
    )
    assert found.rate is None
    assert why in found.why


def test_turns_of_arrivals_end_only_on_an_empty_queue():
    def waits(seed, least):
        traffic = queues.fixed_service(0.001).traffic
        return traffic.arrivals(1, 900, [seed], 0, least, 2000, 10**12)["waits_ns"]

    for seed in range(10):
        turn, unbroken = waits(seed, 20), waits(seed, 2000)
        assert turn == unbroken[: len(turn)]
        assert len(turn) == unbroken.index(0, 20)


def test_threads_that_share_a_queue_serve_each_request_of_a_turn_once():
    made = []
    traffic = Traffic([lambda n=n: made.append(n) for n in range(500)])
    reply = traffic.arrivals(4, 2000, [0], first=7, least=40, most=400, patience_ns=10**12)
    assert len(made) == len(set(made)) == len(reply["waits_ns"])
    assert set(range(7, 47)) <= set(made) <= set(range(7, 407))


def test_a_call_that_fails_while_threads_settle_is_raised_and_hangs_nobody():
    calls = itertools.count()
    traffic = Traffic([lambda: 1 / next(calls)], clock=itertools.count().__next__)
    with pytest.raises(ZeroDivisionError):
        traffic.turn("streams", 50, (), threads=3, duration_ns=0, least=6)


def test_the_stopping_rule_has_mlperfs_minimum():
    assert [tail_is_within(*each, 99) for each in ((1, 662), (2, 662), (0, 661))] == [1, 0, 0]


def test_streams_really_overlap():
    meeting = threading.Barrier(3, timeout=30)
    assert Traffic([meeting.wait]).streams(3, duration_ns=0, least=12)["inferences"] == 12


def test_streams_go_through_real_samples_in_whole_passes():
    made = []
    Traffic([lambda n=n: made.append(n) for n in range(5)]).streams(2, duration_ns=0, least=7)
    assert sorted(made) == sorted([*range(5)] * 2)


def test_one_stream_and_offline_count_inferences_and_items():
    (alone,) = queues.fixed_service(0.002, duration_s=5).run(measure_streams, [1])
    assert (alone.per_s, alone.latency_ms.p99) == pytest.approx((500, 2))
    offline = queues.fixed_service(0.002, duration_s=5).run(measure_offline, cpus=1, batch=8)
    assert (offline.streams, offline.items_per_s) == (1, pytest.approx(4000))


def test_what_a_change_of_shape_costs_is_told_from_what_the_shape_does():
    time, seen = queues.VirtualTime(), []

    def call(shape):
        time.sleep((shape + 1) / 1000 + 0.001 * (seen[-1:] != [shape]))
        seen.append(shape)

    traffic = Traffic([lambda n=n: call(n) for n in range(3)], time.clock, time.sleep)
    found = queues.target_of(traffic, 0.002, 3, 1).run(measure_changes, ["a", "b", "c"])
    assert [each.steady_ms for each in found] == pytest.approx([1, 2, 3])
    assert [each.change_pct for each in found] == pytest.approx([100, 50, 100 / 3])
    assert [each.first_ms for each in found] == pytest.approx([2, 3, 4])


def test_throttling_is_told_from_wavering():
    noise = random.Random(0)

    def verdicts(speeds, spread):
        return [judge_speeds([s * noise.gauss(1, spread) for s in speeds])[0] for _ in range(200)]

    assert set(verdicts([100] * 30, 0.01)) == {"steady"}
    assert set(verdicts([100] * 6 + [80] * 24, 0.02)) == {"slowed"}
    assert verdicts([100] * 30, 0.1).count("slowed") < 10


@pytest.mark.parametrize(
    ("load", "said"),
    [
        ({"concurrency": 2}, "no scenario"),
        ({"streams": 2, "concurrency": 2}, "neither is asked for"),
        ({"p99_ms": "4 min"}, "number of ms or s"),
        ({"stream": 2}, "streams"),
        ({"rates": 0}, "rates"),
        ({"streams": [*range(1, 10)]}, "at most 8"),
        ({"sustained_s": 4000}, "3600"),
    ],
)
def test_a_load_that_makes_no_sense_is_refused(load, said):
    with pytest.raises(InputError, match=said):
        parse_spec({"load": load})


def test_times_take_their_units_and_a_stray_key_is_sent_to_its_table():
    load = parse_spec({"load": {"sustained_s": "5m", "p99_ms": "40 ms", "duration_s": "2"}}).load
    assert (load.sustained_s, load.p99_ms, load.duration_s) == (300, 40, 2)
    with pytest.raises(InputError, match="belongs under `load`"):
        parse_spec({"streams": [1, 2]})


def test_every_scenario_runs_on_onnxruntime(host, dense):
    load = {"streams": "1,2", "offline": True, "rates": "900,1000", "p99_ms": 500}
    load |= {"sustained_s": 3, "concurrency": 2, "duration_s": 0.2}
    run = run_on(host, dense, load=load, dims={"batch": 4})
    found = run.results[0].load
    assert (found.errors, status_of(run)) == ([], 0)
    assert [each.streams for each in found.streams] == [1, 2]
    assert (found.offline.batch, found.arrivals[0].concurrency) == (4, 2)
    assert found.arrivals[0].latency_ms.p99 >= found.arrivals[0].latency_ms.p50 > 0
    assert found.highest_rate.trials
    assert found.sustained.windows[-1].end_s >= 3
    for text in (render(run, "text"), to_report(run, {})):
        assert all(each in text for each in ("Offline:", "keep p99 within 500 ms", "no pause"))
    check_csv(run, found)


def check_csv(run, found):
    run.model.file_name, run.results[0].host = '=cmd|"x",y.onnx', "@host\n"
    found.arrivals[1].latency_ms = found.arrivals[1].wait_ms = None
    rows = csv.DictReader(io.StringIO(to_load_csv(run)))
    assert rows.fieldnames == COLUMNS
    one, two, offline, served, overloaded, highest, sustained, *windows = rows
    assert (one["model"], one["host"][:6]) == ('\'=cmd|"x",y.onnx', "'@host")
    assert [(each["test"], each["concurrency"]) for each in (one, two)] == [
        ("streams", "1"),
        ("streams", "2"),
    ]
    assert float(two["per_s"]) == found.streams[1].per_s
    assert float(offline["items_per_s"]) == found.offline.items_per_s
    assert float(served["p99_ms"]) == found.arrivals[0].latency_ms.p99
    assert (overloaded["verdict"], overloaded["p50_ms"]) == ("overloaded", "")
    assert (float(highest["bound_ms"]), highest["p99_ms"]) == (500, "")
    assert sustained["verdict"] == found.sustained.verdict
    assert [float(each["per_s"]) for each in windows] == [w.per_s for w in found.sustained.windows]


def test_shapes_change_with_no_sizes_given_and_fixed_ones_say_that_they_cannot(host, tmp_path):
    load = {"changing_shapes": True, "duration_s": 0.1}
    run = run_on(host, graphs.write(tmp_path / "free.onnx"), load=load)
    assert sorted(each.shapes["x"][0] for each in run.results) == [1, 2, 4]
    assert all(len(each.load.changing_shapes.others) == 2 for each in run.results)
    fixed = graphs.write(tmp_path / "fixed.onnx", graphs.DENSE.replace("batch", "1"), w=(16, 8))
    run = run_on(host, fixed, load=load)
    assert ([each.code for each in run.results[0].load.errors], status_of(run)) == (
        ["one_shape"],
        3,
    )
