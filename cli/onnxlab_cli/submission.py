"""Submits a model with the samples that were named, or with those that lie beside it."""

from pathlib import Path

from onnxlab.errors import InputError
from onnxlab.model.bundle import Bundle
from onnxlab.runs import Run
from onnxlab.samples.finding import data_sets_in, find_samples
from onnxlab.spec import Spec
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
) -> Run:
    chosen = inputs or spec.dims or spec.shapes or spec.values
    beside = data_sets_in(bundle.origin) if use_test_data and bundle.origin and not chosen else []
    if inputs or expected:
        samples = find_samples(inputs or beside, expected, beside_model=bool(beside))
        return client.submit(client.upload(bundle), spec, samples)
    model = client.upload(bundle)
    if beside:
        try:
            return client.submit(model, spec, find_samples(beside, beside_model=True))
        except InputError as error:  # Nobody asked for them, and they may be another model's.
            print_note(f"The test data beside the model is not used. {error.message}")
    return client.submit(model, spec)
