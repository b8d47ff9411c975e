import csv
import io
import itertools
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from onnxlab.errors import MeasureError
from onnxlab.host import sensors
from onnxlab.report.runs.load_csv import COLUMNS, to_load_csv
from onnxlab.runtimes.probe_process import Probe
from onnxlab.timing import rounds
from onnxlab_cli.flags.options import ReportFlags
from onnxlab_cli.reports import Reports
from tests.runs import run_on

LOAD = {"streams": 1, "duration_s": 0.25}


@pytest.fixture
def turns(monkeypatch):
    """The probe of each turn, in order. A function in `turns.before` sees each turn first."""

    class Turns(list):
        before = staticmethod(lambda probe: None)

    taken, ask = Turns(), Probe.ask

    def recorded(probe, command, *arguments, **keys):
        if command == "traffic":
            taken.append(probe)
            taken.before(probe)
        return ask(probe, command, *arguments, **keys)

    monkeypatch.setattr(Probe, "ask", recorded)
    return taken


def stretches(turns):
    return len([*itertools.groupby(turns)])


def codes(result):
    return {warning.code for warning in result.load.warnings}


@pytest.mark.parametrize("load", [LOAD, {"rates": 100, "duration_s": 1}])
def test_cells_take_turns(host, dense, turns, load, monkeypatch):
    monkeypatch.setattr("onnxlab.jobs.load.arrivals._FOR_P99", 1)
    run = run_on(host, dense, levels="basic,all", load=load)
    assert len(set(turns)) == 2
    assert stretches(turns) > 2
    assert not any(each.load.errors or "not_interleaved" in codes(each) for each in run.results)


def test_cells_that_do_not_fit_together_alternate_by_process_and_say_so(
    host, dense, turns, monkeypatch
):
    monkeypatch.setattr(rounds, "free_memory_bytes", lambda: 1)
    alive = []
    turns.before = lambda probe: alive.append(sum(each.alive for each in set(turns)))
    run = run_on(host, dense, levels="basic,all", load=LOAD)
    assert (set(alive), stretches(turns)) == ({1}, 2)
    assert all(each.load.streams and "not_interleaved" in codes(each) for each in run.results)


def test_a_cell_that_fails_under_load_keeps_its_figures_and_the_others_go_on(host, dense, turns):
    def fail_once(probe):
        if len(turns) == 3:
            raise MeasureError("crashed", "It crashed.")

    turns.before = fail_once
    run = run_on(host, dense, levels="basic,all", load=LOAD | {"offline": True})
    failed, whole = sorted(run.results, key=lambda each: len(each.load.streams))
    assert ([each.code for each in failed.load.errors], failed.load.streams) == (["crashed"], [])
    assert (failed.state, whole.load.errors, len(whole.load.streams)) == ("ok", [], 1)
    assert all(each.latency_ms and each.load.offline for each in run.results)
    rows = [*csv.DictReader(io.StringIO(to_load_csv(run)))]
    (error,) = (row for row in rows if row["test"] == "error")
    assert (error["result"], "It crashed." in error["note"]) == (failed.id, True)


def test_a_run_with_no_load_tests_gives_the_header_alone(host, dense):
    assert to_load_csv(run_on(host, dense)) == ",".join(COLUMNS) + "\n"


def test_a_long_quiet_test_does_not_hide_a_busy_one(host, dense, turns, monkeypatch):
    """Each turn takes a minute by the clock. Other work takes all the CPUs during the first."""
    counters, cpus = sensors.read_counters(), host.profile.logical_cpus
    clock = SimpleNamespace(monotonic=lambda: 60 * len(turns), process_time=time.process_time)
    monkeypatch.setattr("onnxlab.jobs.load.turns.time", clock)
    monkeypatch.setattr(
        sensors, "read_counters", lambda: replace(counters, busy_s=60 * cpus * bool(turns))
    )
    run = run_on(host, dense, load={"streams": 1, "duration_s": 0.1, "sustained_s": 3})
    assert "host_busy" in codes(run.results[0])


def test_work_at_a_low_priority_counts_as_busy(monkeypatch):
    times = SimpleNamespace(user=1, nice=10, system=100)
    monkeypatch.setattr("psutil.cpu_times", lambda: times)
    assert sensors.read_counters().busy_s == 111


def test_csv_on_standard_output_says_what_it_lacks(host, dense, turns, capsys):
    def crash(probe):
        raise MeasureError("crashed", "It crashed.")

    turns.before = crash
    Reports(ReportFlags(form="csv")).write_all(run_on(host, dense, load=LOAD))
    said = capsys.readouterr().err
    assert "The streams could not be measured. It crashed." in said
    assert "onnxlab show run --format load-csv" in said
