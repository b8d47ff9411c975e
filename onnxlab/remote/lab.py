"""`onnxlab.Lab`: a lab from a script or a notebook. docs/python.md describes it."""

import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from onnxlab.errors import FOUND_BY_WORKERS, BusyError, InputError, OnnxlabError
from onnxlab.inputs.samples.finding import SamplePaths
from onnxlab.model.bundle import Bundle
from onnxlab.remote import downloading, submission, suites, watching
from onnxlab.remote.ancestry import find_ancestry
from onnxlab.remote.client import name_path, path
from onnxlab.remote.finding import client_for
from onnxlab.remote.listing import first_items, first_page_query
from onnxlab.remote.origin import find_origin
from onnxlab.report.lab.listings import job_progress
from onnxlab.report.writers.bug_reports import require_free
from onnxlab.schema.ancestry import Ancestry
from onnxlab.schema.document import parse_document
from onnxlab.schema.gate import NewAcceptance
from onnxlab.schema.given import given_name
from onnxlab.schema.hosts import HostInfo
from onnxlab.schema.listed_results import ResultPage
from onnxlab.schema.names import NameInfo, Origin, Version, VersionPage
from onnxlab.schema.runs import Run, RunPage, RunSummary
from onnxlab.schema.spec import Spec
from onnxlab.schema.suites import SUITE_ID_PREFIX, Suite
from onnxlab.schema.upgrades import NewUpgrade
from onnxlab.schema.wording import printable
from onnxlab.scripting.arguments import (
    GivenSamples,
    Model,
    PathLike,
    Report,
    SampleArguments,
    opened,
    plain,
    showing_hints,
    spec_of,
    split_metrics,
)
from onnxlab.scripting.shown import (
    ResultList,
    RunList,
    ShownHistory,
    ShownRun,
    ShownSuite,
    ShownUpgrade,
)

GivenRun = RunSummary | str
"""A run, or its id."""
_Submit = Callable[[list[Bundle], Spec, SamplePaths], Run]

_FOLLOW_EVERY_S = 3


def _id(run: GivenRun) -> str:
    if not isinstance(run_id := run.id if isinstance(run, RunSummary) else run, str) or not run_id:
        raise InputError("not_a_run", f"{run!r:.80} is neither a run nor a run's id.")
    if run_id.strip().startswith(SUITE_ID_PREFIX):
        hint = "Use `Lab.suite`, `accept_suite` or `withdraw_suite`, or give one model's `run`."
        raise InputError("not_a_run", f"{run_id:.80} is the id of a suite, and not of a run.", hint)
    return run_id.strip()


def _suite_id(suite: Suite | str) -> str:
    return suite.id if isinstance(suite, Suite) else str(suite).strip()


def _reporter(progress: Report | None) -> Callable[[Run], None]:
    """Return a function that passes on the progress of a run's slowest job.

    With no `progress`, it says why a job cannot start, or else the script would seem to hang.
    """
    said: set[str] = set()

    def report(run: Run) -> None:
        if progress:
            progress(min(map(job_progress, run.jobs), key=lambda each: each.fraction))
            return
        for job in run.jobs:
            if job.waiting and job.waiting.cause not in {"queue", *said}:
                said.add(job.waiting.cause)
                print(printable(f"Run {run.id} is {job_progress(job).stage}"), file=sys.stderr)

    return report


class Lab:
    """A lab, for a script or a notebook.

    `url`, `token` and `ca_file` default to ONNXLAB_URL, ONNXLAB_TOKEN and ONNXLAB_CA_FILE. With no
    URL at all, it is the `onnxlab up` that runs on this machine. Threads may share a `Lab`.
    """

    @showing_hints()
    def __init__(
        self, url: str | None = None, token: str | None = None, *, ca_file: PathLike | None = None
    ) -> None:
        self._client = client_for(url, token, ca_file)

    @property
    def url(self) -> str:
        return self._client.lab.url

    def __repr__(self) -> str:
        return f"Lab({self.url!r})"

    def close(self) -> None:
        """Close the connections. Runs go on."""
        self._client.lab.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _submit(
        self,
        submit: _Submit,
        models: Mapping[str, Model],
        /,
        *,
        wait: bool,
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
        """Submit a run. `models` has each under what reports call it if it has no file."""
        if not isinstance(wait, bool):
            hint = "`wait_s` limits the wait for offline hosts. `Lab.wait` takes a `timeout_s`."
            raise InputError("invalid_request", "`wait` is True or False.", hint)
        if split_metrics(keys)[1]:
            message = "A function cannot be sent to a lab as a metric."
            hint = "Name one of the lab's metrics, or measure here with `onnxlab.compare`."
            raise InputError("invalid_spec", message, hint)
        asked = spec_of(spec, keys)
        samples = SampleArguments(inputs, expected, labels, tokenizer, preprocess)
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="onnxlab-")))
            bundles = [stack.enter_context(opened(m, name, pipeline)) for name, m in models.items()]
            run = submit(bundles, asked, samples.paths(scratch))
        for each in run.warnings:
            warnings.warn(f"{each.message} {each.hint}", stacklevel=4)
        if wait:
            run = self._client.follow(run, _FOLLOW_EVERY_S, _reporter(progress))
            _require_measured(run)
        return ShownRun.of(run)

    def _of_one_model(self, route: str, *, test_data: bool) -> _Submit:
        return lambda bundles, spec, given: submission.submit(
            self._client, bundles[0], spec, given, use_test_data=test_data, route=route
        )

    def _with_variants(
        self, submit: _Submit, model: Model, folder: PathLike | None, /, *, wait: bool, **more: Any
    ) -> ShownRun:
        """Submit a run of one model, and write the variants that it builds to a folder."""
        if folder and not wait:
            message = "`variants_to` cannot be written without waiting for the run."
            raise InputError("invalid_request", message, "`onnxlab download` fetches them later.")
        run = self._submit(submit, {"model": model}, wait=wait, **more)
        if folder:
            downloading.write_variants(self._client, run, Path(folder).expanduser())
        return run

    @showing_hints()
    def bench(
        self,
        model: Model = "",
        *,
        wait: bool = True,
        test_data: bool = True,
        variants_to: PathLike | None = None,
        **arguments: Any,
    ) -> ShownRun:
        """Measure a model on the lab's hosts, with the arguments of `onnxlab.bench`.

        `on` chooses the hosts. With `wait=False`, return the run as soon as it is queued.
        """
        submit = self._of_one_model("/runs", test_data=test_data)
        return self._with_variants(submit, model, variants_to, wait=wait, **arguments)

    @showing_hints()
    def tune(
        self,
        model: Model = "",
        *,
        wait: bool = True,
        test_data: bool = True,
        variants_to: PathLike | None = None,
        **arguments: Any,
    ) -> ShownRun:
        """Find a model's best host and settings. The run's `recommended` is the answer."""
        submit = self._of_one_model("/tunings", test_data=test_data)
        return self._with_variants(submit, model, variants_to, wait=wait, **arguments)

    @showing_hints()
    def bisect(
        self,
        model: Model = "",
        *,
        wait: bool = True,
        test_data: bool = True,
        output: PathLike | None = None,
        **arguments: Any,
    ) -> ShownRun:
        """Find the release of onnxruntime at which a model became slower, as `onnxlab.bisect`."""
        if output and not wait:
            message = "`output` cannot be written without waiting for the run."
            raise InputError("invalid_request", message, "The run's page has the bug report.")
        if folder := Path(output).expanduser() if output else None:
            require_free(folder)
        submit = self._of_one_model("/bisections", test_data=test_data)
        run = self._submit(submit, {"model": model}, wait=wait, **arguments)
        if folder:
            downloading.write_bug_reports(self._client, run, folder)
        return run

    @showing_hints()
    def compare(
        self, base: Model, candidate: Model | None = None, *, wait: bool = True, **arguments: Any
    ) -> ShownRun:
        """Measure two models interleaved, or one on two `runtimes`. `gate` is the verdict."""
        models = {"model": base} if candidate is None else {"base": base, "candidate": candidate}
        submit = partial(submission.submit_comparison, self._client)
        return self._submit(submit, models, wait=wait, **arguments)

    @showing_hints()
    def check(
        self, model: Model = "", *, name: str, wait: bool = True, **arguments: Any
    ) -> ShownRun:
        """Gate a version of a model against its name's baseline. `gate` is the verdict.

        `branch`, `commit`, `pull_request` and `target_branch` say where it comes from. What is not
        given is found as `onnxlab check` finds it: from the CI system's variables, or else git.
        """
        name = given_name(name)
        origin, ancestry = _take_commit(arguments)

        def submit(bundles: list[Bundle], spec: Spec, given: SamplePaths) -> Run:
            return submission.submit_check(
                self._client, bundles[0], spec, given, name=name, origin=origin, ancestry=ancestry
            )

        return self._submit(submit, {"model": model}, wait=wait, **arguments)

    @showing_hints()
    def check_suite(
        self,
        file: PathLike,
        *,
        name: str | None = None,
        spec: PathLike | None = None,
        progress: Report | None = None,
        **keys: Any,
    ) -> ShownSuite:
        """Gate the models that a suite's file lists, and wait. `outcome` is the verdict.

        `keys` say where they come from, as for `check`, or override every model's spec.
        """
        origin, ancestry = _take_commit(keys)
        listed = suites.read_suite(file := Path(file).expanduser(), spec_of(spec, keys))
        name, report = suites.suite_name(file, name), _reporter(progress)
        new = suites.uploaded_suite(self._client, file, listed, name, origin, ancestry)
        suite = suites.check_suite(
            self._client, new, _FOLLOW_EVERY_S, lambda _name, check, _left: report(check)
        )
        return ShownSuite.of(suite)

    @showing_hints()
    def suite(self, suite: Suite | str) -> ShownSuite:
        """Return a suite as it stands now, such as one that a CI job submitted."""
        return ShownSuite.of(suites.get_suite(self._client, _suite_id(suite)))

    @showing_hints()
    def accept_suite(self, suite: Suite | str, reason: str) -> ShownSuite:
        """Approve each of a suite's failures that can be approved."""
        new = parse_document(NewAcceptance, {"reason": reason})
        route = path("suites", _suite_id(suite), "accept")
        return ShownSuite.of(self._client.lab.ask(Suite, "POST", route, new))

    @showing_hints()
    def withdraw_suite(self, suite: Suite | str) -> ShownSuite:
        """Take back the approvals of a suite's changes that have not landed."""
        route = path("suites", _suite_id(suite), "accept")
        return ShownSuite.of(self._client.lab.ask(Suite, "DELETE", route))

    @showing_hints()
    def upgrade_check(
        self, old: str, new: str, *, progress: Report | None = None, **keys: Any
    ) -> ShownUpgrade:
        """Compare every baseline on two runtimes. `outcome` is the verdict.

        `keys` are `names`, `on`, `effort` and `threshold_pct`.
        """
        asked = parse_document(NewUpgrade, plain({"old": old, "new": new, **keys}))
        report = _reporter(progress)
        return ShownUpgrade.of(
            watching.check_upgrade(
                self._client,
                asked,
                lambda run, _: self._client.follow(run, _FOLLOW_EVERY_S, report),
            )
        )

    @showing_hints()
    def run(self, run: GivenRun) -> ShownRun:
        """Return a run as it stands now."""
        return ShownRun.of(self._client.get(_id(run)))

    @showing_hints()
    def wait(
        self, run: GivenRun, *, timeout_s: float | None = None, progress: Report | None = None
    ) -> ShownRun:
        """Return a run once it has ended, however it has. Giving up does not cancel it."""
        found = self._client.get(_id(run))
        found = self._client.wait(found, _FOLLOW_EVERY_S, _reporter(progress), timeout_s)
        if not found.ended:
            message = f"The run {found.id} is still {found.state} after {timeout_s:g} s."
            raise BusyError("still_open", message, "It goes on. Wait again, or cancel it.")
        return ShownRun.of(found)

    @showing_hints()
    def cancel(self, run: GivenRun) -> ShownRun:
        """Cancel a run. One that has ended stays as it is."""
        return ShownRun.of(self._client.cancel(_id(run)))

    @showing_hints()
    def accept(self, run: GivenRun, reason: str) -> ShownRun:
        """Approve a check's intended slowdown or loss of quality, up to its measured size."""
        new = parse_document(NewAcceptance, {"reason": reason})
        return ShownRun.of(self._client.lab.ask(Run, "POST", path("runs", _id(run), "accept"), new))

    @showing_hints()
    def withdraw(self, run: GivenRun) -> ShownRun:
        """Take back the approval of a change that has not landed."""
        return ShownRun.of(self._client.lab.ask(Run, "DELETE", path("runs", _id(run), "accept")))

    @showing_hints()
    def runs(self, *, limit: int | None = None, **filters: str | date | None) -> RunList:
        """List the runs that meet every filter, the newest first: all of them, or up to `limit`.

        The filters are `name`, `model`, `kind`, `host`, `state`, `since`, `until` and `search`.
        """
        pages = self._client.pages_by_age(RunPage, "/runs", **first_page_query(limit, filters))
        return RunList(first_items(limit, (page.runs for page in pages)))

    @showing_hints()
    def results(self, *, limit: int | None = None, **filters: str | date | None) -> ResultList:
        """List the results of the runs that meet every filter. The filters are those of `runs`."""
        pages = self._client.pages_by_age(
            ResultPage, "/results", **first_page_query(limit, filters)
        )
        return ResultList(first_items(limit, (page.results for page in pages)))

    @showing_hints()
    def history(self, name: str) -> ShownHistory:
        """Return a name's series with all their points, events and change points."""
        return ShownHistory.of(watching.whole_history(self._client, given_name(name)))

    @showing_hints()
    def versions(self, name: str, *, limit: int | None = None) -> list[Version]:
        """List the versions that were checked under a name, the newest first."""
        route = name_path(given_name(name), "versions")
        pages = self._client.pages_by_age(VersionPage, route, **first_page_query(limit, {}))
        return first_items(limit, (page.versions for page in pages))

    @showing_hints()
    def names(self, *, archived: bool = False) -> list[NameInfo]:
        """List the project's names, or its archived ones, with their policies and baselines."""
        return self._client.names(archived=archived).names

    @showing_hints()
    def hosts(self) -> list[HostInfo]:
        """List the hosts that serve the project."""
        return self._client.hosts().hosts


def _taken(arguments: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """Remove these keys from a call's arguments, and return them."""
    return {key: plain(arguments.pop(key)) for key in keys if key in arguments}


def _take_commit(arguments: dict[str, Any]) -> tuple[Origin, Ancestry]:
    """Remove the arguments that describe a commit, and find the rest as `onnxlab check` does."""
    origin = find_origin(_taken(arguments, Origin.model_fields))
    return origin, find_ancestry(origin, _taken(arguments, Ancestry.model_fields))


def _require_measured(run: Run) -> None:
    """Raise a job's error, as the local functions do, if a run has no result and no gate."""
    if run.state == "failed" and not (run.results or run.gate):
        for error in filter(None, (job.error for job in run.jobs)):
            kind = InputError if error.code in FOUND_BY_WORKERS else OnnxlabError
            raise kind(error.code, f"The run {run.id} failed. {error.message}", error.hint)
