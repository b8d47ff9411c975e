"""CI jobs exchange identity tokens, from an issuer on loopback, for the lab's tokens."""

import base64
import dataclasses
import json
import time
from datetime import timedelta

import httpx
import pytest
from joserfc import jwt
from joserfc.jwk import OctKey
from sqlalchemy import delete, select, update

from onnxlab.client.connection import Connection
from onnxlab.errors import InputError
from onnxlab.schema.trusts import NewTrust, TokenExchange
from onnxlab_api.access import issuers, permissions, tokens
from onnxlab_api.access.exchange import exchange as exchange_token
from onnxlab_db.database import now
from onnxlab_db.tables import TokenRow, VersionRow
from tests.api.conftest import only_sqlite
from tests.issuers import GITHUB_PUSH, GITLAB_PUSH, job_issuer, new_key
from tests.processes import PATIENT

AUDIENCE = "https://lab.example"
GITHUB = {"platform": "github", "repository": "acme/models", "repository_id": 74}
GITLAB = {"platform": "gitlab", "repository": "acme/ml/models", "repository_id": 20}


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def lab(lab, clock):
    return dataclasses.replace(lab, public_url=AUDIENCE, issuers=issuers.Issuers(clock=clock))


@pytest.fixture
def issuer():
    with job_issuer() as found:
        yield found


@pytest.fixture
def admin(holder):
    return holder("admin")


@pytest.fixture
def trust(admin, issuer):
    def trust(repository=GITHUB, **terms):
        new = {"issuer": issuer.url} | repository | terms
        return admin.post("/trusts", json=new).raise_for_status().json()

    return trust


@pytest.fixture
def exchange(api, issuer):
    def exchange(job=GITHUB_PUSH, project=None, **changed):
        id_token = issuer.sign(job, **{"aud": AUDIENCE} | changed)
        return api.post("/token-exchange", json={"id_token": id_token, "project": project})

    return exchange


def code(reply):
    return reply.status_code, reply.json().get("code")


def bearer(reply):
    return {"Authorization": f"Bearer {reply.raise_for_status().json()['token']}"}


def let_pass(lab, elapsed):
    """Make it so that every job's token expired that long ago."""
    with lab.database.write() as session:
        of_jobs = update(TokenRow).where(TokenRow.trust_id.is_not(None))
        session.execute(of_jobs.values(expires_at=now(session) - elapsed, revoked_at=None))
    tokens.end_expired(lab)


def test_a_trusted_job_gets_a_token_that_ends_with_its_trust(api, admin, trust, exchange):
    admin.post("/projects", json={"name": "vision"})
    added = trust(project="vision")
    assert trust(project="vision")["id"] == added["id"]
    reply = exchange(project="vision")
    given, job = reply.json(), bearer(reply)
    assert (given["project"], given["role"], given["source"]) == ("vision", "submitter", "exchange")
    assert reply.headers["Cache-Control"] == "no-store"
    api.put(
        "/names/net/policy", json={"policy": {"effort": "quick"}}, headers=job
    ).raise_for_status()
    assert code(api.get("/tokens", headers=job)) == (403, "wrong_role")
    assert code(admin.post(f"/tokens/{given['id']}/rotate")) == (422, "cannot_rotate")
    assert admin.get("/trusts").json()["trusts"][0]["last_used_at"] == given["created_at"]
    assert "trusts" in admin.delete("/projects/vision").json()["detail"]

    admin.delete(f"/trusts/{added['id']}").raise_for_status()
    assert code(api.get("/runs", headers=job)) == (401, "token_revoked")
    assert code(exchange()) == (403, "job_not_trusted")
    removed, changed, made, *_ = admin.get("/audit").json()["entries"]
    assert (removed["action"], made["action"]) == ("trust_removed", "trust_added")
    assert "acme/models (number 74" in made["detail"]
    assert changed["caller_name"] == "acme/models, push of main, run 901 by builder"


@only_sqlite
def test_only_a_trusted_branchs_own_job_may_move_baselines(trust, exchange):
    trust(branches="main, release/*")
    trust(GITLAB)
    advancing = [
        GITHUB_PUSH,
        GITHUB_PUSH | {"event_name": "schedule"},
        GITHUB_PUSH | {"ref": "refs/heads/release/2"},
        GITLAB_PUSH,
        GITLAB_PUSH | {"job_project_id": None},
    ]
    pull_requests = [
        GITHUB_PUSH | {"event_name": "pull_request", "ref": "refs/pull/3/merge"},
        GITHUB_PUSH | {"event_name": "pull_request_target"},
        GITHUB_PUSH | {"event_name": "merge_group"},
        GITLAB_PUSH | {"pipeline_source": "merge_request_event"},
    ]
    others = [
        GITHUB_PUSH | {"event_name": "workflow_run"},
        GITHUB_PUSH | {"event_name": "issue_comment"},
        GITHUB_PUSH | {"event_name": None},
        GITHUB_PUSH | {"ref": "refs/heads/main-2"},
        GITHUB_PUSH | {"ref": "refs/tags/main"},
        GITLAB_PUSH | {"ref_type": "tag"},
        GITLAB_PUSH | {"pipeline_source": "parent_pipeline"},
    ]
    for job in (*advancing, *pull_requests, *others):
        given = exchange(job).raise_for_status().json()
        assert given["advances"] == (job in advancing), job
        assert ("cannot move baselines" in given["note"]) == (job in others), job


@only_sqlite
def test_a_pull_request_that_claims_to_be_main_or_queued_is_neither(
    lab, api, trust, exchange, dense
):
    def checked(job, branch):
        form = {"name": "net", "branch": branch, "commit": f"c{time.time_ns()}"}
        files = {"model": ("m.onnx", dense.read_bytes())}
        run = api.post("/checks", data=form, files=files, headers=bearer(exchange(job)))
        with lab.database.read() as session:
            row = session.scalar(select(VersionRow).filter_by(run_id=run.json()["id"]))
            return row.landed, row.ancestry.get("merge_queue", False)

    trust()
    queue = "gh-readonly-queue/main/pr-3-abc"
    pull_request = GITHUB_PUSH | {"event_name": "pull_request", "ref": "refs/pull/3/merge"}
    queued = GITHUB_PUSH | {"event_name": "merge_group", "ref": f"refs/heads/{queue}"}
    assert checked(pull_request, "main") == (False, False)
    assert checked(pull_request, queue) == (False, False)
    assert checked(queued, "main") == (False, False)
    assert checked(queued, queue) == (False, True)
    assert checked(GITHUB_PUSH, "main") == (True, False)
    refused = api.put("/names/net/policy", json={"policy": {}}, headers=bearer(exchange(queued)))
    assert code(refused) == (403, "may_not_advance")


@only_sqlite
def test_a_repository_is_known_by_its_number_and_its_owner(trust, exchange):
    trust()
    trust(GITLAB, claims="ref_protected=true\nrunner_id = 7")
    assert exchange(repository="Acme/renamed").is_success
    assert exchange(GITLAB_PUSH).is_success
    successor = exchange(repository_id="75")
    assert code(successor) == (403, "job_not_trusted")
    assert "trust add github acme/models --repository-id 75" in successor.json()["hint"]
    assert "another owner" in exchange(repository="buyer/models").json()["detail"]
    assert "ref_protected='false'" in exchange(GITLAB_PUSH, ref_protected="false").json()["detail"]
    for changed in ({"project_id": "21"}, {"job_project_id": "21"}, {"runner_id": None}):
        assert code(exchange(GITLAB_PUSH, **changed)) == (403, "job_not_trusted")
    assert code(exchange(repository_id=None)) == (403, "job_not_trusted")


@only_sqlite
def test_a_token_must_be_for_this_lab_alone(trust, exchange):
    trust()
    for audience in ("https://LAB.example:443/", [AUDIENCE]):
        assert exchange(aud=audience).is_success
    for audience in ("https://other.example", "http://lab.example", "x", [AUDIENCE, "x"]):
        assert code(exchange(aud=audience)) == (403, "wrong_audience")
    for audience in (None, [], ""):
        assert exchange(aud=audience).status_code in (403, 422)
    trust(audience="https://10.0.0.5:8000/")
    assert exchange(aud="https://10.0.0.5:8000").is_success


@only_sqlite
def test_a_token_must_be_current_and_signed_by_its_issuer(api, issuer, trust, exchange):
    trust()
    at = int(time.time())
    assert exchange(iat=at + 60, nbf=at + 60).is_success
    assert exchange(exp=at - 5).is_success
    assert "clock" in exchange(nbf=at + 3600).json()["hint"]
    assert "expired" in exchange(exp=at - 130).json()["detail"]
    assert code(exchange(exp=None)) == (422, "invalid_id_token")

    header, payload, signature = issuer.sign(GITHUB_PUSH, aud=AUDIENCE).split(".")
    other = issuer.sign(GITHUB_PUSH, aud=AUDIENCE, run_id="1").split(".")[1]
    claims, kid = json.loads(base64.urlsafe_b64decode(f"{payload}==")), issuer.keys[0].kid
    unsigned = base64.urlsafe_b64encode(b'{"alg":"none"}').decode().rstrip("=")
    for id_token in (
        f"{header}.{other}.{signature}",
        f"{header}.{payload}.",
        f"{unsigned}.{payload}.",
        jwt.encode({"alg": "HS256", "kid": kid}, claims, OctKey.generate_key(256)),
        f"{header}.W10.{signature}",
        "W10.W10.W10",
        "a.b.c",
        "é",
        "",
    ):
        reply = api.post("/token-exchange", json={"id_token": id_token})
        assert code(reply) == (422, "invalid_id_token"), id_token
    assert api.post("/token-exchange", json={"id_token": "x" * 2**21}).status_code == 413


@only_sqlite
def test_the_lab_fetches_only_from_issuers_that_an_admin_of_the_lab_named(
    api, holder, trust, issuer
):
    with job_issuer() as stranger:
        trust()
        id_token = stranger.sign(GITHUB_PUSH, aud=AUDIENCE)
        refused = api.post("/token-exchange", json={"id_token": id_token})
        assert code(refused) == (403, "job_not_trusted")
        assert f"--repository-id 74 --issuer {stranger.url}" in refused.json()["hint"]
        odd = json.dumps({"iss": ["\ud800"], "repository": "\ud800\0", "repository_id": {}})
        id_token = f"{id_token.split('.')[0]}.{base64.urlsafe_b64encode(odd.encode()).decode()}."
        assert api.post("/token-exchange", json={"id_token": id_token}).is_client_error
        own = holder("admin", "vision")
        new = own.post("/trusts", json=GITHUB | {"issuer": stranger.url})
        assert code(new) == (403, "not_lab_admin")
        assert stranger.requests == []
    known = GITHUB | {"issuer": issuer.url, "repository_id": 75}
    assert own.post("/trusts", json=known | {"project": "default"}).status_code == 404
    mine = own.post("/trusts", json=known).json()
    assert own.get("/trusts").json()["trusts"] == [mine]
    assert own.delete(f"/trusts/{trust()['id']}").status_code == 404


@only_sqlite
def test_an_admin_of_another_project_can_neither_draw_in_nor_stop_a_repositorys_jobs(
    holder, trust, exchange, issuer
):
    trust(GITLAB)  # The first trust of an issuer takes an admin of the lab.
    same = GITHUB | {"issuer": issuer.url}
    assert holder("admin", "speech").post("/trusts", json=same).status_code == 201
    assert code(exchange()) == code(exchange(project="vision")) == (422, "choose_project")
    assert holder("admin", "vision").post("/trusts", json=same).status_code == 201
    assert exchange(project="vision").json()["project"] == "vision"
    trust()
    assert exchange().json()["project"] == "default"


@only_sqlite
def test_a_trust_that_would_narrow_nothing_is_refused(admin, trust, exchange, issuer):
    wide = trust(branches=["main", "release/*"])
    for narrower in (
        {"claims": {"environment": "lab"}},
        {"role": "viewer"},
        {"advances": False},
        {"branches": ["release/1"]},
        {"branches": ["main", "release/*"], "expires": "1h"},
    ):
        refused = admin.post("/trusts", json=GITHUB | {"issuer": issuer.url} | narrower)
        assert code(refused) == (409, "trust_covered"), narrower
        assert f"trust remove {wide['id']}" in refused.json()["hint"]
    admin.delete(f"/trusts/{wide['id']}").raise_for_status()
    trust(claims={"environment": "lab"})
    assert code(exchange()) == (403, "job_not_trusted")
    trust(role="viewer")
    assert (exchange().json()["role"], exchange(environment="lab").json()["advances"]) == (
        "viewer",
        True,
    )


@only_sqlite
def test_a_lab_that_goes_by_its_hosts_name_knows_itself_as_the_audience(lab, trust, issuer):
    trust()
    named = dataclasses.replace(lab, public_url="https://Lab-Host:443")
    asked = TokenExchange(id_token=issuer.sign(GITHUB_PUSH, aud="https://lab-host"))
    assert exchange_token(named, asked, "127.0.0.1").project == "default"


@only_sqlite
def test_a_job_gets_only_what_the_project_that_it_chooses_gives(admin, trust, exchange):
    admin.post("/projects", json={"name": "vision"})
    trust(role="viewer")
    assert (exchange().json()["role"], exchange().json()["advances"]) == ("viewer", False)
    trust()
    trust(project="vision", advances=False)
    assert code(exchange(project="speech")) == (422, "choose_project")
    given = [exchange(project=name).json() for name in ("default", "vision")]
    assert [(each["project"], each["advances"]) for each in given] == [
        ("default", True),
        ("vision", False),
    ]
    trust(GITLAB, claims={"environment": "lab"})
    trust(GITLAB, project="vision")
    assert code(exchange(GITLAB_PUSH)) == (403, "job_not_trusted")


@only_sqlite
def test_new_keys_are_fetched_and_withdrawn_ones_end(issuer, trust, exchange, clock):
    trust()
    (old,), unknown = issuer.keys, new_key()
    assert exchange().is_success
    issuer.keys.append(new_key())
    clock.now += 1
    too_soon = exchange()
    assert (too_soon.status_code, issuer.requests.count("/keys")) == (429, 1)
    clock.now += int(too_soon.headers["Retry-After"])
    assert exchange().is_success
    clock.now += issuers.FETCH_PAUSE_S
    assert "does not publish" in exchange(key=unknown).json()["detail"]

    issuer.keys.remove(old)
    assert exchange(key=old).is_success
    clock.now += issuers.KEYS_FRESH_S + 1
    assert code(exchange(key=old)) == (422, "invalid_id_token")


@only_sqlite
def test_an_issuer_that_is_down_stops_jobs_only_once_its_keys_are_old(
    issuer, trust, exchange, clock
):
    trust()
    assert exchange().is_success
    issuer.down = True
    clock.now += issuers.KEYS_FRESH_S + 1
    assert exchange().is_success
    clock.now += issuers.KEYS_KEPT_S
    asked = len(issuer.requests)
    assert {code(exchange()) for _ in range(3)} == {(503, "issuer_unavailable")}
    assert len(issuer.requests) == asked + 1
    issuer.down = False
    for discovery, reason in (
        ({"issuer": "https://other.example"}, "calls itself"),
        ({"jwks_uri": "ftp://127.0.0.1/keys"}, "no https:// address"),
        ({"jwks_uri": f"{issuer.url}/.well-known/openid-configuration"}, "no keys"),
    ):
        issuer.discovery = discovery
        clock.now += issuers.FETCH_PAUSE_S
        assert reason in exchange().json()["detail"]
    issuer.discovery = {}
    clock.now += issuers.FETCH_PAUSE_S
    assert exchange().is_success


def test_ended_tokens_are_hidden_then_deleted_and_the_lab_stays_closed(
    lab, api, admin, trust, exchange
):
    trust()
    first, given = bearer(exchange()), exchange()
    with lab.database.read() as session:
        row = session.get(TokenRow, given.json()["id"])
        assert row.expires_at - row.created_at == timedelta(hours=6)
    httpx.post(f"{api.base_url}session", headers=first, **PATIENT).raise_for_status()
    assert len(admin.get("/tokens").json()["tokens"]) == 3
    let_pass(lab, timedelta(hours=1))
    tokens.forget_ended(lab)
    assert len(admin.get("/tokens").json()["tokens"]) == 1
    assert code(api.get("/runs", headers=first)) == (401, "token_expired")

    let_pass(lab, timedelta(days=2))
    with lab.database.write() as session:  # As in a lab whose admins all signed in by their groups.
        session.execute(delete(TokenRow).filter_by(id=admin.issued.id))
    tokens.forget_ended(lab)
    assert code(api.get("/runs", headers=first)) == (401, "unknown_token")
    with pytest.raises(permissions.UnauthenticatedError):
        permissions.identify(lab, None, exposed=False)


@only_sqlite
def test_a_trust_needs_a_repository_and_is_read_as_people_type_it(api, holder, issuer):
    local = GITHUB | {"issuer": issuer.url}
    assert code(api.post("/trusts", json=local)) == (422, "no_admin_token")
    admin = holder("admin")
    for wrong in (
        {"repository": "acme/*"},
        {"repository": "acme"},
        {"repository": "acme/.git"},
        {"repository_id": ""},
        {"repository_id": "acme/models"},
        {"role": "admin"},
        {"role": "worker"},
        {"issuer": "http://git.example"},
        {"audience": "onnxlab"},
        {"expires": "never"},
        {"claims": "environment"},
        {"branch": "main"},
    ):
        assert code(admin.post("/trusts", json=local | wrong)) == (422, "invalid_request"), wrong
    typed = NewTrust(
        platform="gitlab",
        repository=" https://git.example/acme/ml/models.git ",
        repository_id=" 20",
        issuer="https://Git.example/.well-known/openid-configuration",
        branches=["refs/heads/main,dev"],
    )
    assert (typed.repository, typed.repository_id) == ("acme/ml/models", "20")
    assert (typed.issuer, typed.branches) == ("https://git.example", ["main", "dev"])


@pytest.fixture
def job(api, issuer, monkeypatch):
    """The connection of a GitHub job that has no token."""
    for name, value in issuer.github_variables.items():
        monkeypatch.setenv(name, value)
    return lambda: Connection(str(api.base_url).removesuffix("/api/v1/"))


@only_sqlite
def test_a_client_exchanges_once_and_again_when_its_token_has_expired(lab, issuer, trust, job):
    trust(audience=(connection := job()).url)
    connection.send("GET", "/runs")
    connection.send("GET", "/runs")
    assert issuer.requests.count("/runner") == 1
    let_pass(lab, timedelta(seconds=1))
    connection.send("GET", "/runs")
    assert issuer.requests.count("/runner") == 2

    issuer.job = GITHUB_PUSH | {"repository_id": "75"}
    with pytest.raises(InputError, match="does not trust the repository acme/models, number 75"):
        job().send("GET", "/runs")


@only_sqlite
def test_a_job_with_an_identity_can_still_use_an_open_lab(job):
    assert json.loads(job().send("GET", "/runs"))["runs"] == []


def test_an_identity_token_is_not_sent_in_the_clear(monkeypatch):
    def answer(request):
        sent.append(request.url.path)
        problem = {"code": "token_required", "detail": "This lab needs a token."}
        return httpx.Response(
            401, json=problem, headers={"Content-Type": "application/problem+json"}
        )

    sent = []
    monkeypatch.setenv("ONNXLAB_ID_TOKEN", "a.b.c")
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lambda _, request: answer(request))
    with pytest.raises(InputError, match="in the clear"):
        Connection("http://lab.example").send("GET", "/runs")
    assert sent == ["/api/v1/runs"]
