import os
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from onnxlab.gate.decision import decide
from onnxlab.jobs.job import measure_job
from onnxlab.model.bundle import open_bundle
from onnxlab.model.reading import read_proto
from onnxlab.probe.this_process import current_cpus, pinned_to
from onnxlab.report.formats import render
from onnxlab.runtimes.probe_process import ProbeBounds
from onnxlab.schema.job_request import ComparisonRequest, ReferenceTerms, resolve_request
from onnxlab.schema.runs import ReferenceVersion
from onnxlab.schema.spec import parse_spec
from onnxlab.timing import pace, slicing
from onnxlab.timing.context import JobContext
from onnxlab.timing.feeding.feeds import ComparedModel
from onnxlab.timing.feeding.shared import plan_together
from tests import graphs
from tests.runs import QUICK, as_run, compare_on, find_samples, measure_on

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
def plan(host, write, tmp_path):
    def plan(base, candidate, samples=None, **spec):
        context = JobContext(host, tmp_path, ProbeBounds(tmp_path, 60, 2**32, lambda: None))
        sides = zip(("base", "candidate"), write(base, candidate), strict=True)
        theirs, ours = (
            ComparedModel.in_own_folder(context, side, open_bundle(p), read_proto(p))
            for side, p in sides
        )
        request = resolve_request(parse_spec(spec), host.profile, host.runtime_infos)
        return plan_together(ours, {"base": theirs}, request, samples)

    return plan


@pytest.fixture
def together(plan):
    def together(base, candidate, **spec):
        found = plan(base, candidate, **spec)
        assert found["base"].plan is found["candidate"].plan
        return [found[side].make(0)[0] for side in ("base", "candidate")]

    return together


@pytest.mark.alone
def test_more_work_is_slower_and_the_rounds_stop_when_that_is_known(host, tmp_path):
    base, candidate = chain(tmp_path / "a.onnx", 4), chain(tmp_path / "b.onnx", 12)
    found = compare_on(host, base, candidate, effort="normal")
    ours, theirs = found.results
    latency, *costs = found.comparisons
    assert (ours.side, theirs.side, ours.fastest) == ("candidate", "base", False)
    assert (latency.base, latency.candidate, latency.verdict) == (theirs.id, ours.id, "slower")
    assert ours.evidence.rounds == theirs.evidence.rounds < 19
    assert ours.evidence.blocks == theirs.evidence.blocks
    assert [each.metric for each in costs] == ["load_time", "peak_memory"]
    assert latency.drift.output == "x12"
    assert latency.drift.error > 0.1
    assert ours.outputs.verdict == theirs.outputs.verdict == "match"
    assert found.differences == {"base": ["Output x4 is now called x12."]}


def test_an_undecided_comparison_ends_with_its_budget_and_says_what_it_could_see(
    host, write, monkeypatch
):
    short = replace(pace.COMPARISON_BUDGETS["quick"], most_rounds=9, assured_rounds=3)
    monkeypatch.setitem(pace.COMPARISON_BUDGETS, "quick", short)
    monkeypatch.setattr("onnxlab.jobs.comparison.confidence_for", lambda gated: 1 - 1e-12)
    found = compare_on(host, *write(tanh("float[2,4]"), tanh("float[n,4]")), threshold_pct=0.001)
    latency = found.comparisons[0]
    assert (latency.verdict, found.results[0].evidence.rounds) == ("inconclusive", 3)
    assert latency.detectable_pct > 100
    assert latency.drift.error == 0


@pytest.mark.parametrize(("has_budgets", "rounds"), [(False, 4), (True, 6)])
def test_the_same_bytes_are_the_same_after_the_fewest_rounds(
    host, dense, monkeypatch, has_budgets, rounds
):
    monkeypatch.setattr("onnxlab.timing.rounds._PATIENCE_S", 0)  # Other tests keep the host busy.
    spec = parse_spec(QUICK | {"effort": "normal", "threshold_pct": 0.001})
    asked = ComparisonRequest(rivals={"base": {"threshold_pct": 0.001}}, has_budgets=has_budgets)
    request = resolve_request(spec, host.profile, host.runtime_infos, asked)
    found = measure_job(bundle := open_bundle(dense), request, host, references={"base": bundle})
    assert {(c.verdict, c.change_pct, c.change_high_pct) for c in found.comparisons} == {
        ("same", 0, 0)
    }
    assert [note.code for note in found.comparisons[0].notes] == ["same_bytes"]
    run = as_run(found)
    run.kind, run.rivals = "compare", [ReferenceVersion(side="base", model=run.model)]
    run.gate = decide(run)
    text = " ".join(render(run, "text").split())
    assert "there is no change to measure" in text
    assert (text.count("same bytes"), "+0.0 to +0.0" in text) == (4, False)
    assert [result.evidence.rounds for result in found.results] == [rounds, rounds]


def test_both_sides_settle_as_long_as_the_slower_one_needed(host, write, monkeypatch):
    asked, real_time = [], JobContext.time

    def time(self, probe, cell, **arguments):
        needed_ns = 2e6 if cell.model_path.stem == "base" else 3e6
        if "start_on" in arguments:
            asked.append(arguments["settle_s"])
        return real_time(self, probe, cell, **arguments) | {
            "waited": 0,
            "settled_after_ns": needed_ns,
        }

    monkeypatch.setattr(JobContext, "time", time)
    compare_on(host, *write(tanh("float[2,4]"), tanh("float[n,4]")))
    assert asked == [0.012] * 12 + [0.003] * 4


@pytest.mark.parametrize(("system_s", "warm_ups"), [(0.001, 0), (0.1, 1)])
def test_a_very_slow_model_is_timed_from_its_second_inference_unless_that_takes_new_memory(
    host, dense, monkeypatch, system_s, warm_ups
):
    calls, real_run, real_time = [], JobContext.run_once, JobContext.time

    def time(self, probe, cell, **arguments):
        calls.append(probe)
        return real_time(self, probe, cell, **arguments) | {
            "latencies_ns": [2 * 10**9],
            "waited": 0,
        }

    def run_once(*arguments, **keep):
        return real_run(*arguments, **keep)._replace(took_s=2, system_s=system_s)

    monkeypatch.setattr(JobContext, "time", time)
    monkeypatch.setattr(JobContext, "run_once", run_once)
    measure_on(host, dense)
    assert list(Counter(calls).values()) == [1 + warm_ups, 2 + warm_ups]  # The pilot, and a round.


def test_slow_inferences_are_sliced_and_the_time_asleep_does_not_count(host, tmp_path, monkeypatch):
    monkeypatch.setattr(slicing, "_FROM_S", 0)
    monkeypatch.setattr(slicing, "SLICE_S", 0.002)
    replies = []
    awake_timing = slicing.awake_timing
    monkeypatch.setattr(slicing, "awake_timing", lambda *a: replies.append(a) or awake_timing(*a))
    text = "g (float[6144,512] x) => (float[6144,512] y) { m = MatMul(x, w)  y = MatMul(m, w) }"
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


def test_models_that_no_inputs_suit_take_turns_each_on_its_own(host, write):
    found = compare_on(host, *write(tanh("float[batch,4]"), tanh("float[n,8]")), dims={"n": [3, 5]})
    assert [(r.state, r.scenario, r.shapes["x"]) for r in found.results] == [
        ("ok", "n=3", [3, 8]),
        ("ok", "n=5", [5, 8]),
        ("ok", "base: nearest to n=3", [3, 4]),
        ("ok", "base: nearest to n=5", [5, 4]),
    ]
    assert [each.name for each in found.inputs.scenarios] == [r.scenario for r in found.results]
    pairs = zip(found.comparisons, found.results[:2], found.results[2:], (3, 5), strict=False)
    for compared, ours, theirs, rows in pairs:
        assert (compared.base, compared.candidate, compared.rounds) == (theirs.id, ours.id, 1)
        assert compared.inputs_differ == f"x: {rows}x4 -> {rows}x8"
        assert (compared.drift.error, "inputs differ" in compared.drift.note) == (None, True)
        assert ours.evidence.blocks == theirs.evidence.blocks
    assert all(each.inputs_differ and each.change_pct is not None for each in found.comparisons)
    assert found.differences["base"][0] == "Input x was float32 [batch, 4] and is float32 [n, 8]."


def test_each_reference_gets_the_candidates_inputs_if_it_can_and_else_its_own(host, tmp_path):
    widths = {"candidate": 8, "base": 4, "head": 8, "pinned": 2}
    bundles = {
        side: open_bundle(graphs.write(tmp_path / f"{side}.onnx", tanh(f"float[1,{width}]")[0]))
        for side, width in widths.items()
    }
    candidate = bundles.pop("candidate")
    comparison = ComparisonRequest(rivals=dict.fromkeys(bundles, ReferenceTerms(threshold_pct=2)))
    request = resolve_request(parse_spec(QUICK), host.profile, host.runtime_infos, comparison)
    found = measure_job(candidate, request, host, references=bundles)
    sides = {result.id: result.side for result in found.results}
    assert [
        (sides[c.base], c.against, c.inputs_differ, c.drift.error) for c in found.comparisons[:3]
    ] == [
        ("base", "base", "x: 1x4 -> 1x8", None),
        ("head", "head", None, 0),
        ("pinned", "pinned", "x: 1x2 -> 1x8", None),
    ]


GEMM = "g (float[n,w] x) => (float[?,?] y) { y = Gemm(x, m) }"
TWO = "g ({}[n,{}] x, int64[n,{}] {}) => (float[n,?] y) {{ y = Cast<to=1>(x) }}"


@pytest.mark.parametrize(
    ("base", "candidate", "spec", "how"),
    [
        (tanh("float[?,4]"), tanh("float[6,8]"), {}, "x: 6x4 -> 6x8"),
        (tanh("float[b,4]"), tanh("float[?,?]"), {"shapes": {"x": "7x9"}}, "x: 7x4 -> 7x9"),
        (tanh("float[b,9]"), tanh("float[n,3,3]"), {"dims": {"n": 4}}, "x: 4x9 -> 4x3x3"),
        (tanh("float[1,3,h,w]"), tanh("float[1,40,50,3]"), {}, "x: 1x3x40x50 -> 1x40x50x3"),
        (
            (GEMM, {"m": (4, 2)}),
            (GEMM, {"m": (8, 2)}),
            {"dims": {"n": 5, "w": 8}},
            "x: 5x4 -> 5x8",
        ),
        (
            (TWO.format("float", 4, 2, "k"), {}),
            (TWO.format("uint8", 4, 2, "k"), {}),
            {},
            "x: float32 1x4 -> uint8 1x4",
        ),
        (
            (TWO.format("float", 4, 2, "k"), {}),
            tanh("float[n,8]"),
            {},
            "x: 1x4 -> 1x8, k: 1x2 -> absent",
        ),
    ],
)
def test_separate_inputs_differ_only_where_they_must(plan, base, candidate, spec, how):
    assert plan(base, candidate, **spec)["base"].differences == [how]


def test_a_wider_decoder_is_held_against_the_same_phase_of_the_other(plan):
    text = """g (int64[b,q] ids, float[b,r,{}] past) => (keys) {{
        new = Gather(table, ids)  keys = Concat<axis=1>(past, new) }}"""
    found = plan(*((text.format(width), {"table": (9, width)}) for width in (4, 8)))
    assert [each.name for each in found["candidate"].plan.scenarios] == ["prefill", "decode"]
    assert found["base"].differences == ["past: 1x0x4 -> 1x0x8", "past: 1x127x4 -> 1x127x8"]


def test_separate_inputs_keep_the_given_values_under_another_name(plan):
    base, candidate = (TWO.format("float", 4, 2, "k"), {}), (TWO.format("float", 8, 2, "steps"), {})
    (feed,) = plan(base, candidate, values={"steps": 7})["base"].make(0)
    assert feed["k"].tolist() == [[7, 7]]


def test_separate_inputs_follow_every_real_sample_and_keep_the_values_that_fit(plan, tmp_path):
    for rows in (2, 3):
        x, k = np.ones((rows, 8), np.float32), np.full((rows, 2), 40 + rows)
        np.savez(tmp_path / f"{rows}.npz", x=x, k=k)
    samples = find_samples([tmp_path / "2.npz", tmp_path / "3.npz"], [])
    models = ((TWO.format("float", width, 2, "k"), {}) for width in (4, 8))
    theirs = plan(*models, samples)["base"]
    assert [(f["x"].shape, f["k"].max()) for f in theirs.make(0)] == [((2, 4), 42), ((3, 4), 43)]
    how = "x: 2x4 -> 2x8 in sample 1 of 2; synthetic values -> real samples"
    assert theirs.differences == [how]


def test_separate_inputs_count_the_items_of_every_sample(host, write, tmp_path):
    files = [tmp_path / f"{rows}.npz" for rows in (1, 7)]
    for file in files:
        np.savez(file, x=np.ones((int(file.stem), 8), np.float32))
    models = write(tanh("float[batch,4]"), tanh("float[batch,8]"))
    found = compare_on(host, *models, find_samples(files))
    assert found.comparisons[0].inputs_differ
    assert [result.batch for result in found.results] == [None, None]
    for result in found.results:
        assert result.items_per_s == pytest.approx(4000 / np.mean(result.sample_p50_ms))


def test_a_later_sample_that_only_the_candidate_runs_still_gives_a_verdict(host, write, tmp_path):
    for number, token in enumerate((5, 500)):
        np.savez(tmp_path / f"{number}.npz", ids=np.full((1, 64), token))
    samples = find_samples([tmp_path / "0.npz", tmp_path / "1.npz"], [])
    found = compare_on(host, *write(lookup(10), lookup(1000)), samples)
    assert found.comparisons[0].inputs_differ == "synthetic values -> real samples"
    assert [bool(result.real_samples) for result in found.results] == [True, False]


def test_a_broken_candidate_with_other_inputs_leaves_the_base_measured(host, write):
    broken = "g (float[2,8] x) => (float[2,8] y) { y = own.Unknown(x) }", {}
    found = compare_on(host, *write(tanh("float[2,4]"), broken))
    assert ([r.state for r in found.results], found.comparisons) == (["failed", "ok"], [])


@pytest.mark.parametrize("most_rounds", [1, 9])
def test_a_candidate_that_does_not_load_leaves_the_base_measured(
    host, write, monkeypatch, most_rounds
):
    budget = replace(pace.COMPARISON_BUDGETS["quick"], most_rounds=most_rounds, assured_rounds=3)
    monkeypatch.setitem(pace.COMPARISON_BUDGETS, "quick", budget)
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
    assert not found.comparisons[0].notes  # The same bytes, but not the same work.


def test_a_probe_starts_on_the_cpu_that_it_is_given_and_is_free_afterwards():
    allowed = os.sched_getaffinity(0)
    for cpu in allowed:
        with pinned_to([cpu]):
            assert current_cpus()[0] == cpu
        assert os.sched_getaffinity(0) == allowed
