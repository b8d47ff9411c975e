"""Real profiles of models with bodies, laid over their graphs. No test depends on speed."""

import numpy as np
import pytest

from onnxlab.explain.drawing import bodies_of
from onnxlab.explain.node_times import NodeTimes, nodes_of, share_of
from onnxlab.inspection.analysis import ModelFiles
from onnxlab.model.bundle import open_bundle
from onnxlab_dashboards.panels import colouring
from tests import graphs
from tests.explain.test_profile import Keeper
from tests.runs import measure_on


@pytest.fixture
def times_of(host, tmp_path):
    def times_of(text, **weights):
        """The profile, and its times over the uploaded graph and over the optimized one."""
        path = graphs.write(tmp_path / "model" / "m.onnx", text, **weights)
        (profile,) = measure_on(host, path, Keeper(tmp_path), profile=True).profiles.values()
        paths = {"uploaded": path, "optimized": tmp_path / "optimized.onnx"}
        files = {graph: ModelFiles.of(open_bundle(each)) for graph, each in paths.items()}
        return profile, *(NodeTimes(profile, g, bodies_of(each)) for g, each in files.items())

    return times_of


def test_each_node_has_its_own_time_and_a_branch_that_never_ran_is_marked(times_of):
    profile, uploaded, optimized = times_of(graphs.BRANCHES, w=(256, 256))
    for times in (uploaded, optimized):
        assert times.never_ran()[1] == {"idle_neg", "idle_if", "idle_abs", "idle_exp"}
        assert [each.operator for each in times.own["choice"]] == ["If"]
        inside = [each for each in profile.kernels if each.inside]
        assert share_of(times.within(*times.held["choice"])) == pytest.approx(share_of(inside))
    assert uploaded.own["dense"] == uploaded.own["act"]
    notes = colouring.notes(uploaded)
    assert notes["act"]["kernel calls"] == "9 in an inference"
    assert notes["idle_abs"]["ran"].startswith("never")
    assert "time in its bodies" in notes["loop"]


def test_a_loop_with_no_trips_never_ran_and_a_branch_of_constants_may_have(times_of):
    _, uploaded, _ = times_of(
        """g (float[4] x) => (float[4] y, float k)
        <int64 none = {0}, bool yes = {1}, float huge = {99}> {
        y = Loop(none, yes, x) <body = b (int64 i, bool c, float[4] a) => (bool d, float[4] z) {
            [idle1] d = Identity(c)  [idle2] z = Tanh(a) }>
        s = ReduceSum<keepdims = 0>(x)  small = Less(s, huge)
        k = If(small) <
            then_branch = b () => (float one) { [folded] one = Constant<value = float {1}>() },
            else_branch = b () => (float n) { [idle3] n = Neg(s) }> }"""
    )
    assert uploaded.never_ran()[1] == {"idle1", "idle2", "idle3"}


def test_kernels_find_their_nodes_where_both_branches_were_given_the_same_names(times_of):
    branch = "b () => (float[4,4] z) {{ m = MatMul(x, w)  a = Add(m, bias)  z = {}(a) }}"
    profile, _, optimized = times_of(
        f"""g (float[4,4] x) => (float[4,4] y) <float huge = {{99}}> {{
        s = ReduceSum<keepdims = 0>(x)  small = Less(s, huge)
        y = If(small) <then_branch = {branch.format("Softsign")},
        else_branch = {branch.format("Erf")}> }}""",
        w=(4, 4),
        bias=np.ones(4, "f"),
    )
    (skipped,), _ = optimized.never_ran()
    (ran,) = (each for each in optimized.bodies if each is not skipped)
    drawn = {nodes_of(each, "optimized")[0] for each in profile.kernels if each.inside}
    assert drawn == set(ran.nodes)


def test_a_call_has_its_functions_time_unless_other_calls_share_it(times_of):
    header = '<domain: "own", opset_import: ["" : 18]>'
    _, uploaded, _ = times_of(
        f"""g (float[64,64] x) => (float[64,64] y) {{
        [once] a = own.Once(x)  [first] b = own.Twice(a)  [second] y = own.Twice(b) }}
        {header} Once (p) => (q) {{ [tanh] q = Tanh(p) }}
        {header} Twice (p) => (q) {{ [soft] q = Softmax(p) }}"""
    )
    fills = colouring.fills(uploaded, "time")
    assert fills.keys() == {"once", "tanh", "soft"}
    assert fills["once"] == fills["tanh"]
    assert "for all 2 nodes" in colouring.notes(uploaded)["first"]["time in its function"]
