"""IOBinding, as a GPU's tensors take it, on real onnxruntime with the CPU as the device."""

import os

import numpy as np
import pytest

from onnxlab.probe.commands import Commands
from onnxlab.probe.libraries import UnavailableError
from onnxlab.probe.values import RawTensor, write_values
from onnxlab.report.writers.markdown import to_markdown
from tests import graphs
from tests.runs import as_run

NEGATE = "g (float[n] x) => (float[n] y) { y = Neg(x) }"


@pytest.fixture
def bound(tmp_path):
    def bound(text, values, fixed=False, copies=False, **load):
        probe, model = Commands(), os.fspath(graphs.write(tmp_path / "m.onnx", text))
        load |= {"provider": "CPUExecutionProvider", "level": "all", "threads": 1}
        probe.load(model=model, placement=False, **load)
        write_values(tmp_path / "feeds", [{"x": value} for value in values])
        binding = {"device": "cpu", "device_id": 0, "fixed": fixed, "copies": copies}
        probe.feed(tmp_path / "feeds", binding)
        return probe

    return bound


def floats(*rows):
    return [np.array(row, np.float32) for row in rows]


@pytest.mark.parametrize(("fixed", "copies"), [(False, False), (True, False), (True, True)])
def test_each_sample_gets_its_own_outputs_pass_after_pass(bound, fixed, copies):
    probe = bound(NEGATE, floats([1, 2], [3, 4]), fixed, copies)
    probe.session.run = None
    assert len(probe.runner.time(3)) == 6
    assert [each["y"].tolist() for each in probe.runner.outputs()] == [[-1, -2], [-3, -4]]


def test_shapes_may_vary_unless_the_addresses_are_fixed(bound):
    values = floats([1], [3, 4])
    assert [each["y"].size for each in bound(NEGATE, values).runner.outputs()] == [1, 2]
    with pytest.raises(UnavailableError, match="fixed shapes"):
        bound(NEGATE, values, fixed=True)


def test_bfloat16_can_be_bound_and_strings_cannot(bound):
    text = "g ({0}[2] x) => ({0}[2] y) {{ y = Identity(x) }}"
    value = RawTensor(16, (2,), b"\xc0\x3f\x00\xc0")
    assert bound(text.format("bfloat16"), [value]).runner.outputs() == [{"y": value}]
    with pytest.raises(UnavailableError, match=r"x is a tensor\(string\)"):
        bound(text.format("string"), [np.array(["a", "b"], object)])


def test_session_options_reach_the_session(bound):
    given = {"enable_mem_pattern": "0", "execution_mode": "parallel", "inter_op_num_threads": "2"}
    probe = bound(NEGATE, floats([1]), session_options=given | {"session.disable_prepacking": "1"})
    options = probe.session.get_session_options()
    assert (options.enable_mem_pattern, options.inter_op_num_threads) == (False, 2)
    assert options.execution_mode.name == "ORT_PARALLEL"
    assert options.get_session_config_entry("session.disable_prepacking") == "1"


def test_timings_with_and_without_copies_are_never_ranked_together(measure, dense):
    options = {"enable_mem_pattern": "0"}
    found = measure(dense, copies="included,excluded", levels="basic,all", session_options=options)
    copies = {result.id: result.copies for result in found.results}
    assert {result.outputs.verdict for result in found.results} == {"match"}
    assert all(result.session_options == options for result in found.results)
    assert sorted(r.copies for r in found.results if r.fastest) == ["excluded", "included"]
    assert [copies[c.base] == copies[c.candidate] for c in found.comparisons] == [True, True]
    titles = [line for line in to_markdown(as_run(found)).splitlines() if line.startswith("###")]
    assert [title.endswith("without host copies") for title in titles] == [False, True]
