"""Names, under which a model's versions are checked, with their policies and baselines."""

import re
from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from onnxlab.schema.document import Document
from onnxlab.schema.gate import Acceptance, Outcome
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.samples import SampleFiles
from onnxlab.schema.spec import GivenSpec, Spec

DEFAULT_TARGET_BRANCH = "main"
_REF_PREFIX = re.compile(r"^(refs/heads/|(refs/remotes/)?origin/)")
"""Jenkins gives the second kind."""


def checked_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,99}", name := text.strip().lower()):
        raise ValueError("write it in at most 100 letters, digits, dots, hyphens and underscores")
    return name


def _or_none(value: Any) -> Any:
    """A CI variable that is not set arrives as empty text."""
    text = str(value) if type(value) is int else value
    return text.strip() or None if isinstance(text, str) else text


def _branch(value: Any) -> Any:
    text = _or_none(value)
    return _REF_PREFIX.sub("", text) if isinstance(text, str) else text


def _pull_request(value: Any) -> Any:
    """Travis and Buildkite say `false` where there is none, and jq says `null`."""
    text = _or_none(value)
    if not isinstance(text, str):
        return text
    return None if text.lower() in ("false", "null", "none") else text.lstrip("#!")


def one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it must be one line of printable text")
    return text


def _web_address(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s@<>\"]+", text):
        raise ValueError("give the repository's web address, with no login in it")
    return text.rstrip("/").removesuffix(".git")


Name = Annotated[str, AfterValidator(checked_name)]
_Line = Annotated[str, Field(min_length=1, max_length=255), AfterValidator(one_line)]


def commit_url(repository: str | None, commit: str | None) -> str | None:
    """GitLab redirects this path to its own."""
    hashed = commit and commit.isascii() and commit.isalnum()
    return f"{repository}/commit/{commit}" if hashed and repository else None


class Origin(Document):
    """Where in a repository a version comes from."""

    branch: Annotated[_Line | None, BeforeValidator(_branch)] = None
    commit: Annotated[_Line | None, BeforeValidator(_or_none)] = None
    pull_request: Annotated[_Line | None, BeforeValidator(_pull_request)] = None
    target_branch: Annotated[
        _Line, BeforeValidator(lambda value: _branch(value) or DEFAULT_TARGET_BRANCH)
    ] = DEFAULT_TARGET_BRANCH
    """Each has a baseline of its own."""
    repository: Annotated[
        Annotated[_Line, AfterValidator(_web_address)] | None, BeforeValidator(_or_none)
    ] = None
    """Its web address, for links to commits."""

    @property
    def on_target_branch(self) -> bool:
        """A fork's branch may have any name, so a pull request is never on it."""
        return self.pull_request is None and self.branch == self.target_branch


class Version(Origin):
    """A model that was checked under a name."""

    name: str
    run: str
    """Its check."""
    model: ModelRef
    created_at: datetime
    baseline_since: datetime | None
    """Null if it never became one."""
    outcome: Outcome | None = None
    """Of its check, once that has ended."""
    accepted: bool = False
    recheck_of: str | None = None
    """Set if the lab itself submitted this check: the run whose version it decides about again."""


class Baselines(Document):
    target_branch: str
    baseline: Version
    pinned: Version | None
    spec: Spec
    """The name's policy under the flags of the baseline's check: what measures it again."""


class NameInfo(Document):
    name: str
    policy: GivenSpec
    """Only the keys that were set."""
    real_samples: SampleFiles | None
    revision: str | None = None
    """Changes with the policy and the real samples. See `NewPolicy.revision`."""
    baselines: list[Baselines]
    acceptances: list[Acceptance] = Field(default_factory=list)
    """Those that wait for their change to land."""


class NameList(Document):
    names: list[NameInfo]
    next: str | None = None
    """Pass it as `after` to get the next page."""


class VersionPage(Document):
    versions: list[Version]
    """Newest first."""
    next: str | None
    """Pass it as `before` to get the next page."""


class NewPolicy(Document, extra="forbid"):
    policy: GivenSpec
    real_samples: SampleFiles | None = None
    """Inputs for every check. Expected outputs are left out, as each version has its own."""
    revision: str | None = None
    """The name's `revision` when it was read. If it has changed since, nothing is saved."""


class NewPin(Document, extra="forbid"):
    run: str | None = None
    """The check of the version to pin. Default: that of the baseline."""
    target_branch: _Line = DEFAULT_TARGET_BRANCH
