"""Real Chromium on a real lab. Any console error, or request to another host, fails the test."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from onnxlab_cli.settings import Settings
from tests.processes import server

PATIENCE_MS = 180_000


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium")
    assert program, "These tests need Chromium: apt-get install chromium"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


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
    with server(home) as process:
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

            def refuse(route):
                errors.append(f"It asked for {route.request.url}")
                route.abort()

            context.route(lambda asked: not asked.startswith((url, "blob:", "data:")), refuse)
            page = context.new_page()
            page.errors = errors
            page.on("console", lambda said: said.type == "error" and errors.append(said.text))
            page.on("pageerror", lambda error: errors.append(str(error)))
            return page

        yield visit
    assert errors == []
