"""Follows every kind of link on a lab with every kind of run, as a phone does."""

import os
import re
import subprocess
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from onnxlab_dashboards.site import PAGES
from tests.dashboards.phones import PHONE, off_screen
from tests.dashboards.tables import assert_csv_matches
from tests.dashboards.test_browser import write_model
from tests.processes import ONNXLAB, PATIENT, QUICK, onnxlab, server

# The demo's verdicts and causes come from real timings, and both tests use its lab.
pytestmark = pytest.mark.alone

NO_PAGES = re.compile(r"/(api|docs|viewer)\b|.*/report\.html|/sign-in/(start|callback)")
"""The last two only redirect, to an identity provider and back. test_sign_in.py follows them."""
PROSE = "lines => lines.map(line => line.textContent.replace(/onnxlab \\w+ .*/, '')).join('\\n')"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The folder that `onnxlab demo` ran in, and what it printed."""
    folder = tmp_path_factory.mktemp("demo")
    elsewhere = os.environ | {"ONNXLAB_URL": "not a lab", "ONNXLAB_HOME": str(folder / "own")}
    return folder, subprocess.check_output([ONNXLAB, "demo"], cwd=folder, env=elsewhere, text=True)


def test_the_demo_measures_a_regression_in_a_lab_of_its_own_and_says_how_to_see_it(visit, demo):
    folder, said = demo
    assert said.endswith(f"ONNXLAB_HOME={folder / 'onnxlab-demo'} {ONNXLAB} up\n")
    assert not (folder / "own").exists()
    with server(folder / "onnxlab-demo", "serve") as lab:
        page = visit(lab.url)
        page.goto("/")
        expect(page.locator("#map td.figure a")).to_have_count(4)
        page.locator("#alerts tbody a").last.click()
        expect(page.locator("#causes")).to_contain_text("grew")
        page.close()


def kind_of(url, routes):
    """Addresses of one kind lead to pages with the same panels."""
    address = urlsplit(url)
    route = next(each.path for each in routes if each.path_regex.match(address.path))
    return route, *sorted(parse_qs(address.query))


def test_every_page_fits_a_phone_cites_no_flag_and_exports_its_tables(visit, demo):
    home, model = demo[0] / "onnxlab-demo", write_model(demo[0] / "net.onnx")
    for command in (
        ("tune", "--variant", "int8-dynamic"),
        ("bench", "--profile", "--streams", "1,2", "--rate", 50, "--duration", 1),
    ):
        done = onnxlab(home, command[0], model, *QUICK, "--threads", 1, *command[1:])
        assert done.returncode == 0, done.stderr
    routes = [each for pages in PAGES for each in pages.router.routes if "GET" in each.methods]
    with server(home, "serve") as lab:
        listed = httpx.get(f"{lab.url}/api/v1/runs", **PATIENT).json()["runs"]
        httpx.post(f"{lab.url}/api/v1/runs", files={"model": model.read_bytes()}, **PATIENT)
        newest = httpx.get(f"{lab.url}/api/v1/runs/{listed[0]['id']}", **PATIENT).json()
        profiled = newest["results"][0]
        waiting = ["/", "/?target=1000", "/sign-in", f"/results/{profiled['id']}/profile"]
        waiting += [f"/runs/{each['id']}" for each in listed]
        waiting += [f"/models/{profiled['model']}", "/project"]
        page, tables = visit(lab.url, **PHONE), set()
        kinds = {kind_of(url, routes) for url in waiting}
        while waiting:
            page.goto(url := waiting.pop(0))
            for chart in page.locator(".chart").all():
                expect(chart.locator(".main-svg").first).to_be_visible()
            assert off_screen(page) == [], url
            assert " --" not in page.locator(".lines p, .empty, small").evaluate_all(PROSE), url
            exported = assert_csv_matches(page)
            assert len(exported) == page.locator("table").count(), url
            tables |= exported.keys()
            for link in page.locator("a[href^='/']").evaluate_all("all => all.map(a => a.href)"):
                link = link.removeprefix(lab.url)
                if not NO_PAGES.match(link) and (kind := kind_of(link, routes)) not in kinds:
                    kinds.add(kind)
                    waiting.append(link)
        page.close()
    unseen = {each.path for each in routes} - {kind[0] for kind in kinds}
    assert [path for path in unseen if not NO_PAGES.match(path)] == []
    assert tables >= {"queue", "kernels", "pairs", "job1-finalists", "job1-variants", "history"}
