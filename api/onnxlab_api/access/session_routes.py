"""Signing a browser in and out."""

from fastapi import APIRouter, Request, Response

from onnxlab.errors import InputError
from onnxlab_api.access import sessions
from onnxlab_api.web.dependencies import TheLab, Viewer
from onnxlab_api.web.guard import SESSION_COOKIE

router = APIRouter(prefix="/session", tags=["access"])


@router.post("", status_code=204)
def sign_in(lab: TheLab, caller: Viewer, request: Request, reply: Response) -> None:
    """Exchange the bearer token for a cookie with the same rights."""
    if request.state.csrf:  # Or a session could prolong itself for ever.
        raise InputError("no_token", "Signing in takes a token.", "Send it as a bearer token.")
    # Behind a proxy that ends TLS, only the browser knows that it is used.
    address = request.headers.get("Origin") or str(request.url)
    reply.set_cookie(
        SESSION_COOKIE,
        sessions.begin(lab, caller),
        max_age=int(sessions.LASTS.total_seconds()),
        secure=address.startswith("https:"),
        httponly=True,
        samesite="lax",
    )


@router.delete("", status_code=204)
def sign_out(lab: TheLab, caller: Viewer, request: Request, reply: Response) -> None:
    sessions.end(lab, request.cookies.get(SESSION_COOKIE, ""))
    reply.delete_cookie(SESSION_COOKIE)
