"""Checks a suite on a lab: reads its file, sends the models that the lab lacks, and waits."""

import contextlib
import os
import re
import sys
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path

from onnxlab.errors import InputError, OnnxlabError
from onnxlab.inputs.samples.finding import SamplePaths
from onnxlab.model.sources import open_model
from onnxlab.remote.client import Client, path
from onnxlab.remote.submission import uploaded
from onnxlab.schema.ancestry import Ancestry
from onnxlab.schema.document import Notice
from onnxlab.schema.names import Origin
from onnxlab.schema.runs import Run
from onnxlab.schema.spec import Spec
from onnxlab.schema.spec_file import MAX_SPEC_BYTES
from onnxlab.schema.suite_file import ListedModel, parse_suite
from onnxlab.schema.suites import NewSuite, NewSuiteModel, Suite, checked_suite_name


def suite_name(file: Path, given: str | None = None) -> str:
    """Return a suite's name. Unless one is given, it is its file's path from the current folder."""
    if given:
        try:
            return checked_suite_name(given)
        except ValueError as error:
            message = f"{given[:120]!r} cannot be a suite's name: {error}."
            raise InputError("invalid_name", message, "For example: vision") from error
    whole, here = file.resolve(), Path.cwd().resolve()
    path = whole.relative_to(here).as_posix() if whole.is_relative_to(here) else file.name
    return re.sub(r"[^\w./-]", "-", path.lower())[-100:]


def read_suite(file: Path, flags: Spec | None = None) -> list[ListedModel]:
    """Return the models that a suite's file lists. `flags` override every model's keys."""
    try:
        with file.open("rb") as opened:
            data = opened.read(MAX_SPEC_BYTES + 1)
    except OSError as error:
        hint = "A suite is a TOML file with a [[models]] table for each model."
        raise InputError(
            "unreadable_file", f"Cannot read {file}: {error.strerror}.", hint
        ) from error
    return parse_suite(data, str(file), flags)


def _located(file: Path, text: str) -> Path:
    """Return the path that a suite's file means, also if it was written on Windows."""
    return file.parent / os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 - for ~nobody.


def _source(file: Path, listed: ListedModel) -> str:
    return listed.path if re.match(r"\w+://", listed.path) else str(_located(file, listed.path))


def _samples(file: Path, listed: ListedModel) -> SamplePaths:
    found = {k: [_located(file, each) for each in v] for k, v in listed.sample_paths.items()}
    labels, tokenizer = (found[k][0] if k in found else None for k in ("labels", "tokenizer"))
    inputs, expected = found.get("inputs", []), found.get("expected", [])
    return SamplePaths(inputs, expected, labels, tokenizer, listed.preprocess)


def paths_in(file: Path, listed: list[ListedModel]) -> list[str | Path]:
    """Return the files and folders that a suite names."""
    samples = (path for each in listed for path in _samples(file, each).paths)
    return [*(_source(file, each) for each in listed), *samples]


def _sent(client: Client, file: Path, listed: ListedModel) -> NewSuiteModel:
    """Upload what the lab lacks of a model. What is wrong with it becomes part of the suite."""
    try:
        with open_model(_source(file, listed)) as bundle:
            keys = uploaded(client, bundle, _samples(file, listed))
    except InputError as error:
        return NewSuiteModel(name=listed.name, error=Notice.of(error))
    return NewSuiteModel(name=listed.name, spec=listed.spec, **keys)


def get_suite(client: Client, suite_id: str, wait_s: float = 0) -> Suite:
    return client.lab.ask(Suite, "GET", path("suites", suite_id), params={"wait": wait_s})


def cancel_suite(client: Client, suite_id: str) -> Suite:
    return client.lab.ask(Suite, "POST", path("suites", suite_id, "cancel"), timeout=30)


def uploaded_suite(
    client: Client,
    file: Path,
    listed: list[ListedModel],
    name: str,
    origin: Origin,
    ancestry: Ancestry,
) -> NewSuite:
    """Upload what the lab lacks of the models that `file` lists, and return the suite's request."""
    client.require_submitter()  # Or else a wrong token would seem to be the fault of each model.
    models = [_sent(client, file, each) for each in listed]
    return NewSuite(name=name, models=models, **dict(origin), **dict(ancestry))


def check_suite(
    client: Client, new: NewSuite, every_s: float, report: Callable[[str, Run, int], None]
) -> Suite:
    """Submit a suite, and return it once it has ended. Ctrl-C cancels all its checks.

    Every so many seconds, `report` gets the name and the check of the model that is being waited
    for, and the number of models left.
    """
    key = {"Idempotency-Key": uuid.uuid4().hex}
    timeout_s = 180 + 10 * len(new.models)  # The lab may have to read each model's samples.
    submit = partial(client.lab.ask, Suite, "POST", "/suites", new, headers=key, timeout=timeout_s)
    suite = None
    try:
        suite = client.patiently(submit)
        while not suite.ended:
            left = [each for each in suite.models if not each.outcome]
            for model in left:
                if model.check:
                    report(model.name, model.check, len(left))
            suite = client.patiently(partial(get_suite, client, suite.id, every_s))
    except KeyboardInterrupt:
        with contextlib.suppress(OnnxlabError):
            # A request with no answer may have arrived, and its key gives the same suite again.
            suite = cancel_suite(client, (suite or submit()).id)
            print(f"Suite {suite.id} is {suite.state}.", file=sys.stderr)
        raise
    return suite
