import pytest

from onnxlab.errors import InputError
from onnxlab_cli.flags.groups import GateFlags, SpecFlags
from onnxlab_cli.flags.options import ReportFlags
from onnxlab_cli.reports import Reports


def given(flags, gate):
    return flags.spec(gate).model_dump(exclude_unset=True)


def test_only_the_keys_that_were_given_are_set():
    assert given(SpecFlags(), GateFlags()) == {}
    assert given(SpecFlags(timeout=5), GateFlags(strict=False, max_drift="0")) == {
        "limits": {"timeout_s": 5},
        "strict": False,
        "max_drift": 0,
    }


def test_a_budgets_target_may_hold_commas():
    budgets = ["p50_ms=5", "on=arch=aarch64,rack=b, p99_ms=7.5,"]
    assert given(SpecFlags(), GateFlags(budget=budgets))["budgets"] == [
        {"p50_ms": 5},
        {"on": ["arch=aarch64,rack=b"], "p99_ms": 7.5},
    ]


@pytest.mark.parametrize(
    ("budget", "said"),
    [("5", "takes a key"), ("", "takes a key"), ("p50_ms=5,5", "takes a key"), ("p50=5", "p50_ms")],
)
def test_a_bad_budget_is_refused(budget, said):
    with pytest.raises(InputError, match=said):
        SpecFlags().spec(GateFlags(budget=[budget]))


@pytest.mark.parametrize(
    ("reports", "said"),
    [
        (["out.xml"], "takes a format and a file"),
        (["xml=out.xml"], "no format 'xml'"),
        (["junit=missing/out.xml"], "no folder missing"),
        (["junit=."], "it is a folder"),
        (["junit=./model.onnx"], "already uses"),
        (["JUnit=out", "csv=out"], "already uses"),
    ],
)
def test_an_unwritable_report_is_refused_beforehand(tmp_path, monkeypatch, reports, said):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=said):
        Reports(ReportFlags(report=reports), ["model.onnx"])
    assert not any(tmp_path.iterdir())
