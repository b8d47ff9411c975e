"""The audit log, as the API gives it."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from onnxlab.schema.document import Document
from onnxlab.schema.tokens import ProjectName

Action = Literal[
    "accepted",
    "acceptance_withdrawn",
    "pinned",
    "unpinned",
    "policy_changed",
    "name_renamed",
    "name_archived",
    "name_restored",
    "name_removed",
    "badge_opened",
    "badge_closed",
    "data_set_stored",
    "data_set_removed",
    "schedule_set",
    "schedule_removed",
    "token_made",
    "token_rotated",
    "token_revoked",
    "signed_in",
    "trust_added",
    "trust_removed",
    "channel_added",
    "channel_removed",
    "reading_opened",
    "reading_closed",
    "project_made",
    "project_pruned",
    "project_removed",
]

THE_LAB = "lab"
"""As a caller's id: the lab did it by its own rules."""


class AuditEntry(Document):
    """One change that someone made to the lab."""

    id: int
    """The entry's number. Later entries have higher ones."""
    at: datetime
    """When the change was made."""
    project: str
    """The project that was changed."""
    caller_id: str
    """A token's id; `own` for whoever can open the database; `anyone` in a lab without tokens; or
    `lab` for the lab's own rules."""
    caller_name: str
    """The name of the caller's token: its holder, the person who signed in, or the CI job."""
    action: Action
    """What was done."""
    subject: str
    """What it was done to: a model's name, a token's id, a channel or a project."""
    detail: str
    """More about the change, for people to read."""


class AuditQuery(Document):
    """Which entries of the audit log to list."""

    project: ProjectName | None = None
    """Only the entries of this project."""
    action: Action | None = None
    """Only the entries with this action."""
    subject: str | None = Field(default=None, max_length=200)
    """Only the entries about this name, token, channel or project."""
    limit: int = Field(default=50, ge=1, le=1000)
    """The most entries to list."""
    before: int | None = Field(default=None, ge=1, lt=2**31)
    """The `next` of the page before."""


class AuditPage(Document):
    """One page of the audit log."""

    entries: list[AuditEntry]
    """The entries, the newest first."""
    next: int | None
    """Pass it as `before` to get the next page."""
