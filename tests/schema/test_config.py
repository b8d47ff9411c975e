"""Configurations, and the keys under which their results are stored."""

from onnxlab.schema.config import AXES, AXIS_FIELDS, Config
from onnxlab.schema.metrics import BUDGET_METRICS
from onnxlab.schema.spec import Budget, Spec

PLAIN = Config(runtime="default", provider="cpu", level="all", threads=2)


def test_stored_keys_are_made_of_what_the_first_release_made_them_of():
    assert PLAIN.cell_name("batch=1") == "default/cpu/all/2/included/batch=1"
    assert PLAIN.identity == {
        "runtime": "default",
        "provider": "cpu",
        "level": "all",
        "threads": 2,
        "copies": "included",
        "provider_options": {},
        "session_options": {},
    }


def test_a_label_names_the_axes_that_it_is_asked_for():
    on_device = PLAIN.model_copy(update={"copies": "excluded"})
    assert on_device.label(threads=False) == "cpu all"
    assert (
        on_device.label(runtime=True, copies=True)
        == "cpu all (default), 2 threads, without host copies"
    )


def test_every_field_of_a_configuration_is_an_axis_that_a_spec_can_set():
    assert {*Config.model_fields} == {*AXIS_FIELDS, "provider_options", "session_options"}
    assert {axis.spec_key for axis in AXES} <= {*Spec.model_fields}


def test_every_limit_of_a_budget_is_a_metric():
    assert {*Budget.model_fields} == {*BUDGET_METRICS, "on", "provider", "scenario"}
