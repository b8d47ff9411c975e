"""Wherever a change is shown, the two figures beside it give it."""

import csv
import io
import re
from unittest.mock import Mock

import pytest

from onnxlab.gate.decision import decide
from onnxlab.report.formats import render
from onnxlab.report.runs.kinds import outline
from onnxlab.report.table import Table
from onnxlab.schema.runs import ReferenceVersion
from onnxlab.schema.timings import Block, RoundTimings
from onnxlab.stats import figures
from onnxlab.stats.verdicts import compare_pairs
from onnxlab.timing.summary import fastest_correct
from tests.runs import as_run


def rounds(*blocks_ms):
    """Six alike rounds. A time below zero stands for a block that was disturbed."""
    blocks = [
        Block(turn=turn, kept=ms > 0, latencies_ns=[int(abs(ms) * 1e6)], cpu_ns=0, waited=0)
        for turn, ms in enumerate(blocks_ms)
    ]
    sizes = {"load_ns": 1, "first_inference_ns": 1, "base_memory_bytes": 1}
    return [RoundTimings(round=number, blocks=blocks, **sizes) for number in range(6)]


# The host slows to half its speed, and the candidate's blocks from before that are dropped.
BASE, CANDIDATE = rounds(1, 1, 1, 2, 2), rounds(-9, -9, -9, 3, 3)


@pytest.mark.parametrize(
    ("base", "candidate", "expected"),
    [
        (BASE, CANDIDATE, (2, 3)),
        (rounds(1, 2, 4), rounds(5, 3, 4), (2, 3)),
        (rounds(1, 4), rounds(2, 18), (2, 6)),
        (rounds(2, -9), rounds(-9, 3), (2, 3)),
    ],
)
def test_the_paired_times_are_those_of_the_turns_that_gave_the_ratio(base, candidate, expected):
    found = compare_pairs("a", "b", figures.pairs_ms(base, candidate), 0.99, 2)
    assert (found.base_value, found.candidate_value) == pytest.approx(expected)
    assert found.change_pct == pytest.approx((expected[1] / expected[0] - 1) * 100)


@pytest.fixture
def run(measurement):
    """A benchmark whose two p50s are 1 and 3 ms, though they were 2 and 3 ms side by side."""
    run = as_run(measurement)
    run.results = [each for each in run.results if each.state == "ok"]
    for result, samples in zip(run.results, (BASE, CANDIDATE), strict=True):
        result.latency_ms, result.advice = figures.latency(samples), []
    ids = (each.id for each in run.results)
    run.comparisons = [compare_pairs(*ids, figures.pairs_ms(BASE, CANDIDATE), 0.99, 2)]
    return run


@pytest.fixture
def comparison(run):
    base, candidate = run.results
    base.side, candidate.side, base.level = "base", "candidate", candidate.level
    run.comparisons[0].against, run.kind = "base", "compare"
    run.rivals = [
        ReferenceVersion(side="base", model=run.model.model_copy(update={"id": "sha256:1"}))
    ]
    run.gate = decide(run)
    return run


def test_the_lowest_p50_is_not_the_fastest_if_it_loses_side_by_side():
    def cell(name, samples):
        return Mock(id=name, rounds=samples, error=None, outputs=Mock(verdict="match"))

    lucky, steady = cell("lucky", BASE), cell("steady", rounds(-9, -9, -9, 1.5, 1.5))
    assert fastest_correct([lucky, steady], threshold_pct=2) is steady
    assert fastest_correct([lucky, steady], threshold_pct=30) is lucky


def last_row(run):
    parts = (part for section in outline(run) for part in section.parts)
    table = next(part for part in parts if isinstance(part, Table))
    return dict(zip(table.header, table.as_text()[-1], strict=True))


def test_a_ranking_shows_the_paired_times_beside_its_ratios(run):
    row = last_row(run)
    assert row["paired ms"] == "3.00 / 2.00"
    assert row["vs fastest"].startswith("1.50x")


def test_every_report_of_a_comparison_shows_them(comparison):
    row = last_row(comparison)
    assert (row["base"], row["candidate"], row["change"]) == ("2.00", "3.00", "+50.0%")
    assert "+50.0% (from 2.00 to 3.00 ms, 99% interval" in comparison.gate.reasons[0].message
    assert "| 2.00 | 3.00 | +50.0% |" in render(comparison, "markdown")
    assert re.search(r"Against base: .*\+50.0% .*from 2.00 to 3.00 ms", render(comparison, "junit"))
    _, line = csv.DictReader(io.StringIO(render(comparison, "csv")))
    exported = [float(line[key]) for key in ("base_value", "candidate_value", "change_pct")]
    assert exported == pytest.approx([2, 3, 50])


def test_a_comparison_that_was_stored_without_them_shows_no_others_in_their_place(comparison):
    comparison.comparisons[0].base_value = comparison.comparisons[0].candidate_value = None
    row = last_row(comparison)
    assert row["change"] == "+50.0%"
    assert not {"base", "candidate"} & row.keys()
    assert "which version 0.1.0 did not store" in render(comparison, "text")
