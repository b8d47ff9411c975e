import numpy as np
import pytest

from onnxlab.inspection import findings
from tests import graphs

NORM = {"w": (3, 3, 1, 1), "s": (3,), "b": (3,), "m": (3,), "v": (3,)}
SIZES = " ".join(f"s{n} = Shape(x)  g{n} = Gather(s{n}, i)" for n in range(4))
SHUFFLES = " ".join(f"t{n} = Transpose(r{n})  r{n + 1} = Flatten(t{n})" for n in range(4))
BRANCH = "a () => (p) { p = Relu(x) }"


def build(nodes, x="float[2,3,4,4]", opset=18, ir_version=9, more="", **weights):
    model = graphs.build(f"g ({x} x {more}) => (y) {{ {nodes} }}", opset, **weights)
    model.ir_version = ir_version
    return model


def tiny(share):
    weight = np.ones(40_000, np.float32)
    weight[: int(share * weight.size)] = 1e-40
    return weight.reshape(4, -1)


CASES = {
    "needs_new_runtime": (build("y = Relu(x)", opset=24), 0, "1.24 or newer"),
    "no_runtime": (build("y = Relu(x)", ir_version=15), 0, "stops at IR version 14"),
    "old_opset": (build("y = Relu(x)", opset=6), 0, "opset 6"),
    "custom_operators": (build("m = own.Glow(x)  y = Shimmer(m)"), 2, "1 own.Glow, 1 Shimmer"),
    "runtime_operators": (build("y = com.microsoft.Gelu(x)"), 1, "com.microsoft.Gelu"),
    "control_flow": (
        build(f"y = If(c) <then_branch = {BRANCH}, else_branch = {BRANCH}>", c=True),
        1,
        "1 If",
    ),
    "shape_plumbing": (build(f"{SIZES}  y = Reshape(x, s0)", i=0), 8, "4 Shape, 4 Gather"),
    "layout_churn": (build(f"r0 = Relu(x)  {SHUFFLES}  y = Relu(r4)"), 8, "8 of the 10"),
    "unfolded_batch_norm": (
        build("c = Conv(x, w)  y = BatchNormalization(c, s, b, m, v)", **NORM),
        1,
        "1 BatchNormalization",
    ),
    "weights_as_inputs": (
        build("y = MatMul(x, w)", more=", float[4,4] w", w=(4, 4)),
        1,
        "1 weight",
    ),
    "denormal_weights": (build("y = MatMul(x, w)", w=tiny(0.5)), 1, "20,000 denormal weights in w"),
    "float16_on_cpu": (build("y = MatMul(x, x)", "float16[4,4]"), 1, "1 MatMul"),
}
CLEAN = {
    "a plain network": build("c = Conv(x, w)  r = Relu(c)  f = Flatten(r)  y = Softmax(f)", **NORM),
    "one Shape": build("s = Shape(x)  t = Transpose(x)  y = Reshape(t, s)"),
    "rearranged weights": build(f"{SHUFFLES}  y = MatMul(x, r4)", r0=(4, 4)),
    "a norm after an activation": build(
        "r = Relu(x)  y = BatchNormalization(r, s, b, m, v)", **NORM
    ),
    "a norm beside a skip": build(
        "c = Conv(x, w)  n = BatchNormalization(c, s, b, m, v)  y = Add(c, n)", **NORM
    ),
    "IR version 3": build("y = MatMul(x, w)", ir_version=3, more=", float[4,4] w", w=(4, 4)),
    "a stray denormal": build("y = MatMul(x, w)", w=tiny(0.0001)),
    "zeros": build("y = MatMul(x, w)", w=np.zeros((4, 4), np.float32)),
    "float16 only for storage": build(
        "f = Cast<to = 1>(w)  y = MatMul(x, f)", w=np.full((4, 4), 1e-7, np.float16)
    ),
}


@pytest.mark.parametrize("code", CASES)
def test_each_flaw_gives_its_finding_and_no_other(inspected, code):
    model, nodes, words = CASES[code]
    (finding,) = inspected(model).findings
    assert (finding.code, finding.node_count, len(finding.nodes)) == (code, nodes, nodes)
    assert words in finding.message
    assert finding.advice


@pytest.mark.parametrize("name", CLEAN)
def test_a_sound_model_has_no_findings(inspected, name):
    assert inspected(CLEAN[name]).findings == []


def test_two_transposes_in_a_row_are_churn_in_any_model(inspected):
    (finding,) = inspected(build("t = Transpose(x)  [second] y = Transpose(t)")).findings
    assert (finding.code, finding.nodes) == ("layout_churn", ["second"])


@pytest.mark.parametrize(("external", "codes"), [(False, ["near_size_limit"]), (True, [])])
def test_only_the_graphs_own_file_nears_the_limit(inspected, monkeypatch, external, codes):
    monkeypatch.setattr(findings, "PROTOBUF_LIMIT_BYTES", 200_000)
    found = inspected(build("y = MatMul(x, w)", w=tiny(0)), external=external)
    assert [finding.code for finding in found.findings] == codes


@pytest.mark.parametrize(
    ("ir_version", "opset", "ml_opset", "release"),
    [
        (6, 11, 1, "1.6"),
        (8, 17, 1, "1.12"),
        (9, 19, 3, "1.15"),
        (8, 17, 4, "1.17"),
        (10, 18, 1, "1.18"),
    ],
)
def test_the_oldest_release_is_the_first_that_takes_every_version(
    inspected, ir_version, opset, ml_opset, release
):
    model = build("y = Relu(x)", opset=opset, ir_version=ir_version)
    next(each for each in model.opset_import if each.domain == "ai.onnx.ml").version = ml_opset
    found = inspected(model)
    assert found.oldest_onnxruntime == release
    assert "needs_new_runtime" not in {finding.code for finding in found.findings}
