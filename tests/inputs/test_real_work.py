"""Made-up inputs must make a model do its real work, or the report must say that they do not."""

import io

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import onnxlab
from onnxlab.inputs.generate import generate
from onnxlab.inputs.overrides import sweep
from onnxlab.inputs.planner import plan_inputs
from onnxlab.inputs.trials.trial import TrialOutcome
from onnxlab.model.protos import signature
from tests import graphs
from tests.planning import only, plan_file, shapes


def outputs(tmp_path, plan):
    """Of the model that the `plan` fixture wrote last."""
    session = onnxruntime.InferenceSession(tmp_path / "planned.onnx")
    return session.run(None, generate(plan.scenarios[0]))


@pytest.mark.parametrize(
    ("declared", "body", "shape"),
    [
        ("int64[dynamic,dynamic]", "y = Gather(w, a)", [1, 128]),
        ("int64[d,d]", "y = Gather(w, a)", [1, 128]),
        ("float[nodes,nodes]", "y = MatMul(a, a)", [128, 128]),
    ],
)
def test_one_name_for_the_batch_and_another_axis_ties_only_a_matrix(plan, declared, body, shape):
    assert only(plan(f"g ({declared} a) => (y) {{ {body} }}", w=(9, 4)))["a"].shape == shape


@pytest.mark.parametrize(
    ("joining", "given", "image", "state"),
    [
        ("size = Shape(f)  e = Expand(state, size)  y = Add(f, e)", {}, 224, [1, 1, 1, 1]),
        ("y = Add(f, state)", {}, 224, [1, 6, 112, 112]),
        ("y = Add(f, state)", {"shapes": {"a": "1x3x64x64"}}, 64, [1, 6, 32, 32]),
    ],
)
def test_a_state_that_borrows_the_images_names_does_not_shrink_it(
    plan, joining, given, image, state
):
    text = f"""g (float[n,3,h,w] a, float[n,c,h,w] state) => (y) {{
        f = Conv<strides=[2,2], pads=[1,1,1,1]>(a, kernel)  {joining} }}"""
    found = plan(text, given, kernel=(6, 3, 3, 3))
    assert [*shapes(found).values()] == [{"a": [1, 3, image, image], "state": state}]
    assert found.scenarios[0].degenerate is None


def test_a_search_never_tries_a_huge_factor_for_a_resize():
    model = graphs.build('g (float[1,3,h,w] a, float[4] by) => (y) { y = Resize(a, "", by) }')
    largest = []

    def refuse(scenario, real):
        largest.append(generate(scenario)["by"].max())
        return TrialOutcome("It does not run.")

    plan_inputs(model, sweep(signature(model), {}, {}), refuse)
    assert max(largest) == 2


def test_sizes_that_differ_by_an_offset_are_solved(plan):
    text = """g (float[1,?] a, float[?,10] b) => (y)
        <int64[1] from = {5}, int64[1] to = {9999}, int64[1] last = {1}> {
        tail = Slice(a, from, to, last)  y = MatMul(tail, b) }"""
    found = only(plan(text))
    assert found["a"].shape[1] - 5 == found["b"].shape[0] >= 32


@pytest.mark.parametrize(
    ("notes", "given", "sides"),
    [
        ({"imgsz": "[96, 160]"}, {}, [96, 160]),
        ({"image_size": "96"}, {}, [96, 96]),
        ({"input_shape": "(1, 3, 96, 160)"}, {}, [96, 160]),
        ({"imgsz": "[96, 160]"}, {"dims": {"h": 32, "w": 32}}, [32, 32]),
        ({"imgsz": "as you like"}, {}, [224, 224]),
    ],
)
def test_an_image_gets_the_size_in_the_metadata(host, tmp_path, notes, given, sides):
    model = graphs.build("g (float[n,3,h,w] a) => (y) { y = Conv(a, k) }", k=(2, 3, 3, 3))
    onnx.helper.set_model_props(model, notes)
    onnx.save(model, path := tmp_path / "noted.onnx")
    assert only(plan_file(host, path, **given))["a"].shape[2:] == sides


@pytest.mark.parametrize(
    ("slots", "given", "cached"),
    [(512, {}, 127), (32, {}, 31), (512, {"values": {"total": 401}}, 400)],
)
def test_a_cache_of_fixed_size_is_filled(plan, slots, given, cached):
    text = f"""g (float[1,1,16] a, float[1,1,{slots},16] k, float[1,1,{slots},16] v,
        int32[1] last, int32[1] total) => (y, k2, v2) {{ y, k2, v2 =
        com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>
        (a, a, a, k, v, last, total) }}"""
    found = only(plan(text, given))
    assert (found["last"].values.items, found["total"].values.items) == ([cached], [cached + 1])


@pytest.mark.parametrize(
    ("inputs", "steps"),
    [
        ("float[200,2] b", "a = Identity(b)"),
        ("float[200,2] b", "a = ai.onnx.ml.Scaler<offset=[9e4, 3.0], scale=[2.0, -0.01]>(b)"),
        ("float[200,2] b", "m = Mul(b, factors)  a = Sub(m, factors)"),
        ("float[200,3] b", "a = Gather<axis=1>(b, picked)"),
        ("float[200,1] b, float[200,1] c", "a = Concat<axis=1>(c, b)"),
    ],
)
def test_rows_reach_every_leaf_of_a_tree(plan, tmp_path, inputs, steps):
    text = f"g ({inputs}) => (y) <float[2] factors = {{0.001, 50}}, int64[2] picked = {{2, 0}}>"
    text += (
        "{"
        + steps
        + """ y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1,
        nodes_treeids=[0,0,0,0,0], nodes_nodeids=[0,1,2,3,4], nodes_featureids=[0,0,1,0,0],
        nodes_modes=["BRANCH_LEQ","LEAF","BRANCH_LEQ","LEAF","LEAF"],
        nodes_values=[5000.0,0.0,-70.0,0.0,0.0], nodes_truenodeids=[1,0,3,0,0],
        nodes_falsenodeids=[2,0,4,0,0], target_treeids=[0,0,0], target_nodeids=[1,3,4],
        target_ids=[0,0,0], target_weights=[1.0,3.0,4.0]>(a) }"""
    )
    found = plan(text)
    assert np.unique(outputs(tmp_path, found)).tolist() == [1, 3, 4]
    assert [warning.code for warning in found.warnings] == ["value_dependent"]


@pytest.mark.parametrize("dtype", ["int64", "float"])
def test_durations_make_several_frames_for_each_token(plan, tmp_path, dtype):
    text = f"""g ({dtype}[1,q] a) => (y) <int64 zero = {{0}}, int64 one = {{1}}> {{
        whole = Cast<to=7>(a)  ends = CumSum(whole, one)  count = ReduceMax<keepdims=0>(ends)
        y = Range(zero, count, one) }}"""
    found = plan(text)
    assert len(outputs(tmp_path, found)[0]) >= 2 * only(found)["a"].shape[1] == 256


def test_a_count_that_arrives_by_arithmetic_is_not_one(plan):
    text = """g (int64 a) => (y) <int64 zero = {0}, int64 one = {1}> {
        count = Mul(a, a)  y = Range(zero, count, one) }"""
    assert only(plan(text))["a"].values.items == [16]


@pytest.mark.parametrize(
    ("deciding", "given", "does_the_work"),
    [
        ("skips = Equal(mode, one)", {}, True),
        ("peak = ReduceMax<keepdims=0>(a)  skips = Less(peak, loud)", {}, True),
        ("skips = Equal(mode, one)", {"values": {"mode": 1}}, False),
    ],
)
def test_a_guess_does_not_bypass_the_network(plan, tmp_path, deciding, given, does_the_work):
    text = f"""g (float[1,64] a, int64 mode) => (y) <int64 one = {{1}}, float loud = {{50}}> {{
        {deciding}
        y = If(skips) <then_branch = t () => (float[1,64] same) {{ same = Identity(a) }},
        else_branch = e () => (float[1,64] other) {{ other = MatMul(a, w) }}> }}"""
    found = plan(text, given, w=(64, 64))
    (output,) = outputs(tmp_path, found)
    assert (output != generate(found.scenarios[0])["a"]).any() == does_the_work


def test_branches_of_like_cost_leave_the_first_guess(plan):
    text = """g (float[1,64] a, int64 mode) => (y) <int64 one = {1}> { first = Equal(mode, one)
        y = If(first) <then_branch = t () => (float[1,64] b) { b = MatMul(a, w) },
        else_branch = e () => (float[1,64] d) { c = MatMul(a, w)  d = MatMul(c, w) }> }"""
    assert only(plan(text, w=(64, 64)))["mode"].values.items == [1]


def test_settings_in_one_vector_each_get_their_own_value(plan, tmp_path):
    text = """g (float[1,50,4] boxes, float[1,1,50] scores, float[3] settings) => (y) {
        least, most, overlap = Split<num_outputs=3>(settings)  count = Cast<to=7>(most)
        y = NonMaxSuppression(boxes, scores, count, overlap, least) }"""
    found = plan(text)
    assert only(found)["settings"].values.items == [0.25, 100, 0.5]
    assert len(outputs(tmp_path, found)[0]) > 1


def test_an_image_decoder_gets_a_picture():
    model = graphs.build("g (uint8[n] a) => (y) { y = own.DecodeImage(a) }")
    (scenario,) = plan_inputs(model, sweep(signature(model), {}, {})).scenarios
    picture = Image.open(io.BytesIO(generate(scenario)["a"].tobytes()))
    assert np.asarray(picture).shape == (480, 640, 3)


def test_a_left_out_prompt_is_blamed_on_the_node_that_no_length_gets_past(plan):
    text = """g (int64[1,q] ids, float[1,past,4] past_key) => (y, present) <int64[2] to = {1, 4},
        int64 zero = {0}, int64 one = {1}> { shape = Shape(ids)  count = Gather(shape, one)
        steps = Range(zero, count, one)  [places] u = Gather(positions, steps)
        v = Gather(words, ids)  h = Add(u, v)  present = Concat<axis=1>(past_key, h)
        [single] y = Reshape(h, to) }"""
    found = plan(text, positions=(16, 4), words=(9, 4))
    (warning,) = found.warnings
    assert [scenario.name for scenario in found.scenarios] == ["decode"]
    assert "'single'" in warning.message
    assert "'places'" not in warning.message


KEEPS_NOTHING = """g (float[1,64] a) => (y) <float far = {1e9}> {
    large = Greater(a, far)  y = NonZero(large) }"""
ONE_PIXEL = """g (float[1,3,h,w] a) => (y) <int64[2] to = {1, 2}> {
    f = Conv(a, kernel)  y = Reshape(f, to) }"""


@pytest.mark.parametrize(
    ("text", "why"), [(KEEPS_NOTHING, "the output y is empty"), (ONE_PIXEL, "of a is only 1")]
)
def test_the_headline_says_when_the_input_is_degenerate(tmp_path, text, why):
    path = graphs.write(tmp_path / "model.onnx", text, kernel=(2, 3, 1, 1))
    run = onnxlab.bench(path, effort="quick", levels=["all"])
    assert " on a degenerate input." in str(run)
    assert why in str(run)
    assert "degenerate_input" in [warning.code for warning in run.results[0].warnings]


@pytest.mark.parametrize(
    ("text", "given"),
    [(KEEPS_NOTHING, {"values": {"a": 0}}), (ONE_PIXEL, {"shapes": {"a": "1x3x1x1"}})],
)
def test_what_the_user_gave_is_not_called_degenerate(plan, text, given):
    assert plan(text, given, kernel=(2, 3, 1, 1)).scenarios[0].degenerate is None
