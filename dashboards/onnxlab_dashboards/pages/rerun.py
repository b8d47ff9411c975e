"""Buttons that start a run like an earlier one, or like some of its results."""

from onnxlab.report.runs.repeating import Keys, input_keys
from onnxlab.schema.results import Result
from onnxlab.schema.runs import Run
from onnxlab.schema.samples import SampleFiles
from onnxlab.schema.spec import Spec
from onnxlab_api.context import Lab
from onnxlab_api.models import samples
from onnxlab_api.models import service as model_service
from onnxlab_dashboards.commands import given_keys
from onnxlab_dashboards.view import Action, Form


def inputs_like(
    lab: Lab, project_id: int, run: Run, result: Result, model: str
) -> tuple[Keys, SampleFiles | None]:
    """Return the keys of a spec, and the real samples, that feed `model` what a result was fed."""
    keys = input_keys(run, result, model_service.get_layout(lab, project_id, model)[1])
    files = run.real_samples.files if run.real_samples and result.real_samples else None
    if files and model != run.model.id:  # The expected outputs are those of the run's own model.
        files = samples.inputs_only(lab, project_id, files)
    return keys, files


def rerun_button(
    label: str,
    run: Run,
    spec: Spec,
    real: SampleFiles | None,
    model: str,
    base: str | None = None,
    route: str = "runs",
) -> Form:
    """Return a button that starts a run. Its models keep the file names that they had in `run`."""
    names = {each.id: each.file_name for each in (*(r.model for r in run.rivals), run.model)}
    body = {"model": model, "file_name": names.get(model), "spec": given_keys(spec)}
    body["real_samples"] = real.model_dump() if real else None
    body |= {"base": base, "base_file_name": names.get(base)} if base else {}
    route = "comparisons" if base else route
    return Form(action=Action(label, f"POST /api/v1/{route}", body, then="/runs/{id}"))
