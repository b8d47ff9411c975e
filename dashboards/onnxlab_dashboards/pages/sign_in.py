"""The pages on which a browser gets a session, by a token or by OpenID Connect."""

import re
import secrets
from datetime import timedelta
from typing import Annotated
from urllib.parse import quote, unquote, urlencode, urlsplit

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from onnxlab.errors import InputError, NotFoundError
from onnxlab.report.sections import small_print
from onnxlab.report.table import Cell, Table
from onnxlab_api.access import people
from onnxlab_api.access.identity_provider import (
    CALLBACK_PATH,
    IdentityProvider,
    derived,
    provider_refusal,
)
from onnxlab_api.context import Lab
from onnxlab_api.web.cookies import set_cookie
from onnxlab_api.web.dependencies import TheLab, Viewer
from onnxlab_api.web.guard import SESSION_COOKIE, address_of
from onnxlab_dashboards.rendering import HEADERS, respond
from onnxlab_dashboards.view import Action, ButtonsCell, Field, Form, Link, Links, Page, Panel

_OWN_PATH = re.compile(r"/(?!/)[\w/.:%?&=+~*,@-]{0,1000}", re.ASCII)
"""A link to this page must not be able to send its reader to another site."""
_FLOW_LASTS = timedelta(minutes=15)
"""How long a person may take at the provider."""

_Next = Annotated[str, Query(alias="next")]

router = APIRouter()


def _own_path(path: str) -> str:
    return path if _OWN_PATH.fullmatch(path) else "/"


def _provider_panel(provider: IdentityProvider, then: str) -> Panel:
    # The flow's cookie must be set under the name to which the provider sends the browser back.
    start = f"{provider.public_url}/sign-in/start?{urlencode({'next': then})}"
    link = Link(f"Sign in with {urlsplit(provider.issuer).hostname}", start)
    about = small_print("Your groups there decide your projects and roles.")
    return Panel("provider", "With your account", [Links([link]), about])


@router.get("/sign-in")
def sign_in_page(lab: TheLab, request: Request, back: _Next = "/") -> Response:
    then, provider = _own_path(back), lab.identity_provider
    action = Action(
        "Sign in", "POST /api/v1/session", sends="bearer", then=then, primary=not provider
    )
    form = Form([Field("token", "Token", "password", required=True)], action)
    about = small_print(
        "You get the token's project and role. An admin makes tokens under Settings.",
        "For the first, run `onnxlab token create --role admin` beside the server.",
    )
    if request.url.scheme == "https":
        about += small_print(
            "If your browser warned of this page's certificate, give it the lab's CA before you "
            "sign in. With ONNXLAB_URL and ONNXLAB_TOKEN set, `onnxlab ca -o ca.pem` fetches and "
            "checks it."
        )
    panels = [_provider_panel(provider, then)] if provider else []
    panels.append(Panel("sign-in", "With a token" if provider else "", [form, about]))
    return respond(request, Page("Sign in", panels))


def _provider_for(lab: Lab, request: Request) -> IdentityProvider:
    """Return the provider, and count the request, which has no caller, against its address."""
    lab.rates.count_guest(address_of(request))
    if lab.identity_provider is None:
        message = "This lab has no sign-in by OpenID Connect."
        raise NotFoundError("no_provider", message, "Sign in with a token.")
    return lab.identity_provider


def _flow_cookie(state: str) -> str:
    """Return the name of a flow's cookie. Each has its own, as several tabs may sign in at once."""
    return f"onnxlab_sign_in_{state[:12]}"


@router.get("/sign-in/start")
def go_to_provider(lab: TheLab, request: Request, back: _Next = "/") -> Response:
    provider, secret = _provider_for(lab, request), secrets.token_hex()
    reply = RedirectResponse(provider.authorization_url(lab.issuers, secret), 303, HEADERS)
    name, value = _flow_cookie(derived(secret, "state")), f"{secret}.{quote(_own_path(back), '')}"
    set_cookie(reply, name, value, _FLOW_LASTS, provider.public_url, CALLBACK_PATH)
    return reply


@router.get(CALLBACK_PATH)
def return_from_provider(
    lab: TheLab, request: Request, state: str = "", code: str = ""
) -> Response:
    provider = _provider_for(lab, request)
    secret, _, back = request.cookies.get(_flow_cookie(state), "").partition(".")
    if not (secret and secrets.compare_digest(derived(secret, "state").encode(), state.encode())):
        message = "This sign-in was not begun in this browser, is over, or took too long."
        raise InputError("sign_in_failed", message, "Sign in again.")
    if not code:
        raise provider_refusal(request.query_params, "Sign in again.")
    session = people.sign_in(lab, provider, provider.person_of(lab.issuers, secret, code))
    reply = RedirectResponse(_own_path(unquote(back)), 303, HEADERS)
    set_cookie(reply, SESSION_COOKIE, session, provider.session_lasts, provider.public_url)
    reply.delete_cookie(_flow_cookie(state), CALLBACK_PATH)
    return reply


@router.get("/project")
def projects_page(lab: TheLab, caller: Viewer, request: Request) -> Response:
    rows = []
    for project, role in people.roles_by_project(lab, caller).items():
        here = project == caller.project
        switch = Action(
            f"Switch to {project}", "PUT /api/v1/session", {"project": project}, then="/"
        )
        last = (
            Cell("you are here", tone="quiet") if here else ButtonsCell(forms=[Form(action=switch)])
        )
        rows.append([Cell(project), Cell(role), last])
    empty = f"A token has one project. Yours is {caller.project}."
    table = Table(["project", "your role", ""], rows, empty=empty)
    return respond(request, Page("Your projects", [Panel("projects", "", [table])]))
