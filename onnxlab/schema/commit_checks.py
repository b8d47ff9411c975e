"""How a commit stands in each of its models' checks."""

from typing import Literal, get_args

from onnxlab.schema.document import Document
from onnxlab.schema.names import Version
from onnxlab.schema.results import Comparison

Status = Literal[
    "failed",
    "not_measured",
    "cancelled",
    "undecided",
    "checking",
    "accepted",
    "first_baseline",
    "passed",
]
WORST_FIRST: tuple[Status, ...] = get_args(Status)


class CommitCheck(Document):
    """The check that counts for one model at a commit."""

    version: Version
    """The model's name, the check's run, and where the commit was."""
    status: Status
    """The check's outcome, with what has happened to it since."""
    reason: str | None
    """The gravest reason why it did not pass."""
    comparison: Comparison | None
    """The latency that changed most for the worse against the baseline, among those that count."""
    unchanged: bool
    """Whether the model is byte for byte its baseline. It then has no `comparison`."""


class ModelWithoutCheck(Document):
    """A model that a suite listed at a commit, and that was unchanged or could not be checked."""

    name: str
    """The name under which the model is checked."""
    status: Status
    """What the model counts as in its suite."""
    unchanged: bool
    """Whether an earlier commit's check stands for it."""
    run: str | None
    """The id of that check."""
    reason: str | None
    """Why it could not be checked, or why the earlier check did not pass."""
    comparison: Comparison | None = None
    """If the earlier check decides its status, that check's worst comparison of latency."""


class CommitChecks(Document):
    """A commit across all the names that were checked at it."""

    commit: str
    """The commit in full, as its checks gave it."""
    status: Status
    """The worst status among the models."""
    checks: list[CommitCheck]
    """The worst first. A name has one for each target branch, pull request and set of flags."""
    without_check: list[ModelWithoutCheck]
    """The other models of the commit's suites."""
    unchecked: list[str]
    """The names that have a baseline from the same repository, and are in neither list."""
