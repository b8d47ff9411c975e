"""A cut-out part of a model runs, and gives nothing of the model away."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from onnxlab.errors import MeasureError
from onnxlab.inspection.weights import Weights
from onnxlab.jobs.bisection.cutting import Cut
from onnxlab.model.graph import Graph
from onnxlab.model.protos import all_tensors
from onnxlab.model.reading import read_proto
from onnxlab.model.working_copy import with_outputs
from tests import graphs

pytestmark = pytest.mark.quick

QUANTIZED = """secret_graph (float[secret_batch,8,16,16] secret_x) => (float[?,?] secret_y) {
    secret_q = QuantizeLinear(secret_x, secret_scale, secret_zero)
    secret_d = DequantizeLinear(secret_q, secret_scale, secret_zero)
    secret_wd = DequantizeLinear<axis = 0>(secret_w, secret_scales, secret_zeros)
    secret_bd = DequantizeLinear<axis = 0>(secret_b, secret_bias_scales)
    [secret_conv] secret_c = Conv<pads = [1, 1, 1, 1]>(secret_d, secret_wd, secret_bd)
    secret_cq = QuantizeLinear(secret_c, secret_scale, secret_zero)
    secret_cd = DequantizeLinear(secret_cq, secret_scale, secret_zero)
    [secret_reshape] secret_y = Reshape(secret_cd, secret_shape)
}"""
_RANDOM = np.random.default_rng(7)
_SCALES = _RANDOM.uniform(0.01, 0.02, 8).astype(np.float32)
QUANTIZED_WEIGHTS = {
    "secret_scale": np.float32(0.0371),
    "secret_zero": np.uint8(117),
    "secret_w": _RANDOM.integers(-127, 127, (8, 8, 3, 3)).astype(np.int8),
    "secret_scales": _SCALES,
    "secret_zeros": np.zeros(8, np.int8),
    "secret_b": _RANDOM.integers(1000, 9000, 8).astype(np.int32),
    "secret_bias_scales": _SCALES * np.float32(0.0371),
    "secret_shape": np.array([-1, 256]),
}


def cut_out(tmp_path, model, feed, *labels, external=False):
    """Return a cut around the nodes with these labels, or of all, once it has run."""
    model.doc_string = model.producer_name = model.graph.doc_string = model.domain = "secret"
    model.metadata_props.add(key="secret", value="secret")
    for node in model.graph.node:
        node.doc_string = "secret"
        node.metadata_props.add(key="secret", value="secret")
    path = tmp_path / "whole.onnx"
    whole = model.SerializeToString()
    onnx.save(model, path, save_as_external_data=external, location="secret", size_threshold=0)
    graph = Graph(read_proto(path)).inlined
    cut = Cut.around(graph, [n for n in graph.running_nodes if not labels or n.label in labels])
    names = [value.name for value in (*cut.inputs, *cut.outputs) if value.name not in feed]
    session = ort.InferenceSession(
        with_outputs(onnx.load_from_string(whole), names).SerializeToString()
    )
    seen = feed | dict(zip(names, session.run(names, feed), strict=True))
    built = cut.build(seen, Weights(path, {"secret": tmp_path / "secret"}))
    onnx.checker.check_model(built.model)
    assert b"secret" not in built.model.SerializeToString()
    random = np.random.default_rng(0)
    drawn = {each.name: each.draw(random) for each in built.inputs}
    outputs = ort.InferenceSession(built.model.SerializeToString()).run(None, drawn)
    assert all(np.isfinite(each).all() for each in outputs)
    return built


def arrays(model):
    return [onnx.numpy_helper.to_array(each) for each in all_tensors(model)]


def kept(built, weights):
    """Return the names of the weights that are in a cut as they were."""
    found = arrays(built.model)
    return {n for n, w in weights.items() if any(np.array_equal(w, each) for each in found)}


@pytest.mark.parametrize("external", [False, True])
def test_a_quantized_convolution_stays_one_with_none_of_its_numbers(tmp_path, external):
    model = graphs.build(QUANTIZED, **QUANTIZED_WEIGHTS)
    feed = {"secret_x": np.ones((1, 8, 16, 16), np.float32)}
    built = cut_out(tmp_path, model, feed, "secret_conv", external=external)
    assert built.operators == {"DequantizeLinear": 3, "Conv": 1, "QuantizeLinear": 1}
    assert kept(built, QUANTIZED_WEIGHTS) == {"secret_zeros"}
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    ort.InferenceSession(built.model.SerializeToString(), options)
    assert [n.op_type for n in onnx.load(tmp_path / "optimized.onnx").graph.node] == ["QLinearConv"]


def test_a_shape_is_kept_and_the_report_says_so(tmp_path):
    model = graphs.build(QUANTIZED, **QUANTIZED_WEIGHTS)
    built = cut_out(tmp_path, model, {"secret_x": np.ones((1, 8, 16, 16), np.float32)})
    assert kept(built, QUANTIZED_WEIGHTS) == {"secret_zeros", "secret_shape"}
    assert "single numbers among its constants: [-1, 256]." in built.remains[1]


def test_learned_numbers_are_replaced_however_few_and_wherever_they_lie(tmp_path):
    text = """g (int64[1,6] ids) => (float[6,1] y) {
        table = Constant<value = float[3,2] {0.11, 0.12, 0.13, 0.14, 0.15, 0.16}>()
        mapped = Gather(order, ids)  e = Gather(table, mapped)
        size = Shape(mapped)  rows = Gather(size, one)  shape = Concat<axis = 0>(rows, two)
        [flat] f = Reshape(e, shape)  shifted = Add(f, offsets)  y = Gemm(shifted, w, bias)
    }"""
    weights = {
        "order": _RANDOM.integers(0, 3, 40),
        "one": np.array([1]),
        "two": np.array([2]),
        "offsets": np.array([0.21, 0.22], np.float32),
        "w": np.array([[0.31], [0.32]], np.float32),
        "bias": np.array([0.41], np.float32),
    }
    feed = {"ids": np.array([[3, 5, 8, 13, 21, 34]])}
    built = cut_out(tmp_path, graphs.build(text, **weights), feed)
    table = np.array([[0.11, 0.12], [0.13, 0.14], [0.15, 0.16]], np.float32)
    assert kept(built, weights | {"table": table}) == {"one", "two"}
    assert built.remains[-1].endswith("inputs and tables: 0 to 2, 2 to 32.")
    alone = cut_out(tmp_path, graphs.build(text, **weights), feed, "flat")
    assert [each.tolist() for each in arrays(alone.model)] == [[6, 2]]  # It was computed.


def test_a_samples_ids_are_not_kept_and_a_length_is(tmp_path):
    text = """g (int64[1] user, int64[1] back, int64[1] k) => (float[1,?] y, int64[1,?] places) {
        a = Gather(table, user)  b = Gather(table, back)  s = Add(a, b)  y, places = TopK(s, k) }"""
    feed = {"user": np.array([4821]), "back": np.array([-1377]), "k": np.array([7])}
    built = cut_out(tmp_path, graphs.build(text, table=(5000, 8)), feed)
    assert [(e.low, e.high) for e in built.inputs] == [(4096, 4096), (-1024, -1024), (7, 7)]
    assert not any(each in " ".join(built.remains) for each in ("4821", "1377"))


def test_a_node_in_a_loop_comes_with_what_holds_it(tmp_path):
    text = graphs.BRANCHES.replace("[dense]", "[secret_dense]").replace("= b (", "= secret (")
    model = graphs.build(text, w=(256, 256))
    (weights,) = (each for each in arrays(model) if each.ndim == 2)
    feed = {"x": np.ones((64, 256), np.float32)}
    built = cut_out(tmp_path, model, feed, "secret_dense")
    assert {"If", "Loop", "Gemm"} <= built.operators.keys()
    assert "ReduceSum" not in built.operators
    assert not kept(built, {"w": weights})


def test_a_model_that_keeps_what_it_learned_in_attributes_is_not_cut(tmp_path):
    text = """g (float[1,2] x) => (float[1,1] y) {
        y = ai.onnx.ml.LinearRegressor<coefficients = [0.1, 0.2], intercepts = [0.3]>(x) }"""
    with pytest.raises(MeasureError, match="keeps what was learned"):
        cut_out(tmp_path, graphs.build(text), {"x": np.ones((1, 2), np.float32)})


def test_single_learned_numbers_are_not_kept_and_the_constants_of_formulas_are(tmp_path):
    text = """g (float[1,2] x) => (float[1,1] y) {
        q, x_scale, x_zero = DynamicQuantizeLinear(x)
        zero = Identity(shared_zero)
        whole = MatMulInteger(q, w, x_zero, zero)  real = Cast<to = 1>(whole)
        scale = Mul(x_scale, w_scale)  m = Mul(real, scale)  biased = Add(m, bias)
        p = PRelu(biased, slope)  d = Div(p, root)  e = Erf(d)  s = Add(e, epsilon)
        c = Mul(s, cubic)  y = Mul(c, most)
    }"""
    learned = {"w_scale": 0.0037129, "bias": [0.41873], "slope": [-0.23817]}
    usual = {"root": 2**0.5, "epsilon": 1e-5, "cubic": 0.044715, "most": 255}
    weights = {name: np.array(value, np.float32) for name, value in (learned | usual).items()}
    weights |= {"w": np.array([[3], [117]], np.uint8), "shared_zero": np.uint8(117)}
    built = cut_out(tmp_path, graphs.build(text, **weights), {"x": np.ones((1, 2), np.float32)})
    assert kept(built, weights) == usual.keys()
    assert not any(each in " ".join(built.remains) for each in ("37129", "41873", "23817", "117"))


def test_weights_that_were_cut_to_a_length_are_not_taken_for_a_shape(tmp_path):
    text = """g (float[n] x) => (float[n] y) {
        length = Shape(x)  part = Slice(positions, start, length)  [add] y = Add(x, part) }"""
    positions = _RANDOM.random(64, np.float32)
    model = graphs.build(text, positions=positions, start=np.array([0]))
    built = cut_out(tmp_path, model, {"x": np.ones(8, np.float32)}, "add")
    assert (arrays(built.model), len(built.inputs)) == ([], 2)


def test_attributes_bring_no_names_or_notes_along(tmp_path):
    text = """g (float[1,2] x) => (float[1,2] y) {
        none = Optional()  has = OptionalHasElement(none)  r = Relu(x)  y = Where(has, x, r) }"""
    model, make = graphs.build(text), onnx.helper.make_attribute
    of_tensor = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, ["secret_batch", 2])
    model.graph.node[0].attribute.append(make("type", of_tensor))
    model.graph.node[2].attribute.append(make("__source", "/secret/net.py"))
    cut_out(tmp_path, model, {"x": np.ones((1, 2), np.float32)})


def test_an_operator_with_a_compiled_model_in_its_text_is_not_cut():
    model = graphs.build("g (float[2] x) => (float[2] y) { y = com.microsoft.Snpe(x) }")
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("DLC", b"weights" * 100))
    graph = Graph(model)
    with pytest.raises(MeasureError, match="keeps what was learned"):
        Cut.around(graph, graph.running_nodes).require_shareable()
