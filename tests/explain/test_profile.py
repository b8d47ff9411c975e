"""Real profiles. No test depends on how long anything takes."""

import json
import shutil
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import onnx
import pytest

from onnxlab.explain.events import read_inferences, self_times
from onnxlab.explain.profile import module_of
from onnxlab.explain.work import Work, roofline_bound
from onnxlab.jobs import profiling
from onnxlab.providers.catalog import PROVIDERS
from onnxlab.report.runs.profile import with_the_rest
from onnxlab.report.writers.markdown import to_markdown
from onnxlab.report.writers.terminal import to_text
from onnxlab.schema.calibration import Bandwidth, Calibration, Peaks
from onnxlab.schema.manifest import file_ref
from onnxlab.timing.progress import Observer
from tests import graphs
from tests.runs import as_run, measure_on

RESIDUAL = """g (float[1,16,8,8] x) => (float[1,16,8,8] y) {
    ["/stem/conv/Conv"] a = Conv<pads = [1,1,1,1]>(x, w1)
    ["/stem/bn/BatchNormalization"] b = BatchNormalization(a, s, s, s, v)
    ["/stem/Relu"] c = Relu(b)
    ["/block/conv/Conv"] d = Conv(c, w2)
    ["/block/Add"] e = Add(d, c)
    y = Relu(e)
}"""
RESIDUAL_WEIGHTS = {"w1": (16, 16, 3, 3), "w2": (16, 16, 1, 1), "s": (16,), "v": np.ones(16, "f")}
LOOP = """g (float[4,4] x) => (float[4,4] y) <int64 trips = {7}, bool yes = {1}> {
    [same] t = Tanh(x)
    [loop] y = Loop(trips, yes, t)
    <body = b (int64 i, bool c, float[4,4] a) => (bool d, float[4,4] z) {
        d = Identity(c)  [same] m = MatMul(a, w)  z = Tanh(m) }>
}"""


def peaks(gmacs, gb_per_s, threads=1):
    bandwidth = [
        Bandwidth(bytes=2**16, gb_per_s=4 * gb_per_s),
        Bandwidth(bytes=2**26, gb_per_s=gb_per_s),
    ]
    return Peaks(threads=threads, fp32_gmacs=gmacs, int8_gmacs=None, bandwidth=bandwidth)


def calibrated(host, found):
    subject = {"runtime": "default", "version": "", "provider": "cpu", "at": datetime.now(UTC)}
    return replace(
        host, calibrations=[Calibration(**subject, seconds=1, peaks=[found], noise_pct=1)]
    )


class Keeper(Observer):
    def __init__(self, folder):
        self.folder = folder

    def keep(self, path):
        return file_ref(shutil.copyfile(path, self.folder / path.name))


def profile_of(host, path, observer=None, **spec):
    found = measure_on(host, path, observer, profile=True, **spec)
    (result,) = found.results
    assert result.profile, result.warnings
    return found.profiles[result.id]


@pytest.fixture(scope="module")
def residual(host, tmp_path_factory):
    folder = tmp_path_factory.mktemp("profiled")
    path = graphs.write(folder / "m.onnx", RESIDUAL, **RESIDUAL_WEIGHTS)
    found = measure_on(calibrated(host, peaks(1e4, 1e4)), path, Keeper(folder), profile=True)
    return found, *found.profiles.values(), folder


def test_fused_and_unnamed_nodes_are_found_in_their_kernels(residual):
    _, profile, _ = residual
    own = [kernel for kernel in profile.kernels if kernel.origin == "file"]
    stem = next(kernel for kernel in own if kernel.nodes[0] == "/stem/conv/Conv")
    assert set(stem.nodes) == {"/stem/conv/Conv", "/stem/bn/BatchNormalization", "/stem/Relu"}
    assert sorted(n for k in own if k is not stem for n in k.nodes) == [
        "/block/Add",
        "/block/conv/Conv",
        "Relu#5",
    ]
    assert stem.macs == 16 * 16 * (8 * 3 - 2) ** 2  # Taps on the padding are no work.
    assert (stem.module, stem.calls, stem.output_shapes) == ("stem/conv", 1, [[1, 16, 8, 8]])
    for kernel in profile.kernels:
        assert kernel in own or (kernel.origin, bool(kernel.beside)) == ("inserted", True)
        assert kernel.bound
    assert profile.mapped_share == pytest.approx(1)
    assert sum(part.self_ms for part in profile.operators) == pytest.approx(profile.kernel_ms)
    modules = {part.name: part.self_ms for part in profile.modules}
    assert modules["stem"] == modules["stem/conv"] >= stem.self_ms


def test_each_level_says_what_it_added(residual):
    _, profile, _ = residual
    disable, basic, extended, _ = profile.levels
    assert (profile.file_nodes, disable.nodes, disable.rewrites, basic.nodes) == (6, 6, [], 5)
    assert [(r.kind, r.before, r.after) for r in (*basic.rewrites, *extended.rewrites)] == [
        ("fused", ["Conv", "BatchNormalization"], "Conv"),
        ("fused", ["Conv", "BatchNormalization", "Relu"], "FusedConv"),
    ]


def test_the_trace_and_the_optimized_graph_have_the_files_names(residual, measure):
    _, profile, folder = residual
    assert set(profile.files) == {"trace.json", "optimized.onnx", "optimized.data"}
    for name in ("trace.json", "optimized.onnx"):
        assert b"oxl" not in (folder / name).read_bytes()
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert {event["name"] for event in events} == {"inference", *(k.name for k in profile.kernels)}
    assert [each.name for each in onnx.load(folder / "optimized.onnx").graph.output] == ["y"]
    assert measure(folder / "optimized.onnx").results[0].state == "ok"


def test_the_report_states_the_overhead_and_keeps_names_as_text(residual):
    run = as_run(residual[0])
    run.results[0].profile.kernels[0].nodes[:1] = ["<b>|\x1b[2J"]
    run.results[0].profile.kernels[0].origin = "file"
    text, markdown = to_text(run), to_markdown(run)
    assert "ms with the profiler and" in text
    assert "1 Conv from Conv+BatchNormalization" in text
    assert "\x1b" not in text
    assert r"\<b\>\|" in markdown


def test_a_loops_body_is_counted_once_and_warm_up_not_at_all(host, tmp_path):
    profile = profile_of(host, graphs.write(tmp_path / "m.onnx", LOOP, w=(4, 4)))
    found = {k.nodes[0]: (k.inside, k.calls, k.macs) for k in profile.kernels}
    assert found["Tanh#0"] == found["loop"] == (None, 1, 0)
    assert found["MatMul#3"] == ("loop", 7, 7 * 64)
    assert [note.code for note in profile.notes] == ["not_calibrated"]


def test_a_fusion_whose_chief_has_no_module_gets_the_one_that_holds_its_other_nodes():
    assert module_of(["", "layer.0/query", "", "layer.0/value"]) == "layer.0"
    assert module_of(["conv", "norm"]) == "conv"
    assert module_of(["", ""]) == module_of([]) == ""


def test_a_table_of_parts_accounts_for_the_time_that_it_does_not_list(host, tmp_path):
    profile = profile_of(host, graphs.write(tmp_path / "m.onnx", LOOP, w=(4, 4)))
    first, *others = profile.operators
    listed, rest = with_the_rest(profile, [first])
    assert listed == first
    assert rest.kernels == sum(each.kernels for each in others)
    assert rest.self_ms == pytest.approx(sum(each.self_ms for each in others))
    assert with_the_rest(profile, profile.operators) == profile.operators


def test_self_time_leaves_out_the_bodies_that_an_event_holds(tmp_path):
    def event(name, start, length, operator=None):
        args = {"provider": "CPUExecutionProvider", "node_index": "0", "op_name": operator}
        name, args = (f"{name}_kernel_time", args) if operator else (name, {})
        return json.dumps({"name": name, "ts": start, "dur": length, "tid": 1, "args": args})

    executor = "SequentialExecutor::Execute"
    lines = [
        *(event("a", 12, 20, "Tanh"), event(executor, 11, 22)),
        *(event("a", 41, 30, "Tanh"), event(executor, 41, 30)),
        *(event("loop", 10, 70, "Loop"), event("a", 80, 5, "Tanh")),
        *(event(executor, 9, 80), event("model_run", 8, 90), event("a", 200, 9, "Tanh")),
    ]
    (path := tmp_path / "events").write_text("[\n" + ",\n".join(lines) + "\n]\n")
    found = [
        (t.identity.name, bool(t.parent), t.self_us) for t in self_times(read_inferences(path))
    ]
    assert found == [("loop", False, [18]), ("a", True, [50]), ("a", False, [5])]


def test_a_functions_nodes_and_awkward_names_are_mapped(host, tmp_path):
    model = graphs.build(
        """g (float[8,8] x) => (float[8,8] y) { t = own.Block(x, w)  y = own.Block(t, w) }
        <domain: "own", opset_import: ["" : 18]>
        Block (a, b) => (c) { m = MatMul(a, b)  c = HardSwish(m) }""",
        w=(8, 8),
    )
    model.functions[0].node[0].name = name = 'a "quoted"\\\nname'
    onnx.save(model, path := tmp_path / "m.onnx")
    profile = profile_of(host, path, levels="disable")
    assert sorted(k.nodes for k in profile.kernels if k.operator == "MatMul") == [[name], [name]]
    assert {k.nodes[0] for k in profile.kernels if k.operator != "MatMul"} == {"HardSwish#3"}


@pytest.mark.alone
def test_casts_for_float16_are_shown_as_inserted_and_advised_against(host, tmp_path):
    text = "g (float16[512,512] x) => (float16[512,512] y) { [hard] y = HardSigmoid(x) }"
    found = measure_on(host, graphs.write(tmp_path / "m.onnx", text), profile=True)
    (result,) = found.results
    kinds = {(k.operator == "Cast", k.origin, k.beside, *k.nodes) for k in result.profile.kernels}
    assert kinds == {(True, "inserted", "hard"), (False, "file", None, "hard")}
    assert [each.code for each in result.advice] == ["float16_casts"]


def test_launch_times_are_withheld(host, dense, monkeypatch):
    """A GPU is faked: the CPU's kernels are taken for a device's."""
    monkeypatch.setitem(PROVIDERS, "cpu", replace(PROVIDERS["cpu"], timed_parts="launches"))
    monkeypatch.setattr("onnxlab.explain.recording.CPU", "other")
    profile = profile_of(host, dense)
    assert {(k.self_ms, k.share, k.bound) for k in profile.kernels} == {(None, None, None)}
    assert (profile.kernel_ms, profile.operators) == (None, [])
    assert "launch" in profile.notes[0].message


def test_a_profile_that_fails_costs_no_figure(measure, dense, monkeypatch):
    monkeypatch.setattr(profiling, "read_inferences", lambda _: [])
    (result,) = measure(dense, profile=True).results
    assert (result.state, result.profile) == ("ok", None)
    assert "a million" in next(w.message for w in result.warnings if w.code == "profile_failed")


def test_a_kernel_that_beats_the_calibration_gets_no_share_of_it(host, dense):
    profile = profile_of(calibrated(host, peaks(1e-6, 1e-6)), dense)
    assert {kernel.peak_share for kernel in profile.kernels} == {None}
    assert [note.code for note in profile.notes] == ["calibration_beaten"]


@pytest.mark.parametrize(
    ("work", "all_weights", "expected"),
    [
        (Work(80_000_000, "fp32", 10**6, 10**6, 10**6), 10**6, ("compute", 0.8)),
        (Work(0, None, 0, 20_000_000, 2**20), 0, ("memory", 0.5)),
        (Work(10**6, "fp32", 4 * 10**6, 0, 4 * 10**6), 2**28, ("memory", 0.4)),
        (Work(1000, "fp32", 0, 40_000, 40_000), 0, ("overhead", 0.001)),
        (Work(10**6, "int8", 0, 0, 0), 0, None),
        (Work(None, "fp32", 0, 10**6, 10**6), 0, None),
    ],
)
def test_the_nearer_roof_names_the_bound(work, all_weights, expected):
    found = roofline_bound(work, 1, 1, peaks(100, 10), all_weights)
    assert found == (expected and pytest.approx(expected))
