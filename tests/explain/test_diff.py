import functools
import random

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxlab.explain.diff import diff_models
from onnxlab.explain.edit_distance import line_up
from onnxlab.inspection.analysis import ModelFiles
from onnxlab.model.bundle import open_bundle
from tests import graphs


def block(name, source, width=32):
    nodes = f"""
        [{name}_up] {name}1 = MatMul({source}, {name}_w1)  [{name}_act] {name}2 = Relu({name}1)
        [{name}_down] {name}3 = MatMul({name}2, {name}_w2)
        [{name}_add] {name} = Add({source}, {name}3)"""
    seeded = np.random.default_rng(list(name.encode()))
    shapes = {f"{name}_w1": (16, width), f"{name}_w2": (width, 16)}
    return nodes, {key: seeded.normal(size=shape).astype("f") for key, shape in shapes.items()}


def stack(*parts):
    """Each part is a block's name, perhaps with a width, or a node with `{}` for its input."""
    body, weights, last = "", {}, "x"
    for part in parts:
        if "=" in part:
            body, last = f"{body} {part.format(last)}", part.rpartition("] ")[2].split()[0]
        else:
            name, _, width = part.partition(":")
            nodes, own = block(name, last, int(width or 32))
            body, weights, last = body + nodes, weights | own, name
    return graphs.build(
        f"g (float[4,16] x) => (float[4,16] y) {{ {body} y = Tanh({last}) }}", **weights
    )


def exported_again(model, seed=0, retrained=False):
    """Other names and another order of nodes. Gives the nodes' new names too."""
    graph, shuffler = model.graph, random.Random(seed)
    inner = [t.name for t in graph.initializer] + [
        o for n in graph.node for o in n.output if o != "y"
    ]
    values = {name: f"t{n}" for n, name in enumerate(shuffler.sample(inner, len(inner)))}
    nodes, names = shuffler.sample(list(graph.node), len(graph.node)), {}
    for number, node in enumerate(nodes):
        names[node.name], node.name = f"n{number}", f"n{number}"
        node.input[:] = [values.get(name, name) for name in node.input]
        node.output[:] = [values.get(name, name) for name in node.output]
    for tensor in graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.numpy_helper.from_array(array * (1 + retrained), values[tensor.name]))
    return model, names


@pytest.fixture(scope="module")
def diff(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diffs")

    def diff(*models):
        for number, model in enumerate(models):
            onnx.save(model, folder / f"{number}.onnx")
        return diff_models(*(ModelFiles.of(open_bundle(folder / f"{n}.onnx")) for n in range(2)))

    return diff


def told(found):
    return [(change.kind, sorted(change.nodes or change.base_nodes)) for change in found.changes]


def test_names_and_the_values_of_weights_are_no_change(diff):
    found = diff(stack(*"abc"), exported_again(stack(*"abc"), retrained=True)[0])
    assert (found.changes, found.change_macs, found.change_parameters) == ([], 0, 0)
    assert (found.unchanged_nodes, found.renamed_nodes, found.reweighted_nodes) == (13, 13, 6)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 4), st.integers(0, 1000))
def test_a_block_like_all_the_others_is_found_by_its_weights(diff, place, seed):
    names = [*"abcd"]
    names.insert(place, "new")
    model, renamed = exported_again(stack(*names), seed)
    found = diff(stack(*"abcd"), model)
    own = sorted(renamed[f"new_{part}"] for part in ("up", "act", "down", "add"))
    assert told(found) == [("added", own)]
    assert (found.change_macs, found.change_parameters) == (2 * 4 * 16 * 32, 2 * 16 * 32)
    assert told(diff(model, stack(*"abcd"))) == [("removed", own)]


def test_a_wider_layer_is_one_change_even_after_retraining(diff):
    model, renamed = exported_again(stack("a", "b:96", "c"), retrained=True)
    (change,) = diff(stack(*"abc"), model).changes
    assert (change.kind, set(change.nodes)) == (
        "grew",
        {renamed[f"b_{p}"] for p in ("up", "act", "down")},
    )
    assert "its weights went from [16, 32] to [16, 96]" in change.message


def test_one_change_in_several_places_is_listed_once(diff):
    def pair(n):
        return f"[t{n}] t{n} = Transpose({{}})", f"[u{n}] u{n} = Transpose({{}})"

    (change,) = diff(stack(*"abc"), stack("a", *pair(1), "b", *pair(2), "c")).changes
    assert (change.kind, change.places, change.nodes) == ("added", 2, ["t1", "u1", "t2", "u2"])
    assert change.message.startswith("4 nodes were added after a_add and in 1 other place")


def test_other_operators_and_attributes_are_told_apart_from_spelt_out_defaults(diff):
    def around(node):
        return stack("a", f"[mid] mid = {node}({{}})", "b")

    assert diff(around("Softmax"), around("Softmax<axis = -1>")).changes == []
    (change,) = diff(around("Softmax"), around("Softmax<axis = 0>")).changes
    assert (change.kind, "axis went from unset to 0" in change.message) == ("altered", True)
    assert told(diff(around("Relu"), around("Erf"))) == [("replaced", ["mid"])]


def test_quantizing_is_one_change_of_precision(diff):
    head = "g (float[4,16] x) => (float[4,8] y) { %s  y = Relu(m) }"
    quantized = """q, s, z = DynamicQuantizeLinear(x)  [dense] i = MatMulInteger(q, w, z)
        f = Cast<to = 1>(i)  m = Mul(f, s)"""
    old = graphs.build(head % "m = MatMul(x, w)", w=(16, 8))
    (change,) = diff(old, graphs.build(head % quantized, w=np.ones((16, 8), "int8"))).changes
    assert (change.kind, change.change_macs, len(change.nodes)) == ("precision", 0, 4)
    assert "1 node went from float32 to int8: dense" in change.message


def test_layers_stay_paired_when_their_normalizations_are_folded_away(diff):
    def model(between, seed):
        body = " ".join(f"c{n} = Conv(t{n}, w{n}) t{n + 1} = {between.format(n)}" for n in range(3))
        seeded = np.random.default_rng(seed)
        weights = {f"w{n}": seeded.normal(size=(16, 16, 1, 1)).astype("f") for n in range(3)}
        text = f"g (float[1,16,4,4] t0) => (float[1,16,4,4] t3) {{ {body} }}"
        return graphs.build(text, s=(16,), **weights)

    found = diff(model("BatchNormalization(c{}, s, s, s, s)", 0), model("Identity(c{})", 1))
    assert ([(c.kind, c.places) for c in found.changes], found.unchanged_nodes) == (
        [("replaced", 3)],
        3,
    )


def test_a_change_inside_a_loop_is_found_and_counted_for_every_trip(diff):
    def model(body):
        return graphs.build(
            f"""g (float[4,4] x) => (float[4,4] y) <int64 trips = {{5}}, bool yes = {{1}}> {{
            y = Loop(trips, yes, x)
            <body = b (int64 i, bool c, float[4,4] a) => (bool d, float[4,4] z)
            {{ d = Identity(c)  m = Tanh(a)  {body} }}> }}""",
            w=(4, 4),
        )

    found = diff(model("z = Relu(m)"), model("[extra] e = MatMul(m, w)  z = Relu(e)"))
    assert (told(found), found.change_macs) == ([("added", ["extra"])], 5 * 64)


def chain(operators):
    body = " ".join(f"v{n + 1} = {operator}(v{n})" for n, operator in enumerate(operators))
    return graphs.build(
        f"g (float[1,8] v0) => (float[1,8] y) {{ {body} y = Exp(v{len(operators)}) }}"
    )


@pytest.mark.parametrize("period", [["Relu"], ["Relu", "Tanh"], ["Relu", "Tanh", "Erf", "Neg"]])
@pytest.mark.parametrize(
    ("kind", "kept", "new", "unchanged"),
    [("replaced", 0, ["Abs"], 1901), ("added", 1, ["Abs"], 2001)],
)
def test_changes_all_along_a_repetitive_chain_leave_the_rest_unchanged(
    diff, period, kind, kept, new, unchanged
):
    before = period * (2000 // len(period))
    places = set(random.Random(0).sample(range(0, 2000, 3), 100))
    after = [
        o for n, old in enumerate(before) for o in ([old] * kept + new if n in places else [old])
    ]
    found = diff(chain(before), exported_again(chain(after))[0])
    assert found.unchanged_nodes == unchanged
    assert {change.kind for change in found.changes} == {kind}
    assert sum(change.places for change in found.changes) == 100


@settings(deadline=None, derandomize=True)
@given(st.text("abc", max_size=12), st.text("abc", max_size=12))
def test_sequences_are_lined_up_with_the_fewest_edits(first, second):
    @functools.cache
    def fewest(a, b):
        if not (a and b):
            return len(a + b)
        return min(
            fewest(a[1:], b) + 1, fewest(a, b[1:]) + 1, fewest(a[1:], b[1:]) + (a[0] != b[0])
        )

    pairs = line_up(first, second)
    edits = len(first + second) - 2 * len(pairs) + sum(first[i] != second[j] for i, j in pairs)
    assert edits == fewest(first, second)
