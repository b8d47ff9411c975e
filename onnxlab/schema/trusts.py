"""Trusts, by which a repository's CI jobs exchange their identity tokens for the lab's tokens."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from onnxlab.schema.document import Document
from onnxlab.schema.durations import UNITS_S, duration, written
from onnxlab.schema.sign_in import IssuerAddress, web_address
from onnxlab.schema.tokens import ProjectName, TokenInfo

Platform = Literal["github", "gitlab"]
JobRole = Literal["viewer", "submitter"]
"""A job is never an admin, who could make a token that lasts."""

PUBLIC_ISSUERS: dict[Platform, str] = {
    "github": "https://token.actions.githubusercontent.com",
    "gitlab": "https://gitlab.com",
}


def _repository(text: str) -> str:
    """Return a repository's path. Its web address, or one that git clones, is taken too."""
    path = re.sub(r"^(https?://[^/]+/|git@[^:/]+:)", "", text.strip()).strip("/")
    path = re.sub(r"(\.git)+$", "", path[:300])
    if len(path) > 255 or not re.fullmatch(r"[\w.-]+(/[\w.-]+)+", path, re.ASCII):
        raise ValueError("write it as OWNER/NAME, with no wildcard")
    return path


def _repository_id(value: Any) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,19}", text := str(value).strip()):
        raise ValueError(
            "give the repository's number, which `gh api repos/OWNER/NAME --jq .id` prints, and "
            "GitLab shows as the project's ID"
        )
    return text


def _branches(value: Any) -> Any:
    items = [value] if isinstance(value, str) else value
    if not (isinstance(items, list) and all(isinstance(each, str) for each in items)):
        return value
    names = " ".join(items).replace(",", " ").split()
    return [re.sub(r"^(refs/heads/)+", "", name) for name in names]


def _claims(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found: dict[str, str] = {}
    for line in filter(str.strip, value.splitlines()):
        name, _, wanted = (part.strip() for part in line.partition("="))
        if not (name and wanted) or found.setdefault(name, wanted) != wanted:
            raise ValueError("write each claim once, as NAME=VALUE, such as environment=lab")
    return found


_Text = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]+$", max_length=500)]


class TrustTerms(Document):
    """Which CI jobs are trusted, and what their tokens may do."""

    platform: Platform
    """Whose claims the identity tokens have."""
    repository: Annotated[str, AfterValidator(_repository)]
    """The repository, as `OWNER/NAME`. A job's repository must have this owner, and may have been
    renamed."""
    repository_id: Annotated[str, BeforeValidator(_repository_id, str | int)]
    """The repository's number: GitHub's repository id, or GitLab's project ID. Unlike a name, it
    never passes to another repository."""
    role: JobRole = "submitter"
    """What the jobs' tokens may do."""
    branches: Annotated[list[_Text], Field(max_length=50), BeforeValidator(_branches)] = Field(
        default=["main"]
    )
    """The branches whose own jobs may move baselines. `*` stands for any text. Other jobs, and all
    that a pull request starts, get a token that may not."""
    claims: Annotated[
        dict[_Text, _Text], Field(max_length=20), BeforeValidator(_claims, dict[str, str] | str)
    ] = Field(default_factory=dict)
    """More claims that an identity token must have, each with exactly this value."""
    audience: Annotated[str, AfterValidator(web_address)] | None = None
    """The address by which the jobs reach the lab, for which their identity tokens must be made.
    Default: the lab's `ONNXLAB_PUBLIC_URL`."""
    expires: Annotated[int, duration("1m", "5d"), written()] = Field(
        default=6 * UNITS_S["h"], json_schema_extra={"default": "6h"}
    )
    """How long each job's token lasts."""


class NewTrust(TrustTerms, extra="forbid"):
    """A request to trust a repository's CI jobs."""

    advances: bool = True
    """If false, no job may move baselines, whatever its branch."""
    issuer: IssuerAddress | None = None
    """Who signs the identity tokens. Default: the issuer of github.com or gitlab.com."""
    project: ProjectName | None = None
    """The project that the jobs' tokens belong to. Default: the caller's."""


class Trust(TrustTerms):
    """A repository whose CI jobs get tokens of a project."""

    id: str
    """The trust's id, by which it is removed."""
    issuer: str
    """Who signs the identity tokens."""
    project: str
    """The project that the jobs' tokens belong to."""
    created_at: datetime
    """When the trust was added."""
    last_used_at: datetime | None
    """When a job last got a token by it. Null if none has."""


class TrustList(Document):
    """The trusts that the caller may see."""

    trusts: list[Trust]
    """The trusts, the oldest first."""


class TokenExchange(Document, extra="forbid"):
    """A CI job's request for a token."""

    id_token: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2**15)] = Field(
        repr=False
    )
    """The job's identity token, whose audience is the lab's address."""
    project: ProjectName | None = None
    """The project to get a token of. Default: `default`."""


class ExchangedToken(TokenInfo):
    """The token that a CI job got for its identity token."""

    token: str = Field(repr=False)
    """The secret."""
    note: str
    """Why a job that is no pull request's may not move baselines. Otherwise empty."""
