"""Where a result's time went."""

from fastapi import APIRouter
from fastapi.responses import FileResponse

from onnxlab.schema.profiles import Profile, ProfileFile
from onnxlab_api.runs import profiles
from onnxlab_api.web.dependencies import TheLab, Viewer

router = APIRouter(prefix="/results/{result_id}/profile", tags=["runs"])


@router.get("")
def get_profile(lab: TheLab, caller: Viewer, result_id: str) -> Profile:
    """With every kernel. The run document has only the slowest."""
    return profiles.get_profile(lab, caller.project_id, result_id)


@router.get("/{name}", response_class=FileResponse)
def get_profile_file(
    lab: TheLab, caller: Viewer, result_id: str, name: ProfileFile
) -> FileResponse:
    """A trace for Perfetto, the optimized graph, or the weights that belong beside it."""
    path = profiles.profile_file(lab, caller.project_id, result_id, name)
    return FileResponse(path, filename=name)
