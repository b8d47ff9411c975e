"""Tokens, projects and the audit log, in a browser."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.dashboards.phones import PHONE, off_screen
from tests.dashboards.presses import button, press_twice, refreshed, sent_by
from tests.dashboards.tables import assert_csv_matches
from tests.processes import PATIENT, onnxlab, server


def works(lab, token):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.get(f"{lab.url}/api/v1/runs", headers=headers, **PATIENT).is_success


@pytest.fixture
def variables():
    return {}


@pytest.fixture
def lab(tmp_path, variables):
    token = onnxlab(tmp_path, "token", "create", "--role", "admin", "--name", "Desk").stdout.strip()
    with server(tmp_path, "serve", **variables) as lab:
        lab.token = token
        yield lab


@pytest.fixture
def page(visit, lab):
    page = visit(lab.url)
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto("/settings")
    page.get_by_label("Token").fill(lab.token)
    button(page, "Sign in").click()
    page.wait_for_url("/settings")
    yield page
    page.close()


def test_an_admin_makes_a_project_and_a_token_rotates_it_and_reads_the_log(page, lab):
    sent, projects = sent_by(page), page.locator("#projects tbody tr")
    page.get_by_label("New project").fill("visoin")
    press_twice(page, button(page, "Make the project"), again=False)
    expect(projects).to_have_count(2)
    form = page.locator("#new-token")
    form.get_by_label("Holder").fill("nightly")
    form.get_by_label("Project").select_option("visoin")
    form.get_by_label("Expires after").fill("7d")
    press_twice(page, button(page, "Make the token"))
    old = form.locator(".secret code").inner_text()
    rows = page.locator("#tokens tbody tr", has_text="nightly")
    expect(rows).to_contain_text("soon")

    page.get_by_label("Token to rotate").select_option(index=2)
    press_twice(page, button(page, "Rotate the token"))
    new = page.locator("#rotation .secret code").inner_text()
    assert (works(lab, old), works(lab, new), sent.count("POST /settings/rotations")) == (1, 1, 1)
    press_twice(page, button(rows.filter(has_text="former secret"), "Revoke"), again=False)
    assert (works(lab, old), works(lab, new)) == (False, True)
    press_twice(page, button(page, "Remove the files"), again=False)
    expect(page.locator("#pruning output")).to_contain_text("Nothing was removed")

    form.get_by_label("Project").select_option("visoin")
    expect(button(projects, "Remove")).to_have_count(1)
    press_twice(page, button(projects, "Remove"), again=False)
    button(page, "Make the token").click()
    expect(form.locator(".error")).to_contain_text("There is no project 'visoin'")
    page.errors[:] = [each for each in page.errors if "404" not in each]
    expect(projects).to_have_count(1)
    expect(page.locator("#rotation .secret code")).to_have_text(new)

    page.get_by_role("link", name="Audit log").click()
    page.wait_for_url("/settings/audit")
    expect(page.locator("#audit tbody tr")).to_have_count(7)
    page.get_by_label("Action").select_option("token_rotated")
    expect(page.locator("#audit tbody tr")).to_have_count(1)
    expect(page.locator("#audit tbody tr")).to_contain_text("Desk")
    assert assert_csv_matches(page).keys() == {"audit"}
    page.set_viewport_size(PHONE["viewport"])
    assert off_screen(page) == []


@pytest.mark.parametrize("variables", [{"ONNXLAB_REQUESTS_PER_MINUTE": "4"}])
def test_a_page_that_is_rate_limited_says_so_and_keeps_what_it_shows(page):
    statuses = []
    page.on("response", lambda reply: statuses.append(reply.status))
    while 429 not in statuses:
        refreshed(page)
    expect(page.locator("#notice")).to_contain_text("too many requests")
    expect(page.locator("#tokens tbody tr")).to_have_count(1)
    expect(page.locator("#notice")).to_be_empty()
    page.close()  # Its next refresh may be refused too.
    page.errors[:] = [each for each in page.errors if "429" not in each]
