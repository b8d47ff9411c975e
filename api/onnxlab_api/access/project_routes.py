"""Projects. An admin of the default project sees all, and any other only its own."""

from fastapi import APIRouter

from onnxlab.schema.tokens import (
    NewProject,
    OpenReading,
    ProjectInfo,
    ProjectList,
    ProjectName,
    Pruned,
    Pruning,
    RemovedProject,
)
from onnxlab_api.access import projects
from onnxlab_api.web.dependencies import Admin, TheLab

router = APIRouter(tags=["access"])


@router.get("/projects")
def list_projects(lab: TheLab, caller: Admin) -> ProjectList:
    return projects.list_projects(lab, caller)


@router.post("/projects", status_code=201)
def create_project(lab: TheLab, caller: Admin, new: NewProject) -> ProjectInfo:
    return projects.create(lab, caller, new.name)


@router.delete("/projects/{project}")
def remove_project(lab: TheLab, caller: Admin, project: ProjectName) -> RemovedProject:
    """Only one with no runs, models, files, names, channels or hosts. Its tokens are revoked."""
    return projects.remove(lab, caller, project)


@router.post("/projects/{project}/prune")
def prune_project(lab: TheLab, caller: Admin, project: ProjectName, pruning: Pruning) -> Pruned:
    """Remove the project's unused files now. It spares what retention spares."""
    return projects.prune(lab, caller, project, pruning)


@router.put("/open-reading")
def open_reading(lab: TheLab, caller: Admin, new: OpenReading) -> ProjectList:
    """Let whoever reaches the server read one project as a viewer, without a token."""
    return projects.set_open_reading(lab, caller, new.project)


@router.delete("/open-reading")
def close_reading(lab: TheLab, caller: Admin) -> ProjectList:
    return projects.set_open_reading(lab, caller, None)
