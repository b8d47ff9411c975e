"""Checks a pipeline's file against its models, and suggests one for a folder of models."""

import json
from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from onnxlab.errors import InputError, choices_hint
from onnxlab.model.choose import NamedFile
from onnxlab.model.outline import Outline
from onnxlab.model.protos import declared_outputs, signature
from onnxlab.model.reading import read_proto
from onnxlab.schema.pipeline import MAX_STAGES, Pipeline, Stage, stage_name
from onnxlab.schema.signature import Declared, dims_text


def _can_feed(output: Declared, input_: Declared) -> bool:
    if (output.dtype, output.kind) != (input_.dtype, input_.kind):
        return False
    if output.shape is None or input_.shape is None:
        return True
    sizes = zip(output.shape, input_.shape, strict=False)
    fixed = (a == b for a, b in sizes if isinstance(a, int) and isinstance(b, int))
    return len(output.shape) == len(input_.shape) and all(fixed)


def _form(declared: Declared) -> str:
    return f"{declared.dtype} {dims_text(declared.shape or [])}"


def _check_feeds(stage: Stage, model: Outline, outputs: Mapping[str, Declared]) -> None:
    inputs = {each.name: each for each in model.inputs}
    for name, sources in stage.feed.items():
        if name not in inputs:
            message = f"The stage {stage.name} has no input {name!r}."
            raise InputError("invalid_pipeline", message, choices_hint(name, inputs, "inputs"))
        for source in sources:
            lead = f"The stage {stage.name} feeds {name} from {source}"
            if source not in outputs:
                message = f"{lead}, which is no output of it or of an earlier stage."
                hint = choices_hint(source, outputs, "outputs so far")
                raise InputError("invalid_pipeline", message, hint)
            if not _can_feed(outputs[source], inputs[name]):
                message = f"{lead}, which is {_form(outputs[source])}, not {_form(inputs[name])}."
                hint = "Nothing is converted between stages. Leave the input out of `feed` to have "
                raise InputError("invalid_pipeline", message, f"{hint}its values made up.")


def check_pipeline(pipeline: Pipeline, models: Sequence[Outline]) -> None:
    """Refuse a pipeline that feeds an input which does not exist, or with what does not fit it."""
    outputs: dict[str, Declared] = {}
    for stage, model in zip(pipeline.stages, models, strict=True):
        outputs |= {f"{stage.name}.{each.name}": each for each in model.outputs}
        _check_feeds(stage, model, outputs)


class _Interface(NamedTuple):
    file: str
    inputs: list[Declared]
    outputs: list[Declared]


def _likely_feeds(name: str, models: Mapping[str, _Interface]) -> Iterator[tuple[str, str, str]]:
    """Yield each input with the stage and the output that have its name, or alone its shape."""
    others = [(s, output) for s, each in models.items() if s != name for output in each.outputs]
    for input_ in models[name].inputs:
        fitting = [(stage, output) for stage, output in others if _can_feed(output, input_)]
        named = [each for each in fitting if each[1].name == input_.name]
        last = (input_.shape or [None])[-1]
        alike = [e for e in fitting if isinstance(last, int) and (e[1].shape or [0])[-1] == last]
        if len(found := named or alike) == 1:
            yield input_.name, found[0][0], found[0][1].name


def suggest_pipeline(files: Sequence[NamedFile]) -> str | None:
    """Return a pipeline of these models as one line of TOML. None if they are forms of one."""
    models: dict[str, _Interface] = {}
    for file, path in files if len(files) <= MAX_STAGES else ():
        try:
            model = read_proto(path, file)
        except InputError:
            return None
        name = stage_name(file)
        name += f"_{len(models) + 1}" * (name in models)
        models[name] = _Interface(file, signature(model), declared_outputs(model))
    names = {tuple(value.name for value in (*m.inputs, *m.outputs)) for m in models.values()}
    if len(names) < 2:
        return None
    feeds = {name: [*_likely_feeds(name, models)] for name in models}
    try:
        after = {name: [stage for _, stage, _ in found] for name, found in feeds.items()}
        order = [*TopologicalSorter(after).static_order()]
    except CycleError:
        order = [*models]

    def table(name: str) -> str:
        earlier = (each for each in feeds[name] if order.index(each[1]) < order.index(name))
        fed = ", ".join(f"{json.dumps(i)} = {json.dumps(f'{s}.{o}')}" for i, s, o in earlier)
        keys = f'name = "{name}", model = {json.dumps(models[name].file, ensure_ascii=False)}'
        return f"{{{keys}, feed = {{{fed}}}}}" if fed else f"{{{keys}}}"

    return f"stages = [{', '.join(map(table, order))}]"
