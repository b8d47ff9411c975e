"""Real Chromium on a real lab. Any console error, or request to another host, fails the test."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from onnxlab_cli.settings import Settings
from tests.processes import PATIENCE_S, server

PATIENCE_MS = PATIENCE_S * 1000
# Refusing other hosts with Playwright's routes would turn off the browser's cache.
_FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"]
_HIDE_UNTIL_READY = """if (window === top && location.protocol !== "about:") {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync("html { visibility: hidden }");
  document.adoptedStyleSheets = [sheet];
  addEventListener("DOMContentLoaded", () => { document.adoptedStyleSheets = []; });
}"""
"""Playwright waits for what is hidden, so it presses nothing before a page's scripts have run."""


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium")
    assert program, "These tests need Chromium: apt-get install chromium"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS)


@pytest.fixture
def backend():
    return {}


@pytest.fixture
def settings(tmp_path):
    """With so long a lease, the hosts stay online without heartbeats."""
    return Settings(home=tmp_path, lease_s=3600, channel_networks="127.0.0.1")


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    home = tmp_path_factory.mktemp("lab")
    with server(home, ONNXLAB_INSTALL_RELEASES="false") as process:
        process.home = home
        yield process


@pytest.fixture
def visit(chromium):
    """Opens a window on a lab. A test that provokes an error takes it out of `page.errors`."""
    errors = []
    with contextlib.ExitStack() as stack:

        def visit(url, **options):
            context = stack.enter_context(chromium.new_context(base_url=url, **options))
            context.set_default_timeout(PATIENCE_MS)

            def note_other_hosts(request):
                if not request.url.startswith((url, "blob:", "data:")):
                    errors.append(f"It asked for {request.url}")

            context.on("request", note_other_hosts)
            context.add_init_script(_HIDE_UNTIL_READY)
            page = context.new_page()
            page.errors = errors
            page.on("console", lambda said: said.type == "error" and errors.append(said.text))
            page.on("pageerror", lambda error: errors.append(str(error)))
            return page

        yield visit
        seen = len(errors)
    # A page may try to bring itself up to date after its test has stopped the server.
    assert errors[:seen] + [each for each in errors[seen:] if "net::ERR_" not in each] == []
