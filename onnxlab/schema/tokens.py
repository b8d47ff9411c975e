"""Tokens and projects, as the API gives them."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from onnxlab.schema.document import Document
from onnxlab.schema.durations import UNITS_S, duration, written

Role = Literal["viewer", "submitter", "worker", "admin"]

DEFAULT_PROJECT = "default"
"""The project that every lab has, whose admins manage the whole lab."""
ANYONE = "anyone"
"""The id of every caller of a lab that has no tokens."""
OWN = "own"
"""The id of the process that runs the lab, and of the worker that it started."""


def project_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name := text.strip().lower()):
        raise ValueError("write it in at most 64 letters, digits, dots, hyphens and underscores")
    return name


ProjectName = Annotated[str, AfterValidator(project_name)]
Lifetime = Annotated[int, duration("1m", "3650d", zero="never"), written("never")]
"""How long a token lasts, in seconds. With 0 it never expires."""


class NewToken(Document, extra="forbid"):
    """A request to make a token."""

    role: Role
    """What the token may do."""
    project: ProjectName | None = None
    """The project that the token belongs to. Default: the caller's."""
    makes_project: bool = True
    """Whether a project that does not exist is made, or refused."""
    name: str = Field(default="", max_length=200)
    """A label that says who or what holds the token."""
    advances: bool = True
    """If false, the token's checks never move a baseline, and it may not accept a slowdown, pin a
    version or set a policy."""
    expires: Lifetime | None = None
    """How long the token lasts, such as `90d`. Default: `never`."""


class Rotation(Document, extra="forbid"):
    """A request to give a token a new secret."""

    overlap: Annotated[int, duration("0s", "90d", zero="0"), written()] = Field(
        default=UNITS_S["d"], json_schema_extra={"default": "1d"}
    )
    """How long the former secret goes on working."""
    expires: Lifetime | None = None
    """How long the new secret lasts, such as `90d` or `never`. Default: as long as the former one
    did."""


class TokenInfo(Document):
    """A token, without its secret."""

    id: str
    """The token's id, by which it is rotated and revoked. It is no secret."""
    name: str
    """A label that says who or what holds the token."""
    role: Role
    """What the token may do."""
    advances: bool
    """Whether the token's checks can move a baseline, and it may accept, pin and set a policy."""
    project: str
    """The project that the token belongs to."""
    created_at: datetime
    """When the token was made, or last rotated."""
    revoked_at: datetime | None
    """When the token was revoked. Null if it was not."""
    expires_at: datetime | None = None
    """When the token stops working. Null if it never does."""
    expired: bool = False
    """Whether that time has passed."""
    last_used_at: datetime | None = None
    """About when the token was last used. Null if it never was."""
    former_secret_of: str | None = None
    """The id of the token that had this secret until it was rotated."""
    source: Literal["admin", "sign_in", "exchange"] = "admin"
    """Whether an admin made the token, a person got it by signing in with OpenID Connect, or a CI
    job by exchanging its identity token."""

    @property
    def in_force(self) -> bool:
        return not (self.revoked_at or self.expired)


class IssuedToken(TokenInfo):
    """A token that has just been made."""

    token: str = Field(repr=False)
    """The secret. It is shown only this once, since the lab keeps only its hash."""
    new_project: bool
    """Whether the token's project was made for it."""


class RotatedToken(TokenInfo):
    """A token that has just been given a new secret."""

    token: str = Field(repr=False)
    """The new secret. It is shown only this once, since the lab keeps only its hash."""
    former: TokenInfo
    """The secret that it had, which works until its `expires_at`."""


class TokenList(Document):
    """The tokens that the caller may see."""

    tokens: list[TokenInfo]
    """The tokens, without their secrets."""


class NewProject(Document, extra="forbid"):
    """A request to make a project."""

    name: ProjectName
    """At most 64 letters, digits, dots, hyphens and underscores."""


class ProjectInfo(Document):
    """A project, and how much it stores."""

    name: str
    """The project's name."""
    stored_bytes: int
    """The size of all its files, including those that another project has too."""
    share_bytes: int | None
    """How much it may store at present. Null if only the disk limits it."""
    removable: bool
    """Whether the project can be removed."""


class RemovedProject(Document):
    """What removing a project did."""

    name: str
    """The project's name."""
    revoked_tokens: int
    """How many of its tokens were revoked."""


class Pruning(Document, extra="forbid"):
    """A request to delete a project's unused files."""

    unused: Annotated[int, duration("1m", "3650d"), written()]
    """Files are deleted if nobody has used them for this long, such as `30d`."""


class Pruned(Document):
    """What pruning a project did."""

    files: int
    """How many files the project no longer has."""
    freed_bytes: int
    """The size of those files."""
    project: ProjectInfo
    """The project afterwards."""


class ProjectList(Document):
    """The projects that the caller may see."""

    projects: list[str]
    """Their names."""
    details: list[ProjectInfo] = Field(default_factory=list)
    """How much each of them stores, in the same order."""
    open_reading: str | None = None
    """The project that may be read without a token, if there is one."""


class OpenReading(Document, extra="forbid"):
    """A request to let anyone read a project without a token."""

    project: ProjectName
    """The project's name."""
