"""Inspects, compares and draws stored models in the server's sandbox. No worker takes part."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from onnxlab.errors import InputError, NotFoundError
from onnxlab.schema.input_plan import InputPlan
from onnxlab.schema.inspection import Inspection, NodeDetail
from onnxlab.schema.profiles import GraphBody, GraphDiff
from onnxlab.schema.spec import Spec
from onnxlab_api.context import Lab
from onnxlab_api.models import files, parsers
from onnxlab_api.models.service import open_model
from onnxlab_api.runs import profiles

_SIZE_KEYS = {"dims", "shapes", "values"}


@dataclass(frozen=True)
class _SandboxCall:
    """A call in the sandbox. Two with the same function and arguments have the same answer."""

    function: str
    arguments: str
    answer: Callable[[], Any] = field(compare=False)


@lru_cache(maxsize=64)
def _cached_answer(call: _SandboxCall) -> Any:
    """Make a call once. A model never changes, and `_files` has checked who may see it."""
    return call.answer()


def _paths(*models: dict[str, Any]) -> list[str]:
    return [path for model in models for path in model["paths"].values()]


@contextmanager
def _verified(lab: Lab, *models: dict[str, Any]) -> Iterator[None]:
    """Have the models' files whole at their paths, for a block."""
    names = {Path(path).name: name for model in models for name, path in model["paths"].items()}
    with lab.store.holding(names):
        files.verify(lab, names)
        yield


def _call_cached(
    lab: Lab,
    project_id: int,
    function: str,
    models: dict[str, Any],
    **more: Any,
) -> Any:
    """Call a function in the sandbox. `models` are those of its arguments that hold files."""

    def answer() -> Any:
        with _verified(lab, *models.values()):
            return parsers.parse(lab, project_id, function, models | more, _paths(*models.values()))

    return _cached_answer(_SandboxCall(function, json.dumps(models | more), answer))


def _sizes(spec: Spec) -> dict[str, Any]:
    return spec.model_dump(mode="json", include=_SIZE_KEYS)


def _files(lab: Lab, project_id: int, model_id: str) -> dict[str, Any]:
    manifest = open_model(lab, project_id, model_id)
    paths = {path: str(lab.store.path(ref.sha256)) for path, ref in manifest.files.items()}
    return {"id": model_id, "graph": manifest.graph, "paths": paths}


def _inspect(lab: Lab, project_id: int, model_id: str, spec: Spec, node: str | None) -> Any:
    model = _files(lab, project_id, model_id)
    function = "onnxlab.inspection.sandboxed:inspect"
    return _call_cached(lab, project_id, function, {"model": model}, spec=_sizes(spec), node=node)


def diff_models(lab: Lab, project_id: int, base: str, candidate: str, spec: Spec) -> GraphDiff:
    """Return how the candidate's graph differs from the base's."""
    old, new = (_files(lab, project_id, each) for each in (base, candidate))
    models = {"base": old, "candidate": new}
    found = _call_cached(
        lab, project_id, "onnxlab.explain.sandboxed:diff", models, spec=_sizes(spec)
    )
    return GraphDiff.model_validate(found)


def plan_model(lab: Lab, project_id: int, model_id: str, spec: Spec) -> InputPlan:
    """Return the inputs that a run with this spec would feed the model."""
    models = {"model": _files(lab, project_id, model_id)}
    found = _call_cached(
        lab, project_id, "onnxlab.inspection.sandboxed:plan", models, spec=_sizes(spec)
    )
    return InputPlan.model_validate(found)


def _optimized_files(lab: Lab, project_id: int, result_id: str) -> dict[str, Any]:
    listed = profiles.get_profile(lab, project_id, result_id).files
    with ExitStack() as stack:
        paths = {
            name: str(stack.enter_context(profiles.profile_file(lab, project_id, result_id, name)))
            for name in ("optimized.onnx", "optimized.data")
            if name in listed or name == "optimized.onnx"
        }
    return {"id": result_id, "graph": "optimized.onnx", "paths": paths}


def _drawn_files(
    lab: Lab, project_id: int, model_id: str, optimized_in: str | None
) -> dict[str, Any]:
    """Return the files of the graph to draw."""
    if optimized_in:
        return _optimized_files(lab, project_id, optimized_in)
    return _files(lab, project_id, model_id)


def graph_bodies(
    lab: Lab, project_id: int, model_id: str, optimized_in: str | None = None
) -> list[GraphBody]:
    """Return a model's main graph and its subgraphs.

    With `optimized_in`, a result's id, they are those of the optimized graph in its profile.
    """
    model = _drawn_files(lab, project_id, model_id, optimized_in)
    function = "onnxlab.explain.sandboxed:bodies"
    found = _call_cached(lab, project_id, function, {"model": model})
    return [GraphBody.model_validate(each) for each in found]


def draw_model(
    lab: Lab,
    project_id: int,
    model_id: str,
    notes: Mapping[str, Mapping[str, str]],
    titles: Mapping[int, str],
    optimized_in: str | None = None,
) -> bytes:
    """Return a model for the graph viewer, with `notes` on nodes and `titles` on subgraphs."""
    model = _drawn_files(lab, project_id, model_id, optimized_in)
    with _verified(lab, model), lab.store.scratch() as scratch:
        path = scratch / "drawn.onnx"
        arguments = {"model": model, "notes": notes, "titles": titles, "path": str(path)}
        function = "onnxlab.explain.sandboxed:draw"
        parsers.parse(lab, project_id, function, arguments, _paths(model), scratch)
        return parsers.require_made(path, scratch).read_bytes()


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
