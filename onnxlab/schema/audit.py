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
    "schedule_set",
    "schedule_removed",
    "token_made",
    "token_rotated",
    "token_revoked",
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
    id: int
    at: datetime
    project: str
    caller_id: str
    """A token's id; `own` for whoever can open the database; `anyone` in a lab without tokens; or
    `lab` for the lab's own rules."""
    caller_name: str
    action: Action
    subject: str
    """A model's name, a token's id, a channel or a project."""
    detail: str


class AuditQuery(Document):
    project: ProjectName | None = None
    action: Action | None = None
    subject: str | None = Field(default=None, max_length=200)
    limit: int = Field(default=50, ge=1, le=1000)
    before: int | None = Field(default=None, ge=1, lt=2**31)
    """The `next` of the page before."""


class AuditPage(Document):
    entries: list[AuditEntry]
    """The newest first."""
    next: int | None
    """Pass it as `before` to get the next page."""
