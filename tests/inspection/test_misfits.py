"""Shapes that a kernel refuses. onnxruntime itself says which of each pair runs."""

import numpy as np
import onnxruntime
import pytest

from onnxlab.report.models.inspection import model_outline
from tests import graphs

BYTES = {"k": np.ones((4, 3, 3, 3), np.uint8), "s": np.float32(1), "z": np.uint8(0)}
POSITIONS = "n = Shape<start = 1, end = 2>(x)  e = Squeeze(n)  p = Range(zero, e, one)"
STEPS = {"zero": np.int64(0), "one": np.int64(1)}
CELL = {"k": (1, 8, 3), "r": (1, 8, 2)}
ML, MS = "ai.onnx.ml", "com.microsoft"

# The nodes that make y of x, their weights, a shape that runs and one that does not.
CASES = {
    "conv channels": ("y = Conv(x, k)", {"k": (4, 3, 3, 3)}, "1x3x8x8", "1x8x8x3"),
    "conv groups": ("y = Conv<group = 2>(x, k)", {"k": (4, 3, 1, 1)}, "1x6x8x8", "1x3x8x8"),
    "conv on too little": ("y = Conv(x, k)", {"k": (4, 3, 5, 5)}, "1x3x5x5", "1x3x4x4"),
    "conv on far too little": ("y = Conv(x, k)", {"k": (4, 3, 5, 5)}, "1x3x5x5", "1x3x2x2"),
    "strided conv on too little": (
        "y = Conv<strides = [2, 2]>(x, k)", {"k": (4, 3, 5, 5)}, "1x3x5x5", "1x3x2x2"),
    "pool on too little": ("y = MaxPool<kernel_shape = [7, 7]>(x)", {}, "1x3x7x7", "1x3x3x3"),
    "transposed conv": ("y = ConvTranspose(x, k)", {"k": (3, 4, 2, 2)}, "1x3x4x4", "1x4x4x4"),
    "integer conv": (
        "q = QuantizeLinear(x, s, z)  y = ConvInteger(q, k)", BYTES, "1x3x8x8", "1x4x8x8"),
    "quantized conv": (
        "q = QuantizeLinear(x, s, z)  y = QLinearConv(q, s, z, k, s, z, s, z)",
        BYTES, "1x3x8x8", "1x4x8x8"),
    "fused conv": (
        f'y = {MS}.FusedConv<activation = "Relu">(x, k)', {"k": (4, 3, 3, 3)},
        "1x3x8x8", "1x4x8x8"),
    "matmul": ("y = MatMul(x, k)", {"k": (4, 2)}, "3x4", "3x5"),
    "fused matmul": (f"y = {MS}.FusedMatMul(x, k)", {"k": (4, 2)}, "3x4", "3x5"),
    "gemm": ("y = Gemm<transB = 1>(x, k)", {"k": (2, 4)}, "3x4", "3x5"),
    "gemm bias": ("y = Gemm(x, k, b)", {"k": (4, 2), "b": (3, 2)}, "3x4", "5x4"),
    "packed matmul": (
        f"y = {MS}.MatMulNBits<K = 16, N = 2, bits = 4, block_size = 16>(x, k, s)",
        {"k": np.ones((2, 1, 8), np.uint8), "s": (2,)}, "3x16", "3x32"),
    "einsum": ('y = Einsum<equation = "ij,jk->ik">(x, k)', {"k": (4, 2)}, "3x4", "3x5"),
    "lstm width": ("y = LSTM<hidden_size = 2>(x, k, r)", CELL, "5x1x3", "5x1x4"),
    "lstm state": (
        'y = LSTM<hidden_size = 2>(x, k, r, "", "", h)', CELL | {"h": (1, 1, 2)}, "5x1x3", "1x5x3"),
    "gru width": (
        "y = GRU<hidden_size = 2>(x, k, r)", {"k": (1, 6, 3), "r": (1, 6, 2)}, "5x1x3", "5x1x4"),
    "attention": (
        f"y = {MS}.Attention<num_heads = 2>(x, k, b)", {"k": (8, 24), "b": (24,)},
        "1x5x8", "1x8x5"),
    "standard attention": ("y = Attention(x, k, k)", {"k": (1, 2, 5, 4)}, "1x2x3x4", "1x2x4x3"),
    "linear model": (
        f"y = {ML}.LinearRegressor<coefficients = [1.0, 2.0, 3.0]>(x)", {}, "2x3", "2x4"),
    "scaler": (f"y = {ML}.Scaler<offset = [0.0, 1.0], scale = [1.0, 2.0]>(x)", {}, "3x2", "3x4"),
    "batch norm": ("y = BatchNormalization(x, s, s, s, s)", {"s": (3,)}, "1x3x4", "1x4x3"),
    "instance norm": ("y = InstanceNormalization(x, s, s)", {"s": (3,)}, "1x3x4", "1x4x3"),
    "layer norm": ("y = LayerNormalization(x, s)", {"s": (4,)}, "1x3x4", "1x4x3"),
    "rms norm": ("y = RMSNormalization(x, s)", {"s": (4,)}, "1x3x4", "1x4x3"),
    "prelu": ("y = PRelu(x, s)", {"s": (3, 1)}, "1x3x4", "1x4x3"),
    "add": ("y = Add(x, s)", {"s": (3, 1)}, "1x3x4", "1x4x3"),
    "concat": ("y = Concat<axis = 0>(x, s)", {"s": (1, 3)}, "2x3", "2x4"),
    "split": ("y, rest = Split<axis = 1>(x, s)", {"s": [1, 2]}, "2x3", "2x4"),
    "top k": ("y, places = TopK(x, k)", {"k": [5]}, "2x5", "2x4"),
    "gather": ("y = Gather<axis = 1>(x, i)", {"i": [0, 4]}, "2x5", "2x4"),
    "position table": (
        f"{POSITIONS}  y = Gather(table, p)", STEPS | {"table": (16, 4)}, "1x16", "1x17"),
    "space to depth": ("y = SpaceToDepth<blocksize = 2>(x)", {}, "1x1x4x4", "1x1x5x5"),
    "depth to space": ("y = DepthToSpace<blocksize = 2>(x)", {}, "1x4x2x2", "1x6x2x2"),
    "expand": ("y = Expand(x, s)", {"s": [2, 3]}, "1x3", "1x4"),
    "reflecting pad": ('y = Pad<mode = "reflect">(x, p)', {"p": [0, 4, 0, 4]}, "1x5", "1x3"),
}  # fmt: skip


def runs(model, shape):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        session.run(None, {"x": np.ones([*map(int, shape.split("x"))], np.float32)})
    except Exception:
        return False
    return True


@pytest.mark.parametrize(("nodes", "weights", "good", "bad"), CASES.values(), ids=CASES)
def test_no_macs_are_given_for_a_shape_that_cannot_run(inspected, nodes, weights, good, bad):
    axes = ",".join("?" * len(good.split("x")))
    text = f"g (float[{axes}] x) => (y, side) {{ side = MatMul(row, square)  {nodes} }}"
    model = graphs.build(text, 23, row=(1, 4), square=(4, 4), **weights)
    assert (runs(model, good), runs(model, bad)) == (True, False)
    fitting, unfitting = (inspected(model, shapes={"x": shape}) for shape in (good, bad))
    assert (fitting.counted_at.problem, fitting.macs >= 16) == (None, True)
    assert (unfitting.counted_at.problem.code, unfitting.macs) == ("inputs_do_not_fit", 0)
    assert "MACs unknown" in str(model_outline(unfitting)[0])
