"""Shapes through plumbing, control flow and functions; `w` makes each row cost 16 MACs."""

import numpy as np
import pytest

from onnxlab.errors import InputError
from onnxlab.inspection.analysis import node_costs
from tests import graphs


def build(text, opset=18, **weights):
    return graphs.build(text, opset, w=(4, 4), **weights)


def loop(header, start, body="d = Identity(c)  z = MatMul(a, w)"):
    return build(f"""g (float[3,4] x) => (y) <int64 five = {{5}}, bool yes = {{1}}> {{
        {start}  y = Loop({header}, x) <body = b (i, c, a) => (d, z) {{ {body} }}> }}""")


@pytest.mark.parametrize("external", [False, True])
def test_shapes_pass_through_an_exports_plumbing(inspected, external):
    text = """g (float[batch,time,8] x) => (y) {
        shape = Shape(x)  batch = Gather(shape, zero)  lead = Unsqueeze(batch, axes)
        rest = Slice(shape, one, three)  all = ReduceProd(rest)  real = Cast<to = 1>(all)
        quarter = Div(real, four)  rows = Cast<to = 7>(quarter)
        many = GreaterOrEqual(rows, one)  kept = Where(many, rows, one)
        target = Concat<axis = 0>(lead, kept, last)  flat = Reshape(x, target)
        parts = SplitToSequence<axis = 1>(flat, two)  joined = ConcatFromSequence<axis = 0>(parts)
        y = MatMul(joined, w) }"""
    constants = {"zero": 0, "axes": [0], "one": [1], "two": 2, "three": [3], "last": [-1]}
    model = build(text, 13, four=np.float32(4), **constants)
    found = inspected(model, external=external, dims={"batch": 3, "time": 5})
    assert (found.macs, found.macs_is_lower_bound) == (30 * 16, False)
    assert (found.counted_at.shapes, found.counted_at.guessed) == ({"x": [3, 5, 8]}, False)


def test_planned_sizes_are_labelled_and_stale_declared_ones_ignored(inspected):
    model = build("g (float[n,t,4] x) => (float[1,1,4] y) { y = MatMul(x, w) }")
    found = inspected(model)
    assert found.counted_at.guessed
    assert found.macs == np.prod(found.counted_at.shapes["x"]) * 4 > 16
    with pytest.raises(InputError, match="one set of shapes"):
        inspected(model, dims={"n": "1,2"})


def test_a_function_counts_at_each_call_with_that_calls_attributes(inspected):
    found = inspected(
        build("""g (float[4,3] x, float[5,4] u) => (y, z) {
            y = own.Dense<flip = 1>(x, w)  z = own.Dense(u, w) }
            <domain: "own", opset_import: ["" : 18]>
            Dense <flip: int = 0> (a, b) => (c) { c = Gemm<transA: int = @flip>(a, b) }""")
    )
    assert (found.macs_by_operator, found.uncounted) == ({"Gemm": (3 + 5) * 16}, [])
    assert found.categories == {"function": 2, "matrix product": 1}


def test_a_call_has_its_shapes_and_its_functions_nodes_have_its_macs(analysed):
    model = build("""g (float[3,4] x) => (y) <int64 five = {5}> {
        y = Loop(five, "", x) <body = b (i, c, a) => (d, z) {
            d = Identity(c)  [call] z = own.Dense(a, w) }> }
        <domain: "own", opset_import: ["" : 18]> Dense (a, b) => (c) { [dot] c = MatMul(a, b) }""")
    costs = {cost.node: cost for cost in node_costs(analysed(model))}
    call, dot = costs["call"], costs["dot"]
    assert (call.input_shapes, call.output_shapes) == ([[3, 4], [4, 4]], [[3, 4]])
    assert (call.runs, call.macs, dot.runs, dot.macs) == (5, 0, 5, 5 * 48)


def test_nodes_that_the_file_has_out_of_order_are_counted(inspected):
    found = inspected(build("g (float[3,4] x) => (y) { y = MatMul(r, w)  r = Relu(x) }"))
    assert (found.macs, found.uncounted) == (48, [])


def test_a_function_that_calls_itself_is_given_up(inspected):
    found = inspected(
        build("""g (float[3,4] x) => (y) { y = own.Again(x) }
            <domain: "own", opset_import: ["own" : 1]> Again (a) => (b) { b = own.Again(a) }""")
    )
    assert "nests or repeats too much" in found.uncounted[0].reason


BRANCHES = """g (float[rows,4] x) => (y) <int64 five = {5}, float half = {0.5}> { %s
    m = If(big) <then_branch = a () => (p) { p = MatMul(x, w) },
                 else_branch = b () => (q) { q = Relu(x) }>
    y = MatMul(m, w) }"""


@pytest.mark.parametrize(("rows", "products"), [(1, 1), (2, 2)])
def test_only_the_branch_taken_counts(analysed, rows, products):
    model = build(BRANCHES % "n = Size(x)  big = Greater(n, five)")
    costs = node_costs(analysed(model, dims={"rows": rows}))
    assert sum(cost.macs for cost in costs) == products * rows * 16
    assert [cost.runs for cost in costs if cost.operator == "MatMul"] == [products - 1, 1]


def test_a_branch_that_the_data_picks_makes_the_total_a_lower_bound(inspected):
    model = build(BRANCHES % "n = ReduceMax<keepdims = 0>(x)  big = Greater(n, half)")
    found = inspected(model, dims={"rows": 3})
    assert (found.macs, found.macs_is_lower_bound) == (48, True)
    assert [(each.nodes, each.reason) for each in found.uncounted] == [
        (["MatMul#3"], "the branch that If#2 takes depends on the data")
    ]


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (loop("five, yes", ""), 5 * 3),
        (loop('many, ""', "many = Constant<value_int = 1000000000>()"), 10**9 * 3),
        (loop('"", yes', "", "d = Less(i, five)  z = MatMul(a, w)"), 6 * 3),
        (loop("five, yes", "", "d = Identity(c)  m = MatMul(a, w)  z = Concat<axis=0>(m, x)"), 45),
        (loop("five, no", "no = Not(yes)"), 0),
    ],
    ids=["fixed", "long", "counting for itself", "growing", "never entered"],
)
def test_a_loop_counts_once_for_each_trip(inspected, model, rows):
    found = inspected(model)
    assert (found.macs, found.uncounted) == (rows * 16, [])


@pytest.mark.parametrize(
    "model",
    [
        loop("n, yes", "top = ReduceMax<keepdims = 0>(x)  n = Cast<to = 7>(top)"),
        loop("five, yes", "", "z = MatMul(a, w)  top = ReduceMax(z)  d = Cast<to = 9>(top)"),
    ],
)
def test_a_loop_that_the_data_ends_is_uncounted(inspected, model):
    found = inspected(model)
    assert found.macs == 0
    assert "trip count" in found.uncounted[0].reason


def test_a_scan_counts_along_its_axis(inspected):
    found = inspected(
        build("""g (float[2,7,4] x) => (y) {
            s = Scan(x) <num_scan_inputs = 1, scan_input_axes = [1],
                         body = b (a) => (z) { z = MatMul(a, w) }>
            y = MatMul(s, w) }""")
    )
    assert (found.macs, found.uncounted) == (2 * 14 * 16, [])


def test_what_follows_an_unknown_shape_names_where_it_was_lost(inspected):
    found = inspected(
        build("""g (float[3,4] x) => (y) {
            m = MatMul(x, w)  top = ReduceMax<axes = [1], keepdims = 0>(m)  keep = Cast<to = 9>(top)
            [filter] some = Compress<axis = 0>(m, keep)  r = Relu(some)  y = MatMul(r, w) }""", 13)
    )  # fmt: skip
    assert (found.macs, found.macs_is_lower_bound) == (48, True)
    assert "filter" in found.uncounted[0].reason


def test_a_custom_operator_is_uncounted_but_its_declared_shape_is_used(inspected):
    text = "g (float[n,4] x) => (y) <float[n,4] m> { m = own.MatMul(x, w)  y = MatMul(m, w) }"
    found = inspected(build(text), dims={"n": 3})
    assert (found.macs, [each.operator for each in found.uncounted]) == (48, ["own.MatMul"])


def test_sizes_that_the_model_rejects_are_not_counted(inspected):
    text = "g (float[n,4] x) => (y) { [frozen] m = Reshape(x, to)  y = MatMul(m, w) }"
    found = inspected(build(text, to=[2, 4]), dims={"n": 3})
    assert (found.macs, found.macs_is_lower_bound) == (0, True)
    assert "frozen does not accept its inputs" in found.counted_at.problem.message


def test_a_guess_that_the_model_rejects_is_mended(inspected):
    text = "g (float[1,n] x) => (y) { r = Relu(x)  m = Reshape(r, to)  y = MatMul(m, w) }"
    found = inspected(build(text, to=[9, 4]))
    assert (found.counted_at.shapes, found.macs, found.uncounted) == ({"x": [1, 36]}, 9 * 16, [])


def test_a_given_value_sets_a_trip_count(inspected):
    model = build("""g (float[3,4] x, int64 n) => (y) {
        y = Loop(n, "", x) <body = b (i, c, a) => (d, z) { d = Identity(c)  z = MatMul(a, w) }>
    }""")
    found = inspected(model, values={"n": "7"})
    assert (found.counted_at.values, found.macs) == ({"n": [7]}, 7 * 48)


@pytest.mark.parametrize("height", ["h", 8])
def test_the_first_guess_stands_when_no_size_suits(inspected, height):
    model = graphs.build(f"g (float[1,3,{height},w] x) => (y) {{ y = Conv(x, k) }}", k=(4, 3, 3))
    found = inspected(model)
    assert (found.macs_is_lower_bound, found.counted_at.problem.code) == (True, "inputs_do_not_fit")
    assert max(found.counted_at.shapes["x"]) < 1000
