"""Submits models with their samples."""

from pathlib import Path
from typing import Any

from onnxlab.errors import InputError
from onnxlab.inputs.samples.finding import data_beside, find_samples
from onnxlab.model.bundle import Bundle
from onnxlab.schema.ancestry import Ancestry
from onnxlab.schema.names import Origin
from onnxlab.schema.runs import NewCheck, NewComparison, Run
from onnxlab.schema.spec import Spec
from onnxlab_cli.client import Client
from onnxlab_cli.terminal import print_note


def submit(
    client: Client,
    bundle: Bundle,
    spec: Spec,
    inputs: list[Path],
    expected: list[Path],
    *,
    use_test_data: bool,
    route: str = "/runs",
) -> Run:
    """Submit a model with the samples that were named, or else with those that lie beside it."""
    beside = data_beside(bundle, spec, inputs) if use_test_data else []
    if inputs or expected:
        samples = find_samples(inputs or beside, expected, beside_model=bool(beside))
        return client.submit(client.upload(bundle), spec, samples, route)
    model = client.upload(bundle)
    if beside:
        try:
            return client.submit(model, spec, find_samples(beside, beside_model=True), route)
        except InputError as error:  # Nobody asked for them, and they may be another model's.
            print_note(f"The test data beside the model is not used. {error.message}")
    return client.submit(model, spec, route=route)


def _uploaded(
    client: Client, bundle: Bundle, inputs: list[Path], expected: list[Path]
) -> dict[str, Any]:
    """Upload a model and its samples, and return the keys of a request that name them.

    A gate never takes the test data beside a model, which would change with the model, unseen.
    """
    samples = find_samples(inputs, expected) if inputs or expected else None
    model, real = client.upload(bundle), client.upload_samples(samples)
    return {"model": model.id, "file_name": model.file_name, "real_samples": real}


def submit_comparison(
    client: Client, bundles: list[Bundle], spec: Spec, inputs: list[Path], expected: list[Path]
) -> Run:
    """Submit a comparison. Of two bundles, the first is the base."""
    new = NewComparison(spec=spec, **_uploaded(client, bundles[-1], inputs, expected))
    if bundles[1:]:
        base = client.upload(bundles[0])
        new.base, new.base_file_name = base.id, base.file_name
    return client.start("/comparisons", new)


def submit_check(
    client: Client,
    bundle: Bundle,
    spec: Spec,
    inputs: list[Path],
    expected: list[Path],
    *,
    name: str,
    origin: Origin,
    ancestry: Ancestry | None = None,
) -> Run:
    keys = _uploaded(client, bundle, inputs, expected) | dict(origin) | dict(ancestry or {})
    return client.start("/checks", NewCheck(name=name, spec=spec, **keys))
