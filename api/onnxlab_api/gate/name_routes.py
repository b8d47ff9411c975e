"""The routes that rename, archive and remove names, and that give badges and commits."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from onnxlab.report.badge import Badge
from onnxlab.schema.commit_checks import CommitChecks
from onnxlab.schema.names import NameInfo, NewName, RemovedName
from onnxlab_api.gate import badges, commit_checks, name_changes
from onnxlab_api.web import problems
from onnxlab_api.web.dependencies import Admin, Submitter, TheLab, ValidName, Viewer
from onnxlab_api.web.guard import address_of

router = APIRouter(tags=["gates"])
public_router = APIRouter(tags=["gates"], responses=problems.RESPONSES)

_Branch = Annotated[
    str | None, Query(description="Default: the only one with landed versions, else `main`.")
]


@router.post("/names/{name}/rename")
def rename(lab: TheLab, caller: Submitter, name: ValidName, new: NewName) -> NameInfo:
    """Rename a name, with all that it has. The former name keeps leading to it."""
    return name_changes.rename(lab, caller, name, new.name)


@router.put("/names/{name}/archive")
def archive(lab: TheLab, caller: Submitter, name: ValidName) -> NameInfo:
    """Hide a name from lists, and stop its watch and its alerts."""
    return name_changes.archive(lab, caller, name)


@router.delete("/names/{name}/archive")
def restore(lab: TheLab, caller: Submitter, name: ValidName) -> NameInfo:
    """Bring an archived name back, as it was."""
    return name_changes.restore(lab, caller, name)


@router.delete("/names/{name}")
def remove_name(
    lab: TheLab,
    caller: Admin,
    name: ValidName,
    confirm: Annotated[str, Query(description="The name again.")] = "",
) -> RemovedName:
    """Delete a name for good, with its versions, baselines, policy, series and alerts.

    Its runs stay. A former name is only forgotten, and the name that it led to stays.
    """
    return name_changes.remove(lab, caller, name, confirm)


class _BadgeResponse(Response):
    media_type = "image/svg+xml"


def _drawn(badge: Badge) -> Response:
    headers = {
        "Cache-Control": "no-cache, no-store, max-age=0",  # GitHub's proxy for images obeys it.
        "Content-Security-Policy": "default-src 'none'",
        "X-Content-Type-Options": "nosniff",
    }
    return _BadgeResponse(badge.to_svg(), headers=headers)


@router.get("/names/{name}/badge.svg", response_class=_BadgeResponse)
def get_badge(
    lab: TheLab, caller: Viewer, name: ValidName, target_branch: _Branch = None
) -> Response:
    """Get the status of the newest commit on a name's target branch, as a picture."""
    return _drawn(badges.of_name(lab, caller.project_id, name, target_branch))


@router.put("/names/{name}/badge")
def open_badge(lab: TheLab, caller: Admin, name: ValidName) -> NameInfo:
    """Give a name's badge an address that needs no token: `public_badge`."""
    return badges.set_public(lab, caller, name, public=True)


@router.delete("/names/{name}/badge")
def close_badge(lab: TheLab, caller: Admin, name: ValidName) -> NameInfo:
    """End the public address of a name's badge."""
    return badges.set_public(lab, caller, name, public=False)


@public_router.get("/badges/{key}.svg", response_class=_BadgeResponse)
def get_public_badge(
    lab: TheLab,
    request: Request,
    key: Annotated[str, Path(max_length=64)],
    target_branch: _Branch = None,
) -> Response:
    """Get a badge that an admin has made public. No token is needed."""
    lab.rates.count_guest(address_of(request))
    return _drawn(badges.of_key(lab, key, target_branch))


@router.get("/commits/{commit:path}")
def get_commit(lab: TheLab, caller: Viewer, commit: str) -> CommitChecks:
    """Get a commit's checks of all its models, the worst first. Six digits of a hash will do."""
    return commit_checks.of_commit(lab, caller.project_id, commit)
