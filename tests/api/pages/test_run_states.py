import pytest

from onnxlab.schema.runs import RunSummary
from onnxlab_dashboards.panels.naming import run_state


@pytest.mark.parametrize(
    ("kind", "shown"), [("check", "failed the gate"), ("compare", "candidate failed")]
)
def test_only_a_check_is_said_to_have_failed_the_gate(kind, shown):
    assert (
        run_state(RunSummary.model_construct(kind=kind, state="done", outcome="fail")).text == shown
    )
