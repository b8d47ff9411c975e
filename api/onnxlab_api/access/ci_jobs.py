"""Reads what the claims of GitHub's and GitLab's identity tokens say of a CI job."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from onnxlab.schema.ancestry import GITHUB_QUEUE_BRANCH
from onnxlab.schema.trusts import Platform

# Under other events, such as `pull_request_target` and `workflow_run`, the claims name the default
# branch although the job may handle a fork's model. A child pipeline may be a merge request's.
_GITHUB_BRANCH_EVENTS = ("push", "schedule", "workflow_dispatch")
_GITLAB_BRANCH_SOURCES = ("push", "schedule", "web", "api", "trigger")


@dataclass(frozen=True)
class CiJob:
    repository: str
    repository_id: str
    """Empty if the job does not belong to one repository alone."""
    event: str
    ref: str
    branch: str | None
    """The branch whose own job this is. None for a tag, and wherever a pull request may be the
    job's cause."""
    queued_for: str | None
    """The branch in whose merge queue the job is an entry."""
    is_pull_request: bool
    run: str
    """The run, and who started it."""

    def __str__(self) -> str:
        return f"{self.repository}, {self.event} of {self.ref}, {self.run}"


def _of_github(claim: Callable[[str], str]) -> CiJob:
    event, ref = claim("event_name"), claim("ref").removeprefix("refs/heads/")
    on_branch = claim("ref").startswith("refs/heads/")
    queued = GITHUB_QUEUE_BRANCH.fullmatch(ref) if on_branch and event == "merge_group" else None
    return CiJob(
        repository=claim("repository"),
        repository_id=claim("repository_id"),
        event=event,
        ref=ref,
        branch=ref if on_branch and event in _GITHUB_BRANCH_EVENTS else None,
        queued_for=queued[1] if queued else None,
        is_pull_request=event.startswith("pull_request") or event == "merge_group",
        run=f"run {claim('run_id')} by {claim('actor')}",
    )


def _of_gitlab(claim: Callable[[str], str]) -> CiJob:
    event, ref, project_id = claim("pipeline_source"), claim("ref"), claim("project_id")
    own = claim("ref_type") == "branch" and event in _GITLAB_BRANCH_SOURCES
    return CiJob(
        repository=claim("project_path"),
        # They differ if a merge request from a fork runs in the fork's parent.
        repository_id=project_id if claim("job_project_id") in ("", project_id) else "",
        event=event,
        ref=ref,
        branch=ref if own else None,
        queued_for=None,
        is_pull_request=event in ("merge_request_event", "external_pull_request_event"),
        run=f"job {claim('job_id')} by {claim('user_login')}",
    )


def claim_text(claims: Mapping[str, object], name: str) -> str:
    """Return a claim as an admin would type it. One that is absent is empty."""
    value = claims.get(name)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def read_job(platform: Platform, claims: Mapping[str, object]) -> CiJob:
    reader = {"github": _of_github, "gitlab": _of_gitlab}[platform]
    return reader(lambda name: claim_text(claims, name))
