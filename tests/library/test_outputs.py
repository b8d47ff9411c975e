import numpy as np
import pytest

from onnxlab.measure.outputs import check_outputs
from onnxlab.measure.precision import FLOAT16, FLOAT32, model_precision
from onnxlab.probe.values import RawTensor, read_values, write_values
from tests import graphs

X = np.linspace(-1, 1, 101, dtype=np.float32)


def check(got, want, again=None, precision=FLOAT32):
    return check_outputs(
        [{"y": got}], [{"y": want}], [{"y": want if again is None else again}], precision
    )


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
        (X * np.nan, X * np.nan, "inconclusive"),
        (X[:0], X[:0], "inconclusive"),
        (X[:5], X, "mismatch"),
        (np.array([1, 2]), np.array([1, 3]), "mismatch"),
        (np.array(["a"], object), np.array(["a"], object), "match"),
        ([{"a": 0.5, "b": 0.5}], [{"b": 0.5, "a": 0.5}], "match"),
        ([{"a": 0.4, "b": 0.6}], [{"a": 0.5, "b": 0.5}], "mismatch"),
        ([X], [X, X], "mismatch"),
    ],
)
def test_verdicts(got, want, verdict):
    assert check(got, want).verdict == verdict


def test_the_tolerance_follows_the_precision_and_the_error_is_given():
    found = check(X + 0.01, X, precision=FLOAT16)
    assert found.verdict == "match"
    assert found.details[0].max_abs_error == pytest.approx(0.01, rel=1e-3)


def test_an_unstable_output_does_not_excuse_the_others():
    first, second = [{"random": X, "y": X}], [{"random": -X, "y": X}]
    assert check_outputs(second, first, second, FLOAT32).verdict == "unstable"
    assert check_outputs([{"random": X, "y": -X}], first, second, FLOAT32).verdict == "mismatch"


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("y = Relu(x)", "float32"),
        ("h = Cast<to = 10>(x)  y = Cast<to = 1>(h)", "float16"),
        ("q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)", "int8"),
    ],
)
def test_precision_is_the_coarsest_in_the_model(body, name):
    assert (
        model_precision(graphs.build(f"g (float[2] x) => (float[2] y) {{ {body} }}")).name == name
    )


def test_values_of_every_kind_survive_the_file(tmp_path):
    raw = RawTensor(16, (2,), b"abcd")
    text = np.array([["é\n", ""]], object)
    values = [{"x": X[::2], "raw": raw, "s": text, "n": None, "m": {1: 0.5}, "0": np.array(True)}]
    write_values(tmp_path / "values", values)
    np.testing.assert_equal(read_values(tmp_path / "values"), values)
