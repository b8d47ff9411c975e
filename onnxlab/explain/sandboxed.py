"""The entry points of diffs and drawings for `call_limited`, which take and return JSON."""

from pathlib import Path
from typing import Any

from onnxlab.explain.diff import diff_models
from onnxlab.explain.drawing import bodies_of, drawable
from onnxlab.inspection.sandboxed import model_files
from onnxlab.schema.spec import parse_spec


def diff(base: dict[str, Any], candidate: dict[str, Any], spec: object) -> dict[str, Any]:
    found = diff_models(model_files(base), model_files(candidate), parse_spec(spec))
    return found.model_dump(mode="json")


def bodies(model: dict[str, Any]) -> list[dict[str, Any]]:
    return [each.model_dump() for each in bodies_of(model_files(model))]


def draw(
    model: dict[str, Any], notes: dict[str, dict[str, str]], titles: dict[str, str], path: str
) -> None:
    """Write the viewer's copy of a model to `path`."""
    numbered = {int(number): title for number, title in titles.items()}
    Path(path).write_bytes(drawable(model_files(model), notes, numbered).SerializeToString())
