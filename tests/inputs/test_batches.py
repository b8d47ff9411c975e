"""An axis is a batch only if its rows stay independent, whatever it is called."""

import numpy as np
import pytest

from onnxlab.inputs.generate import generate
from tests.planning import only

ATTENTION = "k = Transpose<perm=[0,2,1]>(t)  s = MatMul(t, k)  p = Softmax(s)  y = MatMul(p, t)"
TIME_MAJOR = f"{{ t = Transpose<perm=[1,0,2]>(a)  {ATTENTION} }}"
BATCH_MAJOR = f"{{ t = Identity(a)  {ATTENTION} }}"
POOLED = "<int64[1] zero = {0}> { h = MatMul(a, w)  y = ReduceMax(h, zero) }"
CAUSAL = "<int64 zero = {0}> { y = CumSum(a, zero) }"
CLIP = "<int64[1] zero = {0}> { f = Conv(a, kernel)  y = ReduceMean(f, zero) }"
BEST_TEN = "<int64[1] ten = {10}> { s = MatMul(a, w)  y, at = TopK<axis=0>(s, ten) }"
NEIGHBOURS = """{ same, y = Scan(a, known) <num_scan_inputs=1, body = b (x, row) => (x2, d) {
    x2 = Identity(x)  d = Sub(x, row) }> }"""
DENSE = "{ y = MatMul(a, w) }"
QUANTIZED = """{ q, scale, zero = DynamicQuantizeLinear(a)  d = DequantizeLinear(q, scale, zero)
    y = MatMul(d, w) }"""


@pytest.mark.parametrize(
    ("dims", "body", "shape", "batch_axis"),
    [
        ("p,1,8", TIME_MAJOR, [128, 1, 8], None),
        ("p,q,8", TIME_MAJOR, [128, 1, 8], 1),
        ("batch,1,8", TIME_MAJOR, [128, 1, 8], None),
        ("T,N,8", TIME_MAJOR, [128, 1, 8], 1),
        ("batch_size,seq_len,8", TIME_MAJOR, [128, 1, 8], 1),
        ("frames,3,16,16", CLIP, [16, 3, 16, 16], None),
        ("n,8", "{ peak = ReduceMax(a)  y = Div(a, peak) }", [1, 8], 0),
        ("n,8", NEIGHBOURS, [1, 8], 0),
        ("n,8", BEST_TEN, [128, 8], None),
        ("p,q,8", BATCH_MAJOR, [1, 128, 8], 0),
        ("1,batch_max_len,8", BATCH_MAJOR, [1, 128, 8], None),
        ("1,rows_in_batch,8", BATCH_MAJOR, [1, 128, 8], None),
        ("n,8", POOLED, [128, 8], None),
        ("n,8", CAUSAL, [128, 8], None),
        ("n,8", DENSE, [1, 8], 0),
        ("n,8", QUANTIZED, [1, 8], 0),
        ("n,8", "{ h = MatMul(a, w)  r = RandomNormalLike(h)  y = Add(h, r) }", [1, 8], 0),
    ],
)
def test_a_free_axis_is_a_batch_only_if_its_rows_are_independent(
    plan, dims, body, shape, batch_axis
):
    found = plan(f"g (float[{dims}] a) => (y) {body}", w=(8, 6), kernel=(2, 3, 3, 3), known=(60, 8))
    planned = only(found)["a"]
    assert (planned.shape, planned.batch_axis, found.scenarios[0].batch) == (shape, batch_axis, 1)


def test_a_loss_beside_the_scores_does_not_make_the_batch_a_sequence(plan):
    text = "g (float[n,8] a) => (y, loss) { y = MatMul(a, w)  loss = ReduceMean(y) }"
    assert only(plan(text, w=(8, 6)))["a"].shape == [1, 8]


@pytest.mark.parametrize(
    ("dims", "body", "given", "items"),
    [
        ("5,3,16,16", "{ y = Conv(a, kernel) }", {}, 5),
        ("6,8", DENSE, {}, 6),
        ("2,8", DENSE, {}, 2),
        ("6,8", QUANTIZED, {}, 6),
        ("6,8", CAUSAL, {}, 1),
        ("6,1,8", TIME_MAJOR, {}, 1),
        ("9,4,8", "{ y = RNN<hidden_size=1>(a, inward, again) }", {}, 4),
        ("n,8", DENSE, {"dims": {"n": 32}}, 32),
        ("?,8", DENSE, {"shapes": {"a": "32x8"}}, 32),
        ("n,8", POOLED, {"dims": {"n": 32}}, 1),
        ("batch,8", POOLED, {"dims": {"batch": 32}}, 32),
        ("6,4,8", TIME_MAJOR, {}, 4),
        ("5,3,16,16", CLIP, {}, 1),
        ("1,steps,8", BATCH_MAJOR, {"dims": {"steps": 32}}, 1),
    ],
)
def test_a_call_holds_as_many_items_as_it_has_independent_rows(plan, dims, body, given, items):
    weights = {"w": (8, 6), "kernel": (2, 3, 3, 3), "inward": (1, 1, 8), "again": (1, 1, 1)}
    found = plan(f"g (float[{dims}] a) => (y) {body}", given, **weights)
    assert [scenario.batch for scenario in found.scenarios] == [items]


BAGS = """g (int64[p] ids, int64[batch] starts) => (y)
<int64 zero = {0}, int64[1] first = {0}, int64[1] one = {1}, int64[1] end = {9999}, bool yes = {1}>
{
    rows = Gather(table, ids)  bounds = Concat<axis=0>(starts, end)
    shape = Shape(starts)  count = Gather(shape, zero)
    y = Loop(count, yes) <body = b (int64 i, bool c) => (bool d, float[4] sum) {
        d = Identity(c)  at = Unsqueeze(i, first)  next = Add(at, one)
        from = Gather(bounds, at)  to = Gather(bounds, next)  bag = Slice(rows, from, to, first)
        sum = ReduceSum<keepdims=0>(bag, first) }> }"""


@pytest.mark.parametrize(("given", "bags"), [({}, 8), ({"dims": {"batch": 3}}, 3)])
def test_every_bag_gets_its_own_run_of_ids(plan, given, bags):
    (scenario,) = plan(BAGS, given, table=(50, 4)).scenarios
    feed = generate(scenario)
    assert (len(feed["ids"]), scenario.batch) == (16 * bags, bags)
    np.testing.assert_equal(feed["starts"], 16 * np.arange(bags))


def test_offsets_that_hold_the_last_end_make_one_bag_fewer(plan):
    text = BAGS.replace("Concat<axis=0>(starts, end)", "Identity(starts)")
    text = text.replace("Shape(starts)", "Shape(ends)").replace(
        "    shape =", "    ends = Slice(starts, one, end)  shape ="
    )
    (scenario,) = plan(text, table=(50, 4)).scenarios
    feed = generate(scenario)
    assert (feed["starts"][-1], scenario.batch) == (len(feed["ids"]), len(feed["starts"]) - 1)


def test_coordinates_that_are_combined_into_one_index_are_spread_over_the_grid(plan):
    text = """g (float[p,4] a, int64[p,2] places) => (y)
        <int64[2] size = {1600, 4}, int64 width = {40}> {
        grid = ConstantOfShape(size)  row, column = Split<axis=1, num_outputs=2>(places)
        start = Mul(row, width)  cell = Add(start, column)  y = ScatterND(grid, cell, a) }"""
    (scenario,) = plan(text).scenarios
    assert len(np.unique(generate(scenario)["places"], axis=0)) > 500


def test_points_each_get_a_place_of_their_own_on_the_grid(plan):
    text = """g (float[p,4] a, int64[p,2] places) => (y) <int64[3] size = {200, 30, 4}> {
        grid = ConstantOfShape(size)  y = ScatterND(grid, places, a) }"""
    (scenario,) = plan(text).scenarios
    places = generate(scenario)["places"]
    assert len(np.unique(places, axis=0)) == len(places) == 4096
    assert (places.max(axis=0).tolist(), scenario.batch) == ([199, 29], 1)


@pytest.mark.parametrize(
    ("dims", "reshaping"),
    [
        ("p,q,3,32,32", "<int64[4] to = {-1, 3, 32, 32}> {"),
        (
            "p,q,3,32,32",
            "<int64[1] all = {-1}> { rest = Shape<start=2>(a)  to = Concat<axis=0>(all, rest)",
        ),
        (
            "p,q,3,r,s",
            """<int64[1] all = {-1}, int64[1] colours = {3}> { h = Shape<start=3, end=4>(a)
            v = Shape<start=4>(a)  to = Concat<axis=0>(all, colours, h, v)""",
        ),
    ],
)
def test_an_axis_that_is_folded_into_the_batch_counts_frames(plan, dims, reshaping):
    text = f"g (float[{dims}] a) => (y) {reshaping} t = Reshape(a, to)  y = Conv(t, w) }}"
    (scenario,) = plan(text, w=(2, 3, 3, 3)).scenarios
    side = 32 if "32" in dims else 224
    assert (scenario.shapes["a"], scenario.batch) == ([1, 16, 3, side, side], 1)
