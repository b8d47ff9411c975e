"""Names that hold slashes, in every form in which a path may arrive."""

import pytest

from onnxlab.report.cells import name_url
from onnxlab.schema.names import checked_name
from tests.api.conftest import only_sqlite


@pytest.mark.parametrize("text", ["/a", "a/", "a//b", "a/../b", "a/./b", "..", "a~b", "a\\b"])
def test_a_name_cannot_be_read_as_a_path_that_leads_elsewhere(text):
    with pytest.raises(ValueError, match="Slashes may divide it"):
        checked_name(text)


@only_sqlite
def test_a_name_with_slashes_is_reached_in_each_form(repo, api, page):
    run = repo.check(10, name="Vision/Series/Detector")
    assert run["name"] == "vision/series/detector"
    for slash in ("~", "%7E", "%2F", "%2f", "/"):
        path = "/names/" + run["name"].replace("/", slash)
        assert api.get(path).json()["baselines"][0]["baseline"]["run"] == run["id"]
        assert api.get(f"{path}/versions").json()["versions"][0]["run"] == run["id"]
        (series, *_) = api.get(f"{path}/series").json()["series"]
        assert api.get(f"{path}/series/{series['id']}").json()["series"]["name"] == run["name"]
        assert api.put(f"{path}/watch", json={"every": "6h"}).json()["name"] == run["name"]
        assert api.delete(f"{path}/watch").status_code == 204
        assert run["name"] in page(page(path).headers["Location"].partition("?")[0]).text
    assert f'href="{name_url(run["name"])}"' in page("/models").text
    settings = page("/settings", name=run["name"]).text
    assert "/settings/policies/vision~series~detector" in settings
    assert api.post(api.base_url.join("/settings/watches/vision~series~detector")).is_success
    assert 'name="vision/series/detector"' in page("/metrics").text


@only_sqlite
@pytest.mark.parametrize("ending", ["policy", "versions", "watch/runs", "series/1"])
def test_a_name_may_end_like_a_route(api, ending):
    api.put("/names/robot/policy", json={"policy": {"threshold_pct": 3}}).raise_for_status()
    for slash in ("~", "%2F"):
        path = "/names/" + f"robot/{ending}".replace("/", slash)
        api.put(f"{path}/policy", json={"policy": {"threshold_pct": 7}}).raise_for_status()
        found = api.get(path).json()
        assert (found["name"], found["policy"]) == (f"robot/{ending}", {"threshold_pct": 7})
    assert api.get("/names/robot").json()["policy"] == {"threshold_pct": 3}
    assert api.get("/names/robot/versions").json()["versions"] == []
