"""Names, runs and alerts, each in one visit with no reload. The tests play the worker."""

import pytest
from playwright.sync_api import expect

from onnxlab_api.watch import remeasuring
from tests.api.conftest import api, lab, new_worker, repo, settings
from tests.dashboards.presses import at_rest, button, press_twice, refreshed
from tests.dashboards.tables import assert_csv_matches

__all__ = ["api", "lab", "new_worker", "repo", "settings"]

THRESHOLD = "Threshold in %"


@pytest.fixture
def backend():
    return {}


@pytest.fixture
def window(api, visit):
    """In this order, so that the windows close before the server does."""
    return lambda: visit(str(api.base_url.join("/")).rstrip("/"))


def test_a_policy_is_not_saved_over_another_persons_change(window, repo, api):
    repo.check(10)
    mine, theirs = window(), window()
    for page, threshold in ((mine, 9), (theirs, 5)):
        page.goto("/settings?name=net")
        page.get_by_label(THRESHOLD, exact=True).fill(str(threshold))
    for threshold in (5, 6):
        theirs.get_by_label(THRESHOLD, exact=True).fill(str(threshold))
        press_twice(theirs, button(theirs, "Save the policy"))
        expect(theirs.locator("#policy output")).to_contain_text("Saved.")
    refreshed(mine)
    press_twice(mine, button(mine, "Save the policy"))
    expect(mine.locator("#policy output")).to_contain_text('to {"threshold_pct": 6.0}')
    expect(mine.get_by_label(THRESHOLD, exact=True)).to_have_value("9")
    assert api.get("/names/net").json()["policy"] == {"threshold_pct": 6}
    assert ["409" in error for error in mine.errors] == [True, True]
    mine.errors.clear()

    schedule = theirs.locator("#schedule")
    press_twice(theirs, button(theirs, "Measure now"), again=False)
    expect(schedule).to_contain_text("Queued 1 run.")
    button(theirs, "Measure now").click()
    expect(schedule).to_contain_text("Nothing new was queued.")
    theirs.get_by_label("Measure every").fill("6h")
    press_twice(theirs, button(theirs, "Save the schedule"))
    expect(schedule.locator("dl")).to_contain_text("Next")
    remeasuring.queue_due(repo.lab)  # A new schedule is due at once.
    theirs.reload()
    assert assert_csv_matches(theirs)
    assert [run["kind"] for run in api.get("/runs").json()["runs"]] == ["watch", "check"]


def test_runs_are_filtered_step_by_step_and_an_alert_is_accepted(window, repo, api):
    repo.check(10, commit="c1")
    repo.check(20, commit="c2", repository="https://git.example/team/models")
    broken = {"model": repo.model(1, fails="load_failed"), "file_name": "broken.onnx"}
    repo.finish(api.post("/runs", json=broken).json())
    page = window()
    page.goto("/runs")

    def shows(*states):
        expect(page.locator("#runs tbody td:nth-child(3)")).to_have_text([*states])
        assert len(assert_csv_matches(page).get("runs", [])) == len(states)

    def enter(label, text):
        page.get_by_label(label, exact=True).fill(text)
        page.get_by_label(label, exact=True).press("Enter")

    page.get_by_label("State").select_option("failed")
    shows("nothing measured", "failed the gate")
    page.get_by_label("Kind").select_option("bench")
    shows("nothing measured")
    page.get_by_label("Kind").select_option("")
    page.get_by_label("State").select_option("")
    enter("Search", "c1")
    shows("undecided")
    enter("Search", "")
    enter("Model", "ne")
    expect(page.locator("#runs")).to_contain_text("No run is of a model called 'ne'")
    enter("Model", "net")
    shows("failed the gate", "undecided")
    enter("Submitted until", "2020-03-02")
    expect(page.locator("#runs")).to_contain_text("No run matches.")
    page.get_by_role("link", name="Clear the filters").click()
    shows("nothing measured", "failed the gate", "undecided")

    page.goto("/names/net")
    assert assert_csv_matches(page)["alerts"][0]["commit"] == "c2"
    page.locator("#alerts").get_by_role("link", name="net is slower").click()
    expect(page.locator("#answer")).to_contain_text("from commit c1 to commit c2")
    press_twice(page, button(page, "Acknowledge"))
    page.get_by_label("Reason").fill("Worth it")
    press_twice(page, button(page, "Accept as the new normal"))
    at_rest(page)
    expect(page.locator("#answer")).to_contain_text("Accepted: Worth it")
    page.get_by_role("link", name="History of net").click()
    expect(page.locator("h1")).to_have_text("net at c2")


def test_a_lists_csv_holds_every_page_in_the_order_shown(window, repo, api):
    for _ in range(55):
        run = api.post("/runs", json={"model": repo.model(1)}).raise_for_status().json()
        api.post(f"/runs/{run['id']}/cancel").raise_for_status()
    page = window()
    page.goto("/runs")
    expect(page.get_by_role("link", name="Older")).to_be_visible()
    newest_first = [row["id"] for row in assert_csv_matches(page)["runs"]]
    assert len(set(newest_first)) == 55
    page.locator("#runs th").get_by_role("link", name="id", exact=True).click()
    page.wait_for_url("**sort=*")
    expect(page.locator("#runs th[aria-sort]")).to_be_visible()
    assert [row["id"] for row in assert_csv_matches(page)["runs"]] == sorted(newest_first)
    page.goto("/models")
    assert len(assert_csv_matches(page)["models"]) == 55
