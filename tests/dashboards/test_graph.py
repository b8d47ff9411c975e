"""The coloured graph of a model with an If and a Loop."""

import json

from playwright.sync_api import expect

from tests import graphs
from tests.processes import onnxlab

DARKEST, NEVER_RAN = "rgb(107, 20, 8)", "rgb(110, 116, 128)"


def test_bodies_have_their_own_colours_and_a_profiles_rows_lead_into_them(up, visit, tmp_path):
    path = graphs.write(tmp_path / "branches.onnx", graphs.BRANCHES, w=(256, 256))
    flags = ["--profile", "--effort", "quick", "--level", "all", "--threads", 1, "--format", "json"]
    run = json.loads(onnxlab(up.home, "bench", path, *flags).stdout)
    page = visit(up.url)
    viewer = page.frame_locator("iframe")

    def bar(name):
        return viewer.locator(f"[id^='node-name-{name}'] > .node-item-type")

    def assert_selected(node, *said):
        expect(viewer.locator("body[data-shown]")).to_be_attached()
        selected = viewer.locator(".graph-node.select")
        expect(selected).to_have_id(node)
        page.locator("iframe").scroll_into_view_if_needed()
        expect(selected).to_be_in_viewport()
        for text in said:
            expect(viewer.locator("#sidebar")).to_contain_text(text)

    page.goto(f"/runs/{run['id']}")
    page.get_by_role("link", name="dense +1").click()
    assert_selected("node-name-dense", "FusedGemm on cpu", "9 in an inference")
    for node in ("dense", "act"):
        expect(bar(node).locator("path")).to_have_css("fill", DARKEST)
    for node in ("choice", "again"):
        expect(bar(node).locator("path")).not_to_have_css("fill", DARKEST)

    viewer.locator("#sidebar-closebutton").click()
    skipped = bar("body 3: never ran")
    expect(skipped.first.locator("path")).to_have_css("fill", NEVER_RAN)
    skipped.last.click()
    expect(bar("idle_neg").locator("path")).to_have_css("fill", NEVER_RAN)
    expect(bar("idle_neg").locator("text")).to_have_css("text-decoration-line", "line-through")

    page.get_by_label("Graph", exact=True).select_option("optimized")
    expect(viewer.locator(".graph-node.select")).to_contain_text("FusedGemm")
    page.locator("#kernels").get_by_role("link", name="Identity").click()
    assert_selected("node-name-again", "Identity on cpu")
