"""Where a model comes from: as flags say, else GitHub's or GitLab's variables, else git.

A version on the target branch may become the baseline, so in doubt the branch stays unknown.
"""

import json
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxlab.errors import InputError
from onnxlab.schema.ancestry import GITHUB_QUEUE_BRANCH
from onnxlab.schema.given import from_flags
from onnxlab.schema.names import Origin

_Found = dict[str, Any]
_UNNUMBERED = object()
_REMOTE = re.compile(r"(?:([\w+]+)://)?+(?:.*@)?+([\w.-]+)(:\d+(?=/))?[:/]+([^\s?#<>\"]+)\S*")
"""Possessive, so that no part of a login can be read again as a host or a path."""
_OF_A_BRANCH = ("push", "schedule", "workflow_dispatch", "merge_group")


def _web_address(remote: str | None) -> str | None:
    """Return a git remote's web address, without any login. None if the remote is a folder."""
    match = _REMOTE.fullmatch(remote or "") if ":" in (remote or "") else None
    if not match:
        return None
    scheme, host, port, path = match.groups()
    on_the_web = scheme in ("http", "https")
    return f"{scheme}://{host}{port or ''}/{path}" if on_the_web else f"https://{host}/{path}"


def git(*arguments: str) -> str | None:
    """Run git and return what it prints, or None if it fails or is not installed."""
    try:
        command = ["git", *arguments]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    except OSError:
        return None
    return done.stdout.strip() if done.returncode == 0 else None


def _from_git() -> _Found:
    default = git("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD") or ""
    return {
        "branch": git("symbolic-ref", "--quiet", "HEAD"),
        "commit": git("rev-parse", "--verify", "HEAD"),
        "target_branch": default.removeprefix("refs/remotes/origin/"),
        "repository": _web_address(git("remote", "get-url", "origin")),
    }


def _is_private_work() -> bool:
    """A model that is tried out on a laptop's `main` is not what that branch has."""
    edited = git("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    return bool(edited or git("rev-list", "--max-count=1", "@{upstream}..HEAD"))


def github_event(variables: Mapping[str, str]) -> dict[str, Any]:
    """Return the event that started a GitHub workflow. A container may lack its file."""
    try:
        return dict(json.loads(Path(variables.get("GITHUB_EVENT_PATH", "")).read_bytes()))
    except (OSError, ValueError):
        return {}


def _github_pull_request(pull: dict[str, Any]) -> _Found:
    """Return a pull request's origin, as its event has it.

    GITHUB_SHA will not do: it is a trial merge or, under `pull_request_target`, the default
    branch's commit.
    """
    return {
        "pull_request": pull["number"],
        "branch": pull["head"]["ref"],
        "commit": pull["head"]["sha"],
        "target_branch": pull["base"]["ref"],
    }


def _github_earlier_workflow(run: dict[str, Any]) -> _Found:
    """Return the origin of the workflow that started this one.

    Under `workflow_run`, GitHub's variables describe the default branch, whatever was built.
    """
    found = {"commit": run["head_sha"]}
    source = (run.get("head_repository") or {}).get("full_name", "")
    if source != run["repository"]["full_name"]:  # GitHub gives no number for a fork's.
        label = f"{source.partition('/')[0]}:{run['head_branch']}"
        return found | {"branch": run["head_branch"], "pull_request": label}
    if run["event"].startswith("pull_request"):
        pulls = run["pull_requests"]
        pull = _github_pull_request(pulls[0]) if pulls else {"pull_request": _UNNUMBERED}
        return pull | found
    return found | {"branch": run["head_branch"] if run["event"] in _OF_A_BRANCH else None}


def _github_source(variables: Mapping[str, str], event: dict[str, Any]) -> _Found:
    ref, name = variables.get("GITHUB_REF", ""), variables.get("GITHUB_EVENT_NAME", "")
    if pull := event.get("pull_request"):
        return _github_pull_request(pull)
    if run := event.get("workflow_run"):
        return _github_earlier_workflow(run)
    if "pull_request" in event.get("issue", {}):  # A comment on one.
        return {"pull_request": event["issue"]["number"], "commit": git("rev-parse", "HEAD")}
    found: _Found = {"commit": variables.get("GITHUB_SHA")}
    numbered = re.match(r"refs/pull/(\d+)/", ref)
    if numbered or name.startswith("pull_request") or variables.get("GITHUB_HEAD_REF"):
        return found | {
            "pull_request": numbered[1] if numbered else _UNNUMBERED,
            "branch": variables.get("GITHUB_HEAD_REF"),
            "target_branch": variables.get("GITHUB_BASE_REF"),
        }
    if ref.startswith("refs/heads/") and name not in ("workflow_run", "issue_comment"):
        found["branch"] = ref.removeprefix("refs/heads/")
    # A schedule runs on the default branch, which its event may not name.
    return found | {"target_branch": found.get("branch")} if name == "schedule" else found


def _from_github(variables: Mapping[str, str]) -> _Found:
    event = github_event(variables)
    found = _github_source(variables, event)
    if not found.get("pull_request") and (
        queued := GITHUB_QUEUE_BRANCH.fullmatch(found.get("branch") or "")
    ):
        found |= {"target_branch": queued[1], "pull_request": queued[2]}
    server, repository = variables.get("GITHUB_SERVER_URL"), variables.get("GITHUB_REPOSITORY")
    return {
        "target_branch": event.get("repository", {}).get("default_branch"),
        "repository": server and repository and _web_address(f"{server}/{repository}"),
    } | found


def _open_merge_request(variables: Mapping[str, str], on_target: bool) -> str | None:
    """The target branch may itself be the source of one, towards a release branch, and is still
    the target branch. A fork's branch of that name is not."""
    for each in filter(None, variables.get("CI_OPEN_MERGE_REQUESTS", "").split(",")):
        project, _, number = each.rpartition("!")
        if not on_target or project != variables.get("CI_PROJECT_PATH"):
            return number
    return None


def _from_gitlab(variables: Mapping[str, str], target_branch: str | None) -> _Found:
    project = variables.get("CI_MERGE_REQUEST_PROJECT_URL") or variables.get("CI_PROJECT_URL")
    found = {"repository": _web_address(project), "commit": variables.get("CI_COMMIT_SHA")}
    for kind in ("CI_MERGE_REQUEST", "CI_EXTERNAL_PULL_REQUEST"):
        if number := variables.get(f"{kind}_IID"):
            return found | {
                "pull_request": number,
                "branch": variables.get(f"{kind}_SOURCE_BRANCH_NAME"),
                # Set where CI_COMMIT_SHA is a passing merge: merged results and merge trains.
                "commit": variables.get(f"{kind}_SOURCE_BRANCH_SHA") or found["commit"],
                "target_branch": variables.get(f"{kind}_TARGET_BRANCH_NAME"),
            }
    branch = variables.get("CI_COMMIT_BRANCH")  # Unlike CI_COMMIT_REF_NAME, never a tag.
    target = target_branch or variables.get("CI_DEFAULT_BRANCH")
    number = _open_merge_request(variables, on_target=branch == target)
    return found | {"branch": branch, "target_branch": target, "pull_request": number}


def find_origin(
    flags: Mapping[str, str | None], variables: Mapping[str, str] = os.environ
) -> Origin:
    """Find the model's branch and commit. An empty flag, as an unset variable gives, is ignored."""
    typed = {key: value for key, value in flags.items() if value and str(value).strip()}
    if address := _web_address(typed.get("repository")):
        typed["repository"] = address
    given = from_flags(Origin, typed).model_dump(exclude_unset=True, exclude_none=True)
    if variables.get("GITHUB_ACTIONS"):
        found = _from_github(variables)
    elif variables.get("GITLAB_CI"):
        found = _from_gitlab(variables, given.get("target_branch"))
    else:
        found = _from_git()
        if from_flags(Origin, found | given).on_target_branch and _is_private_work():
            found["branch"] = None
    if (found | given).get("pull_request") is _UNNUMBERED:
        message = "This is a pull request, and GitHub's event does not give its number."
        raise InputError("unknown_pull_request", message, "Give it with --pull-request.")
    return from_flags(Origin, found | given)
