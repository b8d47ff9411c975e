import numpy as np
import onnx
import pytest

from onnxlab.errors import InputError
from onnxlab.model.protos import signature
from onnxlab.model.reading import read_proto
from onnxlab.model.skeleton import left_out
from onnxlab.probe.ort_format import is_ort_format
from tests import graphs
from tests.files import to_ort

# onnxruntime fuses the Conv and the Relu into a node that it lists last.
BRANCHING = """g (float[n,3,?,8] x, bool flag, seq(float[2]) rows, float[] any)
=> (float[n,2048,?,6] y, int64 count, float[] z) {
    c = Conv <strides = [1, 1], auto_pad = "VALID"> (x, big, bias)  r = Relu(c)
    y = If(flag) <
        then_branch = t () => (float[n,2048,?,6] a) { a = Elu <alpha = 0.5> (r) },
        else_branch = e () => (float[n,2048,?,6] b) { b = Softmax <axis = 1> (r) }>
    count = SequenceLength(rows)  z = Neg(any)
}"""
MAPPING = """g (map(string, float) m) => (float[1,2] y) {
    y = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b"]> (m)
}"""


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ort")
    branching = graphs.build(BRANCHING, big=(2048, 3, 3, 3), bias=(2048,))
    branching.producer_name = "ORTModule"
    onnx.helper.set_model_props(branching, {"task": "none"})
    onnx.save(branching, folder / "a.onnx")
    paths = [folder / "a.onnx", graphs.write(folder / "b.onnx", MAPPING)]
    return [
        (p, ort.rename(p.with_suffix(""))) for p, ort in zip(paths, to_ort(*paths), strict=True)
    ]


def test_the_format_is_told_by_its_bytes_and_has_the_same_inputs(pairs):
    for plain, ort in pairs:
        assert (is_ort_format(plain), is_ort_format(ort)) == (False, True)
        assert signature(read_proto(ort)) == signature(read_proto(plain))


def test_nodes_come_in_running_order_with_their_attributes_and_subgraphs(pairs):
    model = read_proto(pairs[0][1])
    nodes = {node.op_type: node for node in model.graph.node}
    assert list(nodes).index("FusedConv") < list(nodes).index("If")
    value = onnx.helper.get_node_attr_value
    assert value(nodes["FusedConv"], "strides") == [1, 1]
    assert value(nodes["FusedConv"], "auto_pad") == b"VALID"
    assert value(value(nodes["If"], "then_branch").node[0], "alpha") == 0.5
    assert value(value(nodes["If"], "else_branch").node[0], "axis") == 1
    assert value(read_proto(pairs[1][1]).graph.node[0], "string_vocabulary") == [b"a", b"b"]
    assert {each.domain: each.version for each in model.opset_import} == {
        "": 18,
        "com.microsoft": 1,
    }
    assert (model.producer_name, model.model_version) == ("ORTModule", 0)
    assert [(each.key, each.value) for each in model.metadata_props] == [("task", "none")]
    assert [each.name for each in model.graph.value_info] == ["r"]


def test_only_small_weights_come_with_their_data(pairs):
    weights = {tensor.name: tensor for tensor in read_proto(pairs[0][1]).graph.initializer}
    big, bias = onnx.load(pairs[0][0]).graph.initializer
    assert np.array_equal(*map(onnx.numpy_helper.to_array, (weights["bias"], bias)))
    assert (weights["big"].dims, weights["big"].raw_data) == ([2048, 3, 3, 3], b"")
    place = left_out(weights["big"])
    assert pairs[0][1].read_bytes()[place.offset :][: place.length] == big.raw_data


def test_a_cut_file_is_refused(pairs, tmp_path):
    whole = pairs[1][1].read_bytes()
    for size in range(8, len(whole) - 4, 7):
        (tmp_path / "m").write_bytes(whole[:size])
        with pytest.raises(InputError, match="truncated"):
            read_proto(tmp_path / "m")


def test_it_is_measured_with_proof_of_its_provider(pairs, measure):
    result = measure(pairs[0][1]).results[0]
    assert result.error is None
    assert [(each.provider, each.share) for each in result.placement] == [("cpu", 1)]
    assert "already_optimized" in [warning.code for warning in result.warnings]


def test_an_onnx_file_whose_producer_looks_like_the_mark_is_measured(pairs, measure):
    assert measure(pairs[0][0]).results[0].error is None
