"""The page on which a browser exchanges a token for a session."""

import re
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from onnxlab.report.sections import small_print
from onnxlab_dashboards.rendering import respond
from onnxlab_dashboards.view import Action, Field, Form, Page, Panel

_OWN_PATH = re.compile(r"/(?!/)[\w/.:%?&=+~*,@-]*", re.ASCII)
"""A link to this page must not be able to send its reader to another site."""

router = APIRouter()


@router.get("/sign-in")
def sign_in_page(request: Request, back: Annotated[str, Query(alias="next")] = "/") -> Response:
    then = back if _OWN_PATH.fullmatch(back) else "/"
    action = Action("Sign in", "POST /api/v1/session", sends="bearer", then=then, primary=True)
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
    return respond(request, Page("Sign in", [Panel("sign-in", "", [form, about])]))
