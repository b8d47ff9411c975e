import html
import json
import re
from datetime import timedelta

import httpx
import pytest
from sqlalchemy import select, update

from onnxlab_db.database import now
from onnxlab_db.tables import SessionRow
from tests.api.conftest import only_sqlite
from tests.processes import PATIENT


@pytest.fixture
def browser(api):
    options = PATIENT | {"headers": {"Accept": "text/html"}}
    with httpx.Client(base_url=api.base_url.join("/"), **options) as client:
        yield client


def sign_in(browser, holder, **headers):
    return browser.post("/api/v1/session", headers={**holder.headers, **headers})


def proof(browser):
    return {"Onnxlab-Csrf": re.search(r'name="csrf" content="(\w+)"', browser.get("/").text)[1]}


def test_a_session_has_its_tokens_role_and_writes_only_from_the_labs_pages(lab, browser, holder):
    admin, new = holder("admin"), {"role": "viewer"}
    assert browser.get("/runs?state=open").headers["Location"] == (
        "/sign-in?next=%2Fruns%3Fstate%3Dopen"
    )
    cookie = sign_in(browser, admin).headers["Set-Cookie"]
    assert {"HttpOnly", "SameSite=lax"} <= set(cookie.split("; "))
    assert admin.issued.token not in cookie
    with lab.database.read() as session:
        assert browser.cookies["onnxlab_session"] not in str(
            session.execute(select(SessionRow.__table__)).all()
        )
    for headers in ({}, {"Onnxlab-Csrf": "0" * 64}):
        assert browser.post("/api/v1/tokens", json=new, headers=headers).json()["code"] == "csrf"
    own = proof(browser)
    assert browser.post("/api/v1/tokens", json=new, headers=own).status_code == 201
    assert browser.post("/api/v1/session", headers=own).json()["code"] == "no_token"

    sign_in(browser, holder("viewer"))
    assert browser.post("/api/v1/tokens", json=new, headers=own).json()["code"] == "csrf"
    refused = browser.post("/api/v1/tokens", json=new, headers=proof(browser))
    assert refused.json()["code"] == "wrong_role"
    assert "New run</a>" not in browser.get("/").text


def test_a_session_ends_by_signing_out_by_age_and_with_its_token(lab, browser, holder):
    admin, viewer = holder("admin"), holder("viewer")
    sign_in(browser, viewer)
    kept = {"Cookie": f"onnxlab_session={browser.cookies['onnxlab_session']}"}
    browser.delete("/api/v1/session", headers=proof(browser)).raise_for_status()
    assert browser.get("/", headers=kept).status_code == 303

    sign_in(browser, viewer)
    assert browser.get("/").status_code == 200
    with lab.database.write() as session:
        session.execute(update(SessionRow).values(expires_at=now(session) - timedelta(seconds=1)))
    assert browser.get("/").status_code == 303

    sign_in(browser, viewer)
    admin.delete(f"/tokens/{viewer.issued.id}").raise_for_status()
    assert browser.get("/").status_code == 303
    assert sign_in(browser, holder("worker")).status_code == 403
    assert "Secure" in sign_in(browser, admin, Origin="https://lab.example").headers["Set-Cookie"]


def test_the_labs_admin_opens_one_project_to_reading_and_nothing_more(browser, holder, dense):
    chief, other = holder("admin"), holder("admin", "vision")
    run = other.post("/runs", files={"model": ("m.onnx", dense.read_bytes())}).json()["id"]
    assert other.put("/open-reading", json={"project": "vision"}).status_code == 403
    assert chief.put("/open-reading", json={"project": "visoin"}).status_code == 404
    assert chief.put("/open-reading", json={"project": "vision"}).json()["open_reading"] == "vision"

    assert browser.get(f"/runs/{run}").status_code == 200
    assert browser.post(f"/api/v1/runs/{run}/cancel").status_code == 401
    assert browser.get("/api/v1/tokens").status_code == 401
    assert browser.get("/new").headers["Location"] == "/sign-in?next=%2Fnew"
    assert other.issued.id not in browser.get("/settings").text
    assert browser.get("/api/v1/runs", headers={"Authorization": "Bearer x"}).status_code == 401

    chief.put("/open-reading", json={"project": "default"}).raise_for_status()
    assert browser.get(f"/runs/{run}").status_code == 404
    chief.delete("/open-reading").raise_for_status()
    assert browser.get("/").status_code == 303


@only_sqlite
def test_signing_in_leads_only_to_the_labs_own_pages(browser):
    def then(back):
        page = browser.get("/sign-in", params={"next": back}).text
        return json.loads(html.unescape(re.search(r'data-action="(.*?)"', page)[1]))["then"]

    assert then("/compare?base=sha256:0&sort=pairs:-2") == "/compare?base=sha256:0&sort=pairs:-2"
    for back in ("//lab.example", "/\\lab.example", "/\t/lab.example", "javascript:1", "https://a"):
        assert then(back) == "/"
