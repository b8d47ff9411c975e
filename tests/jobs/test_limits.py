"""Limits on the increase of memory, load time and file size, on real probes."""

import pytest

from benchmarks.common import restamp
from onnxlab.errors import InputError
from onnxlab.gate.decision import decide
from onnxlab.report.formats import render
from onnxlab.schema.spec import parse_spec
from onnxlab_cli.flags.groups import GateFlags
from tests import graphs
from tests.pairs import script_ratio
from tests.runs import as_run, compare_on

LIMITS = {"peak_memory": 5, "load_time": 1000, "file_size": 1}


def lookup(path, rows):
    text = "g (int64[1,64] ids) => (float[1,64,256] y) { y = Gather(table, ids) }"
    return graphs.write(path, text, table=(rows, 256))


def gated(host, base, candidate, **spec):
    spec |= {"providers": "cpu", "levels": "all", "threads": 1}
    run = as_run(compare_on(host, base, candidate, **spec), **spec)
    run.kind = "compare"
    run.gate = decide(run)
    return run


def test_more_weights_fail_with_enough_rounds_and_a_shared_risk(host, tmp_path, monkeypatch):
    script_ratio(monkeypatch, 1)
    base, larger = lookup(tmp_path / "a.onnx", 8192), lookup(tmp_path / "b.onnx", 24576)
    run = gated(host, base, larger, effort="normal", max_increase_pct=LIMITS)
    failed = {(each.code, each.metric) for each in run.gate.reasons if each.effect == "fail"}
    assert failed == {("increased", "peak_memory"), ("increased", "file_size")}
    measured = [each for each in run.comparisons if each.metric != "file_size"]
    assert [each.confidence for each in measured] == [pytest.approx(1 - 0.01 / 3)] * 3
    assert all(each.rounds >= 5 for each in measured)
    text = " ".join(render(run, "text").split())
    assert "File size is above that of the base by +200.0% (from 8.00 to 24.0 MiB)" in text

    run = gated(host, base, restamp(base, larger, 1), effort="normal", max_increase_pct=LIMITS)
    assert run.gate.outcome == "pass"
    assert "within the threshold of 1%" in " ".join(render(run, "text").split())


def test_the_size_is_exact_in_one_round_and_counts_external_data(host, tmp_path):
    base, candidate = (
        graphs.write_with_external_data(tmp_path / f"{name}.onnx") for name in ("base", "candidate")
    )
    run = gated(host, base, candidate, max_increase_pct={"file_size": 0})
    (size,) = (each for each in run.comparisons if each.metric == "file_size")
    files = candidate, tmp_path / "weights/data.bin"
    assert size.candidate_value * 2**20 == sum(each.stat().st_size for each in files)
    assert size.verdict == "same"
    assert "file_size" not in {each.metric for each in gated(host, base, candidate).comparisons}


@pytest.mark.parametrize(
    "typed",
    [
        ["peak_memory=2.5%", "load_time=20"],
        ["Peak-Memory=2,5 %, load_time=20%,"],
    ],
)
def test_limits_are_read_as_they_are_typed(typed):
    spec = parse_spec(GateFlags(max_increase=typed).keys())
    assert spec.max_increase_pct == {"peak_memory": 2.5, "load_time": 20}


@pytest.mark.parametrize(
    ("limits", "said"),
    [({"memory": 5}, "Did you mean 'peak_memory'"), ({"file_size": -1}, "file_size"), (5, "max_")],
)
def test_a_bad_limit_is_refused(limits, said):
    with pytest.raises(InputError, match=said):
        parse_spec({"max_increase_pct": limits})
