"""Sign-in by OpenID Connect in a browser, and a trusted job's command, on one real server."""

import socket

import pytest
from playwright.sync_api import expect

from tests.dashboards.phones import PHONE, off_screen
from tests.dashboards.presses import button
from tests.issuers import GITLAB_PUSH, identity_provider, job_issuer
from tests.processes import onnxlab, server


@pytest.fixture(scope="module")
def provider():
    with identity_provider() as found:
        yield found


@pytest.fixture(scope="module")
def lab(tmp_path_factory, provider):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = provider.settings(f"http://127.0.0.1:{port}", "ops=admin, ops=viewer@vision")
    variables = {f"ONNXLAB_{name.upper()}": value for name, value in settings.items()}
    with server(tmp_path_factory.mktemp("lab"), "serve", port, **variables) as found:
        yield found


@pytest.fixture
def sign_in(visit, lab, provider):
    def sign_in(subject, groups):
        provider.set_person(subject, groups=groups)
        page = visit(lab.url)
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto("/settings")
        page.get_by_role("link", name="Sign in with 127.0.0.1").click()
        page.locator("input[name=sub]").fill(subject)
        assert page.url.startswith(provider.url)
        page.locator("input[name=sub]").press("Enter")
        page.wait_for_url(f"{lab.url}/**")
        page.errors[:] = [each for each in page.errors if provider.url not in each]
        return page

    return sign_in


def test_a_person_signs_in_trusts_a_repository_switches_project_and_signs_out(
    sign_in, lab, tmp_path
):
    page = sign_in("ada", ["ops"])
    expect(page).to_have_url("/settings")
    expect(page.locator("#tokens tbody tr").first).to_contain_text("ada@example.com")
    with job_issuer() as issuer:
        job = {"ONNXLAB_URL": lab.url, "ONNXLAB_ID_TOKEN": issuer.sign(GITLAB_PUSH, aud=lab.url)}
        refused = onnxlab(tmp_path, "runs", **job)
        assert (refused.returncode, "onnxlab trust add" in refused.stderr) == (2, True)
        form = page.locator("#new-trust")
        form.get_by_label("Platform").select_option("gitlab")
        form.get_by_label("Repository", exact=True).fill("acme/ml/models")
        form.get_by_label("Repository's number").fill("20")
        form.get_by_label("Trusted branches").fill("trunk")
        form.get_by_label("Issuer").fill(issuer.url)
        form.get_by_label("Further claims").fill("ref_protected=true")
        button(form, "Trust the repository").click()
        expect(page.locator("#trusts tbody tr")).to_contain_text("ref_protected=true")
        listed = onnxlab(tmp_path, "runs", **job)
    assert listed.returncode == 0
    assert "This job (push of main) cannot move baselines" in listed.stderr
    page.reload()
    expect(page.locator("#tokens")).to_contain_text("job 302 by builder")
    button(page.locator("#trusts"), "Remove").click()
    expect(page.locator("#tokens")).not_to_contain_text("job 302 by builder")

    page.get_by_role("link", name="Project default").click()
    page.set_viewport_size(PHONE["viewport"])
    button(page, "Switch to vision").click()
    expect(page.locator("footer")).to_contain_text("Project vision, as ada@example.com")
    expect(page.get_by_role("link", name="New run")).to_have_count(0)
    assert off_screen(page) == []
    button(page, "Sign out").click()
    page.wait_for_url("/sign-in")
    page.goto("/runs")
    expect(page.locator("h1")).to_have_text("Sign in")


def test_a_person_with_no_mapped_group_is_told_so(sign_in):
    page = sign_in("eve", ["<b>sales</b>"])
    expect(page.locator("#problem")).to_contain_text("Yours are: <b>sales</b>.")
    page.get_by_role("link", name="Go to the lab").click()
    expect(page.locator("h1")).to_have_text("Sign in")
    page.errors[:] = [each for each in page.errors if "403" not in each]
