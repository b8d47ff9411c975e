"""OpenID Connect issuers on loopback: a provider for people, and one that signs for CI jobs."""

import contextlib
import re
import sys
import threading
import time
from operator import attrgetter
from urllib.parse import parse_qsl

import flask
import httpx
import oidc_provider_mock
from authlib.integrations.flask_oauth2.requests import FlaskOAuth2Request
from joserfc import jwt
from joserfc.jwk import KeySet, RSAKey
from werkzeug.serving import make_server

from tests.processes import PATIENT

GITHUB_PUSH = {
    "sub": "repo:acme/models:ref:refs/heads/main",
    "repository": "acme/models",
    "repository_id": "74",
    "repository_owner": "acme",
    "repository_owner_id": "65",
    "event_name": "push",
    "ref": "refs/heads/main",
    "ref_type": "branch",
    "run_id": "901",
    "actor": "builder",
}
GITLAB_PUSH = {
    "sub": "project_path:acme/ml/models:ref_type:branch:ref:main",
    "project_path": "acme/ml/models",
    "project_id": "20",
    "job_project_id": "20",
    "pipeline_source": "push",
    "ref": "main",
    "ref_type": "branch",
    "ref_protected": "true",
    "job_id": "302",
    "user_login": "builder",
    "runner_id": 7,
}


@contextlib.contextmanager
def _serving(app, tls=None):
    server = make_server("127.0.0.1", 0, app, threaded=True, ssl_context=tls)
    thread = threading.Thread(target=server.serve_forever, args=(0.02,))
    thread.start()
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        thread.join()


def new_key():
    return RSAKey.generate_key(2048, auto_kid=True)


class JobIssuer:
    """Publishes keys as GitHub and GitLab do, and hands out tokens as a GitHub runner does."""

    def __init__(self):
        self.keys, self.requests, self.down = [new_key()], [], False
        self.discovery, self.job = {}, GITHUB_PUSH
        self.app = app = flask.Flask(__name__)

        @app.before_request
        def note():
            self.requests.append(flask.request.path)
            return ("", 503) if self.down else None

        @app.get("/.well-known/openid-configuration")
        def discovery():
            return {"issuer": self.url, "jwks_uri": f"{self.url}/keys"} | self.discovery

        @app.get("/keys")
        def keys():
            return KeySet(self.keys).as_dict(private=False)

        @app.get("/runner")
        def runner():
            asked = flask.request
            if (
                asked.headers["Authorization"] != "Bearer of-the-job"
                or not asked.args["api-version"]
            ):
                flask.abort(403)
            return {"value": self.sign(self.job, aud=asked.args["audience"])}

    @property
    def github_variables(self):
        return {
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{self.url}/runner?api-version=2.0",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "of-the-job",
        }

    def sign(self, job, key=None, **changed):
        """Return an identity token. A claim that is changed to None is left out."""
        now, key = int(time.time()), key or self.keys[-1]
        claims = {"iss": self.url, "iat": now, "nbf": now, "exp": now + 600} | job | changed
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode({"alg": "RS256", "kid": key.kid, "x5t": "unused"}, given, key)


@contextlib.contextmanager
def job_issuer(tls=None):
    issuer = JobIssuer()
    with _serving(issuer.app, tls) as issuer.url:
        yield issuer


def _adapt_provider_to_authlib():
    """oidc-provider-mock's release for Python 3.11 uses names that Authlib 1.10 has dropped."""
    for name in ("redirect_uri", "data"):
        setattr(FlaskOAuth2Request, name, property(attrgetter(f"payload.{name}")))
    signer = oidc_provider_mock._app.OpenIDCode
    signer.resolve_client_private_key = lambda self, _: self.get_jwt_config(None)["key"]
    signer.get_client_claims = lambda self, client: {
        "iss": self.get_jwt_config(None)["iss"],
        "aud": [client.get_client_id()],
    }


class Provider:
    """oidc-provider-mock, with the lab registered as its client."""

    def __init__(self):
        self.app = oidc_provider_mock.app(require_client_registration=True, require_nonce=True)
        self.redeemed = []

        @self.app.before_request
        def note():
            if flask.request.path == "/oauth2/token":
                self.redeemed.append(dict(parse_qsl(flask.request.get_data(as_text=True))))

        self.app.add_url_rule("/favicon.ico", "icon", lambda: ("", 204))

        @self.app.after_request
        def without_the_internet(reply):
            reply.data = re.sub(rb'<link[^>]*href="https:[^>]*>', b"", reply.data)
            return reply

    def settings(self, lab_url, groups):
        """Register a lab, and return its settings."""
        wanted = {"redirect_uris": [f"{lab_url}/sign-in/callback"]}
        client = httpx.post(f"{self.url}/oauth2/clients", json=wanted, **PATIENT).json()
        return {
            "public_url": lab_url,
            "oidc_issuer": self.url,
            "oidc_client_id": client["client_id"],
            "oidc_client_secret": client["client_secret"],
            "oidc_groups": groups,
        }

    def set_person(self, subject, **claims):
        claims = {"email": f"{subject}@example.com"} | claims
        httpx.put(f"{self.url}/users/{subject}", json=claims, **PATIENT).raise_for_status()


@contextlib.contextmanager
def identity_provider():
    if sys.version_info < (3, 12):
        _adapt_provider_to_authlib()
    provider = Provider()
    with _serving(provider.app) as provider.url:
        yield provider
