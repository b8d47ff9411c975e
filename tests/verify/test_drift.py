"""How far two models' outputs are apart, whatever became of their names, order and kinds."""

import numpy as np
import pytest

from tests import graphs
from tests.runs import compare_on

X, Y = "float[4,8] x", "float[4,8] y"
PLAIN = Y, "y = Tanh(x)"
RANDOM = Y, "r = RandomNormalLike(x)  y = Add(x, r)"


@pytest.fixture
def compare(host, tmp_path):
    def compare(*models):
        """Each is its outputs and its body, and then its inputs and weights if it has its own."""

        def write(name, outputs, body, inputs=X, weights=None):
            text = f"g ({inputs}) => ({outputs}) {{ {body} }}"
            return graphs.write(tmp_path / f"{name}.onnx", text, **weights or {})

        found = compare_on(host, *(write(n, *each) for n, each in enumerate(models)))
        assert found.comparisons[0].inputs_differ is None
        return found.comparisons[0].drift, found.differences["base"]

    return compare


@pytest.mark.parametrize(
    ("base", "candidate", "note"),
    [
        (PLAIN, RANDOM, "it is now random"),
        (RANDOM, PLAIN, "it was random, and no longer is"),
        (PLAIN, (Y, "s = Sub(x, x)  y = Div(s, s)"), "NaN or infinity on one side only"),
        (RANDOM, (Y, "r = RandomNormalLike(x)  y = Log(r)"), "NaN on one side only"),
        (
            RANDOM,
            ("float[8,4] y", "r = RandomNormalLike(x)  y = Transpose(r)"),
            "shape [8, 4] instead of [4, 8]",
        ),
        (PLAIN, ("float[8,4] z", "z = Transpose(x)"), "shape [8, 4] instead of [4, 8]"),
        (PLAIN, ("string[4,8] y", "y = Cast<to=8>(x)"), "text instead of floats"),
        (
            (Y, "y = Sign(x)"),
            ("int64[4,8] y", "s = Sign(x)  y = Cast<to=7>(s)"),
            "integers instead of floats",
        ),
        (
            PLAIN,
            ("seq(float[4,8]) y", "t = Tanh(x)  y = SequenceConstruct(t)"),
            "a sequence of floats instead of floats",
        ),
        ((f"{Y}, float[4,8] z", "y = Tanh(x)  z = Relu(x)"), PLAIN, "the candidate lacks it"),
    ],
)
def test_a_change_that_no_number_can_say_has_a_note_instead(compare, base, candidate, note):
    drift, _ = compare(base, candidate)
    assert (drift.error, drift.note) == (None, note)


def test_an_output_that_is_random_in_both_is_left_out(compare):
    both = f"{Y}, float[4,8] z", f"{RANDOM[1]}  z = Tanh(x)"
    drift, _ = compare(both, both)
    assert (drift.output, drift.error) == ("z", 0)


def test_another_float_type_is_compared_by_its_values(compare):
    drift, _ = compare(PLAIN, ("float16[4,8] y", "t = Tanh(x)  y = Cast<to=10>(t)"))
    assert 0 < drift.error < 1e-3


def test_renamed_outputs_go_by_their_shapes_and_values_and_a_new_one_does_not_count(compare):
    body = "{} = Tanh(x)  {} = Relu(x)  {} = Transpose(x)"
    drift, changes = compare(
        ("float[4,8] a, float[4,8] b, float[8,4] c", body.format(*"abc")),
        (
            "float[8,4] r, float[4,8] n, float[4,8] q, float[4,8] p",
            body.format(*"pqr") + "n = Neg(x)",
        ),
    )
    assert drift.error == 0
    assert changes == [
        "Output a is now called p.",
        "Output b is now called q.",
        "Output c is now called r.",
        "Output n (float32 [4, 8]) is new.",
        "The outputs are now in another order: r, n, q, p.",
    ]


def test_heads_that_only_their_large_weights_tell_apart_go_by_their_values(compare):
    one, other = np.random.default_rng(0).normal(size=(2, 8, 4096)).astype(np.float32)
    head = "float[4,4096] {0}, float[4,4096] {1}", "{0} = MatMul(x, u)  {1} = MatMul(x, v)"
    drift, changes = compare(
        (*(each.format(*"ab") for each in head), X, {"u": one, "v": other}),
        (*(each.format(*"pq") for each in head), X, {"u": other, "v": one}),
    )
    assert (drift.error, changes[0]) == (0, "Output a is now called q.")


def test_outputs_that_kept_their_names_and_swapped_their_values_have_drifted(compare):
    outputs = "float[4,8] a, float[4,8] b"
    drift, _ = compare((outputs, "a = Tanh(x)  b = Neg(x)"), (outputs, "b = Tanh(x)  a = Neg(x)"))
    assert drift.error > 0.5


def test_numbers_that_an_exporter_shifted_are_no_names(compare):
    form = 'float[4,8] "{0}", float[4,8] "{1}"', '"{0}" = Tanh(x)  "{1}" = Relu(x)'
    drift, _ = compare(*([each.format(n, n + 1) for each in form] for n in (471, 472)))
    assert drift.error == 0


def test_renamed_inputs_go_by_their_shapes_and_by_what_is_done_with_them(compare):
    body = "d = Sub({}, {})  y = Mul(d, {})"
    drift, changes = compare(
        (Y, body.format(*"abc"), "float[4,8] a, float[4,8] b, float[8] c"),
        (Y, body.format(*"pqr"), "float[8] r, float[4,8] q, float[4,8] p"),
    )
    assert drift.error == 0
    assert changes[:3] == [f"Input {old} is now called {new}." for old, new in ("ap", "bq", "cr")]
