import csv
import io
import itertools

import pytest

from onnxlab.errors import MeasureError
from onnxlab.report.runs.load_csv import COLUMNS, to_load_csv
from onnxlab.runtimes.probe_process import Probe
from onnxlab.timing import rounds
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
