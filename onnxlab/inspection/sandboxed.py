"""Inspection with JSON in and out, for `call_limited`."""

from pathlib import Path
from typing import Any

from onnxlab.inspection.analysis import ModelFiles, analyse
from onnxlab.inspection.node import describe_node
from onnxlab.inspection.summary import summarize
from onnxlab.spec import parse_spec


def inspect(
    model_id: str, graph: str, paths: dict[str, str], spec: object, node: str | None
) -> dict[str, Any]:
    files = ModelFiles(model_id, graph, {name: Path(path) for name, path in paths.items()})
    analysis = analyse(files, parse_spec(spec))
    document = summarize(analysis) if node is None else describe_node(analysis, node)
    return document.model_dump(mode="json")
