"""A result's evidence, and its profile."""

from fastapi import APIRouter, Request, Response

from onnxlab.report.runs.repeating import config_keys
from onnxlab.report.sections import small_print
from onnxlab.schema.results import Result
from onnxlab.schema.runs import Run
from onnxlab.schema.spec import Spec
from onnxlab_api.access.permissions import Caller
from onnxlab_api.context import Lab
from onnxlab_api.runs import profiles
from onnxlab_api.runs import service as run_service
from onnxlab_api.web.dependencies import TheLab, Viewer
from onnxlab_dashboards.pages.rerun import inputs_like, rerun_button
from onnxlab_dashboards.panels.evidence import evidence_panels, result_page
from onnxlab_dashboards.panels.memory import peak_panels
from onnxlab_dashboards.panels.profile import profile_panels
from onnxlab_dashboards.rendering import respond
from onnxlab_dashboards.view import Panel, Part

router = APIRouter(prefix="/results/{result_id}")


def no_profile_panel(lab: Lab, caller: Caller, run: Run, result: Result) -> Panel:
    """Say that a result has no profile, and offer to measure it again with one."""
    parts: list[Part] = [
        small_print("This result has no profile. `onnxlab bench --profile` takes one.")
    ]
    if "submitter" in caller.roles and result.state == "ok":
        inputs, real = inputs_like(lab, caller.project_id, run, result, result.model)
        own = run.spec.model_dump(include={"effort", "limits"}) | {"profile": True}
        spec = Spec.model_validate(own | config_keys(run, result) | inputs)
        parts.append(rerun_button("Measure it with a profile", run, spec, real, result.model))
        if spec.threads is None:
            parts.append(small_print("Its threads will not be pinned: only a tuning does that."))
    return Panel("unprofiled", "", parts)


@router.get("")
def evidence_page(lab: TheLab, caller: Viewer, request: Request, result_id: str) -> Response:
    run, result = run_service.get_result(lab, caller.project_id, result_id)
    samples = run_service.samples_of(lab, caller.project_id, [result.id]).get(result.id)
    panels = [*evidence_panels(run, result, samples)]
    return respond(request, result_page(run, result, "Evidence", panels))


@router.get("/profile")
def profile_page(lab: TheLab, caller: Viewer, request: Request, result_id: str) -> Response:
    run, result = run_service.get_result(lab, caller.project_id, result_id)
    if result.profile:
        whole = profiles.get_profile(lab, caller.project_id, result.id)
        panels = [*profile_panels(result.id, whole), *peak_panels(result)]
    else:
        panels = [no_profile_panel(lab, caller, run, result)]
    return respond(request, result_page(run, result, "Profile", panels))
