"""The OpenID Connect provider by which people sign in, and the authorization code flow with it.

The server keeps nothing between the flow's two halves, so any replica can take the second. The
browser holds a secret in a cookie, from which the state, the nonce and PKCE's verifier follow.
"""

import hmac
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from onnxlab.errors import InputError
from onnxlab.schema.sign_in import GroupRole
from onnxlab.schema.wording import printable
from onnxlab_api.access.issuers import CLOCK_SKEW_S, BadIdentityError, Issuers

CALLBACK_PATH = "/sign-in/callback"


@dataclass(frozen=True)
class Person:
    """Someone whom the provider has vouched for."""

    id: str
    """The issuer, and its id of the person. Unlike a name, it never passes to someone else."""
    name: str
    groups: Sequence[str] | None
    """None if the provider did not say."""


def derived(secret: str, purpose: str) -> str:
    """Return a value for one `purpose`, which tells nothing of the secret or of the others."""
    return hmac.new(secret.encode(), purpose.encode(), "sha256").hexdigest()


def provider_refusal(reply: Mapping[str, Any], hint: str) -> InputError:
    said = (str(reply.get(key) or "")[:200] for key in ("error", "error_description"))
    reason = ": ".join(filter(None, said)).rstrip(".") or "it sent no identity token"
    return InputError("sign_in_failed", f"The provider did not sign you in: {reason}.", hint)


def _groups_in(claims: Mapping[str, Any], claim: str) -> list[str] | None:
    """Return the groups. A claim's name may have dots, or dots may lead into nested claims."""
    found: Any = claims
    for key in [claim] if claim in claims else claim.split("."):
        found = found.get(key) if isinstance(found, Mapping) else None
    if isinstance(found, list):
        return [str(each) for each in found]
    return [found] if isinstance(found, str) else None


def _name_in(claims: Mapping[str, Any]) -> str:
    unverified = claims.get("email_verified") in (False, "false")
    names = [None if unverified else claims.get("email"), claims.get("preferred_username")]
    return printable(str(next(filter(None, names), claims["sub"])))[:200]


@dataclass(frozen=True)
class IdentityProvider:
    """The provider, as the ONNXLAB_OIDC_ settings describe it."""

    issuer: str
    client_id: str
    client_secret: str | None = field(repr=False)
    public_url: str
    """The lab's address, to which the provider sends people back."""
    group_roles: Sequence[GroupRole]
    groups_claim: str
    scopes: str | None
    session_lasts: timedelta

    def authorization_url(self, issuers: Issuers, secret: str) -> str:
        """Return where to send the browser that holds `secret`."""
        from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
        from authlib.oauth2.rfc7636 import create_s256_code_challenge

        # Some providers send groups only for this scope, and others refuse a scope that they lack.
        has_groups = "groups" in (issuers.discovery(self.issuer).get("scopes_supported") or ())
        scopes = self.scopes or "profile email" + " groups" * has_groups
        return prepare_grant_uri(
            issuers.endpoint(self.issuer, "authorization_endpoint"),
            self.client_id,
            "code",
            redirect_uri=self.public_url + CALLBACK_PATH,
            scope=list(dict.fromkeys(["openid", *scopes.replace(",", " ").split()])),
            state=derived(secret, "state"),
            nonce=derived(secret, "nonce"),
            code_challenge=create_s256_code_challenge(derived(secret, "verifier")),
            code_challenge_method="S256",
        )

    def _redeem(self, issuers: Issuers, secret: str, code: str) -> dict[str, Any]:
        from authlib.oauth2.auth import ClientAuth
        from authlib.oauth2.rfc6749.parameters import prepare_token_request

        methods = issuers.discovery(self.issuer).get("token_endpoint_auth_methods_supported")
        basic = not methods or "client_secret_basic" in methods
        method = "client_secret_basic" if basic else "client_secret_post"
        client = ClientAuth(
            self.client_id, self.client_secret, method if self.client_secret else "none"
        )
        url, headers, body = client.prepare(
            "POST",
            issuers.endpoint(self.issuer, "token_endpoint"),
            {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"},
            prepare_token_request(
                "authorization_code",
                redirect_uri=self.public_url + CALLBACK_PATH,
                code=code,
                code_verifier=derived(secret, "verifier"),
            ),
        )
        reply = issuers.ask("POST", url, headers=headers, content=body)
        if not isinstance(reply.get("id_token"), str):
            hint = (
                "Try again. If it lasts, the lab's operator should check ONNXLAB_OIDC_CLIENT_ID "
                "and ONNXLAB_OIDC_CLIENT_SECRET."
            )
            raise provider_refusal(reply, hint)
        return reply

    def person_of(self, issuers: Issuers, secret: str, code: str) -> Person:
        """Return who signed in, given the code that the provider sent their browser back with."""
        from authlib.oidc.core import CodeIDToken
        from joserfc.errors import JoseError

        reply = self._redeem(issuers, secret, code)
        token, access_token = (
            issuers.verify(self.issuer, reply["id_token"]),
            reply.get("access_token"),
        )
        expected = {"nonce": derived(secret, "nonce"), "client_id": self.client_id}
        try:
            checked = CodeIDToken(token.claims, token.header, params=expected)
            checked.validate(leeway=CLOCK_SKEW_S)
        except JoseError as error:
            raise BadIdentityError(f"is not for this sign-in: {error.description}") from None
        claims = token.claims
        # A provider may keep groups and names out of the identity token.
        complete = _groups_in(claims, self.groups_claim) is not None and "email" in claims
        if not complete and "userinfo_endpoint" in issuers.discovery(self.issuer):
            url = issuers.endpoint(self.issuer, "userinfo_endpoint")
            more = issuers.ask("GET", url, headers={"Authorization": f"Bearer {access_token}"})
            claims = more | claims if more.get("sub") == claims["sub"] else claims
        groups = _groups_in(claims, self.groups_claim)
        return Person(f"{self.issuer} {printable(claims['sub'])}", _name_in(claims), groups)
