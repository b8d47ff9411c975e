"""Several actions in a row on one page, with no reload, and every button pressed twice."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.dashboards.phones import PHONE, off_screen
from tests.dashboards.presses import (
    at_rest,
    await_clipboard,
    button,
    press_twice,
    refreshed,
    sent_by,
)
from tests.dashboards.tables import assert_csv_matches
from tests.processes import PATIENT, eventually, server

PLAIN_HTTP = "Object.defineProperty(Navigator.prototype, 'clipboard', { value: undefined })"
"""Browsers give a page on loopback the clipboard that other pages on plain HTTP lack."""


@pytest.fixture
def empty(tmp_path):
    with server(tmp_path, "serve", ONNXLAB_CHANNEL_NETWORKS="127.0.0.1") as lab:
        lab.api = httpx.Client(base_url=f"{lab.url}/api/v1", **PATIENT)
        yield lab


def select(locator):
    locator.evaluate("element => getSelection().selectAllChildren(element)")


def add_channel(page, lab, name):
    page.get_by_label("Channel's name").fill(name)
    page.get_by_label("URL").fill(f"{lab.url}/hook")
    press_twice(page, button(page, "Add the channel"))


def test_the_first_token_outlasts_every_press_and_can_be_copied_on_plain_http(visit, empty):
    page = visit(empty.url)
    page.add_init_script(PLAIN_HTTP)
    page.goto("/settings")
    sent, secret = sent_by(page), page.locator("#new-token .secret code")
    press_twice(page, button(page, "Make the token"))
    token = secret.inner_text()
    button(page, "Make the token").dblclick()
    expect(page.locator("#new-token output")).to_contain_text("That is done")
    assert sent == ["POST /api/v1/tokens"]

    page.get_by_label("Holder").fill("another")
    button(page, "Make the token").click()
    expect(page.locator("#new-token output")).to_contain_text("Copy the token, and then sign in")
    page.errors[:] = [each for each in page.errors if "401" not in each]
    with page.expect_event("dialog") as asked:
        page.once("dialog", lambda dialog: dialog.dismiss())
        page.locator("#notice a").click(no_wait_after=True)
    assert asked.value.type == "beforeunload"
    expect(secret).to_have_text(token)

    button(page, "Copy").click()
    await_clipboard(page, lambda text: text == token)
    page.locator("#notice a").click()
    page.get_by_label("Token").fill(token)
    button(page, "Sign in").dblclick()
    expect(page.locator("#tokens tbody tr")).to_have_count(1)
    assert sent.count("POST /api/v1/session") == 1
    page.close()  # Before its server stops, while it may still be loading.


def test_an_admin_works_through_the_settings_on_one_page(visit, empty):
    token = empty.api.post("/tokens", json={"role": "admin"}).json()["token"]
    empty.api.headers["Authorization"] = f"Bearer {token}"
    page = visit(empty.url)
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto("/settings")
    page.get_by_label("Token").fill(token)
    button(page, "Sign in").click()
    page.wait_for_url("/settings")
    sent, channels = sent_by(page), page.locator("#channels tbody tr")
    secrets = page.locator("#new-channel .secret code")

    add_channel(page, empty, "one")
    first = secrets.inner_text()
    add_channel(page, empty, "two")
    assert sent == ["POST /api/v1/channels"] * 2
    add_channel(page, empty, "two")
    expect(page.locator("#new-channel .error")).to_contain_text("has a channel 'two'")
    page.errors[:] = [each for each in page.errors if "422" not in each]
    expect(secrets).to_have_count(2)
    expect(secrets.last).to_have_text(first)

    press_twice(page, button(channels.last, "Send a test"), again=False)
    expect(channels.last.locator(".message")).to_contain_text("It failed")
    empty.api.post("/channels", json={"name": "a", "url": f"{empty.url}/hook"}).raise_for_status()
    select(channels.last.locator("td").first)
    refreshed(page)
    expect(channels).to_have_count(3)
    expect(channels.last.locator(".message")).to_contain_text("It failed")
    assert page.evaluate("getSelection().toString()").strip() == "two"
    sent.clear()
    press_twice(page, button(channels.first, "Remove"), again=False)
    expect(channels.locator("td:first-child")).to_have_text(["one", "two"])

    page.get_by_label("Holder").fill("ci")
    press_twice(page, button(page, "Make the token"))
    expect(page.locator("#new-token .secret")).to_have_count(1)
    made = page.locator("#tokens tbody tr", has_text="viewer")
    press_twice(page, button(made, "Revoke"))
    expect(made.get_by_role("button")).to_have_count(0)
    press_twice(page, button(page, "Open reading"))
    expect(page.locator("#projects")).to_contain_text("the whole network")
    press_twice(page, button(page, "Close reading"))
    expect(page.locator("#projects")).to_contain_text("its tokens")
    assert [each.split("/")[0] + each.split("/")[3] for each in sent] == [
        *("DELETE channels", "POST tokens", "DELETE tokens"),
        *("PUT open-reading", "DELETE open-reading"),
    ]
    expect(page.locator("#new-channel .secret")).to_have_count(2)
    expect(page.get_by_label("Channel's name")).to_have_value("two")
    assert assert_csv_matches(page).keys() == {"channels", "tokens", "projects"}
    page.set_viewport_size(PHONE["viewport"])
    assert off_screen(page) == []
    sent.clear()
    button(page, "Sign out").dblclick()
    page.wait_for_url("/sign-in")
    assert sent == ["DELETE /api/v1/session"]


def test_a_hosts_page_stays_true_through_its_buttons_and_a_half_typed_price(up, visit):
    api = httpx.Client(base_url=f"{up.url}/api/v1", **PATIENT)
    (host,) = eventually(lambda: api.get("/hosts").json()["hosts"])
    page, path = visit(up.url), f"/hosts/{host['id']}"
    page.goto(path)
    sent, badge = sent_by(page), page.locator(".badge")
    price, answer = page.get_by_label("Price an hour"), page.locator("#price output")

    press_twice(page, button(page, "Calibrate again"), again=False)
    expect(page.locator("#head")).to_contain_text("when it is next idle")
    press_twice(page, button(page, "Drain"))
    expect(badge).to_contain_text("drain")
    press_twice(page, button(page, "Resume"))
    expect(badge).not_to_contain_text("drain")
    assert [each.rpartition("/")[2] for each in sent] == ["calibrate", "drain", "resume"]

    price.fill("1,250")
    press_twice(page, button(page, "Save"))
    expect(answer).to_have_text(
        "Price an hour: 1,250 could mean 1250 or 1.250, so write one of those."
    )
    page.errors[:] = [each for each in page.errors if "422" not in each]
    price.fill("0,36")
    press_twice(page, button(page, "Save"))
    expect(answer).to_have_text("Saved.")
    expect(price).to_have_value("0.36")
    price.fill("0.4")
    expect(answer).to_be_empty()
    select(page.locator("h1"))
    api.post(f"{path}/drain").raise_for_status()
    refreshed(page)
    expect(badge).to_contain_text("drain")
    expect(price).to_have_value("0.4")
    assert page.evaluate("getSelection().toString()") == host["name"]

    price.press("Enter")
    expect(answer).to_have_text("Saved.")
    at_rest(page)
    api.put(f"{path}/price", json={"hourly_price": 2.5}).raise_for_status()
    refreshed(page)
    expect(price).to_have_value("2.5")
    expect(price).to_be_focused()
    expect(answer).to_be_empty()
    api.post(f"{path}/resume").raise_for_status()


def test_a_policy_and_a_schedule_are_edited_in_fields_again_and_again(visit, empty):
    def stored():
        return empty.api.get("/names/net").json()["policy"]

    def save():
        press_twice(page, button(page, "Save the policy"))
        expect(answer).to_contain_text("Saved.")

    def budget(title):
        return page.get_by_role("group", name=title, exact=True)

    empty.api.put("/names/net/policy", json={"policy": {"threads": 1}}).raise_for_status()
    page = visit(empty.url)
    page.goto("/settings?name=net")
    answer, threshold = (
        page.locator("#policy output"),
        page.get_by_label("Threshold in %", exact=True),
    )
    threshold.fill("2,5")
    page.get_by_label("Allowed drift").fill("7")
    page.get_by_label("An undecided check fails").check()
    budget("New budget").get_by_label("p50").fill("0,5")
    budget("New budget").get_by_label("Hosts").fill("pi-1; arch=x86_64,rack=b")
    save()
    expect(page.get_by_label("Allowed drift")).to_have_value("7")
    budget("New budget").get_by_label("Memory").fill("512")
    save()
    policy = stored()
    assert (policy["threshold_pct"], policy["max_drift"], policy["strict"]) == (2.5, 0.07, True)
    first, second = policy["budgets"]
    assert (first["p50_ms"], first["on"]) == (0.5, ["pi-1", "arch=x86_64,rack=b"])
    assert (second["memory_mb"], policy["threads"]) == (512, [1])

    budget("Budget 1").get_by_label("p50").fill("")
    budget("Budget 1").get_by_label("Hosts").fill("")
    budget("Budget 2").get_by_label("p99").fill("soon")
    button(page, "Save the policy").click()
    expect(answer).to_have_text("Budget 2, p99 in ms: write a number, such as 2 or 0.5.")
    budget("Budget 2").get_by_label("p99").fill("")
    page.get_by_label("Other settings").fill("threshold_pct: 4\nbudgets: {load_ms: 90}")
    save()
    expect(threshold).to_have_value("4")
    expect(budget("Budget 1").get_by_label("Memory")).to_have_value("512")
    expect(budget("Budget 2").get_by_label("Load time")).to_have_value("90")
    expect(page.get_by_label("Other settings")).to_have_value("")

    threshold.fill("9")
    empty.api.put("/names/net/policy", json={"policy": {"effort": "quick"}}).raise_for_status()
    page.get_by_label("Measure every").fill("1,5h")
    press_twice(page, button(page, "Save the schedule"), again=False)
    expect(page.locator("#names")).to_contain_text("effort")
    button(page, "Save the policy").click()
    expect(answer).to_contain_text("someone else has changed this policy")
    assert stored()["effort"] == "quick"
    expect(page.locator("#names")).to_contain_text("net has no baseline")
    assert "5400" in assert_csv_matches(page)["names"][0].values()
    press_twice(page, button(page, "Stop watching"))
    expect(page.locator("#schedule")).to_contain_text("not on a schedule")
    page.errors[:] = [each for each in page.errors if "422" not in each and "409" not in each]


def test_new_run_names_its_fields_and_starts_one_run(visit, empty, dense):
    page = visit(empty.url)
    page.add_init_script(PLAIN_HTTP)
    page.goto("/new")
    page.get_by_label("Drop a model here").set_input_files(dense)
    for label, typed, said in (
        ("Size of batch", "many", "Size of batch: write a whole number."),
        ("Threads", "0", "Threads: it must be greater than or equal to 1."),
        ("More settings", "wait_s: x", "More settings, wait_s: write a number, such as 2 or 0.5."),
    ):
        page.get_by_label(label).fill(typed)
        button(page, "Start the run").click()
        expect(page.locator("#choices output")).to_have_text(said)
        expect(page.locator("#inputs .error")).to_have_text(said)
        page.get_by_label(label).fill("")
        expect(page.locator("#choices output")).to_be_empty()
    page.errors[:] = [each for each in page.errors if "422" not in each]
    page.get_by_label("Threads").fill("1")
    page.get_by_label("Threads").press("Enter")
    expect(page.locator("#commands")).to_contain_text("--threads 1")
    button(page, "Copy").first.dblclick()
    await_clipboard(page, lambda text: text == page.locator("#commands pre").first.inner_text())
    button(page, "Start the run").dblclick()
    page.wait_for_url("/runs/*")
    assert [run["state"] for run in empty.api.get("/runs").json()["runs"]] == ["queued"]


def test_cancel_and_run_again_never_undo_each_other(visit, empty, dense):
    def states():
        return [run["state"] for run in empty.api.get("/runs").json()["runs"]]

    run = empty.api.post("/runs", files={"model": dense.read_bytes()}).json()["id"]
    page = visit(empty.url)
    page.goto(f"/runs/{run}")
    select(page.locator("h1"))
    press_twice(page, button(page, "Cancel"), again=False)
    expect(page.locator(".badge")).to_have_text("cancelled")
    assert states() == ["cancelled"]

    # With its clock stopped, the new page is still in its first second when the next click comes.
    page.clock.install(time=0)
    page.clock.pause_at(60)
    button(page, "Run again").dblclick()
    page.wait_for_url(lambda url: run not in url)
    button(page, "Cancel").click(force=True)
    assert states() == ["queued", "cancelled"]
    page.clock.resume()
    at_rest(page)
    button(page, "Cancel").press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator(".badge")).to_have_text("cancelled")
    page.keyboard.press("Enter")
    at_rest(page)
    assert states() == ["cancelled", "cancelled"]
