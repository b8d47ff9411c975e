"""Presses a page's buttons as an impatient person does."""

from playwright.sync_api import expect

from tests.processes import eventually


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def sent_by(page):
    """A list that grows by each request of the page that changes something."""
    sent = []

    def note(request):
        if request.method != "GET":
            sent.append(f"{request.method} /{request.url.split('/', 3)[3].partition('?')[0]}")

    page.on("request", note)
    return sent


def at_rest(page):
    expect(page.locator("[aria-busy]")).to_have_count(0)


def press_twice(page, pressed, *, again=True):
    """A double click whose second half comes after the reply, and then `again` one more click.
    They go to the same spot, whatever stands there by then."""
    at_rest(page)
    pressed.scroll_into_view_if_needed()
    box = pressed.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def click(count):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)

    with page.expect_response(lambda reply: reply.request.method != "GET"):
        click(1)
    for count in (2, 1) if again else (2,):
        at_rest(page)
        click(count)
    at_rest(page)


def refreshed(page):
    """Makes the page bring itself up to date now, as it does when its tab is shown again."""
    with page.expect_response(lambda reply: reply.request.resource_type == "fetch"):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def await_clipboard(page, holds):
    """Paste into another tab until `holds` accepts the text. A copy ends after its click."""
    other = page.context.new_page()
    other.set_content("<textarea></textarea>")
    box = other.locator("textarea")

    def pasted():
        box.press("Control+A")
        box.press("Control+V")
        return holds(box.input_value())

    eventually(pasted)
    other.close()
