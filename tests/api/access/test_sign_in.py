"""People sign in by OpenID Connect, with a provider on loopback and a lab of two replicas."""

import base64
import contextlib
import hashlib
import re
from datetime import timedelta

import httpx
import pytest
from sqlalchemy import select, update

from onnxlab.errors import InputError
from onnxlab.schema.sign_in import GroupRole
from onnxlab_api.access.issuers import Issuers
from onnxlab_cli.server.lab_parts import attach_lab
from onnxlab_cli.server.listening import listen
from onnxlab_cli.server.serving import serving
from onnxlab_cli.settings import Settings, load_settings
from onnxlab_db.database import now
from onnxlab_db.tables import SessionRow
from tests.api.conftest import only_sqlite
from tests.issuers import identity_provider
from tests.processes import PATIENT

GROUPS = "ops=admin, vision=viewer@vision, vision-dev=submitter@vision, speech=viewer@speech"


@pytest.fixture(scope="module")
def provider():
    with identity_provider() as found:
        yield found


@pytest.fixture
def listener():
    with listen("127.0.0.1", 0) as found:
        yield found


@pytest.fixture
def url(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def changed():
    return {}


@pytest.fixture
def settings(tmp_path, backend, provider, url, changed):
    chosen = provider.settings(url, GROUPS) | backend | changed
    return Settings(home=tmp_path, lease_s=3600, **chosen)


class Browser(httpx.Client):
    def begin(self, at="", then="/runs"):
        """Return the address of the provider's page."""
        return httpx.URL(self.get(f"{at}/sign-in/start", params={"next": then}).headers["Location"])

    def approve(self, asking, subject):
        """Return the address with which the provider sends the browser back."""
        return httpx.URL(self.post(asking, data={"sub": subject}).headers["Location"])

    def sign_in(self, subject, **options):
        return self.get(self.approve(self.begin(**options), subject))

    def act(self, method, path, **options):
        csrf = re.search(r'name="csrf" content="(\w+)"', self.get("/project").text)[1]
        return self.request(method, f"/api/v1{path}", headers={"Onnxlab-Csrf": csrf}, **options)

    @property
    def signed_in(self):
        return self.get("/api/v1/runs").is_success


@pytest.fixture
def browser(lab, listener, url):
    with serving(lab, listener), contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(Browser(base_url=url, verify=False, **PATIENT))


@pytest.fixture
def person(browser, provider):
    def person(subject, groups):
        provider.set_person(subject, groups=groups)
        (found := browser()).sign_in(subject)
        return found

    return person


def test_one_replica_begins_a_sign_in_and_another_ends_it(settings, provider, browser):
    provider.set_person("ada", groups=["staff", "ops"])
    ada = browser()
    assert not ada.signed_in
    with listen("127.0.0.1", 0) as second, serving(attach_lab(settings), second):
        replica = f"http://127.0.0.1:{second.getsockname()[1]}"
        asking = ada.begin(replica, then="/runs?name=a&limit=5")
        back = ada.get(ada.approve(asking, "ada"))
        assert ada.get(f"{replica}/api/v1/tokens").is_success
    assert back.headers["Location"] == "/runs?name=a&limit=5"
    assert list(ada.cookies) == ["onnxlab_session"]
    assert re.search(r"HttpOnly; Max-Age=43200;.* SameSite=lax", back.headers["Set-Cookie"])
    hashed = hashlib.sha256(provider.redeemed[-1]["code_verifier"].encode()).digest()
    assert asking.params["code_challenge"] == base64.urlsafe_b64encode(hashed).decode()[:-1]
    assert asking.params["code_challenge_method"] == "S256"

    ada.act("POST", "/projects", json={"name": "new"}).raise_for_status()
    entries = ada.get("/api/v1/audit").json()["entries"]
    who = [(each["caller_name"], each["action"]) for each in entries]
    assert who == [("ada@example.com", "project_made"), ("ada@example.com", "signed_in")]
    assert entries[1]["detail"] == f"As admin; {provider.url} ada"
    assert ada.post("/api/v1/projects", json={"name": "other"}).json()["code"] == "csrf"


@only_sqlite
def test_nobody_gets_in_without_a_mapped_group(provider, browser):
    for claims, said in (
        ({"groups": ["staff", "OPS", "ops-2"]}, "is in no group that has a role"),
        ({"groups": []}, "is in no group that has a role"),
        ({"groups": "devops"}, "is in no group that has a role"),
        ({"roles": ["ops"]}, "sent no claim 'groups'"),
    ):
        provider.set_person("eve", **claims)
        refused = (eve := browser()).sign_in("eve")
        assert (refused.status_code, eve.signed_in) == (403, False)
        assert said in refused.json()["detail"]


@only_sqlite
def test_a_sign_in_counts_only_once_and_in_the_browser_that_began_it(provider, browser):
    def refusal(client, address):
        reply = client.get(address)
        assert not client.signed_in
        return reply.json()["detail"]

    provider.set_person("ada", groups=["ops"])
    ada, other = browser(), browser()
    back, others_state = ada.approve(ada.begin(), "ada"), other.begin().params["state"]
    assert "not begun in this browser" in refusal(other, back)
    assert "not begun in this browser" in refusal(ada, back.copy_set_param("state", "é"))
    # The provider does not check PKCE, so it is the nonce that stops another browser's code.
    assert "nonce" in refusal(other, back.copy_set_param("state", others_state))
    assert "invalid_grant" in refusal(ada, back)
    denied = ada.post(asking := ada.begin(), data={"action": "deny"}).headers["Location"]
    denied = httpx.URL(denied).copy_set_param("state", asking.params["state"])
    assert "access_denied" in refusal(ada, denied)

    first_tab, second_tab = ada.begin(then="//other.example"), ada.begin(then="/hosts")
    assert ada.get(ada.approve(first_tab, "ada")).headers["Location"] == "/"
    assert ada.get(ada.approve(second_tab, "ada")).headers["Location"] == "/hosts"


def test_a_person_has_the_highest_role_in_each_project_and_can_switch(person):
    lin = person("lin", ["speech", "vision-dev", "vision"])
    policy = {"policy": {"effort": "quick"}}
    old_page = lin.get("/project").text
    assert "Project vision, as lin@example.com" in old_page
    lin.act("PUT", "/names/net/policy", json=policy).raise_for_status()
    assert lin.act("PUT", "/session", json={"project": "default"}).status_code == 404
    lin.act("PUT", "/session", json={"project": "speech"}).raise_for_status()
    assert lin.get("/api/v1/names").json()["names"] == []
    assert "you are viewer of speech" in lin.act("PUT", "/names/net/policy", json=policy).text
    stale = {"Onnxlab-Csrf": re.search(r'name="csrf" content="(\w+)"', old_page)[1]}
    assert lin.delete("/api/v1/session", headers=stale).json()["code"] == "csrf"


@only_sqlite
def test_a_tokens_session_cannot_switch_to_a_project(person, browser):
    ada, guest = person("ada", ["ops", "vision"]), browser()
    token = ada.act("POST", "/tokens", json={"role": "viewer", "project": "vision"}).json()["token"]
    ada.act("POST", "/tokens", json={"role": "admin"}).raise_for_status()
    guest.post("/api/v1/session", headers={"Authorization": f"Bearer {token}"})
    assert guest.act("PUT", "/session", json={"project": "default"}).status_code == 404


def test_a_session_ends_by_time_by_revoking_by_signing_out_or_with_its_group(lab, person):
    ada, desk, laptop = person("ada", ["ops"]), *(person("lin", ["vision"]) for _ in range(2))
    desk.act("DELETE", "/session").raise_for_status()
    assert (desk.signed_in, laptop.signed_in) == (False, True)

    _, token = ada.get("/api/v1/tokens").json()["tokens"]
    assert (token["name"], token["source"]) == ("lin@example.com", "sign_in")
    assert ada.act("POST", f"/tokens/{token['id']}/rotate").json()["code"] == "cannot_rotate"
    ada.act("DELETE", f"/tokens/{token['id']}").raise_for_status()
    desk = person("lin", ["vision-dev"])
    assert (desk.signed_in, laptop.signed_in) == (True, False)
    laptop = person("lin", ["vision"])
    assert (desk.signed_in, laptop.signed_in) == (False, True)
    assert (person("lin", []).signed_in, laptop.signed_in) == (False, False)

    with lab.database.write() as session:
        longest = max(session.scalars(select(SessionRow.expires_at))) - now(session)
        session.execute(update(SessionRow).values(expires_at=now(session)))
    assert timedelta(hours=11) < longest <= timedelta(hours=12)
    assert not ada.signed_in


@only_sqlite
@pytest.mark.parametrize("changed", [{"oidc_groups_claim": "realm_access.roles"}])
def test_groups_may_be_nested_or_come_only_from_userinfo(provider, browser, monkeypatch):
    verify = Issuers.verify

    def without_groups(*arguments):
        del (token := verify(*arguments)).claims["realm_access"]
        return token

    claims = {"realm_access": {"roles": ["vision"]}, "preferred_username": "kim"}
    provider.set_person("k-1", email="ada@example.com", email_verified=False, **claims)
    for _ in range(2):
        (kim := browser()).sign_in("k-1")
        assert "Project vision, as kim<" in kim.get("/project").text
        monkeypatch.setattr(Issuers, "verify", without_groups)


@only_sqlite
@pytest.mark.parametrize("changed", [{"oidc_client_secret": "wrong"}])
def test_a_wrong_client_secret_is_named(provider, browser):
    provider.set_person("ada", groups=["ops"])
    assert "ONNXLAB_OIDC_CLIENT_SECRET" in browser().sign_in("ada").json()["hint"]


@only_sqlite
def test_tokens_work_while_the_provider_is_down(settings, provider):
    down = settings.model_copy(update={"oidc_issuer": f"{provider.url}/gone"})
    lab = attach_lab(down, own_tokens={"admin": "own"})
    with listen("127.0.0.1", 0) as listener, serving(lab, listener):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with Browser(base_url=url, headers={"Accept": "text/html"}, **PATIENT) as client:
            assert "With a token" in client.get("/sign-in").text
            failed = client.get("/sign-in/start")
            assert client.get("/api/v1/runs", headers={"Authorization": "Bearer own"}).is_success
    assert (failed.status_code, "answered 404" in failed.text) == (503, True)


def test_settings_are_read_as_people_type_them_and_must_be_whole(tmp_path, monkeypatch):
    def groups(text):
        monkeypatch.setenv("ONNXLAB_OIDC_GROUPS", text)
        return load_settings().oidc_groups

    monkeypatch.setenv("ONNXLAB_HOME", str(tmp_path))
    both = [GroupRole("ML Ops", "admin", "default"), GroupRole("/a@b", "viewer", "vision")]
    for text in ("ML Ops=admin,/a@b=viewer@vision", " ML Ops = Admin\r\n/a@b=viewer@Vision,\n"):
        assert groups(text) == both
    assert groups("cn=ml,ou=teams=viewer;") == [GroupRole("cn=ml,ou=teams", "viewer", "default")]
    for text in ("ops", "ops=worker", "=admin", "ops=admin@", "a=veiwer,b=admin"):
        with pytest.raises(InputError, match="ONNXLAB_OIDC_GROUPS is not valid"):
            groups(text)
    for text in ("a=viewer,b=admin;", "a=viewer b=admin", "a=viewer@x b=admin"):
        with pytest.raises(InputError, match="ONNXLAB_OIDC_GROUPS is not valid"):
            groups(text)
    groups("ops=admin")
    with pytest.raises(InputError, match="ISSUER, ONNXLAB_OIDC_CLIENT_ID, ONNXLAB_PUBLIC_URL"):
        attach_lab(load_settings())
