"""The spec that is made from a result measures that result's cell again, and no other."""

import onnx
import pytest

from onnxlab.errors import InputError
from onnxlab.model.protos import signature
from onnxlab.report.runs.repeating import combined, config_keys, input_keys
from tests import graphs
from tests.runs import as_run, compare_on, run_on

ABS = "g (float[{1}] {0}) => (float[?,?] y) {{ y = Abs({0}) }}"
SHARED_NAME = "g (float[n,4] a, float[n,2] b) => (float[?,4] y, float[?,2] z) "
SHARED_NAME += "{ y = Abs(a) z = Abs(b) }"
BRANCHES = """g (float[rows,4] x, bool flag) => (float[rows,4] y) { y = If(flag)
    <then_branch = a () => (float[?,4] p) { p = Abs(x) },
     else_branch = b () => (float[?,4] q) { q = Neg(x) }> }"""


def fed(run, result):
    scenario = next(each for each in run.jobs[0].inputs.scenarios if each.name == result.scenario)
    return [(each.shape, each.values) for each in scenario.inputs]


def assert_repeats(host, path, run, result):
    keys = config_keys(run, result) | input_keys(run, result, signature(onnx.load(path)))
    again = run_on(host, path, **keys)
    (same,) = again.results
    assert fed(again, same) == fed(run, result)
    for key in ("provider", "level", "threads", "copies", "session_options", "provider_options"):
        assert getattr(same, key) == getattr(result, key), key


@pytest.mark.parametrize(
    ("text", "spec", "cells"),
    [
        (ABS.format("x", "rows,4"), {"dims": {"rows": [3, 5]}, "threads": [1, 2]}, 4),
        (ABS.format("x", "rows,?"), {"shapes": {"x": ["2x3", "4x5"]}}, 2),
        (SHARED_NAME, {"shapes": {"a": "3x4", "b": "5x2"}, "values": {"b": "0..9"}}, 1),
        (BRANCHES, {"session_options": {"enable_mem_pattern": False}}, 2),
    ],
    ids=["named axes", "unnamed axes", "one name with two sizes", "a flag"],
)
def test_each_result_of_a_sweep_is_repeated_alone(host, tmp_path, text, spec, cells):
    path = graphs.write(tmp_path / "m.onnx", text)
    run = run_on(host, path, **spec)
    assert len(run.results) == cells
    for result in run.results:
        assert_repeats(host, path, run, result)


@pytest.mark.parametrize("base_input", [("old", "6,4"), ("old", "n,4"), ("x", "rows,9")])
def test_each_side_of_a_comparison_is_repeated_on_what_it_was_fed(host, tmp_path, base_input):
    paths = {
        "base": graphs.write(tmp_path / "base.onnx", ABS.format(*base_input)),
        "candidate": graphs.write(tmp_path / "new.onnx", ABS.format("x", "rows,4")),
    }
    spec = {} if base_input[1] == "6,4" else {"dims": {"rows": 6}}
    run = as_run(compare_on(host, *paths.values(), **spec), **spec)
    assert [shape[0] for result in run.results for shape in result.shapes.values()] == [6, 6]
    for result in run.results:
        assert_repeats(host, paths[result.side], run, result)


def test_settings_are_combined_only_if_one_run_can_hold_them(measurement):
    run = as_run(measurement)

    def keys(**changes):
        return config_keys(run, run.results[0].model_copy(update=changes))

    spinning = {"session.intra_op.allow_spinning": "0"}
    both = combined(
        [keys(threads=1), keys(threads=3, provider="xnnpack", session_options=spinning)]
    )
    assert (both["threads"], both["providers"]) == ([1, 3], ["cpu", "xnnpack"])
    assert both["session_options"] == {}
    for other in ({"session_options": spinning}, {"provider_options": {"use_arena": "0"}}):
        with pytest.raises(InputError, match="One run has one set"):
            combined([keys(), keys(**other)])
    with pytest.raises(InputError, match="Only a tuning"):
        combined([keys(session_options={"intra_op_num_threads": "0"})])
