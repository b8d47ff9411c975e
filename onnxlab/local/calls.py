"""The functions that `import onnxlab` offers. docs/python.md describes them."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from onnxlab.errors import InputError
from onnxlab.inspection.analysis import ModelFiles, analyse
from onnxlab.inspection.summary import summarize
from onnxlab.jobs.kinds import require_two_runtimes
from onnxlab.local.running import LocalRequest, run_here
from onnxlab.model.bundle import Bundle
from onnxlab.schema.inspection import Inspection
from onnxlab.schema.results import ReferenceSide
from onnxlab.schema.runs import Kind, unused_keys
from onnxlab.schema.spec import Spec
from onnxlab.scripting.arguments import (
    GivenSamples,
    Model,
    PathLike,
    Report,
    SampleArguments,
    opened,
    showing_hints,
    spec_of,
    split_metrics,
)
from onnxlab.scripting.shown import ShownInspection, ShownRun


def _local_spec(file: PathLike | None, keys: Mapping[str, Any]) -> Spec:
    spec = spec_of(file, keys)
    if spec.on or spec.advisory:
        message = "The keys `on` and `advisory` choose a lab's hosts, and this measures here."
        hint = "Leave them out, or submit to the lab with `onnxlab.Lab`."
        raise InputError("invalid_spec", message, hint)
    if spec.dataset:
        message = "The key `dataset` names what a lab has stored, and this measures here."
        raise InputError("invalid_spec", message, "Give the files as `inputs` and `labels`.")
    return spec


def _run(
    kind: Kind,
    model: Model,
    keys: Mapping[str, Any],
    *,
    base: Model | None = None,
    samples: SampleArguments,
    spec: PathLike | None,
    pipeline: PathLike | None,
    progress: Report | None,
    test_data: bool = False,
    files_to: PathLike | None = None,
) -> ShownRun:
    """Turn the arguments of a call into files and a spec, and measure them here."""
    with showing_hints(), ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="onnxlab-")))
        keys, own_metrics = split_metrics(keys)
        asked = _local_spec(spec, keys)
        if unused := unused_keys(kind, asked.model_fields_set):
            warnings.warn(f"{unused.message} {unused.hint}", stacklevel=3)
        if "priority" in asked.model_fields_set:
            warnings.warn("The spec's priority has no effect outside a lab's queue.", stacklevel=3)
        if kind == "compare" and base is None:
            require_two_runtimes(asked, 'As in runtimes=["default", "cuda"].')
        bundle = stack.enter_context(
            opened(model, "model" if base is None else "candidate", pipeline)
        )
        references: dict[ReferenceSide, Bundle] = {}
        if kind == "compare":
            references["base"] = (
                bundle if base is None else stack.enter_context(opened(base, "base", pipeline))
            )
        request = LocalRequest(
            kind=kind,
            bundle=bundle,
            references=references,
            spec=asked,
            samples=samples.paths(scratch),
            own_metrics=own_metrics,
            test_data=test_data,
        )
        folder = Path(files_to).expanduser() if files_to else None
        return run_here(request, scratch, progress, folder)


def inspect(model: Model, *, spec: PathLike | None = None, **keys: Any) -> Inspection:
    """What is in a model, what it costs and what will hurt, without running it.

    `model` is a path, hf://OWNER/REPO/FILE or an onnx.ModelProto. The spec's keys `dims`, `shapes`
    and `values` say at which sizes its work is counted.
    """
    with showing_hints(), opened(model, whole=False) as bundle:
        found = summarize(analyse(ModelFiles.of(bundle), _local_spec(spec, keys)))
    if unused := [key for key in keys if key not in ("dims", "shapes", "values")]:
        warnings.warn(f"inspect runs nothing, so {', '.join(unused)} had no effect.", stacklevel=2)
    return ShownInspection.of(found)


def bench(
    model: Model = "",
    *,
    inputs: GivenSamples = None,
    expected: GivenSamples = None,
    labels: Any = None,
    tokenizer: PathLike | None = None,
    preprocess: str | Mapping[str, Any] | None = None,
    test_data: bool = True,
    variants_to: PathLike | None = None,
    spec: PathLike | None = None,
    pipeline: PathLike | None = None,
    progress: Report | None = None,
    **keys: Any,
) -> ShownRun:
    """Measure a model on this machine, across providers and optimization levels.

    `model` is a path, hf://OWNER/REPO/FILE or an onnx.ModelProto. `keys` are the spec's, as in
    `threads=[1, 2], dims={"batch": 8}`, and are laid over the file `spec`. `inputs` are real
    samples and `expected` their right outputs: a path, a dict of arrays, or a list of those.
    `labels` is a path or an array, and `metric` may be a function of the labels and the outputs.
    `test_data=False` ignores the test_data_set_N folders beside the model. Variants that are built
    are written to the folder `variants_to`. `progress` is called between timings. `pipeline` is
    the file of a pipeline, and `model` is then left out, or is the folder of its models.
    """
    return _run(
        "bench",
        model,
        keys,
        samples=SampleArguments(inputs, expected, labels, tokenizer, preprocess),
        spec=spec,
        pipeline=pipeline,
        progress=progress,
        test_data=test_data,
        files_to=variants_to,
    )


def tune(
    model: Model = "",
    *,
    inputs: GivenSamples = None,
    expected: GivenSamples = None,
    labels: Any = None,
    tokenizer: PathLike | None = None,
    preprocess: str | Mapping[str, Any] | None = None,
    test_data: bool = True,
    variants_to: PathLike | None = None,
    spec: PathLike | None = None,
    pipeline: PathLike | None = None,
    progress: Report | None = None,
    **keys: Any,
) -> ShownRun:
    """Find a model's best settings on this machine. The run's `recommended` is the answer.

    The arguments are those of `bench`. With `max_loss`, variants such as int8 are tried too.
    """
    return _run(
        "tune",
        model,
        keys,
        samples=SampleArguments(inputs, expected, labels, tokenizer, preprocess),
        spec=spec,
        pipeline=pipeline,
        progress=progress,
        test_data=test_data,
        files_to=variants_to,
    )


def bisect(
    model: Model = "",
    *,
    output: PathLike | None = None,
    inputs: GivenSamples = None,
    tokenizer: PathLike | None = None,
    preprocess: str | Mapping[str, Any] | None = None,
    test_data: bool = True,
    spec: PathLike | None = None,
    pipeline: PathLike | None = None,
    progress: Report | None = None,
    **keys: Any,
) -> ShownRun:
    """Find the release of onnxruntime at which a model became slower: `run.jobs[0].bisection`.

    Give `good="1.24", bad="1.32"`, or your own `runtimes` from the good one to the bad one. The bug
    report is written to the folder `output`. The other arguments are those of `bench`.
    """
    return _run(
        "bisect",
        model,
        keys,
        samples=SampleArguments(inputs, None, None, tokenizer, preprocess),
        spec=spec,
        pipeline=pipeline,
        progress=progress,
        test_data=test_data,
        files_to=output,
    )


def compare(
    base: Model,
    candidate: Model | None = None,
    *,
    inputs: GivenSamples = None,
    expected: GivenSamples = None,
    labels: Any = None,
    tokenizer: PathLike | None = None,
    preprocess: str | Mapping[str, Any] | None = None,
    spec: PathLike | None = None,
    pipeline: PathLike | None = None,
    progress: Report | None = None,
    **keys: Any,
) -> ShownRun:
    """Measure two models interleaved, or one on two `runtimes`. The run's `gate` is the verdict.

    The arguments are those of `bench`.
    """
    return _run(
        "compare",
        base if candidate is None else candidate,
        keys,
        base=None if candidate is None else base,
        samples=SampleArguments(inputs, expected, labels, tokenizer, preprocess),
        spec=spec,
        pipeline=pipeline,
        progress=progress,
    )
