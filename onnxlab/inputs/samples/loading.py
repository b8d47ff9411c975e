"""Loads samples for a model, and refuses those that disagree with each other or with the spec."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import onnx

from onnxlab.errors import InputError, listing
from onnxlab.inputs.overrides import named_sizes
from onnxlab.inputs.samples.reading import Sample, SampleReader
from onnxlab.model.protos import signature
from onnxlab.model.reading import read_proto
from onnxlab.probe.values import encode_values
from onnxlab.schema.input_plan import shape_text
from onnxlab.schema.samples import LocalSamples, SampleFiles, SampleInfo, SampleSet
from onnxlab.schema.signature import Signature
from onnxlab.schema.spec import Spec

MAX_PARTIAL_SHAPES = 16
"""Where samples leave inputs to be planned, each of their shapes needs a plan of its own."""


class Overrides(Protocol):
    """What a spec or a job request sets with `--dim`, `--shape` and `--value`."""

    dims: dict[str, list[int]]
    shapes: dict[str, list[tuple[int, ...]]]
    values: dict[str, list[bool | int | float | str]]


@dataclass(frozen=True)
class LoadedSamples:
    """The samples with their values, and the summary of them that a run stores."""

    samples: list[Sample]
    summary: SampleSet


def _even_out(samples: list[Sample], inputs: Signature) -> None:
    """Give every sample the same inputs, in the model's order. Optional ones may be absent."""
    covered = [each for each in inputs if any(each.name in sample.inputs for sample in samples)]
    for sample in samples:
        if lacking := [d.name for d in covered if d.name not in sample.inputs and not d.optional]:
            message = f"{sample.name} lacks inputs that other samples have: {listing(lacking)}."
            raise InputError("samples_uneven", message, "Give every sample the same inputs.")
        sample.inputs = {each.name: sample.inputs.get(each.name) for each in covered}


def _conflict(message: str) -> InputError:
    hint = "Samples are fed as they are. Leave out the flag, or the samples."
    return InputError("sample_conflict", message, hint)


def _named_sizes(inputs: Signature, name: str, shape: Sequence[int]) -> dict[str, int]:
    return next((dict(named_sizes(each, shape)) for each in inputs if each.name == name), {})


def _check_agreement(sample: Sample, inputs: Signature, given: Overrides) -> None:
    """Refuse a sample that contradicts `--dim`, `--shape` or `--value`."""
    if twice := sample.inputs.keys() & given.values.keys():
        raise _conflict(f"Both --value and {sample.name} give {listing(sorted(twice))}.")
    asked = [(dim, size, "--dim") for dim, sizes in given.dims.items() for size in sizes]
    for name, shapes in given.shapes.items():
        for shape in shapes:
            if name not in sample.inputs:
                asked += [(*pair, "--shape") for pair in _named_sizes(inputs, name, shape).items()]
            elif (real := sample.shapes.get(name)) != list(shape):
                found = "no tensor" if real is None else shape_text(real)
                message = f"--shape makes {name!r} {shape_text(shape)}, and {sample.name} has"
                raise _conflict(f"{message} {found}.")
    for name, real in sample.shapes.items():
        sizes = _named_sizes(inputs, name, real)
        for dim, size, flag in asked:
            if sizes.get(dim, size) != size:
                message = f"{flag} makes {dim!r} {size}, and it is {sizes[dim]} in {name!r}"
                raise _conflict(f"{message} of {sample.name}.")


def _check_left_out(samples: list[Sample], inputs: Signature, values: Mapping[str, Any]) -> None:
    """Check that the inputs which the samples leave out can be left to the planner."""
    rest = [each for each in inputs if each.name not in samples[0].inputs]
    fixed = {name for name, items in values.items() if ".." not in str(items[0])}
    if any(sample.expected for sample in samples):
        if missing := [each.name for each in rest if not each.optional and each.name not in fixed]:
            message = (
                f"The expected outputs depend on inputs that are not given: {listing(missing)}."
            )
            hint = "Put them in the samples with --inputs, or set them with --value."
            raise InputError("samples_incomplete", message, hint)
        for sample in samples:  # The outputs were computed without the optional inputs.
            sample.inputs |= {d.name: None for d in rest if d.optional and d.name not in fixed}
    if rest and len({repr(sample.shapes) for sample in samples}) > MAX_PARTIAL_SHAPES:
        message = f"Samples that leave out inputs may have at most {MAX_PARTIAL_SHAPES} shapes."
        hint = f"Give fewer, or add to each: {listing(each.name for each in rest)}."
        raise InputError("samples_incomplete", message, hint)


def load_samples(local: LocalSamples, model: onnx.ModelProto, given: Overrides) -> LoadedSamples:
    """Read the sample files for a model, and check them against each other and against `given`."""
    reader, inputs = SampleReader(local, model), signature(model)
    samples = reader.read()
    _even_out(samples, inputs)
    _check_left_out(samples, inputs, given.values)
    digest = hashlib.sha256()
    for sample in samples:
        _check_agreement(sample, inputs, given)
        for chunk in encode_values(sample.inputs):
            digest.update(chunk)
    summary = SampleSet(
        id=f"sha256:{digest.hexdigest()}",
        files=local.files,
        samples=[SampleInfo(name=s.name, shapes=s.shapes, expected=[*s.expected]) for s in samples],
        warnings=list({notice.message: notice for notice in reader.notices}.values()),
    )
    return LoadedSamples(samples, summary)


def validate(graph_path: str, files: Any, paths: dict[str, str], spec: Any) -> dict[str, Any]:
    """Check samples before anything is queued, and return their summary.

    The files are untrusted, so call this in the sandbox. Its arguments and result are plain JSON.
    """
    local = LocalSamples(SampleFiles.model_validate(files), {k: Path(v) for k, v in paths.items()})
    model = read_proto(Path(graph_path))
    return load_samples(local, model, Spec.model_validate(spec)).summary.model_dump()
