"""WebGPU on a Vulkan driver in software, and QNN on Qualcomm's simulator."""

import json
import os
import subprocess

import onnx
import pytest

from onnxlab.jobs.calibration.store import CalibrationStore
from onnxlab.jobs.tuning.recommendation import best_of
from onnxlab.report.runs import profile
from onnxlab.report.runs.recommended_settings import _deployed
from onnxlab.report.writers.markdown import to_markdown
from onnxlab.runtimes.session_code import needed_imports, session_code
from tests import generative, graphs
from tests.pairs import script_ratio
from tests.processes import QUICK, onnxlab
from tests.runs import compare_on, run_on, tune_on

pytestmark = pytest.mark.runtimes

BOTH = pytest.mark.parametrize("provider", ["webgpu", "qnn"])
COPIED = {"copies": "included"}


def chain(path, middle="Relu"):
    body = f"[first] a = Conv(x, w)  [middle] b = {middle}(a)  [last] y = Conv(b, w)"
    text = f"g (float[1,4,4,4] x) => (float[1,4,4,4] y) {{ {body} }}"
    return graphs.write(path, text, w=(4, 4, 1, 1))


def codes(result):
    return [warning.code for warning in result.warnings]


def test_a_simulated_device_is_measured_and_marked_and_never_ranked(simulators, tmp_path):
    run = run_on(simulators, chain(tmp_path / "m.onnx"))
    cpu, *others = run.results
    assert [(r.provider, r.copies) for r in others] == [
        ("qnn", "included"),
        ("webgpu", "included"),
        ("webgpu", "excluded"),
    ]
    assert (cpu.fastest, cpu.emulated, run.comparisons) == (True, False, [])
    for result in others:
        assert (result.simulated, result.emulated, result.fastest) == (True, True, False)
        assert (result.outputs.verdict, codes(result)[0]) == ("match", "simulated")
        assert [(part.provider, part.share) for part in result.placement] == [(result.provider, 1)]
    assert [result.device.split()[0] for result in others] == ["Qualcomm's", "llvmpipe", "llvmpipe"]
    assert to_markdown(run).count("SIMULATED") == 2
    assert simulators.runtimes["qnn"].info.provider_labels == ["cpu", "qnn (simulated)"]
    steps = CalibrationStore(simulators, tmp_path).missing()
    assert {step.provider for step in steps} == {"cpu"}


def test_without_copies_a_run_on_webgpu_still_waits_for_its_work(simulators, tmp_path):
    """Only queueing this product takes about a thousandth of the time that it takes to compute."""
    text = "g (float[512,512] x) => (float[512,512] y) { y = MatMul(x, w) }"
    path = graphs.write(tmp_path / "m.onnx", text, w=(512, 512))
    included, excluded = run_on(simulators, path, providers="webgpu").results
    assert (excluded.copies, excluded.outputs.verdict) == ("excluded", "match")
    assert excluded.latency_ms.p50 > included.latency_ms.p50 / 20


@BOTH
def test_what_was_compiled_is_loaded_from_the_cache(simulators, tmp_path, provider):
    path, spec = chain(tmp_path / "m.onnx", "Sigmoid"), COPIED | {"providers": provider}
    (first,), (again,) = (run_on(simulators, path, **spec).results for _ in range(2))
    assert (first.build.reused, again.build.reused, again.build.ms) == (False, True, first.build.ms)
    assert (again.outputs.verdict, again.placement) == ("match", first.placement)
    assert again.placement[0].nodes >= 3


@BOTH
def test_a_node_that_falls_back_is_shown_and_is_a_cause(
    simulators, tmp_path, monkeypatch, provider
):
    script_ratio(monkeypatch, 1.1)
    paths = chain(tmp_path / "a.onnx"), chain(tmp_path / "b.onnx", "com.microsoft.Inverse")
    found = compare_on(simulators, *paths, providers=provider, profile=True, **COPIED)
    split, whole = found.results
    assert ["partial_placement" in codes(each) for each in found.results] == [True, False]
    assert [part.nodes for part in split.placement if part.provider == "cpu"] == [1]
    assert [k.nodes for k in split.profile.kernels if k.provider == "cpu"] == [["middle"]]
    assert {"first", "last"} <= {node for k in whole.profile.kernels for node in k.nodes}
    causes = {cause.kind: cause for cause in found.comparisons[0].causes}
    assert causes["moved_to_cpu"].nodes == ["middle"]
    assert profile.sections(split, split.profile)[0].title.endswith("SIMULATED")


@pytest.mark.parametrize("named", [True, False])
def test_nodes_that_compute_shapes_are_no_fallback_and_no_work(simulators, tmp_path, named):
    text = """g (float[n,3,8,8] x) => (y) <int64[1] zero = {0}, int64[1] rest = {-1}> {
        [conv] c = Conv(x, w)  [shape] s = Shape(c)  [gather] n = Gather(s, zero)
        [square] q = Mul(n, n)  [root] r = Div(q, n)  [concat] t = Concat<axis = 0>(r, rest)
        [reshape] y = Reshape(c, t) }"""
    model = onnx.load(path := graphs.write(tmp_path / "m.onnx", text, w=(4, 3, 3, 3)))
    for node in () if named else model.graph.node:
        node.ClearField("name")
    onnx.save(model, path)
    webgpu, qnn = run_on(simulators, path, providers="webgpu,qnn", **COPIED).results
    assert [part.provider for part in webgpu.placement] == ["webgpu"]
    assert "partial_placement" not in codes(webgpu)
    assert (qnn.state, qnn.error.code) == ("unavailable", "no_nodes_taken")
    assert "fixed shapes" in qnn.error.hint


def test_a_model_that_qnn_cannot_save_compiled_runs_without_a_cache(simulators, tmp_path):
    text = """g (float[1,4,4,4] x, bool c) => (y, z) { a = Conv(x, w)  y, z = If(c) <
        then_branch = t () => (float[1,4,4,4] p, float[1,4,4,4] r) { p = Add(a, v)  r = Abs(a) },
        else_branch = e () => (float[1,4,4,4] q, float[1,4,4,4] s) { q = Neg(a)  s = Abs(a) } > }"""
    model = graphs.build(text, w=(4, 4, 1, 1), v=(1, 4, 4, 4))
    model.graph.node[1].attribute[0].g.initializer.append(model.graph.initializer.pop())
    onnx.save(model, path := tmp_path / "m.onnx")
    (result,) = run_on(simulators, path, providers="qnn", values={"c": True}).results
    assert result.error is None
    assert (result.outputs.verdict, result.build) == ("match", None)


def test_a_backend_that_qnn_lacks_is_unavailable_and_never_the_cpu(simulators, tmp_path):
    options = {"qnn.backend_type": "cpu"}
    path = chain(tmp_path / "m.onnx")
    (result,) = run_on(simulators, path, providers="qnn", provider_options=options).results
    assert (result.state, result.latency_ms) == ("unavailable", None)


def test_webgpu_generates_the_same_tokens(simulators, tmp_path):
    path = generative.write(tmp_path / "decoder" / "m.onnx")
    _, decode = run_on(simulators, path, providers="webgpu", prompt_tokens=9, new_tokens=4).results
    assert decode.state == "ok", decode.error
    assert decode.generation.tokens == generative.greedy(generative.made_up_prompt(9), 4)


def test_a_tuning_recommends_no_simulated_device(simulators, tmp_path):
    path = chain(tmp_path / "m.onnx")
    mixed = tune_on(simulators, path, threads=1, levels="all")
    assert {trial.provider for trial in mixed.jobs[0].tuning.trials} == {"cpu"}
    assert "simulated on this host: qnn, webgpu" in to_markdown(mixed).partition("```")[0]

    alone = tune_on(simulators, path, providers="qnn,webgpu", threads=1, levels="all")
    trials = alone.jobs[0].tuning.trials
    assert {(t.provider, t.fitness) for t in trials} == {("qnn", "fit"), ("webgpu", "fit")}
    assert any(len(trial.changes) for trial in trials)
    report = to_markdown(alone)
    assert (best_of(alone), "SIMULATED" in report, "p50" in report) == (None, True, False)
    assert not any(each.on_front for each in alone.jobs[0].tuning.finalists)


def test_a_model_that_qnn_compiled_is_measured_and_gates_nothing(simulators, tmp_path):
    """The code that a tuning would print compiles it, and the commands then take it as it is."""
    runtime, source = simulators.runtimes["qnn"], chain(tmp_path / "m.onnx")
    (measured,) = run_on(simulators, source, providers="qnn").results
    request = _deployed(measured, runtime.info, "sha256:1", ())
    lines = [
        *needed_imports(request),
        "import onnxruntime as ort",
        *session_code(request, "m.onnx"),
    ]
    for _ in range(2):
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
        command = [runtime.python, "-c", "\n".join(lines)]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    (compiled,) = tmp_path.glob("qnn-cache/1/*.onnx")

    home, flags = simulators.engines_folder.parents[1], [*QUICK, "--format", "json"]
    done = onnxlab(home, "bench", compiled, *flags)
    assert done.returncode == 0, done.stderr
    found = {(r["provider"], r["state"]): r for r in json.loads(done.stdout)["results"]}
    assert found.keys() == {("qnn", "ok"), ("cpu", "unavailable"), ("webgpu", "unavailable")}
    assert found["qnn", "ok"]["outputs"]["verdict"] == "inconclusive"
    assert "compiled for qnn" in found["cpu", "unavailable"]["error"]["message"]

    (profiled,) = run_on(simulators, compiled, providers="qnn", profile=True).results
    assert [kernel.provider for kernel in profiled.profile.kernels] == ["qnn"]

    done = onnxlab(home, "compare", source, compiled, "--provider", "qnn", *flags)
    run = json.loads(done.stdout)
    gate = run["gate"]
    assert run["comparisons"][0]["drift"]["error"] < 1e-5
    assert (done.returncode, gate["outcome"]) == (0, "undecided")
    assert "on a simulated device" in gate["reasons"][0]["message"]
    assert "1 configuration, 1 on a simulated device" in onnxlab(home, "show", run["id"]).stdout
