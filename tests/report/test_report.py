import csv
import io

import pytest

from onnxlab.report.writers.markdown import to_markdown
from onnxlab.report.writers.run_csv import to_csv
from onnxlab.schema.document import Notice
from onnxlab.schema.wording import figure
from tests.runs import as_run


@pytest.fixture
def run(measurement):
    return as_run(measurement)


@pytest.mark.parametrize(
    ("verdict", "interval", "said"),
    [
        ("slower", (20, 30), "| 1.25x ±0.05 |"),
        ("inconclusive", (-5, 55), "| 1.25x ±0.30 tie |"),
        ("inconclusive", (None, None), "| 1.25x ? |"),
    ],
)
def test_a_ratio_says_whether_it_is_noise(run, verdict, interval, said):
    comparison = run.comparisons[0]
    comparison.verdict, comparison.change_pct = verdict, 25
    comparison.change_low_pct, comparison.change_high_pct = interval
    text = to_markdown(run)
    assert said in text
    assert ("tied with 1 other" in text) == ("tie" in said)


def test_the_report_names_the_fastest_and_says_each_error_once(run):
    text = to_markdown(run)
    assert f"Fastest correct: cpu {run.results[0].level}, 1 thread" in text
    assert text.count("has no CUDAExecutionProvider") == 1


def test_the_headline_says_when_the_host_was_busy(run):
    assert "on a busy host" not in to_markdown(run)
    run.results[0].warnings.append(Notice(code="host_busy", message="Busy.", hint=""))
    assert " ms on a busy host" in to_markdown(run)


@pytest.mark.parametrize(("factor", "said"), [(1.05, False), (2.4, True)])
def test_items_a_second_are_explained_when_the_mean_contradicts_them(run, factor, said):
    for result in run.results[:2]:
        result.latency_ms.mean = factor * result.latency_ms.p50
    assert ("items/s follows from the p50" in to_markdown(run)) == said


def test_unchecked_outputs_are_not_called_correct(run):
    run.results[0].outputs.verdict = "inconclusive"
    assert "Fastest correct" not in to_markdown(run)


def test_the_report_gives_the_error_the_reference_and_the_first_wrong_level(run):
    run.results[0].outputs.error = 1.23e-7
    run.results[1].outputs.first_wrong_level = "basic"
    text = to_markdown(run)
    assert "match 1.2e-07" in text
    assert "compared with an unoptimized CPU run" in text
    assert "first appear at level basic" in text


def test_names_stay_text(run):
    run.model.file_name = "=cmd|<b>@team\n# x\x1b[2J"
    assert to_markdown(run).startswith(r"### =cmd\|\<b\>@&#8203;team\\n\# x\\x1b\[2J on test-host")
    assert next(csv.DictReader(io.StringIO(to_csv(run))))["model"].startswith("'=cmd")


def test_csv_has_a_row_per_cell_and_leaves_absent_figures_empty(run):
    rows = list(csv.DictReader(io.StringIO(to_csv(run))))
    assert float(rows[0]["p50_ms"]) == run.results[0].latency_ms.p50
    assert [(row["state"], row["p50_ms"]) for row in rows[2:]] == [("unavailable", "")] * 2


def test_figures_have_three_significant_digits():
    assert [*map(figure, (0.004321, 2.5, 1234.5, 0, None))] == [
        "0.00432",
        "2.50",
        "1,234",
        "0",
        "-",
    ]
