"""The routes for tokens, trusts, projects, browser sessions and the audit log.

An admin of the default project manages every project, and any other admin only its own.
"""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from onnxlab.errors import InputError
from onnxlab.schema.audit import AuditPage, AuditQuery
from onnxlab.schema.sign_in import ProjectChoice
from onnxlab.schema.tokens import (
    IssuedToken,
    NewProject,
    NewToken,
    OpenReading,
    ProjectInfo,
    ProjectList,
    ProjectName,
    Pruned,
    Pruning,
    RemovedProject,
    RotatedToken,
    Rotation,
    TokenInfo,
    TokenList,
)
from onnxlab.schema.trusts import ExchangedToken, NewTrust, TokenExchange, Trust, TrustList
from onnxlab_api.access import audit, exchange, people, permissions, projects, tokens, trusts
from onnxlab_api.web.cookies import set_session_cookie
from onnxlab_api.web.dependencies import Admin, TheLab, Viewer
from onnxlab_api.web.guard import SESSION_COOKIE, address_of

router = APIRouter(tags=["access"])


@router.post("/tokens", status_code=201)
def create_token(lab: TheLab, caller: Admin, new: NewToken, reply: Response) -> IssuedToken:
    """Make a token. Once a lab has had one, it requires a token of everyone."""
    reply.headers["Cache-Control"] = "no-store"
    return tokens.create(lab, caller, new)


@router.get("/tokens")
def list_tokens(lab: TheLab, caller: Admin) -> TokenList:
    """List the tokens of the projects that the caller manages, without their secrets."""
    return tokens.list_tokens(lab, caller)


@router.delete("/tokens/{token_id}")
def revoke_token(lab: TheLab, caller: Admin, token_id: str) -> TokenInfo:
    """Revoke a token. A worker token's hosts go offline, and their jobs are queued again."""
    return tokens.revoke(lab, caller, token_id)


@router.post("/tokens/{token_id}/rotate")
def rotate_token(
    lab: TheLab, caller: Admin, token_id: str, reply: Response, rotation: Rotation | None = None
) -> RotatedToken:
    """Give the token a new secret. It keeps its id, and with that its hosts and their jobs."""
    reply.headers["Cache-Control"] = "no-store"
    return tokens.rotate(lab, caller, token_id, rotation or Rotation())


@router.post("/trusts", status_code=201)
def add_trust(lab: TheLab, caller: Admin, new: NewTrust) -> Trust:
    """Let a repository's CI jobs exchange their identity tokens for tokens of a project."""
    return trusts.create(lab, caller, new)


@router.get("/trusts")
def list_trusts(lab: TheLab, caller: Admin) -> TrustList:
    """List the trusts of the projects that the caller manages."""
    return trusts.list_trusts(lab, caller)


@router.delete("/trusts/{trust_id}")
def remove_trust(lab: TheLab, caller: Admin, trust_id: str) -> Trust:
    """Remove a trust, and revoke the tokens that jobs got by it."""
    return trusts.remove(lab, caller, trust_id)


@router.post("/token-exchange", status_code=201)
def exchange_token(
    lab: TheLab, asked: TokenExchange, request: Request, reply: Response
) -> ExchangedToken:
    """Give a trusted CI job a short-lived token for its identity token. This needs no token."""
    reply.headers["Cache-Control"] = "no-store"
    return exchange.exchange(lab, asked, address_of(request))


@router.get("/projects")
def list_projects(lab: TheLab, caller: Admin) -> ProjectList:
    """List the projects that the caller manages."""
    return projects.list_projects(lab, caller)


@router.post("/projects", status_code=201)
def create_project(lab: TheLab, caller: Admin, new: NewProject) -> ProjectInfo:
    """Make a project. Only an admin of the default project may."""
    return projects.create(lab, caller, new.name)


@router.delete("/projects/{project}")
def remove_project(lab: TheLab, caller: Admin, project: ProjectName) -> RemovedProject:
    """Remove a project with no runs, suites, models, files, names, channels, trusts or hosts.

    Its tokens are revoked.
    """
    return projects.remove(lab, caller, project)


@router.post("/projects/{project}/prune")
def prune_project(lab: TheLab, caller: Admin, project: ProjectName, pruning: Pruning) -> Pruned:
    """Remove the project's unused files now. Files that retention would spare are kept."""
    return projects.prune(lab, caller, project, pruning)


@router.put("/open-reading")
def open_reading(lab: TheLab, caller: Admin, new: OpenReading) -> ProjectList:
    """Let whoever reaches the server read one project as a viewer, without a token."""
    return projects.set_open_reading(lab, caller, new.project)


@router.delete("/open-reading")
def close_reading(lab: TheLab, caller: Admin) -> ProjectList:
    """Require a token for reading again."""
    return projects.set_open_reading(lab, caller, None)


@router.post("/session", status_code=204)
def sign_in(lab: TheLab, caller: Viewer, request: Request, reply: Response) -> None:
    """Exchange the bearer token for a cookie with the same rights."""
    if request.state.csrf:  # Or a session could prolong itself for ever.
        raise InputError("no_token", "Signing in takes a token.", "Send it as a bearer token.")
    secret = permissions.begin_session(lab, caller)
    set_session_cookie(request, reply, secret, permissions.SESSION_LASTS)


@router.put("/session", status_code=204)
def switch_project(
    lab: TheLab, caller: Viewer, choice: ProjectChoice, request: Request, reply: Response
) -> None:
    """Move the session of a person who signed in by OpenID Connect to another of their projects."""
    old = request.cookies.get(SESSION_COOKIE, "")
    secret = people.switch_project(lab, caller, old, choice.project)
    set_session_cookie(request, reply, secret, permissions.SESSION_LASTS)


@router.delete("/session", status_code=204)
def sign_out(lab: TheLab, caller: Viewer, request: Request, reply: Response) -> None:
    """End the browser's session and delete its cookie."""
    permissions.end_session(lab, request.cookies.get(SESSION_COOKIE, ""))
    reply.delete_cookie(SESSION_COOKIE)


@router.get("/audit")
def list_entries(lab: TheLab, caller: Admin, asked: Annotated[AuditQuery, Query()]) -> AuditPage:
    """List who changed what in the token's project. A lab admin sees every project."""
    return audit.list_entries(lab, caller, asked)
