"""The gate's pure rules: from a run to its outcome, and from ancestry to an order."""

import itertools
from datetime import UTC, datetime

import pytest

from onnxlab.gate.allowances import AcceptedChanges
from onnxlab.gate.decision import History, decide
from onnxlab.schema.ancestry import Commit, in_order
from onnxlab.schema.gate import Acceptance
from onnxlab.schema.metrics import Estimate
from onnxlab.schema.runs import ReferenceVersion
from onnxlab.stats.verdicts import comparison_of
from tests.runs import as_run


@pytest.fixture
def gated(measurement):
    def gated(ratios, spread=0.005, emulated=(), **spec):
        """`ratios` are the candidate's latency over each rival's."""
        run = as_run(measurement, **spec)
        like = next(each for each in run.results if each.state == "ok")
        run.kind, run.comparisons = "check", []
        run.results = [
            like.model_copy(update={"id": side, "side": side, "emulated": side in emulated})
            for side in ("candidate", *ratios)
        ]
        for side, ratio in ratios.items():
            run.rivals.append(
                ReferenceVersion(side=side, model=run.model.model_copy(update={"id": side}))
            )
            estimate = Estimate(ratio, ratio / (1 + spread), ratio * (1 + spread))
            found = comparison_of(side, "candidate", estimate, 6, 0.99, 2)
            run.comparisons.append(found.model_copy(update={"against": side}))
        return run

    return gated


def short(gate):
    """The exit status and the reasons, with a star on those that are inherited."""
    return gate.exit_status, *(each.code + "*" * each.inherited for each in gate.reasons)


@pytest.mark.parametrize(
    ("ratios", "spread", "as_pull_request", "as_landing"),
    [
        ({"base": 1}, 0.005, (0,), (0,)),
        ({"base": 1.014}, 0.005, (0,), (0,)),
        ({"base": 1.03}, 0.005, (1, "slower"), (1, "slower")),
        ({"base": 0.9}, 0.12, (0,), (0,)),
        ({"base": 1.05}, 0.1, (0, "inconclusive"), (0, "inconclusive")),
        ({"base": 1.2, "head": 1}, 0.005, (0,), (1, "slower*")),
        ({"base": 1.4, "head": 1.2}, 0.005, (1, "slower"), (1, "slower")),
        ({"base": 1.4, "head": 1.05}, 0.1, (0, "inconclusive"), (1, "slower*")),
        ({"base": 1, "head": 2}, 0.005, (0,), (0,)),
        ({"base": 1, "pinned": 1.1}, 0.005, (1, "slower_than_pinned"), (1, "slower_than_pinned")),
    ],
)
def test_verdicts_become_outcomes(gated, ratios, spread, as_pull_request, as_landing):
    run = gated(ratios, spread)
    assert short(decide(run)) == as_pull_request
    assert short(decide(run, History(landed=True))) == as_landing


@pytest.mark.parametrize(
    ("ratios", "inherited", "own", "expected"),
    [
        ({"base": 1.2}, [], [20], (0,)),
        ({"base": 1.3}, [], [20], (1, "slower")),
        ({"base": 1.32}, [], [20, 10], (0,)),
        ({"base": 1.2, "head": 1}, [20], [], (0,)),
        ({"base": 1.32, "head": 1.1}, [20], [10], (0,)),
        ({"base": 1.15, "head": 1.1}, [20], [], (1, "slower")),
        ({"base": 1.15}, [20], [], (1, "slower")),
        ({"base": 1.65, "head": 1.1}, [], [10], (1, "slower*")),
    ],
)
def test_acceptances_cover_their_own_changes_only(gated, ratios, inherited, own, expected):
    def acceptance(percent):
        allowance = {"code": "slower", "cell": f"pool/{run.results[0].cell}", "up_to_pct": percent}
        return Acceptance(run="r", reason="", by="", at=run.created_at, allowances=[allowance])

    run = gated(ratios)
    cover = AcceptedChanges([*map(acceptance, own + inherited)], [*map(acceptance, own)])
    assert short(decide(run, History(landed=True, accepted=[cover]))) == expected


@pytest.mark.parametrize("emulated", [["candidate", "base"], ["base"]])
@pytest.mark.parametrize("ratio", [0.5, 1, 2])
def test_an_emulators_timings_decide_nothing(gated, emulated, ratio):
    run = gated({"base": ratio}, emulated=emulated, budgets={"p50_ms": 1e-9})
    assert short(decide(run)) == (0, "emulated")


def test_an_emulated_cell_beside_a_real_one_counts_for_its_outputs_alone(gated):
    run, other = gated({"base": 1}), gated({"base": 2}, emulated=["candidate", "base"])
    for each in other.results:
        each.id, each.threads = f"emulated {each.id}", 99
    other.comparisons[0].candidate = "emulated candidate"
    run.results += other.results
    run.comparisons += other.comparisons
    gate = decide(run)
    assert (short(gate), "emulator" in gate.excused[0].message) == ((0,), True)
    other.results[0].outputs = other.results[0].outputs.model_copy(update={"verdict": "mismatch"})
    assert short(decide(run)) == (1, "wrong_outputs")


def test_a_worker_that_cannot_time_two_signatures_passes_nothing(gated):
    run = gated({"base": 1})
    blank = dict.fromkeys(["change_pct", "change_low_pct", "change_high_pct"])
    run.comparisons[0] = run.comparisons[0].model_copy(update=blank | {"verdict": "incomparable"})
    assert short(decide(run)) == (3, "not_measured")


@pytest.mark.parametrize("known", ["ancestors", "parents", "times", "parents and wrong times"])
def test_commits_end_up_in_order_however_they_arrive(known):
    def commit(number):
        earlier = {"ancestors": range(number), "times": []}.get(known, [number - 1])
        seconds = {"times": number, "parents and wrong times": 9 - number}.get(known, 0)
        return Commit(str(number), {*map(str, earlier)}, datetime.fromtimestamp(seconds, UTC))

    for arrival in itertools.permutations(range(5)):
        line = []
        for number in arrival:
            line = in_order(line, commit(number))
        assert [each.hash for each in line] == [*"01234"], arrival
