import numpy as np
import pytest

from onnxlab.inputs.scan.dataflow import Dataflow
from onnxlab.model.graph import Graph
from onnxlab.probe.values import UNREADABLE, RawTensor, read_values, write_values
from onnxlab.verify.decisions import Ties, decisions_behind, near_ties
from onnxlab.verify.outputs import References, check_outputs
from onnxlab.verify.precision import FLOAT16, FLOAT32, INT8, model_arithmetic, probabilities
from onnxlab.verify.races import can_race
from tests import graphs

X = np.linspace(-1, 1, 101, dtype=np.float32)
SPIKE = np.arange(101) == 50


def check(got, want, precision=FLOAT32, **more):
    return check_outputs([{"y": got}], References([{"y": want}], [{"y": want}], **more), precision)


@pytest.mark.parametrize(
    ("got", "want", "verdict"),
    [
        (X + 1e-6, X, "match"),
        (X + 0.01, X, "mismatch"),
        (X * 1e-9 + 1e-10, X * 1e-9, "mismatch"),
        (np.append(X + 0.1, -1e9), np.append(X, -1e9), "mismatch"),
        (np.append(X, np.nan), np.append(X, 0), "mismatch"),
        (np.append(X, np.inf), np.append(X, -np.inf), "mismatch"),
        (np.append(X, np.nan), np.append(X, np.nan), "match"),
        (np.float32([1, np.finfo(np.float32).min]), np.float32([1, -np.inf]), "match"),
        (np.float32([1, -1e9]), np.float32([1, -np.inf]), "mismatch"),
        (np.float16([1, np.inf]), np.float16([1, 65504]), "mismatch"),
        (X * np.nan, X * np.nan, "inconclusive"),
        (X[:0], X[:0], "inconclusive"),
        (X[:5], X, "mismatch"),
        (np.array([1, 2]), np.array([1, 3]), "mismatch"),
        (np.array(["a"], object), np.array(["a"], object), "match"),
        ([{"a": 0.5, "b": 0.5}], [{"b": 0.5, "a": 0.5}], "match"),
        ([{"a": 0.4, "b": 0.6}], [{"a": 0.5, "b": 0.5}], "mismatch"),
        ([X], [X, X], "mismatch"),
        ([[X], [X + 0.1]], [[X], [X]], "mismatch"),
        (None, X, "mismatch"),
        (None, None, "match"),
        (RawTensor(16, (1,), b"\x80\x3f"), np.ones(1), "match"),
        (UNREADABLE, UNREADABLE, "inconclusive"),
    ],
)
def test_verdicts(got, want, verdict):
    assert check(got, want).verdict == verdict


def test_the_tolerance_follows_the_precision_and_the_error_is_given():
    found = check(X + 0.01, X, precision=FLOAT16)
    assert found.verdict == "match"
    assert found.details[0].max_abs_error == pytest.approx(0.01, rel=1e-3)


def test_tiny_probabilities_are_allowed_the_error_of_an_approximated_sigmoid():
    text = """g (float[2] x) => (float[2] y, float[2] z) {
        p = Sigmoid(x)  y = Transpose(p)  z = MatMul(p, x) }"""
    found, scores = probabilities(graphs.build(text).graph), np.abs(X) * 2e-6
    assert found == {"y"}
    assert check(scores + 1.5e-7, scores).verdict == "mismatch"
    assert check(scores + 1.5e-7, scores, probabilities=found).verdict == "match"
    assert check(scores + 1e-5, scores, probabilities=found).verdict == "mismatch"


def test_an_unstable_output_does_not_excuse_the_others():
    first, second = [{"random": X, "y": X}], [{"random": -X, "y": X}]
    references = References(first, second)
    assert check_outputs(second, references, FLOAT32).verdict == "unstable"
    assert check_outputs([{"random": X, "y": -X}], references, FLOAT32).verdict == "mismatch"


def test_expected_outputs_replace_the_cpus_where_there_are_any():
    cpu = [{"exported badly": X + 1, "run badly": X, "unlisted": X}]
    references = References(cpu, cpu, [{"exported badly": X, "run badly": X}])
    found = check_outputs([cpu[0] | {"run badly": -X}], references, FLOAT32)
    assert found.reference == "expected"
    assert [(d.verdict, d.reference, d.export_at_fault) for d in found.details] == [
        ("mismatch", "expected", True),
        ("mismatch", "expected", False),
        ("match", "cpu_unoptimized", False),
    ]


def test_expected_outputs_serve_even_if_the_cpu_run_failed():
    found = check_outputs([{"a": X, "b": X}], References([], [], [{"a": X}]), FLOAT32)
    assert [detail.verdict for detail in found.details] == ["match", "inconclusive"]


@pytest.mark.parametrize(
    ("body", "provider", "name"),
    [
        ("y = MatMul(x, x)", "cpu", "float32"),
        ("y = MatMul(x, x)", "cuda", "tf32"),
        ("y = Conv(x, x)", "tensorrt", "tf32"),
        ("y = Relu(x)", "cuda", "float32"),
        ("h = Cast<to = 10>(x)  m = MatMul(h, h)  y = Cast<to = 1>(m)", "cuda", "float16"),
        ("h = RandomNormalLike<dtype = 16>(x)  y = Cast<to = 1>(h)", "cpu", "bfloat16"),
        ("h = Cast<to = 17>(x)  y = Cast<to = 1>(h)", "cpu", "float8"),
        ("h = Cast<to = 2>(x)  y = Cast<to = 1>(h)", "cpu", "float32"),
        ("q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)", "cpu", "int8"),
        ("y = If(x) <then_branch = t () => (float a) { a = QLinearAdd(x) }>", "cpu", "int8"),
    ],
)
def test_precision_is_the_coarsest_in_the_model_on_its_provider(body, provider, name):
    model = graphs.build(f"g (float[2] x) => (float[2] y) {{ {body} }}")
    assert model_arithmetic(model).on(provider).name == name


def test_approximate_gelu_is_allowed_its_error_only_where_there_is_a_gelu():
    def precision(body, switch):
        arithmetic = model_arithmetic(graphs.build(f"g (float[2] x) => (float[2] y) {{ {body} }}"))
        return arithmetic.on("cpu", {"optimization.enable_gelu_approximation": switch})

    assert precision("y = Erf(x)", "0") == precision("y = Relu(x)", "1") == FLOAT32
    assert check(X + 0.01, X, precision("y = Erf(x)", "1")).verdict == "match"
    assert check(X + 0.3, X, precision("y = Erf(x)", "1")).verdict == "mismatch"


LABELS = np.arange(100)


@pytest.mark.parametrize(
    ("got", "want", "ties", "verdict"),
    [
        (LABELS + (LABELS < 2), LABELS, Ties(2, 0.02), "inconclusive"),
        (LABELS + (LABELS < 3), LABELS, Ties(2, 0.02), "mismatch"),
        (LABELS + (LABELS < 1), LABELS, Ties(), "mismatch"),
        (np.ones(25_856), np.ones(25_600), Ties(1, 0.02), "inconclusive"),
        (np.ones(12_800), np.ones(25_600), Ties(1, 0.02), "mismatch"),
        (np.ones((4, 6)), np.ones((5, 6)), Ties(1, 0.0002), "inconclusive"),
        (X * np.nan, X, Ties(101, 1), "mismatch"),
    ],
)
def test_near_ties_excuse_only_what_they_could_have_changed(got, want, ties, verdict):
    assert check(got, want, near_ties=lambda *_: [ties]).verdict == verdict


@pytest.mark.parametrize(
    ("node", "tensors", "number"),
    [
        ("y = ArgMax<axis = 1>(s)", {"s": [[1, 1.0001, 0], [1, 0, 0.0001]]}, 1),
        ("y = ArgMin<axis = -1>(s)", {"s": [[1, 1.0001, 0], [1, 0.5, 0]]}, 0),
        ("v, y = TopK(s, k)", {"s": [9, 5.001, 5, 1], "k": [2]}, 1),
        ("y = Round(s)", {"s": [2.4999, 2.0001, 3.3]}, 1),
        ("y = Cast<to = 7>(s)", {"s": [2.0, 3.0]}, 0),
        ("y = Ceil(s)", {"s": [2.0001, 3.5]}, 1),
        ("y = Greater(s, k)", {"s": [0.5001, 0.9, 0.5], "k": 0.5}, 1),
        ("y = Less(s, k)", {"s": [1000.0, 1001.0], "k": 1000.0}, 0),
        (
            "y = NonMaxSuppression(x, s, k, k, t)",
            {"s": [[[0.9, 0.5001, 0.1]]], "y": [[0, 0, 0], [0, 0, 1]], "t": [0.5]},
            2,
        ),
    ],
)
def test_near_ties_are_counted_from_the_floats_behind_a_decision(node, tensors, number):
    model = graphs.build(f"g (float x) => (int64 y) {{ s = Exp(x)  {node} }}")
    (decision,) = decisions_behind(Dataflow(Graph(model)), "y")
    assert near_ties(decision, tensors, FLOAT32.tolerance).number == number


@pytest.mark.parametrize(
    "body",
    [
        "s = Exp(x)  y, i = TopK(s, k)",
        "y = ArgMax(x)",
        "s = Shape(x)  f = Cast<to = 1>(s)  r = Sqrt(f)  n = Floor(r)  y = Mul(x, n)",
    ],
    ids=["sorted values", "nothing computed", "arithmetic on shapes"],
)
def test_what_cannot_flip_is_no_decision(body):
    model = graphs.build(f"g (float x) => (float y) {{ {body} }}")
    assert decisions_behind(Dataflow(Graph(model)), "y") == []


def test_a_decision_is_found_behind_the_condition_that_ends_a_loop():
    model = graphs.build(
        """g (float x, int64 n, bool start, float a) => (float y) {
            s = Exp(x)  again = Greater(s, x)
            y = Loop(n, start, a) <body = body (int64 i, bool go, float b) => (bool on, float c) {
                on = Identity(again)  c = Add(b, b) }> }"""
    )
    (decision,) = decisions_behind(Dataflow(Graph(model)), "y")
    assert decision.op_type == "Greater"


def test_values_of_every_kind_survive_the_file(tmp_path):
    raw = RawTensor(16, (2,), b"abcd")
    text = np.array([["é\n", ""]], object)
    values = [{"x": X[::2], "raw": raw, "s": text, "n": None, "m": {1: 0.5}, "0": np.array(True)}]
    write_values(tmp_path / "values", values)
    np.testing.assert_equal(read_values(tmp_path / "values"), values)


@pytest.mark.parametrize(
    ("got", "verdict"),
    [(X + SPIKE, "match"), (X + 3 * SPIKE, "mismatch"), (X * 0, "mismatch"), (X + 0.4, "mismatch")],
)
def test_quantized_outputs_may_have_a_few_elements_steps_apart(got, verdict):
    assert check(got, X, INT8).verdict == verdict


@pytest.mark.parametrize(
    ("reduction", "places", "updates", "races"),
    [
        ("add", [3, 1, 3], np.ones((3, 50_000)), True),
        ("add", [3, 1, 2], np.ones((3, 50_000)), False),
        ("add", [3, 1, 3], np.ones((3, 50)), False),
        ("none", [3, 1, 3], np.ones((3, 50_000)), False),
        ("none", [3, 1, 3], np.arange(150_000).reshape(3, -1), True),
    ],
)
def test_a_scatter_races_only_where_large_updates_conflict(reduction, places, updates, races):
    text = f'g (float x) => (float y) {{ y = ScatterND<reduction = "{reduction}">(x, i, u) }}'
    (scatter,) = Graph(graphs.build(text)).nodes
    assert can_race(scatter, np.reshape(places, (-1, 1)), updates) == races
