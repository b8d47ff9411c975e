"""Real probes, on real onnxruntime."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from onnxlab.host.locks import FolderLock
from onnxlab.stats import figures
from onnxlab.timing import pilot, rounds
from onnxlab.timing.pace import BUDGETS, pace_for
from onnxlab.timing.progress import Observer
from tests import graphs
from tests.processes import eventually, probes
from tests.runs import measure_on

# Its work and its memory grow with the square of the rows.
SQUARE = """g (float[rows,1] x) => (float y) {
    t = Transpose(x)  all = Add(x, t)  y = ReduceSum<keepdims = 0>(all) }"""


class Calls(Observer):
    def __init__(self, on_progress):
        self.progress = on_progress


def codes(result):
    return [warning.code for warning in result.warnings]


def test_a_result_holds_every_figure(measurement, host):
    result = measurement.results[0]
    latency = result.latency_ms
    assert (result.state, result.provider, result.level) == ("ok", "cpu", "disable")
    assert result.runtime.version == host.runtime_infos[0].version
    assert result.shapes == {"x": [1, 16]}
    assert 0 < latency.p50_low < latency.p50 < latency.p50_high
    assert result.throughput_per_s == pytest.approx(1000 / latency.mean)
    assert min(result.load_ms, result.first_inference_ms, result.cpu_ms) > 0
    assert result.peak_memory_mb >= result.base_memory_mb > 10
    assert [(p.provider, p.nodes, p.share) for p in result.placement] == [("cpu", 2, 1)]
    assert result.outputs.verdict == "match"
    assert result.evidence.rounds == 6
    assert result.evidence.tail_samples >= 662


def test_the_figures_can_be_recomputed_from_the_samples(measurement):
    result = measurement.results[0]
    assert figures.latency(measurement.samples[result.id].rounds) == result.latency_ms


def test_every_measured_cell_is_compared_with_the_fastest(measurement):
    fastest, other = sorted(measurement.results[:2], key=lambda result: result.latency_ms.p50)
    assert [result for result in measurement.results if result.fastest] == [fastest]
    (comparison,) = measurement.comparisons
    assert (comparison.base, comparison.candidate) == (fastest.id, other.id)
    assert comparison.change_low_pct < comparison.change_pct < comparison.change_high_pct


def test_a_missing_provider_is_unavailable_and_has_no_figures(measurement):
    for result in measurement.results[2:]:
        assert (result.provider, result.state, result.latency_ms) == ("cuda", "unavailable", None)
        assert "CUDAExecutionProvider" in result.error.message


def test_a_provider_that_loads_but_takes_no_node_is_unavailable(measure, dense):
    """The CPU wheel's Azure provider does just that."""
    (result,) = measure(dense, providers="azure").results
    assert (result.state, result.error.code) == ("unavailable", "no_nodes_taken")
    assert result.latency_ms is None


def test_scenarios_are_ranked_apart_and_one_round_decides_nothing(measure, dense):
    found = measure(dense, dims={"batch": [1, 4]}, levels="basic,all")
    assert [result.shapes["x"][0] for result in found.results] == [1, 1, 4, 4]
    assert sorted(result.scenario for result in found.results if result.fastest) == [
        "batch=1",
        "batch=4",
    ]
    assert [(c.verdict, c.change_low_pct) for c in found.comparisons] == [
        ("inconclusive", None)
    ] * 2


def test_a_wrong_cell_is_never_the_fastest(measure, dense, monkeypatch):
    """onnxruntime has no wrong answer to hand, so one cell's outputs are spoiled on their way."""
    real = pilot.Pilot._try

    def spoil(self, probe, cell):
        outputs = real(self, probe, cell)
        return [{"y": outputs[0]["y"] + 1}] if cell.config.level == "all" else outputs

    monkeypatch.setattr(pilot.Pilot, "_try", spoil)
    right, wrong = measure(dense, levels="disable,all").results
    assert (right.fastest, wrong.fastest, wrong.outputs.verdict) == (True, False, "mismatch")


def test_rounds_use_fresh_processes_that_are_suspended_between_turns(measure, dense, monkeypatch):
    monkeypatch.setenv("ONNXLAB_TOKEN", "secret")
    pids = {}

    def look(progress):
        for probe in probes() if progress.stage.startswith("round") else ():
            eventually(lambda probe=probe: probe.status() == psutil.STATUS_STOPPED)
            assert probe.environ()["ORT_DISABLE_TELEMETRY"] == "1"
            assert "ONNXLAB_TOKEN" not in probe.environ()
            pids.setdefault(progress.stage, set()).add(probe.pid)

    measure(dense, Calls(look), effort="normal", levels="basic,all")
    assert [len(each) for each in pids.values()] == [2] * 6
    assert len(set().union(*pids.values())) == 12
    assert probes() == []


def test_a_crash_fails_one_cell(measure, dense):
    victims = []

    def crash_one(progress):
        if progress.stage.startswith("round") and not victims:
            victims.append(probes()[0])
            victims[0].send_signal(signal.SIGSEGV)

    results = measure(dense, Calls(crash_one), levels="disable,basic,all").results
    assert sorted(result.state for result in results) == ["failed", "ok", "ok"]
    (failed,) = [result for result in results if result.error]
    assert failed.error.code == "crashed"
    assert "Segmentation fault" in failed.error.message


def test_a_hang_fails_one_cell(measure, tmp_path):
    model = graphs.write(tmp_path / "m.onnx", graphs.HANGS_ON_MANY_ROWS)
    hung, fine = measure(model, dims={"rows": [11, 1]}, limits={"timeout_s": 2}).results
    assert (hung.state, hung.error.code, fine.state) == ("failed", "timeout", "ok")


@pytest.mark.parametrize("rows", [12_000, 10_000_000], ids=["over the limit", "over the host"])
def test_a_memory_blow_up_fails_one_cell(measure, tmp_path, rows):
    model = graphs.write(tmp_path / "m.onnx", SQUARE)
    huge, fine = measure(model, dims={"rows": [rows, 4]}, limits={"memory_mb": 300}).results
    assert (huge.state, huge.error.code, fine.state) == ("failed", "out_of_memory", "ok")


def test_inputs_past_the_limit_fail_their_cells_unmade(measure, dense):
    huge, fine = measure(dense, dims={"batch": [2**39, 1]}).results
    assert (huge.error.code, fine.state) == ("inputs_too_large", "ok")


def test_cells_that_do_not_fit_together_alternate_and_say_so(measure, dense, monkeypatch):
    monkeypatch.setattr(rounds, "free_memory_bytes", lambda: 2**20)
    alive = []

    def count(progress):
        if progress.stage.startswith("round"):
            alive.append(len(probes()))

    results = measure(dense, Calls(count), levels="basic,all").results
    assert set(alive) == {1}
    assert all("not_interleaved" in codes(result) for result in results)


def test_blocks_that_waited_for_a_cpu_are_dropped_and_flagged(measure, dense):
    cpu = {min(os.sched_getaffinity(0))}

    def share_the_cpu(_):
        for probe in probes():
            os.sched_setaffinity(probe.pid, cpu)

    # In a session of its own like the probes, so that the scheduler treats them as equals.
    spin = [sys.executable, "-c", "import time\nwhile time.process_time() < 60: pass"]
    with subprocess.Popen(spin, start_new_session=True) as neighbour:
        try:
            os.sched_setaffinity(neighbour.pid, cpu)
            (result,) = measure(dense, Calls(share_the_cpu)).results
        finally:
            neighbour.kill()
    assert result.evidence.dropped_blocks > 0
    assert "host_busy" in codes(result)


def test_more_threads_than_cpus_is_measured_and_flagged(measure, dense, host):
    (result,) = measure(dense, threads=host.profile.usable_cpus + 1).results
    assert "oversubscribed" in codes(result)
    assert result.evidence.dropped_blocks == 0


def test_a_measurement_waits_for_the_hosts_lock(measure, dense):
    class StopError(Exception):
        pass

    def stop(progress):
        raise StopError(progress.stage)

    with FolderLock(Path(os.environ["ONNXLAB_HOST_LOCK"])) as lock:
        assert lock.try_acquire()
        with pytest.raises(StopError, match="waiting for another measurement"):
            measure(dense, Calls(stop))


def test_a_slow_model_gets_proportionate_time():
    fast, slow = (pace_for(latency_s, 0, BUDGETS["normal"]) for latency_s in (20e-6, 3))
    assert fast.tail_passes * 6 >= 662
    assert (slow.turns, slow.warm_ups, slow.settle_s, slow.tail_passes) == (1, 1, 0, 0)


def test_timed_probes_keep_to_the_fastest_kind_of_core(host, dense, monkeypatch):
    chosen, seen = {max(os.sched_getaffinity(0))}, set()
    monkeypatch.setattr("onnxlab.timing.rounds.fastest_cpus", lambda threads: chosen)

    class Watcher(Observer):
        def progress(self, progress):
            if progress.stage.startswith("round"):
                seen.update(cpu for probe in probes() for cpu in probe.cpu_affinity())

    assert measure_on(host, dense, Watcher()).results[0].state == "ok"
    assert seen == chosen
