"""A graph diff with JSON in and out, for `call_limited`."""

from typing import Any

from onnxlab.explain.diff import diff_models
from onnxlab.inspection.sandboxed import model_files
from onnxlab.spec import parse_spec


def diff(base: dict[str, Any], candidate: dict[str, Any], spec: object) -> dict[str, Any]:
    found = diff_models(model_files(base), model_files(candidate), parse_spec(spec))
    return found.model_dump(mode="json")
