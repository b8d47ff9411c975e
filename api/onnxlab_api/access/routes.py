"""Tokens. An admin of the default project sees all, and any other its project's."""

from fastapi import APIRouter, Response

from onnxlab.schema.tokens import (
    IssuedToken,
    NewToken,
    RotatedToken,
    Rotation,
    TokenInfo,
    TokenList,
)
from onnxlab_api.access import tokens
from onnxlab_api.web.dependencies import Admin, TheLab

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


@router.post("/tokens/{token_id}/rotate")
def rotate_token(
    lab: TheLab, caller: Admin, token_id: str, reply: Response, rotation: Rotation | None = None
) -> RotatedToken:
    """Give the token a new secret. It keeps its id, and with that its hosts and their jobs."""
    reply.headers["Cache-Control"] = "no-store"
    return tokens.rotate(lab, caller, token_id, rotation or Rotation())
