"""Tokens and projects. An admin of the default project sees all, and any other only its own."""

from fastapi import APIRouter, Response

from onnxlab.tokens import IssuedToken, NewToken, OpenReading, ProjectList, TokenInfo, TokenList
from onnxlab_api.lab import tokens
from onnxlab_api.routes.dependencies import Admin, TheLab

router = APIRouter(tags=["access"])


@router.post("/tokens", status_code=201)
def create_token(lab: TheLab, caller: Admin, new: NewToken, reply: Response) -> IssuedToken:
    """From its first token on, a lab requires them of everyone."""
    reply.headers["Cache-Control"] = "no-store"
    return tokens.create(lab, caller, new)


@router.get("/tokens")
def list_tokens(lab: TheLab, caller: Admin) -> TokenList:
    return tokens.list_tokens(lab, caller)


@router.delete("/tokens/{token_id}")
def revoke_token(lab: TheLab, caller: Admin, token_id: str) -> TokenInfo:
    """A worker token's hosts go offline, and their jobs are queued again."""
    return tokens.revoke(lab, caller, token_id)


@router.get("/projects")
def list_projects(lab: TheLab, caller: Admin) -> ProjectList:
    return tokens.list_projects(lab, caller)


@router.put("/open-reading")
def open_reading(lab: TheLab, caller: Admin, new: OpenReading) -> ProjectList:
    """Let whoever reaches the server read one project as a viewer, without a token."""
    return tokens.set_open_reading(lab, caller, new.project)


@router.delete("/open-reading")
def close_reading(lab: TheLab, caller: Admin) -> ProjectList:
    return tokens.set_open_reading(lab, caller, None)
