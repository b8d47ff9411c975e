import json
import re
import subprocess

import httpx
import onnx
import pytest
from playwright.sync_api import expect

from tests import graphs
from tests.dashboards.phones import PHONE, off_screen
from tests.dashboards.tables import assert_csv_matches
from tests.processes import PATIENT, onnxlab, server

ODD = '</b><img src=x onerror="alert(1)"> %{x} "}*{ \\ größe'


def write_model(path, layers=1):
    """Its first node has a name that is markup in every language, and the others have none."""
    body = " ".join(f"t{n + 1} = MatMul(t{n}, w)" for n in range(layers))
    text = f"g (float[batch,512] x) => (float[batch,512] y) {{ t0 = Abs(x) {body} "
    model = graphs.build(f"{text} y = Softmax(t{layers}) }}", w=(512, 512))
    model.graph.node[1].name = ODD
    onnx.save(model, path)
    return path


def test_empty_pages_say_what_to_do_and_a_waiting_run_outlasts_its_server(visit, tmp_path, dense):
    with server(tmp_path, "serve") as lab:
        page = visit(lab.url, **PHONE)
        for path, advice in {
            "/": "onnxlab bench",
            "/models": "onnxlab check",
            "/runs": "New run",
            "/compare": "New run",
            "/hosts": "onnxlab worker",
            "/alerts": "onnxlab check",
            "/settings": "Add a channel",
        }.items():
            page.goto(path)
            expect(page.locator("main")).to_contain_text(advice)
            assert off_screen(page) == [], path
        sent = httpx.post(f"{lab.url}/api/v1/runs", files={"model": dense.read_bytes()}, **PATIENT)
        page.goto(f"/runs/{sent.json()['id']}")
        expect(page.locator("main")).to_contain_text("Start one with")
    expect(page.get_by_role("status").first).to_contain_text("The lab is not answering")
    with server(tmp_path, "serve", lab.url.rpartition(":")[2]):
        expect(page.locator("#notice")).to_be_empty()
        page.get_by_role("button", name="Cancel").press("Enter")
        expect(page.locator(".badge")).to_have_text("cancelled")
        expect(page.get_by_role("button", name="Run again")).not_to_be_focused()
    page.errors[:] = [error for error in page.errors if "net::ERR_" not in error]


@pytest.mark.alone
def test_upload_a_model_watch_it_finish_and_open_its_coloured_graph(up, visit, tmp_path):
    model, page = write_model(tmp_path / "my <b>net, 1.onnx"), visit(up.url)
    page.goto("/")
    page.get_by_role("link", name="New run").click()
    page.wait_for_url("/new")
    page.get_by_label("Drop a model here").set_input_files(model)
    page.get_by_label("Size of batch").fill("4,32")
    page.get_by_label("all", exact=True).check()
    page.get_by_label("Threads").fill("1")
    page.get_by_label("Effort").select_option("quick")
    page.get_by_label("Profile each configuration").check()
    expect(page.locator("#commands")).to_contain_text("--profile")
    page.reload()
    expect(page.locator("#inputs")).to_contain_text("32x512")
    curl = page.locator("#commands pre").last.inner_text()

    page.get_by_role("button", name="Start the run").click()
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(page.locator(".badge")).to_have_text("done")
    expect(page.locator("#job1-batch .main-svg").first).to_be_visible()
    assert assert_csv_matches(page)
    run = httpx.get(page.url.replace("/runs/", "/api/v1/runs/"), **PATIENT).json()
    again = json.loads(subprocess.check_output(curl, shell=True, cwd=tmp_path))
    httpx.post(f"{up.url}/api/v1/runs/{again['id']}/cancel", **PATIENT)
    assert (again["spec"], again["model"]) == (run["spec"], run["model"])

    page.get_by_role("link", name="Lab", exact=True).click()
    page.wait_for_url("/")
    page.get_by_label("Batch").select_option("32")
    expect(page.locator("#map tbody tr")).to_have_count(1)
    assert assert_csv_matches(page)
    page.locator("#map td.figure a").click()
    expect(page.locator("#rounds .main-svg").first).to_be_visible()
    assert assert_csv_matches(page)
    page.get_by_role("link", name="Profile").click()
    expect(page.locator("#kernels tbody tr").first).to_contain_text("größe")
    page.locator("#kernels").get_by_role("link", name="kernel", exact=True).click()
    expect(page.locator("#kernels tbody tr").first).to_contain_text("Abs")
    assert "Abs" in assert_csv_matches(page)["kernels"][0]["kernel"]
    page.locator("#roofline .point").first.hover(force=True)
    expect(page.locator("#roofline .hovertext")).to_contain_text('"alert(1)"> %{x} "}*{')

    page.get_by_role("link", name="Graph", exact=True).click()
    viewer = page.frame_locator("iframe")

    def title(operator):
        return viewer.locator(".graph-node .node-item-type", has_text=operator)

    expect(title("MatMul").locator("path")).to_have_css("fill", "rgb(107, 20, 8)")
    expect(title("Abs").locator("path")).not_to_have_css("fill", "rgb(255, 255, 255)")
    assert page.evaluate("[scrollY, document.activeElement.tagName]") == [0, "BODY"]
    title("MatMul").click()
    expect(viewer.locator("#sidebar")).to_contain_text("MatMul on cpu")
    viewer.locator("#sidebar-closebutton").click()
    page.get_by_label("Graph", exact=True).select_option("optimized")
    page.get_by_label("Colour by").select_option("provider")
    expect(title("Softmax").locator("path")).to_have_css("fill", "rgb(195, 221, 247)")
    assert page.url.endswith("?graph=optimized&colour=provider")

    written = onnxlab(up.home, "report", run["id"], "-o", tmp_path / "report.html")
    assert written.returncode == 0, written.stderr
    kept = visit(url := (tmp_path / "report.html").as_uri(), offline=True)
    kept.goto(url)
    expect(kept.locator("h1")).to_have_text(model.name)
    expect(kept.locator("#job1-batch .main-svg").first).to_be_visible()
    assert kept.locator('a[href^="/"], form').count() == 0


@pytest.fixture(scope="module")
def regression(up, tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    for layers, status in ((1, 0), (4, 1)):
        flags = ["--name", "net", "--branch", "main", "--commit", f"c{layers}", "--threads", 1]
        model = write_model(folder / f"{layers}.onnx", layers)
        done = onnxlab(up.home, "check", model, "--dim", "batch=16", *flags)
        assert done.returncode == status, done.stdout + done.stderr


@pytest.mark.usefixtures("regression")
def test_compare_two_versions_and_accept_their_alert(up, visit):
    page = visit(up.url)
    page.goto("/compare")
    page.locator("#base").get_by_label("Model").select_option(label="net at c1")
    page.locator("#candidate").get_by_label("Model").select_option(label="net at c4")
    expect(page.locator("#pairs tbody")).to_contain_text(re.compile(r"slower\s+interleaved"))
    expect(page.locator("#causes")).to_contain_text("3 nodes were added")
    expect(page.locator("#diff")).to_contain_text("MatMul")
    assert assert_csv_matches(page)
    page.get_by_role("link", name="Swap the sides").click()
    expect(page.locator("#pairs tbody")).to_contain_text(re.compile(r"faster\s+interleaved"))

    page.get_by_role("link", name="Lab", exact=True).click()
    page.locator("#alerts tbody a").click()
    page.wait_for_url("/alerts/*")
    page.get_by_role("button", name="Acknowledge").click()
    expect(page.locator(".badge")).to_have_text("acknowledged")
    page.get_by_label("Reason").fill("<i>Worth it</i>")
    page.get_by_label("Reason").press("Enter")
    expect(page.locator(".badge")).to_have_text("accepted")
    expect(page.locator("#answer")).to_contain_text("<i>Worth it</i>")
    page.get_by_role("link", name="History of net").click()
    expect(page.locator("h1")).to_have_text("net at c4")
    expect(page.locator("#history .main-svg").first).to_be_visible()
    for path in (page.url, "/", "/models", "/hosts", "/runs", "/alerts?state=all"):
        page.goto(path)
        assert assert_csv_matches(page), path

    phone = visit(up.url, **PHONE)
    for path in ("/", page.url, "/hosts", "/runs", "/alerts?state=all", "/settings?name=net"):
        phone.goto(path)
        assert off_screen(phone) == [], path


def test_the_first_token_locks_the_lab_and_signs_a_browser_in(visit, tmp_path):
    with server(tmp_path, "serve", ONNXLAB_CHANNEL_NETWORKS="127.0.0.1") as lab:
        page = visit(lab.url)
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto("/settings")
        page.get_by_role("button", name="Make the token").click()
        expect(page.locator("#notice")).to_contain_text("You are not signed in")
        token = page.locator("#new-token output").inner_text().split()[0]
        page.locator("#notice a").click()
        page.get_by_label("Token").fill(f" {token} ")
        page.get_by_role("button", name="Sign in").click()
        page.get_by_label("Channel's name").fill("hook")
        page.get_by_label("URL").fill(f"{lab.url}/hook")
        page.get_by_role("button", name="Add the channel").click()
        expect(page.locator("#channels tbody")).to_contain_text("webhook")
        expect(page.locator("#new-channel output")).to_contain_text("signing secret")
        page.get_by_role("button", name="Open reading").click()
        expect(page.locator("#projects")).to_contain_text("the whole network")
        page.get_by_role("button", name="Sign out").click()
        page.wait_for_url("/sign-in")
        page.goto("/")
        expect(page.get_by_role("link", name="Sign in")).to_be_visible()
