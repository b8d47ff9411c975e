"""Tokens and projects, as the API gives them."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from onnxlab.schema.document import Document
from onnxlab.schema.durations import UNITS_S, duration, written

Role = Literal["viewer", "submitter", "worker", "admin"]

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
"""In seconds. 0 is for good."""


class NewToken(Document, extra="forbid"):
    role: Role
    project: ProjectName | None = None
    """Default: the caller's."""
    makes_project: bool = True
    """Whether a project that does not exist is made, or refused."""
    name: str = Field(default="", max_length=200)
    """Says who or what holds it."""
    advances: bool = True
    """If not, its checks never move a baseline, and it may not accept, pin or set a policy."""
    expires: Lifetime | None = None
    """How long it lasts, such as `90d`. Default: `never`."""


class Rotation(Document, extra="forbid"):
    overlap: Annotated[int, duration("0s", "90d", zero="0"), written()] = Field(
        default=UNITS_S["d"], json_schema_extra={"default": "1d"}
    )
    """How long the former secret goes on working."""
    expires: Lifetime | None = None
    """How long the new one lasts, such as `90d` or `never`. Default: as long as the former."""


class TokenInfo(Document):
    id: str
    """For rotating and revoking it. It is no secret."""
    name: str
    role: Role
    advances: bool
    project: str
    created_at: datetime
    """When it was made, or last rotated."""
    revoked_at: datetime | None
    expires_at: datetime | None = None
    expired: bool = False
    last_used_at: datetime | None = None
    former_secret_of: str | None = None
    """The id of the token that had this secret until it was rotated."""

    @property
    def in_force(self) -> bool:
        return not (self.revoked_at or self.expired)


class IssuedToken(TokenInfo):
    token: str = Field(repr=False)
    """Shown this once: the lab keeps only its hash."""
    new_project: bool


class RotatedToken(TokenInfo):
    token: str = Field(repr=False)
    """Shown this once: the lab keeps only its hash."""
    former: TokenInfo
    """The secret that it had, which works until its `expires_at`."""


class TokenList(Document):
    tokens: list[TokenInfo]


class NewProject(Document, extra="forbid"):
    name: ProjectName


class ProjectInfo(Document):
    name: str
    stored_bytes: int
    """Of all its files, also those that another project has too."""
    share_bytes: int | None
    """What it may store, as things stand. Null if only the disk limits it."""
    removable: bool


class RemovedProject(Document):
    name: str
    revoked_tokens: int


class Pruning(Document, extra="forbid"):
    unused: Annotated[int, duration("1m", "3650d"), written()]
    """Files go if nobody has used them for this long, such as `30d`."""


class Pruned(Document):
    files: int
    freed_bytes: int
    project: ProjectInfo


class ProjectList(Document):
    projects: list[str]
    details: list[ProjectInfo] = Field(default_factory=list)
    """In the same order."""
    open_reading: str | None = None
    """The one that may be read without a token."""


class OpenReading(Document, extra="forbid"):
    project: ProjectName
