import csv
import io
import json
from xml.etree import ElementTree

import pytest

from onnxlab.report.formats import FORMATS, render
from onnxlab.schema.document import Notice
from onnxlab.schema.gate import Gate, Reason
from onnxlab.schema.names import Version
from onnxlab.schema.outputs import Drift
from onnxlab.schema.results import Comparison
from onnxlab.schema.runs import ReferenceVersion
from tests.runs import as_run

NASTY = '=<b>|@team "&\n# x\x00\x1b\ufffe'
SIZES = {"threshold_pct": 2, "confidence": 0.99, "rounds": 9}


def compared(against, verdict, change=None, metric="latency_p50"):
    low, high = (None, None) if change is None else (change - 1, change + 1)
    sizes = SIZES | {"change_pct": change, "change_low_pct": low, "change_high_pct": high}
    if change is not None:
        sizes |= {"base_value": 2.2 / (1 + change / 100), "candidate_value": 2.2}
    base = None if verdict == "no_baseline" else against
    return Comparison(
        base=base, candidate="candidate", against=against, metric=metric, verdict=verdict, **sizes
    )


def gate(outcome, status, code=None, **more):
    reason = Reason(code=code or "", message=f"It is {code}.", effect=outcome, **more)
    return Gate(outcome=outcome, exit_status=status, reasons=[reason] if code else [])


@pytest.fixture
def run(measurement):
    """A check of a pull request that is 10% slower than its baseline."""
    run = as_run(measurement)
    version = Version(
        name="dense", run="r0", model=run.model, created_at=run.created_at, baseline_since=None
    )
    run.kind, run.version = "check", version.model_copy(update={"pull_request": "7"})
    cell, run.results = run.results[0], []
    for side, p50 in (("candidate", 2.2), ("base", 2.0), ("pinned", 1.0)):
        result = cell.model_copy(deep=True, update={"id": side, "side": side, "level": "all"})
        result.latency_ms.p50, result.warnings = p50, []
        result.latency_ms.p50_low, result.latency_ms.p50_high = p50 - 0.1, p50 + 0.1
        run.results.append(result)
    model = run.model.model_copy(update={"file_name": "old.onnx"})
    old = version.model_copy(update={"commit": "c0ffee" + "0" * 34})
    run.rivals = [
        ReferenceVersion(side=side, model=model, version=old) for side in ("base", "pinned")
    ]
    run.comparisons = [
        compared("base", "slower", 10),
        compared("pinned", "slower", 120),
        compared("base", "same", 0.5, "load_time"),
    ]
    run.comparisons[0].drift = Drift(output="y", error=0.25)
    run.gate = gate("fail", 1, "slower", result="candidate")
    return run


def test_markdown_leads_with_the_verdict_and_folds_the_details(run):
    shown, folded = render(run, "markdown").split("<details>")
    assert shown.startswith("<!-- onnxlab check: dense -->\n### Failed: dense\n\nIt is slower.")
    assert "vs baseline | 2.00 | 2.20 | +10.0% | +9.0 to +11.0 | slower | 9 |" in shown
    assert "vs pinned | 1.00 | 2.20 | +120.0% |" in shown
    assert "commit c0ffee0000, run r0" in shown
    assert "| +0.5% (-0.5 to +1.5) |" in folded


@pytest.mark.parametrize(
    ("verdicts", "said"),
    [
        (["same"], "No slower than the baseline (1 configuration,"),
        (["same", "faster"], "No slower than the baseline (2 configurations, 1 of them faster,"),
        (["faster"] * 2, "Faster than the baseline (2 configurations,"),
        (["slower"], "Slower than the baseline (1 configuration,"),
        (["same", "inconclusive"], "Against the baseline: 1 same, 1 inconclusive (2 conf"),
    ],
)
def test_the_summary_claims_only_what_every_verdict_shows(run, verdicts, said):
    run.comparisons = [compared("base", verdict, 1) for verdict in verdicts]
    assert said in render(run, "text")


def test_changed_outputs_show_in_a_pass_and_cannot_be_taken_for_the_output_check(run):
    run.gate, run.comparisons[0].verdict = gate("pass", 0), "same"
    run.gate.notes = [Notice(code="x", message="It is the baseline now.")]
    shown = render(run, "markdown").split("<details>")[0]
    said = "The outputs differ from the baseline model's by 25% (y)."
    assert f"### Passed: dense\n\n{said}" in shown
    assert "| outputs vs rival | optimized vs unoptimized |" in shown
    assert "| DIFFER by 25% (y) | match " in shown
    outcome, cell = ElementTree.fromstring(render(run, "junit")).iterfind(".//system-out")
    assert (said in outcome.text, "It is the baseline now." in outcome.text) == (True, True)
    assert "Outputs vs baseline: DIFFER by 25% (y).\n" in cell.text
    assert "Optimized vs unoptimized: match " in cell.text


@pytest.mark.parametrize(
    ("drift", "column", "warned"),
    [
        (Drift(output="y", error=0), "identical", False),
        (Drift(output="y", error=2e-7), "differ by 2e-05% (y)", False),
        (Drift(output="y", error=1.4), "DIFFER by 140% (y)", True),
        (Drift(output="y", error=None, note="it is random"), "DIFFER (y: it is random)", True),
        (None, "not compared", False),
    ],
)
def test_only_more_than_rounding_is_called_a_change_of_the_outputs(run, drift, column, warned):
    run.comparisons, run.rivals = run.comparisons[:1], run.rivals[:1]
    run.comparisons[0].drift = drift
    text = render(run, "markdown")
    assert (f"| 9 | {column} | match" in text, "The outputs differ" in text) == (True, warned)


def test_every_report_says_that_the_inputs_differ_and_how(run):
    how, note = "x: 1x4 -> 1x16", "cannot be compared, since the inputs differ"
    run.comparisons[0].inputs_differ, run.results[1].scenario = how, "base: default"
    run.comparisons[0].drift = Drift(output="y", error=None, note=note)
    scenarios = run.jobs[0].inputs.scenarios
    scenarios.append(scenarios[0].model_copy(update={"name": "base: default"}))
    said = f"The inputs differ from the baseline model's ({how})."
    shown, _ = render(run, "markdown").replace("\\>", ">").split("<details>")
    assert said in shown
    assert f"| 2.00 | 2.20 | +10.0% | +9.0 to +11.0 | slower | 9 | {how} | not compared |" in shown
    assert "The outputs differ" not in shown
    outcome, cell = ElementTree.fromstring(render(run, "junit")).iterfind(".//failure")
    assert (said in outcome.text, how in cell.text) == (True, True)
    row = next(csv.DictReader(io.StringIO(render(run, "csv"))))
    assert (row["inputs_differ"], row["pinned_inputs_differ"], row["drift_note"]) == (how, "", note)


@pytest.mark.parametrize("verdict", ["no_baseline", "incomparable"])
def test_nothing_compared_is_no_pass(run, verdict):
    run.comparisons, run.gate = [compared("base", verdict)], gate("undecided", 0, verdict)
    run.results[1].scenario, run.rivals[1:] = "base: default", []
    scenarios = run.jobs[0].inputs.scenarios
    scenarios.append(scenarios[0].model_copy(update={"name": "base: default"}))
    run.jobs[0].differences = {"base": ["Input x has another shape."]}
    text = render(run, "text")
    assert text.startswith("Undecided: dense")
    assert "pass" not in text.lower()
    own, rival = text.split("old.onnx on test-host")
    assert (" 2.00 " in own, " 2.00 " in rival) == (False, True)
    assert "Input x has another shape." in text
    junit = ElementTree.fromstring(render(run, "junit"))
    assert junit.get("skipped") == junit.get("tests") == "2"


def test_an_inconclusive_cell_says_what_it_could_have_seen(run):
    run.comparisons[0].verdict, run.comparisons[0].detectable_pct = "inconclusive", 14.2
    assert "a change of 14.2% would have been seen" in render(run, "text")


def test_an_excuse_is_said_and_is_no_failure(run):
    excused = run.gate.reasons[0].model_copy(update={"excuse": "inherited"})
    run.gate = Gate(outcome="pass", exit_status=0, reasons=[], excused=[excused])
    assert "Excused, as the target branch already has it: It is slower." in render(run, "text")
    junit = ElementTree.fromstring(render(run, "junit"))
    assert (junit.get("failures"), junit.get("skipped")) == ("0", "1")


def test_a_cell_that_failed_has_a_row_and_no_change(run):
    lost = {"state": "failed", "latency_ms": None, "error": Notice(code="x", message="It broke.")}
    run.results[0], run.comparisons = run.results[0].model_copy(update=lost), []
    assert "vs baseline | 2.00 | failed | not compared |" in render(run, "markdown")


@pytest.mark.parametrize(
    ("found", "tags"),
    [
        (gate("pass", 0), set()),
        (gate("fail", 1, "over_budget", result="candidate"), {"failure"}),
        (gate("error", 3, "not_measured"), {"error"}),
        (gate("undecided", 0, "inconclusive", result="candidate"), {"skipped"}),
        (gate("undecided", 1, "inconclusive", result="candidate"), {"failure"}),
        (None, {"error", "skipped"}),
    ],
)
def test_junit_agrees_with_the_gate(run, found, tags):
    run.gate, run.comparisons[0].verdict = found, "same"
    junit = ElementTree.fromstring(render(run, "junit"))
    assert {each.tag for each in junit.iterfind(".//testcase/*")} - {"system-out"} == tags


def test_junit_passes_an_inconclusive_cell_that_the_gate_passes(run):
    run.gate, run.comparisons = gate("pass", 0), [compared("base", "inconclusive", -1.5)]
    assert ElementTree.fromstring(render(run, "junit")).get("skipped") == "0"


def test_names_stay_text_in_every_format(run):
    run.model.file_name = run.jobs[0].host = run.gate.reasons[0].message = NASTY
    run.version.branch = run.comparisons[0].drift.output = NASTY
    reports = {form: render(run, form) for form in FORMATS.keys() - {"python", "spec"}}
    assert not any("\x1b" in text for text in reports.values())
    assert "<b>|@team" in ElementTree.fromstring(reports["junit"])[1].get("name")
    assert not any(active in reports["markdown"] for active in ("<b>", "@team", "\n# x"))


def test_a_long_report_fits_a_comment_and_keeps_its_verdict(run):
    run.results[0].warnings = [Notice(code="x", message=f"{n} " + "é" * 900) for n in range(90)]
    text = render(run, "markdown")
    assert 50_000 < len(text.encode()) < 65_536
    assert ("### Failed: dense" in text, "shortened" in text) == (True, True)
    assert "<details>" not in text


def test_trackers_get_the_candidate_alone_in_their_own_units(run):
    name = "dense/pool/default/cpu/all/1/included/default"
    latency = {"value": 2.2e6, "lower_value": 2.1e6, "upper_value": 2.3e6}
    assert json.loads(render(run, "bencher")) == {name: {"latency": latency}}
    (entry,) = json.loads(render(run, "github-benchmark"))
    assert entry.items() >= {"name": name, "unit": "ms", "value": 2.2, "range": "± 0.100"}.items()
    run.results[0].outputs.verdict = "mismatch"
    assert [json.loads(render(run, form)) for form in ("bencher", "github-benchmark")] == [{}, []]


def test_trackers_get_no_disturbed_figure(run):
    run.results[0].warnings.append(Notice(code="host_busy", message="Busy.", hint=""))
    assert json.loads(render(run, "bencher")) == {}


def test_csv_has_each_side_and_the_candidates_comparisons(run):
    rows = csv.DictReader(io.StringIO(render(run, "csv")))
    columns = ("side", "model", "change_pct", "pinned_change_pct", "load_change_pct", "drift")
    assert [tuple(row[column] for column in columns) for row in rows] == [
        ("candidate", "dense.onnx", "10.0", "120.0", "0.5", "0.25"),
        ("base", "old.onnx", "", "", "", ""),
        ("pinned", "old.onnx", "", "", "", ""),
    ]
