"""A name is renamed, archived and removed with the pages' buttons. The test plays the worker."""

from playwright.sync_api import expect

from tests.api.conftest import api, lab, new_worker, repo
from tests.dashboards.presses import button

__all__ = ["api", "lab", "new_worker", "repo"]


def test_a_name_is_renamed_given_a_badge_archived_and_removed(api, repo, visit):
    run = repo.check(10, commit="abcdef12")
    page = visit(str(api.base_url.join("/")).rstrip("/"))
    page.goto("/settings?name=net")
    page.get_by_label("New name").fill("robot/policy")
    button(page, "Rename").click()
    expect(page.locator("#changes")).to_contain_text("Former names, which still lead to it: net.")

    page.goto(f"/runs/{run['id']}")
    page.get_by_role("link", name="All models at this commit").click()
    page.get_by_role("link", name="robot/policy").click()
    expect(page.locator("#badge img")).not_to_have_js_property("naturalWidth", 0)
    button(page, "Make it public").click()
    expect(page.locator("#badge pre")).to_contain_text("/badges/")

    page.get_by_role("link", name="Rename, archive or remove it").click()
    button(page, "Archive").click()
    expect(page.locator("#changes")).to_contain_text("It was archived")
    page.goto("/models")
    expect(page.locator("#names")).not_to_contain_text("robot/policy")
    page.get_by_label("Archived names").check()
    expect(page.locator("#names")).to_contain_text("robot/policy")

    page.goto("/settings?name=net")
    page.get_by_label("Type its name").fill("robot")
    button(page, "Remove for good").click()
    expect(page.locator("#changes")).to_contain_text("Nothing was removed")
    assert ["422" in error for error in page.errors] == [True]
    page.errors.clear()
    page.get_by_label("Type its name").fill("robot/policy")
    button(page, "Remove for good").click()
    expect(page.locator("#changes")).to_have_count(0)
    assert api.get("/names/robot~policy").status_code == 404
