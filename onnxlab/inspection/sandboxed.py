"""The entry points of inspection for `call_limited`, which take and return JSON."""

from pathlib import Path
from typing import Any

from onnxlab.inputs.overrides import sweep
from onnxlab.inputs.planner import plan_inputs
from onnxlab.inspection.analysis import ModelFiles, analyse
from onnxlab.inspection.node import describe_node
from onnxlab.inspection.summary import summarize
from onnxlab.model.protos import signature
from onnxlab.model.reading import read_proto
from onnxlab.schema.spec import parse_spec


def model_files(given: dict[str, Any]) -> ModelFiles:
    paths = {name: Path(path) for name, path in given["paths"].items()}
    return ModelFiles(given["id"], given["graph"], paths)


def inspect(model: dict[str, Any], spec: object, node: str | None) -> dict[str, Any]:
    """Return the summary of a model, or the detail of one node."""
    analysis = analyse(model_files(model), parse_spec(spec))
    document = summarize(analysis) if node is None else describe_node(analysis, node)
    return document.model_dump(mode="json")


def plan(model: dict[str, Any], spec: object) -> dict[str, Any]:
    """Return the planner's first guess. Only a worker may try inputs out."""
    proto, given = read_proto(model_files(model).graph_path), parse_spec(spec)
    points = sweep(signature(proto), given.dims, given.shapes, given.values)
    return plan_inputs(proto, points).model_dump(mode="json")
