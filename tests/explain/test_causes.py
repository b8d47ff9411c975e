"""Real profiles of both sides. The verdict is given, so that no test depends on a measurement."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from onnxlab.explain.advice import across_cells
from onnxlab.providers.catalog import PROVIDERS
from onnxlab.report.writers.markdown import to_markdown
from onnxlab.schema.runs import ReferenceVersion
from onnxlab.schema.timings import Block, RawTimings, RoundTimings
from tests import graphs
from tests.pairs import script_ratio
from tests.runs import as_run, compare_on

WEIGHTS = {"w1": (64, 64), "w2": (64, 64)}
HEAD = "g (float[256,64] x) => (float[256,64] y%s) { %s }"
BASE = "[up] a = MatMul(x, w1)  [act] b = Tanh(a)  [down] y = MatMul(b, w2)"


@pytest.fixture
def explain(host, tmp_path, monkeypatch):
    def explain(base, candidate, ratio=2, **more):
        script_ratio(monkeypatch, ratio)
        paths = tmp_path / "base.onnx", tmp_path / "candidate.onnx"
        for model, path in zip((base, candidate), paths, strict=True):
            onnx.save(model, path)
        return compare_on(host, *paths, **more)

    return explain


def model(body=BASE, outputs="", **weights):
    return graphs.build(HEAD % (outputs, body), **WEIGHTS | weights)


def first(found):
    cause = found.comparisons[0].causes[0]
    return cause.kind, cause.nodes


@pytest.mark.alone
def test_a_layer_that_grew_comes_before_a_small_node_that_was_added(explain):
    body = "[n3] a = MatMul(x, w1)  [n1] b = Tanh(a)  [n2] c = MatMul(b, w2)  [n0] y = Neg(c)"
    found = explain(model(), model(body, w1=(64, 4096), w2=(4096, 64)))
    kind, nodes = first(found)
    assert (kind, set(nodes)) == ("grew", {"n1", "n2", "n3"})
    run = as_run(found).model_copy(update={"kind": "compare"})
    run.rivals = [ReferenceVersion(side="base", model=run.model)]
    assert "is slower, by" in (markdown := to_markdown(run))
    assert "grew: its weights went from" in markdown.partition("<details>")[0]


@pytest.mark.alone
def test_a_faster_model_names_the_nodes_that_it_lost(explain):
    body = f"{BASE.replace(' y =', ' c =')}  [big] d = MatMul(c, w3)  [back] y = MatMul(d, w4)"
    found = explain(model(body, w3=(64, 4096), w4=(4096, 64)), model(), ratio=0.1)
    kind, nodes = first(found)
    assert (kind, set(nodes), found.comparisons[0].causes[0].change_ms < 0) == (
        "removed",
        {"big", "back"},
        True,
    )


@pytest.mark.alone
def test_a_lost_fusion_is_found_though_no_node_changed(explain):
    def quantized(outputs):
        return graphs.build(
            f"""g (uint8[1,4,4,64] x) => (uint8[1,4,4,2048] y{outputs})
            <float s = {{0.1}}, uint8 z = {{128}}, int8 wz = {{0}}> {{
            a = DequantizeLinear(x, s, z)  v = DequantizeLinear(w, s, wz)
            [dense] m = MatMul(a, v)  y = QuantizeLinear(m, s, z) }}""",
            w=np.ones((64, 2048), "int8"),
        )

    found = explain(quantized(""), quantized(", float[1,4,4,2048] m"), ratio=1.05)
    assert first(found)[0] == "fusion_lost"
    assert "dense" in first(found)[1]
    assert "QLinearMatMul ran there, and now" in found.comparisons[0].causes[0].message


@pytest.mark.alone
def test_quantizing_that_costs_time_says_in_which_kernels(explain):
    head = "g (float[4096,64] x) => (float[4096,64] y) <float s = {0.1}> { %s }"
    rounded = "q = QuantizeLinear<axis = 1>(x, scales)  d = DequantizeLinear<axis = 1>(q, scales)"
    scales = np.full(64, 0.1, "f")
    base, candidate = head % "y = Neg(x)", head % f"{rounded}  y = Neg(d)"
    found = explain(graphs.build(base), graphs.build(candidate, scales=scales))
    assert first(found)[0] == "precision"
    (advice,) = found.results[0].advice
    assert (advice.code, "QuantizeLinear takes" in advice.message) == ("int8_slower", True)


def test_another_runtime_is_the_cause_when_the_model_is_the_same(explain, host, monkeypatch):
    default = host.runtimes["default"]
    old = type(default)(default.python, default.info.model_copy(update={"name": "old"}))
    monkeypatch.setitem(host.runtimes, "old", old)
    found = explain(model(), model(), terms={"runtime": "old"}, runtimes="old,default")
    (cause,) = found.comparisons[0].causes
    assert (cause.kind, cause.change_ms) == ("environment", found.comparisons[0].change_ms)
    assert found.comparisons[0].unexplained_ms == 0
    assert cause.message.startswith("The runtime is default (onnxruntime ")


def test_without_node_times_a_cause_has_no_milliseconds(explain, monkeypatch):
    """A GPU is faked: the CPU's kernels are taken for a device's."""
    monkeypatch.setitem(PROVIDERS, "cpu", replace(PROVIDERS["cpu"], timed_parts="launches"))
    monkeypatch.setattr("onnxlab.explain.recording.CPU", "other")
    comparison = explain(model(), model(w1=(64, 128), w2=(128, 64))).comparisons[0]
    (cause,) = comparison.causes
    assert (cause.kind, cause.change_ms) == ("grew", None)
    assert comparison.unexplained_ms == comparison.change_ms > 0


def test_a_failure_to_explain_costs_no_verdict(explain, monkeypatch):
    monkeypatch.setattr("onnxlab.explain.regions.align", lambda *_: 1 / 0)
    comparison = explain(model(), model(w1=(64, 128), w2=(128, 64))).comparisons[0]
    assert (comparison.verdict, comparison.causes) == ("slower", [])
    assert [note.code for note in comparison.notes] == ["causes_unknown"]


def rounds_of(ms, spread):
    def block(number):
        latency_ns = int(ms * 1e6 * (1 + spread * (-1) ** number))
        return Block(turn=0, kept=True, latencies_ns=[latency_ns], cpu_ns=0, waited=0)

    sizes = {"load_ns": 1, "first_inference_ns": 1, "base_memory_bytes": 1}
    return RawTimings(rounds=[RoundTimings(round=n, blocks=[block(n)], **sizes) for n in range(6)])


@pytest.mark.parametrize(
    ("key", "values", "ms", "spread", "expected"),
    [
        ("level", ("extended", "all"), 1.2, 0.01, "The level all is 20.0% slower than extended."),
        ("level", ("extended", "all"), 1.2, 0.3, None),
        ("level", ("basic", "all"), 1.2, 0.01, None),
        ("threads", (1, 4), 0.8, 0.01, "4 threads are 1.25 times as fast as 1."),
        ("threads", (1, 4), 0.4, 0.01, None),
        ("copies", ("excluded", "included"), 4, 0.01, "Copying to and from the device takes 75%"),
        ("copies", ("excluded", "included"), 1.2, 0.01, None),
    ],
)
def test_advice_needs_a_difference_that_was_measured(
    measurement, key, values, ms, spread, expected
):
    template = next(result for result in measurement.results if result.state == "ok")
    results = [template.model_copy(update={"id": str(n), key: v}) for n, v in enumerate(values)]
    found = list(across_cells(results, {"0": rounds_of(1, 0), "1": rounds_of(ms, spread)}, 2))
    told = [(result.id, notice.message[: len(expected)]) for result, notice in found]
    assert told == ([("1", expected)] if expected else [])


def test_larger_inputs_are_the_cause_and_not_the_nodes_that_they_flow_through(explain):
    larger = graphs.build(HEAD.replace("256", "2048") % ("", BASE), **WEIGHTS)
    comparison = explain(model(), larger, ratio=8).comparisons[0]
    (cause,) = comparison.causes
    assert (cause.kind, cause.change_ms) == ("environment", comparison.change_ms)
    assert cause.message.startswith("The inputs differ (x: 256x64 -> 2048x64).")


def test_a_wider_layer_on_larger_inputs_is_not_blamed_alone(explain):
    both = graphs.build(HEAD.replace("256", "2048") % ("", BASE), w1=(64, 96), w2=(96, 64))
    (cause,) = explain(model(), both, ratio=12).comparisons[0].causes
    assert cause.message.startswith("The inputs differ (x: 256x64 -> 2048x64), and a change")
    assert "its weights went from [64, 64] to" in cause.message
