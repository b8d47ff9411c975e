"""Inspects a stored model in the sandbox. No worker takes part."""

from typing import Any

from onnxlab.errors import InputError, NotFoundError
from onnxlab.explain.documents import GraphDiff
from onnxlab.inspection.documents import Inspection, NodeDetail
from onnxlab.model.sandbox import call_limited
from onnxlab.spec import Spec
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.models import open_model

_SIZES = {"dims", "shapes", "values"}


def _files(lab: Lab, project_id: int, model_id: str) -> dict[str, Any]:
    manifest = open_model(lab, project_id, model_id)
    paths = {path: str(lab.store.path(ref.sha256)) for path, ref in manifest.files.items()}
    return {"id": model_id, "graph": manifest.graph, "paths": paths}


def _inspect(lab: Lab, project_id: int, model_id: str, spec: Spec, node: str | None) -> Any:
    return call_limited(
        "onnxlab.inspection.sandboxed:inspect",
        model=_files(lab, project_id, model_id),
        spec=spec.model_dump(mode="json", include=_SIZES),
        node=node,
    )


def diff_models(lab: Lab, project_id: int, base: str, candidate: str, spec: Spec) -> GraphDiff:
    found = call_limited(
        "onnxlab.explain.sandboxed:diff",
        base=_files(lab, project_id, base),
        candidate=_files(lab, project_id, candidate),
        spec=spec.model_dump(mode="json", include=_SIZES),
    )
    return GraphDiff.model_validate(found)


def inspect_model(lab: Lab, project_id: int, model_id: str, spec: Spec) -> Inspection:
    return Inspection.model_validate(_inspect(lab, project_id, model_id, spec, None))


def inspect_node(lab: Lab, project_id: int, model_id: str, spec: Spec, name: str) -> NodeDetail:
    try:
        return NodeDetail.model_validate(_inspect(lab, project_id, model_id, spec, name))
    except InputError as error:
        # The sandbox keeps an error's code, but not its class.
        if error.code == "unknown_node":
            raise NotFoundError(error.code, error.message, error.hint) from error
        raise
