"""Submits models with their samples."""

import sys
from dataclasses import replace
from typing import Any

from onnxlab.errors import InputError
from onnxlab.inputs.samples.finding import SamplePaths, data_beside, found_samples
from onnxlab.model.bundle import Bundle
from onnxlab.remote.client import Client
from onnxlab.schema.ancestry import Ancestry
from onnxlab.schema.names import Origin
from onnxlab.schema.runs import NewCheck, NewComparison, NewRun, Run
from onnxlab.schema.samples import SampleFiles
from onnxlab.schema.spec import Spec
from onnxlab.schema.wording import printable


def upload_samples(
    client: Client, given: SamplePaths, model: Bundle | None = None
) -> SampleFiles | None:
    if not given:
        return None
    with found_samples(given, model) as samples:
        return client.upload_samples(samples)


def uploaded(client: Client, bundle: Bundle, given: SamplePaths) -> dict[str, Any]:
    """Upload a model and its samples, and return the keys of a request that name them."""
    real, model = upload_samples(client, given, bundle), client.upload(bundle)
    return {"model": model.id, "file_name": model.file_name, "real_samples": real}


def submit(
    client: Client,
    bundle: Bundle,
    spec: Spec,
    given: SamplePaths,
    *,
    use_test_data: bool,
    route: str = "/runs",
) -> Run:
    """Submit a model with the samples that were named, or else with those that lie beside it.

    A gate never takes the test data beside a model, which would change with the model, unseen.
    """

    def start(samples: SamplePaths) -> Run:
        return client.start(route, NewRun(spec=spec, **uploaded(client, bundle, samples)))

    if beside := data_beside(bundle, spec, given.inputs) if use_test_data else []:
        try:
            return start(replace(given, inputs=beside, beside_model=True))
        except InputError as error:  # Nobody asked for them, and they may be another model's.
            if given:
                raise
            run = start(given)  # If this fails too, the test data was not at fault.
            note = f"The test data beside the model is not used. {error.message}"
            print(printable(note), file=sys.stderr)
            return run
    return start(given)


def submit_comparison(client: Client, bundles: list[Bundle], spec: Spec, given: SamplePaths) -> Run:
    """Submit a comparison. Of two bundles, the first is the base."""
    new = NewComparison(spec=spec, **uploaded(client, bundles[-1], given))
    if bundles[1:]:
        base = client.upload(bundles[0])
        new.base, new.base_file_name = base.id, base.file_name
    return client.start("/comparisons", new)


def submit_check(
    client: Client,
    bundle: Bundle,
    spec: Spec,
    given: SamplePaths,
    *,
    name: str,
    origin: Origin,
    ancestry: Ancestry | None = None,
) -> Run:
    keys = uploaded(client, bundle, given) | dict(origin) | dict(ancestry or {})
    return client.start("/checks", NewCheck(name=name, spec=spec, **keys))
