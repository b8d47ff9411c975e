import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnxlab.model.graph import Graph

HEAD = '<ir_version: 10, opset_import: ["" : 18, "my" : 1]>'
FUNCTION = '<domain: "my", opset_import: ["" : %d, "my" : 1]>'


def read(main, *functions, opset=18):
    parts = [HEAD, main, *(FUNCTION % opset + each for each in functions)]
    return Graph(onnx.parser.parse_model("\n".join(parts)))


def labels(nodes):
    return [node.label for node in nodes]


def test_a_node_without_a_name_of_its_own_is_labelled_by_its_position_in_the_file():
    graph = read(
        """g (float[2] x, bool c) => (float[2] y) {
            [twin] a = Relu(x)
            [choice] b = If(c) <then_branch = t () => (float[2] p) { p = Neg(a) },
                                else_branch = e () => (float[2] p) { [twin] p = Abs(a) }>
            y = Exp(b) }"""
    )
    assert labels(graph.nodes) == ["Relu#0", "choice", "Neg#2", "Abs#3", "Exp#4"]
    assert labels(graph.nodes[0].successors()) == ["Neg#2", "Abs#3"]
    assert graph.nodes[2].graph.owner is graph.nodes[1]
    assert labels(graph.running_nodes) == ["Relu#0", "Neg#2", "Abs#3", "choice", "Exp#4"]
    assert graph.inlined is graph


def test_nodes_in_any_order_run_after_their_producers_and_know_what_they_compute_from():
    graph = read(
        """g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
            [use] y = Mul(r, v)  [reshape] r = Reshape(x, n)  [negate] n = Abs(s)
            [shape] s = Shape(x)  [prepare] v = Neg(w) }"""
    )
    order = labels(graph.running_nodes)
    assert order.index("shape") < order.index("negate") < order.index("reshape") < 4
    assert [node.role for node in graph.nodes] == ["data", "data", "shape", "shape", "constant"]
    assert [tensor.name for tensor in graph.nodes[0].weights()] == ["w"]


@pytest.mark.parametrize("opset", [17, 18])
def test_the_copies_of_a_function_keep_their_label_and_get_the_attributes_of_their_call(opset):
    file = read(
        """g (float[2] x) => (float[2] y) {
            [one] a = my.Leak <slope = 0.5> (x)  [two] y = my.Outer(a) }""",
        "Leak <slope: float = 0.25> (p) => (q) {[leak] q = LeakyRelu <alpha: float = @slope> (p)}",
        "Outer (p) => (q) { [inner] r = my.Leak(p)  q = Neg(r) }",
        opset=opset,
    )
    before, graph = file.model.SerializeToString(), file.inlined
    assert labels(graph.nodes) == ["leak", "leak", "Neg#4"]
    assert [node.attribute("alpha") for node in graph.nodes] == [0.5, 0.25, None]
    assert graph.nodes[0].in_file is graph.nodes[1].in_file is file.nodes[2]
    assert labels(graph.nodes[0].successors()) == ["leak"]
    calls = {call.in_file.label: call for call in graph.inlined_calls[graph.main]}
    assert calls.keys() == {"one", "two", "inner"}
    assert list(calls["inner"].inputs) == list(graph.nodes[0].outputs)
    assert list(calls["inner"].outputs) == list(graph.nodes[1].outputs)
    onnx.checker.check_model(graph.model, full_check=True)
    assert file.model.SerializeToString() == before


@pytest.mark.parametrize(
    "functions",
    [
        ["F0 (p) => (q) { q = my.F0(p) }"],
        [f"F{n} (p) => (q) {{ r = my.F{n + 1}(p)  q = my.F{n + 1}(r) }}" for n in range(40)],
    ],
    ids=["recursive", "doubling"],
)
def test_functions_that_would_never_stop_expanding_stay_calls(functions):
    graph = read("g (float[2] x) => (float[2] y) { y = my.F0(x) }", *functions)
    assert graph.inlined is graph
    assert graph.called(graph.nodes[0]) is graph.bodies[1]


def test_sparse_tensors_and_text_that_is_not_utf8_are_read():
    values = numpy_helper.from_array(np.ones(1, np.float32), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([1])), [4])
    nodes = [
        helper.make_node("Constant", [], ["c"], sparse_value=sparse),
        helper.make_node("Constant", [], ["t"], value_strings=[b"\xff"]),
        helper.make_node("Add", ["w", "c"], ["y"]),
    ]
    output = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [4])
    model = helper.make_model(
        helper.make_graph(nodes, "g", [], [output], sparse_initializer=[sparse])
    )
    _, words, add = Graph(model).nodes
    assert [value.sparse.dims for value in add.inputs] == [[4], [4]]
    assert words.outputs[0].stored.string_data == [b"\xff"]


def test_a_classifier_that_gives_maps_is_read():
    graph = read(
        """g (float[1,2] x) => (seq(map(int64, float)) y) {
            y = ai.onnx.ml.ZipMap <classlabels_int64s = [0, 1]> (x) }"""
    )
    assert graph.main.outputs[0].declared.sequence_type.elem_type.HasField("map_type")


def test_a_cycle_and_a_name_that_nothing_defines_are_read():
    graph = read("g (float[2] x) => (float[2] y) { a = Add(y, lost)  y = Neg(a) }")
    assert labels(graph.running_nodes) == ["Add#0", "Neg#1"]
    assert graph.nodes[0].inputs[1].producer() is None
