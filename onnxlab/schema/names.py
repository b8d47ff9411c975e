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
"""What CI systems put before a branch's name. Jenkins gives the second kind."""


_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,99}")
_NAME_RULE = "write it in at most 100 letters, digits, dots, hyphens and underscores"


def checked_plain_name(text: str) -> str:
    """Check the name of a channel or a data set, which has no slashes."""
    if not _PLAIN_NAME.fullmatch(name := text.strip().lower()):
        raise ValueError(_NAME_RULE)
    return name


def checked_name(text: str) -> str:
    """Check a model's name, such as `detector` or `vision/detector`."""
    name = text.strip().lower()
    if len(name) > 100 or not all(map(_PLAIN_NAME.fullmatch, name.split("/"))):
        parts = "Slashes may divide it into parts, each of which starts with a letter or a digit"
        raise ValueError(f"{_NAME_RULE}. {parts}")
    return name


def name_in_path(name: str) -> str:
    """Write a name as one segment of a path. Proxies decode `%2F`, but leave `~` alone."""
    return name.replace("/", "~")


def name_from_path(segment: str) -> str:
    return segment.replace("~", "/")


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
PlainName = Annotated[str, AfterValidator(checked_plain_name)]
_Line = Annotated[str, Field(min_length=1, max_length=255), AfterValidator(one_line)]


def commit_url(repository: str | None, commit: str | None) -> str | None:
    """Return a commit's page, by GitHub's path. GitLab redirects that to its own."""
    hashed = commit and commit.isascii() and commit.isalnum()
    return f"{repository}/commit/{commit}" if hashed and repository else None


class Origin(Document):
    """Where in a repository a version comes from."""

    branch: Annotated[_Line | None, BeforeValidator(_branch)] = None
    """The branch that the model was built from."""
    commit: Annotated[_Line | None, BeforeValidator(_or_none)] = None
    """The commit that the model was built from."""
    pull_request: Annotated[_Line | None, BeforeValidator(_pull_request)] = None
    """The number of the pull request, if the commit is part of one."""
    target_branch: Annotated[
        _Line, BeforeValidator(lambda value: _branch(value) or DEFAULT_TARGET_BRANCH)
    ] = DEFAULT_TARGET_BRANCH
    """The branch that the change is meant for. Each target branch has a baseline of its own."""
    repository: Annotated[
        Annotated[_Line, AfterValidator(_web_address)] | None, BeforeValidator(_or_none)
    ] = None
    """The repository's web address, for links to commits."""

    @property
    def on_target_branch(self) -> bool:
        """Whether the version has landed. A pull request has not, whatever its branch is called."""
        return self.pull_request is None and self.branch == self.target_branch


class Version(Origin):
    """A model that was checked under a name."""

    name: str
    """The name under which the model was checked."""
    run: str
    """The id of the check."""
    model: ModelRef
    """The model that was checked."""
    created_at: datetime
    """When the check was submitted."""
    baseline_since: datetime | None
    """When the version became a baseline. Null if it never did."""
    outcome: Outcome | None = None
    """The outcome of the check, once that has ended."""
    accepted: bool = False
    """Whether someone accepted what the check found."""
    recheck_of: str | None = None
    """Set if the lab itself submitted this check: the run whose version it decides about again."""


class Baselines(Document):
    """What a name's checks on one target branch are compared with."""

    target_branch: str
    """The target branch."""
    baseline: Version
    """The current baseline, which moves on as changes land."""
    pinned: Version | None
    """A version that checks are also compared with, and that stays until it is unpinned."""
    spec: Spec
    """The spec that measures the baseline again: the name's policy under the flags of its check."""


class NameInfo(Document):
    """A name, under which a model's versions are checked."""

    name: str
    """The name itself."""
    policy: GivenSpec
    """The spec that the name's checks start from. It holds only the keys that were set."""
    real_samples: SampleFiles | None
    """The input samples that every check of the name is fed."""
    revision: str | None = None
    """A value that changes whenever the policy or the samples do. Send it back with a new policy to
    avoid overwriting someone else's change."""
    baselines: list[Baselines]
    """One entry for each target branch."""
    acceptances: list[Acceptance] = Field(default_factory=list)
    """The acceptances that wait for their change to land."""
    former_names: list[str] = Field(default_factory=list)
    """What the name was called before. Each of these still leads to it."""
    archived_at: datetime | None = None
    """When the name was archived. Null if it is in use."""
    public_badge: str | None = None
    """The path at which the name's badge needs no token, if an admin has made it public."""


class NameList(Document):
    """One page of a list of names."""

    names: list[NameInfo]
    """The names on this page."""
    next: str | None = None
    """Pass it as `after` to get the next page."""


class VersionPage(Document):
    """One page of a name's versions."""

    versions: list[Version]
    """The versions, the newest first."""
    next: str | None
    """Pass it as `before` to get the next page."""


class NewPolicy(Document, extra="forbid"):
    """A request to replace a name's policy."""

    policy: GivenSpec
    """The spec that the name's checks start from."""
    real_samples: SampleFiles | None = None
    """Inputs for every check. Expected outputs are left out, as each version has its own."""
    revision: str | None = None
    """The name's `revision` when it was read. If it has changed since, nothing is saved."""


class NewName(Document, extra="forbid"):
    """A request to rename a name."""

    name: Name
    """The new name."""


class RemovedName(Document):
    """What the removal of a name did."""

    name: str
    """The name that is gone."""
    versions: int
    """How many versions went with it. Their runs stay."""
    former_name_of: str | None = None
    """Set if it was only a former name: the name that it led to, which stays."""


class NewPin(Document, extra="forbid"):
    """A request to pin a version, so that later checks are also compared with it."""

    run: str | None = None
    """The id of the check whose version is to be pinned. Default: that of the baseline."""
    target_branch: _Line = DEFAULT_TARGET_BRANCH
    """The target branch to pin it on."""
