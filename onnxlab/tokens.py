"""Tokens and projects, as the API gives them."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from onnxlab.document import Document

Role = Literal["viewer", "submitter", "worker", "admin"]

ANYONE = "anyone"
"""The id of every caller of a lab that has no tokens."""
OWN = "own"
"""The id of the process that runs the lab, and of the worker that it started."""


def _project_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name := text.strip().lower()):
        raise ValueError("write it in at most 64 letters, digits, dots, hyphens and underscores")
    return name


class NewToken(Document, extra="forbid"):
    role: Role
    project: Annotated[str, AfterValidator(_project_name)] | None = None
    """Default: the caller's. One that does not exist is made."""
    name: str = Field(default="", max_length=200)
    """Says who or what holds it."""
    advances: bool = True
    """If not, its checks never move a baseline, and it may not accept, pin or set a policy."""


class TokenInfo(Document):
    id: str
    """For revoking it. It is no secret."""
    name: str
    role: Role
    advances: bool
    project: str
    created_at: datetime
    revoked_at: datetime | None


class IssuedToken(TokenInfo):
    token: str = Field(repr=False)
    """Shown this once: the lab keeps only its hash."""
    new_project: bool


class TokenList(Document):
    tokens: list[TokenInfo]


class ProjectList(Document):
    projects: list[str]
    open_reading: str | None = None
    """The one that may be read without a token."""


class OpenReading(Document, extra="forbid"):
    project: Annotated[str, AfterValidator(_project_name)]
