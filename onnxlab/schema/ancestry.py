"""What git knows of a commit, and the order that this gives a branch's commits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from pydantic import AwareDatetime, BeforeValidator, Field, StringConstraints

from onnxlab.schema.document import Document

MAX_COMMITS = 1000
GITHUB_QUEUE_BRANCH = re.compile(r"gh-readonly-queue/(.+)/pr-(\d+)-\w+")
"""The branch of an entry in GitHub's merge queue. Its groups are the target branch and the
pull request's number."""


def _words(value: Any) -> Any:
    """Git prints lists with spaces or lines between their items."""
    items = value if isinstance(value, list) else [value]
    text = " ".join(str(item) for item in items if item is not None)
    return [word.lstrip("#!") for word in text.replace(",", " ").split()]


def _unless_empty(value: Any) -> Any:
    return value.strip() or None if isinstance(value, str) else value


_Commit = Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,64}$")]
_Commits = Annotated[list[_Commit], Field(max_length=MAX_COMMITS), BeforeValidator(_words)]


class Ancestry(Document):
    """What git knows of the commit from which a model was built. Commits are whole hashes."""

    parents: _Commits = Field(default_factory=list)
    """The commit's parents, in git's order: the first is the branch as it was before."""
    ancestors: _Commits = Field(default_factory=list)
    """The commit's first parent, that one's first parent and so on, as far as they are known."""
    merges: _Commits = Field(default_factory=list)
    """What the commit or those ancestors merged: pull requests by number, and commits."""
    commit_time: Annotated[AwareDatetime | None, BeforeValidator(_unless_empty)] = None
    """When the commit was made, in seconds since 1970 or as ISO 8601 with a zone. It orders commits
    that no ancestry relates."""
    built_commit: Annotated[_Commit | None, BeforeValidator(_unless_empty)] = None
    """The commit that all this describes, if not `commit`: a pull request's trial merge."""
    merge_queue: Annotated[bool, BeforeValidator(lambda value: value or False)] = False
    """Whether the commit is an entry of a merge queue or train, built on the entries ahead of
    it."""

    @property
    def first_parents(self) -> list[str]:
        """The nearest first."""
        return list(dict.fromkeys([*self.parents[:1], *self.ancestors]))

    @property
    def contained(self) -> set[str]:
        """The commits that it is known to contain. Empty if nothing is known."""
        return {*self.parents, *self.ancestors, *self.merges}


@dataclass(frozen=True, eq=False)
class Commit:
    """One check of a commit on a branch."""

    hash: str | None
    contains: set[str]
    time: datetime | None

    def follows(self, other: "Commit") -> bool:
        return other.hash in self.contains

    def is_newer_than(self, other: "Commit") -> bool:
        return bool(self.time and other.time and self.time > other.time)


def in_order(known: Sequence[Commit], new: Commit) -> list[Commit]:
    """Add a commit to those of its branch, which are in order, the oldest first.

    Ancestry decides, then the commits' times, and then the order of arrival."""
    later = [new]
    for each in known:
        if not new.follows(each) and any(map(each.follows, later)):
            later.append(each)
    others = [each for each in known if each not in later]
    place = len(others)
    while place:
        before = others[place - 1]
        if new.follows(before) or not before.is_newer_than(new):
            break
        place -= 1
    moved = {*later, *others[place:]}
    return [*others[:place], new, *(each for each in known if each in moved)]
