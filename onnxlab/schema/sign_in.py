"""Sign-in by OpenID Connect: issuers' addresses, and the roles that a provider's groups have."""

import re
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, HttpUrl

from onnxlab.schema.document import Document
from onnxlab.schema.tokens import DEFAULT_PROJECT, ProjectName, Role, project_name

RISING_ROLES: tuple[Role, ...] = ("viewer", "submitter", "admin")
"""The roles that a person can have. Each allows all that those before it do."""


def web_address(text: str) -> str:
    """Return an address in the one form in which issuers and audiences are compared."""
    try:
        url = HttpUrl(text.strip())
    except ValueError:
        raise ValueError("write it as https://HOST, with a path if it has one") from None
    if url.username or url.password or url.query or url.fragment:
        raise ValueError("write it with no login, query or fragment")
    return str(url).rstrip("/")


def issuer_address(text: str) -> str:
    """Return an issuer's address. That of its discovery document is taken for it too."""
    parts = urlsplit(address := web_address(text))
    if parts.scheme != "https" and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ValueError("write it with https://, since the issuer's keys are fetched from there")
    return address.removesuffix("/.well-known/openid-configuration")


IssuerAddress = Annotated[str, AfterValidator(issuer_address)]


@dataclass(frozen=True)
class GroupRole:
    """The role that a group's members have in a project."""

    group: str
    role: Role
    project: str


def _group_role(entry: str) -> GroupRole:
    group, _, given = entry.rpartition("=")
    written, has_project, project = given.strip().lower().partition("@")
    role = next((each for each in RISING_ROLES if each == written.strip()), None)
    if re.search(r"=\s*(viewer|submitter|admin)(@|[\s,]+\S)", group, re.IGNORECASE):
        raise ValueError(f"{entry[:100]!r} seems to be several entries. Put semicolons between all")
    if not (group.strip() and role):
        raise ValueError(
            f"write {entry[:100]!r} as GROUP=ROLE or GROUP=ROLE@PROJECT, with the role viewer, "
            "submitter or admin. If a group's name has a comma, end each entry with a semicolon"
        )
    try:
        return GroupRole(
            group.strip(), role, project_name(project) if has_project else DEFAULT_PROJECT
        )
    except ValueError as error:
        raise ValueError(f"the project in {entry[:100]!r} cannot be one: {error}") from None


def group_roles(text: Any) -> list[GroupRole]:
    """Read entries such as `ml-ops=admin, vision=submitter@vision`."""
    entries = re.split(r"[;\n]" if ";" in text else r"[,\n]", text)
    return [_group_role(entry.strip()) for entry in entries if entry.strip()]


class ProjectChoice(Document, extra="forbid"):
    """A request of a person who is signed in to work in another of their projects."""

    project: ProjectName
    """The project's name."""
