import copy

import pytest

from tests.contract import surface


@pytest.fixture(scope="module")
def facts():
    return surface.recorded(), surface.current()


def test_no_route_field_flag_or_exit_status_has_gone(facts):
    recorded, current = facts
    assert sorted(recorded - current) == []


def test_what_is_new_has_been_recorded(facts):
    recorded, current = facts
    assert sorted(current - recorded) == [], "Run `make contract`."


def test_no_two_documents_share_a_name():
    """FastAPI would name them after their modules, and so would a client that is generated."""
    assert [name for name in surface.openapi()["components"]["schemas"] if "__" in name] == []


@pytest.mark.parametrize(
    "break_it",
    [
        lambda paths, schemas: paths.pop("/api/v1/tunings"),
        lambda paths, schemas: paths["/api/v1/runs"]["get"]["parameters"].pop(),
        lambda paths, schemas: schemas["Job"]["properties"].pop("pool"),
        lambda paths, schemas: schemas["Job"]["properties"]["state"]["enum"].pop(),
        lambda paths, schemas: schemas["NewPin"].update(required=["run"]),
        lambda paths, schemas: schemas["Job"]["properties"]["attempts"].update(type="string"),
    ],
)
def test_a_break_would_be_seen(break_it):
    whole = surface.openapi()
    broken = copy.deepcopy(whole)
    break_it(broken["paths"], broken["components"]["schemas"])
    assert {*surface.api_facts(whole)} - {*surface.api_facts(broken)}


def _undescribed(node):
    if isinstance(node, dict):
        properties = node.get("properties", {})
        yield from (name for name, each in properties.items() if not each.get("description"))
        node = [*node.values()]
    for each in node if isinstance(node, list) else ():
        yield from _undescribed(each)


def test_every_property_in_the_openapi_document_is_described():
    assert [*_undescribed(surface.openapi())] == []
