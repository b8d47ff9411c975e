import os
from dataclasses import replace

import numpy as np
import pytest

from onnxlab.measure import pace, slicing
from onnxlab.measure.cells import resolve
from onnxlab.measure.joint_feeds import on_rig, plan_together
from onnxlab.measure.rig import Rig
from onnxlab.measure.supervisor import Bounds
from onnxlab.model.bundle import open_bundle
from onnxlab.model.load import load_graph
from onnxlab.probe import seat
from onnxlab.samples.finding import find_samples
from onnxlab.spec import parse_spec
from tests import graphs
from tests.runs import compare_on

TANH = "g ({} x) => ({} y) {{ y = Tanh(x) }}"


def tanh(declared):
    return TANH.format(declared, declared), {}


def lookup(rows):
    text = "g (int64[1,64] ids) => (float[1,64,4] y) { y = Gather(table, ids) }"
    return text, {"table": (rows, 4)}


def chain(path, blocks):
    body = " ".join(f"m{n} = MatMul(x{n}, w)  x{n + 1} = Tanh(m{n})" for n in range(blocks))
    text = f"g (float[32,128] x0) => (float[32,128] x{blocks}) {{ {body} }}"
    return graphs.write(path, text, w=(128, 128))


@pytest.fixture
def write(tmp_path):
    def write(base, candidate):
        pairs = (("base", base), ("candidate", candidate))
        return [
            graphs.write(tmp_path / f"{n}.onnx", text, **weights) for n, (text, weights) in pairs
        ]

    return write


@pytest.fixture
def together(host, write, tmp_path):
    def together(base, candidate, **spec):
        rig = Rig(host, tmp_path, Bounds(tmp_path, 60, 2**32, lambda: None))
        sides = zip(("base", "candidate"), write(base, candidate), strict=True)
        theirs, ours = (on_rig(rig, side, open_bundle(p), load_graph(p)) for side, p in sides)
        order = resolve(parse_spec(spec), host.profile, host.runtime_infos)
        found = plan_together(ours, {"base": theirs}, order, None)
        assert found["base"].plan is found["candidate"].plan
        return [found[side].make(0)[0] for side in ("base", "candidate")]

    return together


def test_more_work_is_slower_and_the_rounds_stop_when_that_is_known(host, tmp_path):
    base, candidate = chain(tmp_path / "a.onnx", 4), chain(tmp_path / "b.onnx", 12)
    found = compare_on(host, base, candidate, effort="normal")
    ours, theirs = found.results
    latency, *costs = found.comparisons
    assert (ours.side, theirs.side, ours.fastest) == ("candidate", "base", False)
    assert (latency.base, latency.candidate, latency.verdict) == (theirs.id, ours.id, "slower")
    assert ours.evidence.rounds == theirs.evidence.rounds < pace.LOOKS[3]
    assert ours.evidence.blocks == theirs.evidence.blocks
    assert [each.metric for each in costs] == ["load_time", "peak_memory"]
    assert latency.drift.output == "x12"
    assert latency.drift.error > 0.1
    assert ours.outputs.verdict == theirs.outputs.verdict == "match"
    assert found.differences == {"base": ["Output x4 is now called x12."]}


def test_an_undecided_comparison_ends_with_its_budget_and_says_what_it_could_see(
    host, dense, monkeypatch
):
    short = replace(pace.CONTEST_BUDGETS["quick"], looks=(2, 9), assured_rounds=3)
    monkeypatch.setitem(pace.CONTEST_BUDGETS, "quick", short)
    monkeypatch.setattr("onnxlab.measure.contest.confidence_for", lambda gated: 1 - 1e-12)
    found = compare_on(host, dense, dense, threshold_pct=0.001)
    latency = found.comparisons[0]
    assert (latency.verdict, found.results[0].evidence.rounds) == ("inconclusive", 3)
    assert latency.detectable_pct > 100
    assert latency.drift.error == 0


def test_slow_inferences_are_sliced_and_the_time_asleep_does_not_count(host, tmp_path, monkeypatch):
    monkeypatch.setattr(slicing, "_FROM_S", 0)
    monkeypatch.setattr(slicing, "SLICE_S", 0.002)
    replies = []
    awake_timing = slicing.awake_timing
    monkeypatch.setattr(slicing, "awake_timing", lambda *a: replies.append(a) or awake_timing(*a))
    text = "g (float[2048,512] x) => (float[2048,512] y) { m = MatMul(x, w)  y = MatMul(m, w) }"
    found = compare_on(host, *[graphs.write(tmp_path / "m.onnx", text, w=(512, 512))] * 2)
    assert all(len(spans) > 2 for _, spans in replies)
    blocks = [block for each in found.samples.values() for block in each.rounds[0].blocks]
    assert len(blocks) == len(replies) >= 2
    assert sum(b.latencies_ns[0] for b in blocks) < sum(r["latencies_ns"][0] for r, _ in replies)

    reply = {"latencies_ns": [100, 50], "started_ns": 10, "waited": 0.1}
    timing = awake_timing(reply, [(0, 30), (60, 120), (155, 200)])
    assert (timing["latencies_ns"], timing["waited"]) == ([70, 15], round(0.1 * 150 / 85, 4))


def test_each_models_fixed_axes_settle_the_others_free_ones(together):
    theirs, ours = together(tanh("float[8,length]"), tanh("float[batch,5]"))
    assert theirs["x"].shape == (8, 5)
    assert np.array_equal(theirs["x"], ours["x"])


def test_ids_fit_the_smaller_table(together):
    theirs, ours = together(lookup(10), lookup(30_000))
    assert theirs["ids"].max() == ours["ids"].max() < 10


def test_a_renamed_input_of_another_precision_gets_the_same_numbers(together):
    half = "g (float16[n,4] image) => (float16[n,4] y) { y = Tanh(image) }", {}
    theirs, ours = together(tanh("float[batch,4]"), half, dims={"n": 3})
    assert (theirs["x"].dtype, ours["image"].dtype) == (np.float32, np.float16)
    assert np.array_equal(theirs["x"], ours["image"])
    assert theirs["x"].shape == (3, 4)


def test_models_that_no_inputs_suit_are_measured_alone(host, write):
    found = compare_on(host, *write(tanh("float[2,4]"), tanh("float[n,8]")), dims={"n": 3})
    assert [(r.state, r.scenario, r.shapes["x"]) for r in found.results] == [
        ("ok", "n=3", [3, 8]),
        ("ok", "base: default", [2, 4]),
    ]
    assert [(c.verdict, c.change_pct) for c in found.comparisons] == [("incomparable", None)]
    assert found.differences["base"][0] == "Input x was float32 [2, 4] and is float32 [n, 8]."
    assert [each.name for each in found.inputs.scenarios] == ["n=3", "base: default"]


def test_a_candidate_that_does_not_load_leaves_the_base_measured(host, write):
    broken = "g (float[2,4] x) => (float[2,4] y) { y = own.Unknown(x) }", {}
    found = compare_on(host, *write(tanh("float[2,4]"), broken))
    assert ([r.state for r in found.results], found.comparisons) == (["failed", "ok"], [])


def test_expected_outputs_are_the_candidates_alone(host, write, tmp_path):
    relu = "g (float[2,4] x) => (float[2,4] y) { y = Relu(x) }", {}
    np.savez(tmp_path / "in.npz", x=np.full((2, 4), 3, np.float32))
    np.savez(tmp_path / "out.npz", y=np.full((2, 4), 3, np.float32))
    samples = find_samples([tmp_path / "in.npz"], [tmp_path / "out.npz"])
    found = compare_on(host, *write(tanh("float[2,4]"), relu), samples)
    checks = [(result.outputs.verdict, result.outputs.reference) for result in found.results]
    assert checks == [("match", "expected"), ("match", "cpu_unoptimized")]
    assert found.comparisons[0].drift.max_abs_error == pytest.approx(3 - np.tanh(3))


def test_one_model_runs_on_two_runtimes(host, dense):
    default = host.runtimes["default"]
    old = replace(default, info=default.info.model_copy(update={"name": "old"}))
    both = replace(host, runtimes={"default": default, "old": old})
    found = compare_on(both, dense, dense, terms={"runtime": "old"}, runtimes="old,default")
    sides = [(result.side, result.runtime.name) for result in found.results]
    assert sides == [("candidate", "default"), ("base", "old")]
    assert found.comparisons[0].base == found.results[1].id


def test_a_probe_starts_on_the_cpu_that_it_is_given_and_is_free_afterwards():
    allowed = os.sched_getaffinity(0)
    for cpu in allowed:
        with seat.held_on([cpu]):
            assert seat.current()[0] == cpu
        assert os.sched_getaffinity(0) == allowed
