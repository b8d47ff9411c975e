"""Graph diffs and drawings with JSON in and out, for `call_limited`."""

from pathlib import Path
from typing import Any

from onnxlab.explain.diff import diff_models
from onnxlab.explain.drawing import drawable
from onnxlab.inspection.sandboxed import model_files
from onnxlab.spec import parse_spec


def diff(base: dict[str, Any], candidate: dict[str, Any], spec: object) -> dict[str, Any]:
    found = diff_models(model_files(base), model_files(candidate), parse_spec(spec))
    return found.model_dump(mode="json")


def draw(model: dict[str, Any], notes: dict[str, dict[str, str]], path: str) -> None:
    Path(path).write_bytes(drawable(model_files(model), notes).SerializeToString())
