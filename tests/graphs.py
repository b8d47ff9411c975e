"""Builds the tests' models from ONNX's text syntax."""

import numpy as np
import onnx

# Pinned, because the onnx package's defaults run ahead of onnxruntime.
HEADER = (
    '<ir_version: 9, opset_import: ["" : {}, "ai.onnx.ml" : 3, "com.microsoft" : 1, "own" : 1]>'
)

DENSE = "g (float[batch,16] x) => (float[batch,8] y) { m = MatMul(x, w)  y = Relu(m) }"

# Loops ten times per row, or for ever once there are more than ten rows.
HANGS_ON_MANY_ROWS = """g (float[rows,4] x) => (float[rows,4] y)
<int64 zero = {0}, int64 ten = {10}, int64 many = {1000000000000}, bool yes = {1}> {
    shape = Shape(x)  rows = Gather(shape, zero)  over = Greater(rows, ten)
    trips = Where(over, many, ten)
    y = Loop(trips, yes, x) <body = b (int64 i, bool c, float[?,4] a) => (bool d, float[?,4] z) {
        d = Identity(c)  z = Tanh(a) }>
}"""

# Takes its first branch, whose Loop does nearly all the work. The nodes `idle...` never run.
BRANCHES = """g (float[64,256] x) => (float[64,256] y)
<int64 trips = {9}, bool yes = {1}, float huge = {1000000000}> {
    [total] s = ReduceSum<keepdims = 0>(x)  [test] small = Less(s, huge)
    [choice] y = If(small) <
        then_branch = b () => (float[64,256] z) {
            [loop] z = Loop(trips, yes, x)
            <body = b (int64 i, bool c, float[64,256] a) => (bool d, float[64,256] r) {
                [again] d = Identity(c)  [dense] m = Gemm(a, w)  [act] r = Relu(m) }> },
        else_branch = b () => (float[64,256] e) {
            [idle_neg] n = Neg(x)
            [idle_if] e = If(small) <
                then_branch = b () => (float[64,256] p) { [idle_abs] p = Abs(n) },
                else_branch = b () => (float[64,256] q) { [idle_exp] q = Exp(n) }> }>
}"""


def build(text, opset=18, **weights):
    """Parse a model. A weight given as a tuple is a shape to fill with random numbers."""
    model = onnx.parser.parse_model(HEADER.format(opset) + text)
    random = np.random.default_rng(0)
    for name, weight in weights.items():
        if isinstance(weight, tuple):
            weight = random.normal(0, 0.2, weight).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weight), name))
    return model


def write(path, text=DENSE, opset=18, **weights):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(build(text, opset, **(weights or ({"w": (16, 8)} if text == DENSE else {}))), path)
    return path


def write_with_external_data(path, location="weights/data.bin"):
    (path.parent / location).parent.mkdir(parents=True, exist_ok=True)
    model = build(DENSE, w=(16, 8))
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)
    return path
