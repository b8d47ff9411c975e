"""Real profiles, whose probes are made to report that they waited for a CPU."""

import csv
import io
import itertools

import pytest

from onnxlab.host import sensors
from onnxlab.report.formats import render
from onnxlab.report.results.causes import cause_lines, cause_text
from onnxlab.schema.alerts import AlertFinding
from onnxlab.schema.document import Notice
from onnxlab.timing.context import JobContext
from onnxlab_dashboards.standalone import to_report
from tests import graphs
from tests.pairs import script_ratio
from tests.runs import compare_on, run_on


@pytest.fixture
def script_waits(monkeypatch):
    """Only profiled sessions wait. With `slowed_ns`, each inference that waited takes so long."""

    def script_waits(waits, sensed=(), slowed_ns=None):
        real, calls = JobContext.time, itertools.cycle(waits)

        def time(self, probe, cell, **arguments):
            timing = real(self, probe, cell, **arguments) | {"waited": 0}
            if cell.model_path != self.model_path and next(calls):
                slowed = [slowed_ns or each for each in timing["latencies_ns"]]
                timing |= {"waited": 0.5, "latencies_ns": slowed}
            return timing

        monkeypatch.setattr(JobContext, "time", time)
        monkeypatch.setattr(sensors, "disturbances", lambda *_: list(sensed))

    return script_waits


def test_a_profile_from_a_busy_host_says_so_though_the_timing_was_clean(host, dense, script_waits):
    script_waits([True])
    run = run_on(host, dense, profile=True)
    (result,) = run.results
    assert "host_busy" not in [each.code for each in result.warnings]
    assert [each.code for each in result.profile.warnings] == ["host_busy"]
    for text in (render(run, "text"), render(run, "markdown"), to_report(run, {})):
        assert "This profile was disturbed. The host was busy" in text
    assert next(csv.DictReader(io.StringIO(render(run, "csv"))))["profile_warnings"] == "host_busy"


def test_a_few_disturbed_turns_are_left_out_and_the_sensors_are_read(host, dense, script_waits):
    script_waits([False] * 4 + [True], [Notice(code="swapping", message="It swapped.")], 10**9)
    profile = run_on(host, dense, profile=True).results[0].profile
    assert [each.code for each in profile.warnings] == ["swapping"]
    assert 10**3 not in (profile.profiled_ms, profile.plain_ms)


def test_causes_from_disturbed_profiles_say_so_wherever_they_go(
    host, tmp_path, script_waits, monkeypatch
):
    script_waits([True])
    script_ratio(monkeypatch, 2)
    text = "g (float[256,64] x) => (float[256,64] y) {{ a = MatMul(x, w)  y = {}(a) }}"
    paths = (
        graphs.write(tmp_path / f"{each}.onnx", text.format(each), w=(64, 64))
        for each in ("Neg", "Softmax")
    )
    comparison = compare_on(host, *paths).comparisons[0]
    first, *others = (line.text for line in cause_lines("cpu", comparison))
    assert first.startswith("cpu: The profiles behind its causes were disturbed. The host was busy")
    assert others[0].startswith("Why cpu is slower")
    finding = AlertFinding(rule="slower", message="", causes=comparison.causes)
    stored = AlertFinding.model_validate_json(finding.model_dump_json())
    assert "from a disturbed profile" in cause_text(stored.causes[0])
