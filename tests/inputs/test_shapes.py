"""Sizes follow from the graph, so the axes here have names that tell nothing."""

import hashlib

import pytest

from onnxlab.inputs.generate import generate
from onnxlab.inputs.overrides import sweep
from onnxlab.inputs.planner import plan_inputs
from onnxlab.inputs.sizes.sizing import evaluate_formula
from onnxlab.inputs.trials.trial import TrialOutcome
from onnxlab.model.protos import signature
from tests import graphs
from tests.planning import only, shapes

POSITIONS = """g (int64[p,q] a) => (y) <int64 zero = {0}, int64 one = {1}> {
    shape = Shape(a)  count = Gather(shape, one)  steps = Range(zero, count, one)
    [places] u = Gather(positions, steps)  v = Gather(words, a)  y = Add(u, v) }"""


@pytest.mark.parametrize(
    ("text", "weights", "shape"),
    [
        ("(float[p,q,r,s] a) => (y) { y = Conv(a, w) }", (2, 3, 3, 3), [1, 3, 224, 224]),
        (
            "(float[p,q,r,s] a) => (y) { t = Transpose<perm=[0,3,1,2]>(a)  y = Conv(t, w) }",
            (2, 1, 3, 3),
            [1, 224, 224, 1],
        ),
        ("(float[d,3,d,d] a) => (y) { y = Conv(a, w) }", (2, 3, 3, 3), [1, 3, 224, 224]),
        ("(float[] a) => (y) { y = Conv(a, w) }", (2, 80, 3), [1, 80, 128]),
        ("(float[] a) => (y) { y = MatMul(a, w) }", (12, 5), [1, 12]),
        (
            "(float[?,?] a) => (y) <int64[1] c = {1}> { t = Unsqueeze(a, c)  y = Conv(t, w) }",
            (2, 1, 400),
            [1, 16000],
        ),
        (
            "(float[p,8] a) => (y) <int64[1] c = {0}> { t = Unsqueeze(a, c)  y = MatMul(t, w) }",
            (8, 8),
            [128, 8],
        ),
        ("(float[p,q,8] a) => (y) { y = Add(a, w) }", (1, 77, 8), [1, 77, 8]),
        ("(float[p,q,8] a) => (y) { y = RNN<hidden_size=1>(a, w, r) }", (1, 1, 8), [128, 1, 8]),
    ],
)
def test_an_axis_gets_the_size_of_what_it_is_used_as(plan, text, weights, shape):
    found = plan(f"g {text}", w=weights, r=(1, 1, 1))
    assert (only(found)["a"].shape, found.trials) == (shape, 1)


def test_trees_get_as_many_features_as_they_read(plan):
    text = """g (float[?,?] a) => (y) { y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1,
        nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[16,0,0],
        nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_values=[0.0,0.0,0.0],
        nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0], target_treeids=[0,0],
        target_nodeids=[1,2], target_ids=[0,0], target_weights=[1.0,2.0]>(a) }"""
    assert only(plan(text))["a"].shape == [1, 17]


def test_a_hidden_limit_is_found_and_labelled_as_a_guess(plan):
    planned = only(plan(POSITIONS, positions=(23, 4), words=(9, 4)))["a"]
    axis = planned.free_axes[1]
    assert (planned.shape, axis.guessed) == ([1, 23], True)
    assert axis.reason == "found by trial, as Gather 'places' failed at 128"


def test_a_stride_multiple_is_found(plan):
    text = """g (float[p,1,q,r] a) => (y) <float[4] up = {1, 1, 64, 64}> {
        small = MaxPool<kernel_shape=[64,64], strides=[64,64]>(a)
        back = Resize(small, "", up)  y = Concat<axis=1>(a, back) }"""
    assert [size % 64 for size in only(plan(text))["a"].shape[2:]] == [0, 0]


@pytest.mark.parametrize("side", [19, 300])
def test_a_size_frozen_in_a_dense_layer_is_found(plan, side):
    text = "g (float[p,1,q,q] a) => (y) { c = Conv(a, k)  f = Flatten(c)  y = Gemm(f, w) }"
    found = plan(text, k=(2, 1, 1, 1), w=(2 * side * side, 1))
    assert only(found)["a"].shape == [1, 1, side, side]


@pytest.mark.parametrize("given", [{}, {"dims": {"q": 48}}])
def test_a_frozen_size_that_is_not_square_is_found(plan, given):
    text = """g (float[p,1,q,r] a) => (y) { c = Conv(a, k)
        m = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)  f = Flatten(m)  y = MatMul(f, w) }"""
    found = plan(text, given, k=(2, 1, 3, 3), w=(2 * 23 * 79, 1))
    assert only(found)["a"].shape == [1, 1, 48, 160]


def test_a_search_does_not_grow_the_inputs_without_bound():
    text = "g (float[p,3,q,r] a) => (y) { y = Neg(a) }"
    model, tried = graphs.build(text), []

    def refuse(scenario, real):
        tried.append(scenario.elements)
        return TrialOutcome("224 is not 2000 or 900")

    plan_inputs(model, sweep(signature(model), {}, {}), refuse)
    assert 3 * 900 * 900 <= max(tried) <= 2**22


def test_a_stacked_cache_keeps_a_batch_of_one(plan):
    text = """g (float[p,q,4] a, float[2,p,r,4] b) => (y) <int64 first = {0}> {
        new = Neg(a)  keys = Gather(b, first)  y = Concat<axis=1>(keys, new) }"""
    assert shapes(plan(text))["decode"] == {"a": [1, 1, 4], "b": [2, 1, 127, 4]}


def test_only_the_axis_at_fault_is_changed(plan):
    text = """g (float[p,1,q,r] a) => (y) <int64[1] rows = {2}> {
        line = MaxPool<kernel_shape=[32,2], strides=[32,2]>(a)  y = Squeeze(line, rows) }"""
    assert only(plan(text))["a"].shape == [1, 1, 32, 224]


def test_a_window_behind_a_rate_and_a_branch_is_found(plan):
    text = """g (float[p,q] a, int64 b) => (y) <int64 rate = {22050}, int64[3] frames = {0,7,90}> {
        known = Equal(b, rate)
        y = If(known) <then_branch = t () => (u) { u = Reshape(a, frames) },
            else_branch = e () => (v) { z = Sub(a, a)  v = Div(z, z) }> }"""
    inputs = only(plan(text))
    assert (inputs["a"].shape, inputs["b"].values.items) == ([1, 630], [22050])


def test_a_batch_frozen_at_export_is_found(plan):
    text = "g (float[p,4] a) => (y) <int64[3] s = {6, 2, 2}> { y = Reshape(a, s) }"
    assert only(plan(text))["a"].shape == [6, 4]


def test_an_axis_named_by_a_formula_follows_it(plan):
    text = 'g (float[1,3,h,w] a, float[1,3,"h // 8","2*(w//16)"] b) => (y) { y = Neg(b) }'
    assert only(plan(text, {"dims": {"h": 64}}))["b"].shape == [1, 3, 8, 8]


@pytest.mark.parametrize("name", ["n", "n +", "n ** 9999", "m + 1", "n - 9", "n / 0", "exit()"])
def test_other_names_are_not_formulas(name):
    assert evaluate_formula(name, {"n": 4}) is None


def test_a_given_size_is_kept_and_fails_alone_with_the_node_and_the_flag(measure, tmp_path):
    path = graphs.write(tmp_path / "m.onnx", POSITIONS, positions=(23, 4), words=(9, 4))
    fits, too_long = measure(path, dims={"q": [20, 24]}).results
    assert (fits.state, too_long.state, too_long.shapes) == ("ok", "failed", {"a": [1, 24]})
    assert "Gather 'places' failed on a 1x24" in too_long.error.message
    assert "[-23,22]" in too_long.error.message
    assert "--dim q=SIZE" in too_long.error.hint


def test_an_unnamed_node_that_always_fails_is_named_by_its_output(plan):
    text = """g (float[p,2] a) => (y) <int64[1] s = {7}> {
        t = Neg(a)  flat = Reshape(t, s)  y = Neg(flat) }"""
    (scenario,) = plan(text).scenarios
    assert scenario.failure.message.startswith("Reshape making 'flat' failed on a 1x2")
    assert ".cc" not in scenario.failure.message


def test_the_plan_and_its_tensors_are_the_same_every_time(plan):
    first, second = (plan(POSITIONS, positions=(23, 4), words=(9, 4)) for _ in range(2))
    assert first == second
    tensor = generate(first.scenarios[0])["a"]
    assert hashlib.sha256(tensor.tobytes()).hexdigest()[:8] == "50bb7611"


DECODER = """g (int64[p,q] a, float[p,r,4] b, int64[p,{mask}] c) => (y) <int64[1] one = {{1}}> {{
    new = Gather(words, a)  keys = Concat<axis=1>(b, new)  across = Transpose<perm=[0,2,1]>(keys)
    scores = MatMul(new, across)  kept = Cast<to=1>(c)  row = Unsqueeze(kept, one)
    y = Mul(scores, row) }}"""


@pytest.mark.parametrize("mask", ["s", "q", "?", '"r + 1"'])
def test_a_decoder_is_measured_as_prefill_and_decode(plan, mask):
    assert shapes(plan(DECODER.format(mask=mask), words=(9, 4))) == {
        "prefill": {"a": [1, 128], "b": [1, 0, 4], "c": [1, 128]},
        "decode": {"a": [1, 1], "b": [1, 127, 4], "c": [1, 128]},
    }


@pytest.mark.parametrize(
    ("dims", "expected"),
    [
        ({"q": 8}, {"prefill q=8": (8, 0, 8)}),
        ({"r": 500}, {"decode r=500": (1, 500, 501)}),
        ({"q": 4, "r": 6}, {"q=4 r=6": (4, 6, 10)}),
        ({"s": 40}, {"prefill s=40": (40, 0, 40), "decode s=40": (1, 39, 40)}),
    ],
)
def test_a_decoders_other_sizes_agree_with_the_given_ones(plan, dims, expected):
    found = shapes(plan(DECODER.format(mask="s"), {"dims": dims}, words=(9, 4)))
    assert {name: tuple(s[1] for s in each.values()) for name, each in found.items()} == expected


def test_a_decoder_that_takes_one_token_has_no_prefill_and_says_so(plan):
    text = """g (float[1,q,4] a, float[1,r,4] past) => (keys) <int64[3] s = {1, 1, 4}> {
        new = Reshape(a, s)  keys = Concat<axis=1>(past, new) }"""
    found = plan(text)
    assert shapes(found) == {"decode": {"a": [1, 1, 4], "past": [1, 127, 4]}}
    assert "'prefill' is left out" in found.warnings[0].message


def test_a_table_of_positions_limits_both_scenarios(plan):
    text = """g (int64[1,q] position_ids, float[1,r,4] past) => (keys) {
        new = Gather(table, position_ids)  keys = Concat<axis=1>(past, new) }"""
    found = plan(text, table=(40, 4))
    assert [each.shapes["past"][1] for each in found.scenarios] == [0, 39]
    positions = [generate(each)["position_ids"].tolist() for each in found.scenarios]
    assert positions == [[[*range(40)]], [[39]]]


def test_a_flag_agrees_with_the_cache_whichever_way_it_is_meant(plan):
    text = """g (float[1,q,4] a, float[1,r,4] b, bool[1] c) => (y) {
        new = Neg(a)
        y = If(c) <then_branch = t () => (u) { u = Identity(new) },
            else_branch = e () => (v) { v = Concat<axis=1>(b, new) }> }"""
    flags = {each.name: each.inputs[2].values.items for each in plan(text).scenarios}
    assert flags == {"prefill": [True], "decode": [False]}


def test_fused_attention_gets_lengths_that_agree_with_its_cache(plan):
    text = """g (float[p,q,16] a, float[p,1,r,16] b, float[p,1,r,16] c, int32[p] d, int32 e)
    => (y) { y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(
        a, a, a, b, c, d, e) }"""
    found = plan(text, {"dims": {"r": 30}})
    inputs = only(found)
    assert (inputs["d"].values.items, inputs["e"].values.items, found.trials) == ([30], [31], 1)


def test_two_inputs_set_end_to_end_are_not_a_decoder(plan):
    text = "g (float[1,q,4] a, float[1,r,4] b) => (y) { y = Concat<axis=1>(a, b) }"
    assert shapes(plan(text)) == {"default": {"a": [1, 128, 4], "b": [1, 128, 4]}}
