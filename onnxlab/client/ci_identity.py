"""The identity token that a CI job offers, which a lab exchanges for a token of its own."""

import os

import httpx

from onnxlab.errors import InputError, UnreachableError

_GIVEN = "ONNXLAB_ID_TOKEN"
"""The variable to name under `id_tokens` on GitLab."""
_GITHUB = ("ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def is_offered() -> bool:
    return bool(_variable(_GIVEN)) or all(map(_variable, _GITHUB))


def wanted_project() -> str | None:
    return _variable("ONNXLAB_PROJECT") or None


def identity_token(audience: str) -> str:
    """Return the job's identity token.

    The audience is the address that the token will be sent to. A lab is never asked for it, since
    it could name another service's and pose as the job there.
    """
    if given := _variable(_GIVEN):
        return given
    url, bearer = map(_variable, _GITHUB)
    try:
        asking = httpx.URL(url).copy_merge_params({"audience": audience})
        reply = httpx.get(asking, headers={"Authorization": f"Bearer {bearer}"}, timeout=30)
        if reply.is_client_error:
            message = f"GitHub refused the job an identity token, with {reply.status_code}."
            raise InputError("no_id_token", message, "The job needs `id-token: write`.")
        return str(reply.raise_for_status().json()["value"])
    except (httpx.HTTPError, httpx.InvalidURL, LookupError, TypeError, ValueError) as error:
        # The error's own text may quote the request.
        message = f"GitHub gave the job no identity token ({type(error).__name__})."
        raise UnreachableError("no_id_token", message, "Run the job again.") from error
