import ml_dtypes
import numpy as np
import onnx
import pytest

from onnxlab.errors import InputError, NotFoundError
from onnxlab.inspection import weights
from onnxlab.inspection.node import describe_node
from tests import graphs

TYPES = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int64, np.int8, ml_dtypes.int4]


@pytest.mark.parametrize("storage", ["raw", "typed", "external"])
@pytest.mark.parametrize("dtype", TYPES)
def test_statistics_are_streamed_however_the_weight_is_stored(
    analysed, monkeypatch, dtype, storage
):
    monkeypatch.setattr(weights, "_PIECE_BYTES", 24_000)
    values = np.random.default_rng(0).integers(-8, 8, 140_001).astype(dtype)
    model = graphs.build("g () => (y) { y = Identity(w) }", first=(3,), w=values)
    if storage == "typed":
        tensor = model.graph.initializer[1]
        tensor.CopyFrom(onnx.helper.make_tensor("w", tensor.data_type, values.shape, values))
    (weight,) = describe_node(analysed(model, external=storage == "external"), "#0").inputs
    wide, found = values.astype(np.float64), weight.statistics
    assert (found.min, found.max, found.zeros) == (-8, 7, (wide == 0).sum())
    assert (found.mean, found.std) == pytest.approx((wide.mean(), wide.std()))
    assert weight.stored.bytes == len(onnx.numpy_helper.from_array(values).raw_data)


def test_values_that_are_not_finite_are_counted_apart(analysed):
    values = np.float32([1, 3, np.nan, -np.inf, 1e-40, 0])
    model = graphs.build("g () => (y) { y = LeakyRelu<alpha = 0.1>(w) }", w=values)
    node = describe_node(analysed(model), "y")
    found = node.inputs[0].statistics
    assert (found.max, found.mean, found.zeros, found.denormals, found.not_finite) == (
        3,
        1,
        1,
        1,
        2,
    )
    assert (node.attributes, node.inputs[0].value[2:4]) == ({"alpha": 0.1}, ["nan", "-inf"])


def test_every_node_can_be_addressed(analysed):
    analysis = analysed(
        graphs.build("""g (float[9] x) => (y) {
            [twin] a = Relu(x)  [twin] b = Tanh(a)  c = Neg(b)  ["/head/Abs"] y = Abs(c) }""")
    )
    names = ["Relu#0", "#1", "c", "/head/Abs", "Abs#3"]
    labels = ["Relu#0", "Tanh#1", "Neg#2", "/head/Abs", "/head/Abs"]
    assert [describe_node(analysis, name).node for name in names] == labels
    with pytest.raises(InputError) as shared:
        describe_node(analysis, "twin")
    assert "Relu#0, Tanh#1" in shared.value.hint
    with pytest.raises(NotFoundError) as unknown:
        describe_node(analysis, "head/abs")
    assert "Did you mean '/head/Abs'?" in unknown.value.hint
