"""What git and the CI system know of a commit's past, by which the lab orders its checks."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from onnxlab.remote.origin import git, github_event
from onnxlab.schema.ancestry import MAX_COMMITS, Ancestry
from onnxlab.schema.given import from_flags
from onnxlab.schema.names import Origin

_MAX_ANCESTORS, _DEEP_ENOUGH = 250, 20
_MERGED = re.compile(
    r"\A.*\((?:pull request )?#(\d+)\)$"  # A squash on GitHub or Gitea; Bitbucket.
    r"|\AMerge pull request #(\d+)"  # GitHub.
    r"|\AMerged PR (\d+):"  # Azure DevOps.
    r"|^See merge request \S*!(\d+)$",  # GitLab.
    re.MULTILINE,
)


class _Commit(NamedTuple):
    hash: str
    parents: list[str]
    time: str
    message: str


def _merged_by(message: str) -> Iterator[str]:
    return (number for found in _MERGED.findall(message) for number in found if number)


def _history(revision: str, most: int) -> list[_Commit]:
    """Return a commit and its first parents.

    They are read from the commits' own text, which names the parents that a shallow clone lacks.
    """
    text = git("rev-list", "--first-parent", "--header", f"--max-count={most}", revision, "--")
    found = []
    for entry in filter(None, (text or "").split("\0")):
        header, _, message = entry.partition("\n\n")
        fields = [line.split(" ") for line in header.split("\n")]
        parents = [each[1] for each in fields if each[0] == "parent"]
        time = next(each[-2] for each in fields if each[0] == "committer")
        found.append(_Commit(fields[0][0], parents, time, re.sub(r"(?m)^ {4}", "", message)))
    return found


def _from_git(origin: Origin, *, in_train: bool) -> dict[str, Any]:
    """Return what git knows of the commit that was built.

    For a pull request that is often a trial merge, and not the pull request's own commit.
    """
    if not origin.commit or not re.fullmatch(r"[0-9a-fA-F]{7,64}", origin.commit):
        return {}
    merged = origin.pull_request and any(
        in_train or origin.commit in each.parents[1:] for each in _history("HEAD", 1)
    )
    if not (history := _history("HEAD" if merged else origin.commit, _MAX_ANCESTORS)):
        return {}
    built, merges = (
        history[0],
        [m for c in history for m in (*c.parents[1:], *_merged_by(c.message))],
    )
    # In a shallow clone, a short branch would lead to old commits and leave newer ones out.
    if history[_DEEP_ENOUGH:] or not history[-1].parents:
        every = git("rev-list", "--topo-order", f"--max-count={2 * _MAX_ANCESTORS}", built.hash)
        first_parents = {each.hash for each in history}
        merges += [each for each in (every or "").split() if each not in first_parents]
    return {
        "built_commit": None if built.hash == origin.commit else built.hash,
        "parents": built.parents,
        "commit_time": built.time,
        "ancestors": [each.parents[0] for each in history if each.parents],
        "merges": merges,
    }


def _with_github_event(found: dict[str, Any], commit: str | None, event: dict[str, Any]) -> None:
    """Fill in from GitHub's event what a shallow clone, or a job with no clone, does not know."""
    if (group := event.get("merge_group")) and group.get("head_sha") == commit:
        found.setdefault("parents", [group["base_sha"]])
    if commit is None or event.get("after") != commit or "commits" not in event:
        return
    found.setdefault("commit_time", (event.get("head_commit") or {}).get("timestamp"))
    known, pushed = found.get("ancestors", []), event["commits"][-_MAX_ANCESTORS:][::-1]
    if event["before"] not in known:
        before = [] if event.get("forced") or event.get("created") else [event["before"]]
        earlier = [each["id"] for each in pushed if each["id"] != commit]
        found["ancestors"] = [*known, *earlier, *before]
        numbers = [number for each in pushed for number in _merged_by(each["message"])]
        found["merges"] = [*found.get("merges", []), *numbers]


def find_ancestry(
    origin: Origin, flags: Mapping[str, Any], variables: Mapping[str, str] = os.environ
) -> Ancestry:
    """Find the commit's ancestry. `--merges` adds to what is found, and other flags replace it."""
    in_train = variables.get("CI_MERGE_REQUEST_EVENT_TYPE") == "merge_train"
    given = from_flags(Ancestry, dict(flags)).model_dump(exclude_defaults=True)
    found: dict[str, Any] = _from_git(origin, in_train=in_train) | {"merge_queue": in_train}
    if variables.get("GITHUB_ACTIONS"):
        _with_github_event(found, origin.commit, github_event(variables))
    if given.keys() & {"parents", "ancestors"}:
        found |= {"parents": [], "ancestors": []}
    merges = [*given.get("merges", []), *found.get("merges", [])]
    found |= given | {"merges": merges}
    for key in ("ancestors", "merges"):
        found[key] = [*dict.fromkeys(found.get(key, []))][:MAX_COMMITS]
    return from_flags(Ancestry, found)
