"""Inspects a stored model in the sandbox. No worker takes part."""

from typing import Any

from onnxlab.errors import InputError, NotFoundError
from onnxlab.inspection.documents import Inspection, NodeDetail
from onnxlab.model.sandbox import call_limited
from onnxlab.spec import Spec
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.models import open_model


def _inspect(lab: Lab, project_id: int, model_id: str, spec: Spec, node: str | None) -> Any:
    manifest = open_model(lab, project_id, model_id)
    return call_limited(
        "onnxlab.inspection.sandboxed:inspect",
        model_id=model_id,
        graph=manifest.graph,
        paths={path: str(lab.store.path(ref.sha256)) for path, ref in manifest.files.items()},
        spec=spec.model_dump(mode="json", include={"dims", "shapes", "values"}),
        node=node,
    )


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
