"""Each formula against a count that knows no formula."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from onnxlab.inspection.analysis import node_costs
from tests import graphs

QUANTIZATION = {"s": np.float32(1), "z": np.uint8(0)}


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def bytes_(*shape):
    return ones(*shape, dtype=np.uint8)


def one_node(call, outputs="y", opset=18, **weights):
    model = graphs.build(f"g () => ({outputs}) {{ {outputs} = {call} }}", opset, **weights)
    model.ir_version = 11
    return model


def run(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {})


def check(analysed, model, macs):
    (cost,) = node_costs(analysed(model))
    assert cost.macs == macs > 0
    assert cost.output_shapes == [list(output.shape) for output in run(model)]


PRODUCTS = [
    ("Conv(a, b)", ones(2, 3, 9), ones(4, 3, 2)),
    ("Conv<group=2, strides=[2,3], dilations=[2,1]>(a, b)", ones(2, 4, 9, 8), ones(6, 2, 3, 2)),
    ("Conv<group=3>(a, b)", ones(1, 3, 4, 5, 6), ones(3, 1, 2, 2, 3)),
    ("ConvTranspose<group=2, strides=[2,2]>(a, b)", ones(2, 4, 5, 6), ones(4, 3, 3, 2)),
    ("ConvTranspose<group=4, output_padding=[1], strides=[2]>(a, b)", ones(1, 4, 5), ones(4, 1, 3)),
    ("ConvInteger(a, b)", bytes_(1, 3, 6, 6), bytes_(2, 3, 3, 3)),
    ("QLinearConv(a, s, z, b, s, z, s, z)", bytes_(1, 3, 6, 6), bytes_(2, 3, 3, 3)),
    ("MatMul(a, b)", ones(2, 1, 4, 5), ones(3, 5, 6)),
    ("MatMul(a, b)", ones(5), ones(3, 5, 6)),
    ("MatMul(a, b)", ones(3, 4, 5), ones(5)),
    ("Gemm<transA=1, transB=1>(a, b)", ones(5, 3), ones(4, 5)),
    ("MatMulInteger(a, b)", bytes_(2, 3, 5), bytes_(5, 4)),
    ("QLinearMatMul(a, s, z, b, s, z, s, z)", bytes_(3, 5), bytes_(5, 4)),
    ('Einsum<equation="bhid, bhjd -> bhij">(a, b)', ones(2, 3, 4, 5), ones(2, 3, 6, 5)),
    ('Einsum<equation="...ij,...jk->...ik">(a, b)', ones(2, 1, 4, 5), ones(1, 3, 5, 6)),
    ('Einsum<equation="ij,jk">(a, b)', ones(4, 5), ones(5, 6)),
    ('com.microsoft.FusedConv<activation="Relu">(a, b)', ones(1, 3, 6, 6), ones(2, 3, 3, 3)),
    ('com.microsoft.FusedGemm<activation="Relu", transA=1>(a, b)', ones(5, 3), ones(5, 4)),
    ("com.microsoft.FusedMatMul<transA=1, transB=1>(a, b)", ones(2, 5, 3), ones(2, 4, 5)),
    ("com.microsoft.FusedMatMul<transBatchA=1>(a, b)", ones(3, 2, 5), ones(2, 5, 4)),
    ("com.microsoft.QGemm<transB=1>(a, s, z, b, s, z)", bytes_(3, 5), bytes_(4, 5)),
    ("com.microsoft.MatMulIntegerToFloat(a, b, s, s)", bytes_(3, 5), bytes_(5, 4)),
    ("com.microsoft.DynamicQuantizeMatMul(a, b, s)", ones(3, 5), bytes_(5, 4)),
    (
        "com.microsoft.QLinearConv<channels_last=1>(a, s, z, b, s, z, s, z)",
        bytes_(1, 6, 7, 3),
        bytes_(2, 3, 3, 2),
    ),
]


@pytest.mark.parametrize(("call", "a", "b"), PRODUCTS, ids=[case[0] for case in PRODUCTS])
def test_products_of_ones_add_up_to_the_macs(analysed, call, a, b):
    model = one_node(call, a=a, b=b, **QUANTIZATION)
    check(analysed, model, round(float(run(model)[0].sum())))


def test_four_bit_weights_count_as_what_they_stand_for(analysed, inspected):
    call = "com.microsoft.MatMulNBits<K=32, N=3, bits=4, block_size=16>(a, b, scales)"
    # Each half of a byte is 9, which is 1 above the default zero point.
    model = one_node(call, a=ones(2, 5, 32), b=bytes_(3, 2, 8) * 0x99, scales=ones(3, 2))
    check(analysed, model, run(model)[0].sum())
    assert dict(inspected(model).parameters_by_type["uint4"]) == {"parameters": 96, "bytes": 48}


def test_an_einsum_of_three_costs_what_its_two_products_do(inspected):
    weights = {"a": ones(2, 3), "b": ones(3, 4), "c": ones(4, 5)}
    pairs = graphs.build("g () => (y) { m = MatMul(a, b)  y = MatMul(m, c) }", **weights)
    whole = one_node('Einsum<equation="ij,jk,kl->il">(a, b, c)', **weights)
    assert inspected(whole).macs == inspected(pairs).macs


@pytest.fixture
def reference_macs(monkeypatch):
    """Runs onnx's reference implementation, and adds up the terms of the products that it takes."""

    def count(model):
        terms = []

        def product(a, b):
            terms.append((np.ones(a.shape) @ np.ones(b.shape)).sum())
            return a @ b

        evaluator = ReferenceEvaluator(model)
        with monkeypatch.context() as patch:
            patch.setattr(np, "dot", product)
            patch.setattr(np, "matmul", product)
            evaluator.run(None, {})
        return sum(terms)

    return count


@pytest.mark.parametrize(("direction", "ways"), [("forward", 1), ("bidirectional", 2)])
@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers(analysed, reference_macs, op, gates, direction, ways):
    def layer(op, gates, direction="forward", ways=1):
        call = f'{op}<hidden_size=5, direction="{direction}">(x, w, r)'
        return one_node(call, x=(7, 2, 3), w=(ways, gates * 5, 3), r=(ways, gates * 5, 5))

    # The reference works out both forms of a GRU's candidate gate, and then picks one.
    unused = reference_macs(layer("RNN", 1)) if op == "GRU" else 0
    one_way = reference_macs(layer(op, gates)) - unused
    check(analysed, layer(op, gates, direction, ways), ways * one_way)


def test_quantized_lstm(analysed, reference_macs):
    plain = one_node("LSTM<hidden_size=5>(x, w, r)", x=(7, 2, 3), w=(1, 20, 3), r=(1, 20, 5))
    call = (
        'com.microsoft.DynamicQuantizeLSTM<hidden_size=5>(x, w, r, "", "", "", "", "", s, z, s, z)'
    )
    weights = {"w": bytes_(1, 3, 20), "r": bytes_(1, 5, 20), "s": ones(1), "z": bytes_(1)}
    check(analysed, one_node(call, x=(7, 2, 3), **weights), reference_macs(plain))


CACHES = {"pk": (1, 2, 5, 8), "pv": (1, 2, 5, 8)}


def attention(heads):
    """Three new tokens after five cached ones, with two heads of keys."""
    call = f'Attention<q_num_heads={heads}, kv_num_heads=2>(q, k, v, "", pk, pv)'
    return one_node(call, "y, a, b", 23, q=(1, 3, heads * 8), k=(1, 3, 16), v=(1, 3, 16), **CACHES)


def test_attention(analysed, reference_macs):
    wide = one_node("Attention(q, k, v)", opset=23, q=(2, 4, 3, 8), k=(2, 2, 5, 8), v=(2, 2, 5, 6))
    for model in (wide, attention(4)):
        check(analysed, model, reference_macs(model))


def test_multi_head_and_group_query_attention(analysed, reference_macs):
    weights = {"k": (1, 3, 16), "v": (1, 3, 16), **CACHES}
    call = 'com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, "", "", "", pk, pv)'
    model = one_node(call, "y, a, b", q=(1, 3, 16), **weights)
    check(analysed, model, reference_macs(attention(2)))
    call = "com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(q, k, v, pk, pv, n, t)"
    model = one_node(call, "y, a, b", q=(1, 3, 32), n=np.int32([7]), t=np.int32(8), **weights)
    check(analysed, model, reference_macs(attention(4)))


@pytest.mark.parametrize(
    ("call", "dtype"),
    [
        ('Attention<num_heads=2>(x, w, bias, "", past)', np.float32),
        ('QAttention<num_heads=2>(x, w, bias, s, s, "", z, z, past)', np.uint8),
    ],
)
def test_attention_that_projects_its_input(analysed, reference_macs, call, dtype):
    weights = {"x": ones(1, 3, 16, dtype=dtype), "w": ones(16, 48, dtype=dtype), "bias": (48,)}
    model = one_node(
        f"com.microsoft.{call}", "y, p", past=(2, 1, 2, 5, 8), **weights, **QUANTIZATION
    )
    projection = (ones(3, 16) @ ones(16, 48)).sum()
    check(analysed, model, projection + reference_macs(attention(2)))


def test_a_linear_model(analysed):
    model = one_node("ai.onnx.ml.LinearRegressor<targets=2>(x)", x=ones(4, 3))
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("coefficients", [1.0] * 6))
    check(analysed, model, run(model)[0].sum())
