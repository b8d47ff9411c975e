"""Tables and buttons that need several hosts, a channel or a failed check. The tests play the
workers."""

import pytest
from playwright.sync_api import expect

from tests.api.alerting import raise_alert
from tests.api.conftest import api, bench, lab, new_worker, repo, submit
from tests.dashboards.phones import PHONE, off_screen
from tests.dashboards.presses import button, press_twice, refreshed, sent_by
from tests.dashboards.tables import assert_csv_matches

__all__ = ["api", "bench", "lab", "new_worker", "repo", "submit"]


@pytest.fixture
def phone(api, visit):
    page = visit(str(api.base_url.join("/")).rstrip("/"), **PHONE)
    page.on("dialog", lambda dialog: dialog.accept())
    return page


def test_hosts_side_by_side_and_one_that_goes_offline_and_is_removed(api, new_worker, bench, phone):
    big, small = (new_worker(name=name, cpu=f"{name} " * 12) for name in ("big", "small"))
    bench(big, all=1)
    bench(small, all=3)
    for path in ("/?target=5", "/hosts"):
        phone.goto(path)
        assert assert_csv_matches(phone)["map"]
        assert off_screen(phone) == []
    phone.locator("#hosts").get_by_role("link", name="small").click()
    phone.get_by_label("Price an hour").fill("3")
    api.post(f"/hosts/{small.id}/leave").raise_for_status()
    refreshed(phone)
    expect(phone.locator(".badge")).to_have_text("offline")
    sent = sent_by(phone)
    button(phone, "Remove").dblclick()
    phone.wait_for_url("/hosts")
    expect(phone.locator("#hosts tbody tr")).to_have_count(1)
    assert sent == [f"DELETE /api/v1/hosts/{small.id}"]


def test_an_alerts_deliveries_are_exported(api, lab, phone):
    hook = str(api.base_url.join("/hook"))
    api.post("/channels", json={"name": "hook", "url": hook}).raise_for_status()
    alert = raise_alert(lab)
    api.delete("/channels/hook").raise_for_status()  # So that no retry changes the table.
    phone.goto(f"/alerts/{alert}")
    assert [row["channel"] for row in assert_csv_matches(phone)["deliveries"]] == ["hook"]
    assert off_screen(phone) == []


def test_a_failed_check_is_accepted_once_and_its_reason_is_not_reworded(repo, phone):
    repo.check(10, commit="c1")
    phone.goto(f"/runs/{repo.check(20, commit='c2')['id']}")
    assert off_screen(phone) == []
    sent = sent_by(phone)
    phone.get_by_label("Reason").fill("We ship with --threads 2")
    press_twice(phone, button(phone, "Accept"), again=False)
    expect(phone.locator("main")).to_contain_text("We ship with --threads 2")
    assert len(sent) == 1
