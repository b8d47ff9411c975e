"""The parts of the peak, the nodes at it and growth, on models whose sizes are known."""

import csv
import io
import json

import numpy as np
import onnx
import pytest

import onnxlab
from onnxlab.explain import events
from onnxlab.jobs import memory as memory_job
from onnxlab.probe.traffic import Traffic
from onnxlab.report.formats import render
from onnxlab.schema.memory import MIB, parts_mb
from onnxlab.timing import memory_split
from onnxlab.timing.context import Cell
from tests import generative, graphs, leaks, processes
from tests.runs import QUICK, find_samples, measure_on, run_on

# `x`, `kept` and `y` have 2 MiB each at 512 rows. `wide` and `waved` have 8, and `flat` is a view.
FORK = """g (float[{rows},1024] x) => (float[{rows},1024] y) <int64[1] all = {{-1}}> {{
    [first] kept = MatMul(x, w)
    [widen] wide = Concat<axis = 1>(kept, kept, kept, kept)
    [view] flat = Reshape(wide, all)
    [wave] waved = Sin(flat)
    [sum] total = ReduceSum(waved)
    [last] y = Add(kept, total) }}"""
WIDE_WEIGHT = """g (float[1,2048] x) => (float[1,4096] y) { y = MatMul(x, w) }"""
# The body holds 4 MiB twice, beside the 1 MiB that waits outside it.
LOOP = """g (float[256,1024] x) => (float[256,1024] y)
    <int64 steps = {3}, bool yes = {1}, float zero = {0}> {
    [outer] kept = Sin(x)
    [loop] sum = Loop(steps, yes, zero) <body = b (int64 i, bool c, float so_far)
        => (bool go, float next) {
        go = Identity(c)
        shifted = Add(x, so_far)
        [widen] wide = Concat<axis = 1>(shifted, shifted, shifted, shifted)
        [wave] waved = Cos(wide)
        next = ReduceMean<keepdims = 0>(waved) }>
    [last] y = Add(kept, sum) }"""


def fork(path, rows=512):
    return graphs.write(path, FORK.format(rows=rows), w=(1024, 1024))


def assert_adds_up(result):
    (parts,) = parts_mb(result.memory)
    sizes = [size for size in parts.values() if size is not None]
    assert min(sizes) >= 0
    assert sum(sizes) == pytest.approx(result.peak_memory_mb)


def alive(result):
    return {
        each.name: each.bytes / MIB for each in result.memory.at_peak.tensors if each.bytes > 99
    }


@pytest.fixture(autouse=True)
def _every_pass_is_affordable(monkeypatch):
    """A busy machine would make these models too slow for their extra pass."""
    monkeypatch.setattr(memory_job, "_AFFORDABLE_S", 1000)


@pytest.fixture(scope="module")
def forked(tmp_path_factory):
    return fork(tmp_path_factory.mktemp("models") / "fork.onnx")


@pytest.fixture(scope="module")
def profiled(host, forked):
    return run_on(host, forked, profile=True)


def test_the_parts_have_the_sizes_that_the_model_was_built_with(profiled):
    (result,) = profiled.results
    memory = result.memory
    assert memory.activations_mb == pytest.approx(18, abs=0.01)
    assert memory.inputs_mb == pytest.approx(2, abs=0.5)
    assert 4 < memory.weights_mb < 7
    assert memory.arena_mb > 8  # The memory pattern lies beside the first inference's blocks.
    assert memory.load_peak_mb < result.peak_memory_mb
    assert memory.other_mb < 2
    assert_adds_up(result)


def test_the_peak_names_its_node_and_counts_a_view_once(profiled):
    peak = profiled.results[0].memory.at_peak
    assert (peak.source, peak.kernels[0].node, peak.kernels[0].bytes) == (
        "allocator",
        "wave",
        18 * MIB,
    )
    assert alive(profiled.results[0]) == {"wide": 8, "waved": 8, "kept": 2}
    assert {each.name: (each.made_by, each.needed_by) for each in peak.tensors}["kept"] == (
        "first",
        "last",
    )
    assert peak.unnamed_bytes == 0


def test_every_format_has_the_parts(profiled):
    for form in ("text", "markdown"):
        said = " ".join(render(profiled, form).split())
        assert "The activations peak at 18.0 MiB, in wave" in said
        assert "activations" in said.partition("peak while")[0].rpartition("Memory")[2]
    (row,) = csv.DictReader(io.StringIO(render(profiled, "csv")))
    assert float(row["memory_activations_mb"]) == profiled.results[0].memory.activations_mb


@pytest.mark.parametrize("external", [False, True])
def test_a_copy_that_only_loading_holds_is_no_weight(host, tmp_path, external):
    model = graphs.build(WIDE_WEIGHT, w=np.ones((2048, 4096), "f"))
    onnx.save(model, tmp_path / "wide.onnx", save_as_external_data=external, location="data")
    (result,) = run_on(host, tmp_path / "wide.onnx").results
    assert 32 < result.memory.weights_mb < 35
    assert result.memory.loading_mb > 25  # The weight is read, and then packed.
    assert result.memory.load_peak_mb == result.peak_memory_mb
    assert result.memory.at_peak is None
    assert_adds_up(result)


def test_mapped_weights_count_as_weights_although_inference_brings_them_in(host, tmp_path):
    text = "g (float[1] x) => (float y) { all = Add(x, w)  y = ReduceMax<keepdims = 0>(all) }"
    model = graphs.build(text, w=np.ones(4 * MIB, "f"))
    onnx.save(model, tmp_path / "mapped.onnx", save_as_external_data=True, location="data")
    (result,) = run_on(host, tmp_path / "mapped.onnx").results
    assert 16 < result.memory.weights_mb < 19
    assert result.memory.activations_mb == pytest.approx(16, abs=0.01)
    assert_adds_up(result)


def test_with_no_arena_the_activations_are_still_found(host, forked):
    (result,) = run_on(host, forked, session_options={"enable_cpu_mem_arena": 0}).results
    assert result.memory.activations_mb == pytest.approx(18, abs=1)
    assert result.memory.arena_mb < 1
    assert_adds_up(result)


def test_a_peak_in_a_loops_body_includes_what_waits_outside(host, tmp_path):
    (result,) = run_on(host, graphs.write(tmp_path / "loop.onnx", LOOP), profile=True).results
    top = result.memory.at_peak.kernels[0]
    assert (top.node, top.bytes / MIB) == (
        "wave",
        pytest.approx(sum(alive(result).values()), abs=0.01),
    )
    assert alive(result).items() >= {"wide": 4, "waved": 4}.items()
    assert alive(result).keys() <= {"wide", "waved", "kept"}


def test_a_kernels_scratch_counts(host, tmp_path):
    # This convolution unfolds its 1 MiB of input 9 times over.
    text = """g (uint8[1,16,256,256] x) => (int32[1,1,256,256] y) {
        [conv] y = ConvInteger<pads = [1, 1, 1, 1]>(x, w) }"""
    path = graphs.write(tmp_path / "conv.onnx", text, w=np.ones((1, 16, 3, 3), "uint8"))
    (result,) = run_on(host, path, profile=True).results
    assert result.memory.at_peak.kernels[0].scratch_bytes == pytest.approx(9 * MIB, rel=0.01)
    assert result.memory.activations_mb == pytest.approx(9.25, rel=0.01)


def test_the_largest_sample_makes_the_peak(host, tmp_path):
    for name, rows in (("a", 64), ("b", 512), ("c", 128)):
        np.savez(tmp_path / f"{name}.npz", x=np.ones((rows, 1024), "f"))
    samples = find_samples(sorted(tmp_path.glob("*.npz")))
    path = fork(tmp_path / "free.onnx", "rows")
    (result,) = measure_on(host, path, samples=samples, profile=True).results
    assert result.memory.activations_mb == pytest.approx(18, abs=0.01)
    assert (result.memory.at_peak.sample, alive(result)["wide"]) == (2, 8)


def test_a_runtime_that_reports_no_allocations_gets_sums_of_shapes(host, forked, monkeypatch):
    monkeypatch.setattr(events, "_ARENA_KEYS", ("absent",))
    (result,) = run_on(host, forked, profile=True).results
    assert (result.memory.activations_mb, result.memory.arena_mb) == (None, None)
    assert [note.code for note in result.memory.notes] == ["activations_unknown"]
    peak = result.memory.at_peak
    assert (peak.source, peak.kernels[0].node, peak.kernels[0].bytes) == (
        "shapes",
        "wave",
        18 * MIB,
    )
    assert_adds_up(result)


def test_a_slow_model_is_not_run_again_unasked(host, forked, monkeypatch):
    monkeypatch.setattr(memory_job, "_AFFORDABLE_S", 0)
    run = run_on(host, forked)
    assert run.results[0].memory.activations_mb is None
    assert run.results[0].memory.inference_mb > 18
    assert "activations and arena" in render(run, "text")
    assert_adds_up(run.results[0])


def test_another_provider_gets_no_split(measurement):
    result = measurement.results[0]
    cell = Cell(
        result.config.model_copy(update={"provider": "cuda"}),
        measurement.inputs.scenarios[0],
        None,
        None,
    )
    cell.rounds = measurement.samples[result.id].rounds
    memory = memory_split.split_memory(cell)
    assert set(parts_mb(memory)[0].values()) == {None}
    assert [note.code for note in memory.notes] == ["memory_not_split"]


def test_a_stream_has_a_profile_and_a_peak(host, tmp_path):
    text = """g (float[1,64] x, float[1,64] state) => (float[1,64] y, float[1,64] state_out) {
        sum = Add(x, state)  state_out = Tanh(sum)  y = Neg(sum) }"""
    run = run_on(host, graphs.write(tmp_path / "stream.onnx", text), profile=True)
    assert run.jobs[0].inputs.scenarios[0].state == ["state"]
    assert run.results[0].profile.kernel_count == 3
    assert run.results[0].memory.at_peak.tensors


@pytest.mark.parametrize("write", [generative.write_optimum, generative.write_pipeline])
def test_a_loop_of_sessions_adds_up_and_withholds_its_activations(tmp_path, write):
    write(tmp_path / "model")
    for result in onnxlab.bench(tmp_path / "model", **QUICK, profile=True).results:
        assert_adds_up(result)
        assert (result.memory.activations_mb, result.memory.arena_mb) == (None, None)
        assert result.memory.at_peak.graph


def test_a_comparison_says_which_part_grew(forked, tmp_path):
    text = FORK.format(rows=512).replace("kept, kept, kept, kept", ", ".join(["kept"] * 8))
    wider = graphs.write(tmp_path / "wider.onnx", text, w=(1024, 1024))
    run = onnxlab.compare(forked, wider, threads=1, threshold_pct=10)
    assert "activations +16.0 MiB" in render(run, "text")
    candidate = next(each for each in run.results if each.side == "candidate")
    assert alive(candidate)["wide"] == 16


def test_a_long_stream_of_calls_keeps_a_bounded_and_even_sample():
    ticks = iter(range(10**9))
    reply = Traffic([lambda: None], clock=lambda: next(ticks) ** 2).streams(1, 0, least=50_000)
    assert (reply["inferences"], len(reply["latencies_ns"])) == (50_000, 5000)
    # Each call takes longer than the one before, from 0 to 200,000.
    assert np.median(reply["latencies_ns"]) == pytest.approx(100_000, rel=0.1)


@pytest.mark.parametrize(
    ("leak", "verdict"), [({}, "steady"), ({"per_call": 1000}, "growing")], ids=["none", "planted"]
)
def test_a_sustained_run_finds_a_leak_and_invents_none(dense, tmp_path, leak, verdict):
    flags = *processes.QUICK, "--threads", 1, "--sustained", 4, "--format", "json"
    reports = "--report", f"text={tmp_path}/text", "--report", f"load-csv={tmp_path}/csv"
    variables = leaks.planted(tmp_path / "site", **leak) if leak else {}
    done = processes.onnxlab(tmp_path / "home", "bench", dense, *flags, *reports, **variables)
    found = json.loads(done.stdout)["results"][0]["load"]["sustained"]["memory"]
    assert found["verdict"] == verdict
    assert found["bytes_per_call"] == pytest.approx(leak.get("per_call", 0), abs=30)
    assert ("GROWS" in (tmp_path / "text").read_text()) == bool(leak)
    whole, window, *_ = csv.DictReader((tmp_path / "csv").read_text().splitlines())
    assert (whole["memory_verdict"], float(window["resident_mb"]) > 10) == (verdict, True)
