"""Sets the lab's cookies, none of which a script can read or another site's form can send."""

from datetime import timedelta

from fastapi import Request, Response

from onnxlab_api.web.guard import SESSION_COOKIE


def set_cookie(
    reply: Response, name: str, value: str, lasts: timedelta, address: str, path: str = "/"
) -> None:
    """`address` is the lab's as the browser knows it, which says whether TLS is used."""
    secure, seconds = address.startswith("https:"), int(lasts.total_seconds())
    reply.set_cookie(name, value, seconds, path=path, secure=secure, httponly=True, samesite="lax")


def set_session_cookie(request: Request, reply: Response, secret: str, lasts: timedelta) -> None:
    """Sign in the browser that one of the lab's pages has called from."""
    # Behind a proxy that ends TLS, only the browser knows that it is used.
    address = request.headers.get("Origin") or str(request.url)
    set_cookie(reply, SESSION_COOKIE, secret, lasts, address)
