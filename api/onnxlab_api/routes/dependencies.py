"""What routes ask FastAPI for."""

from typing import Annotated

from fastapi import Depends, Request

from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.projects import default_project


async def _lab(request: Request) -> Lab:
    lab: Lab = request.app.state.lab
    return lab


TheLab = Annotated[Lab, Depends(_lab)]


def _project_id(lab: TheLab) -> int:
    return default_project(lab)


ProjectId = Annotated[int, Depends(_project_id)]
