"""`onnxlab.Lab`: a lab from a script or a notebook. docs/python.md describes it."""

from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, Self

from onnxlab.errors import BusyError, InputError
from onnxlab.inputs.samples.finding import SamplePaths
from onnxlab.model.bundle import Bundle
from onnxlab.remote import downloading, submission, suites, watching
from onnxlab.remote.client import name_path, path
from onnxlab.remote.finding import client_for
from onnxlab.remote.listing import first_items, first_page_query
from onnxlab.remote.script_runs import (
    FOLLOW_EVERY_S,
    folder_to_write,
    of_one_model,
    reporter,
    submit_run,
    take_commit,
)
from onnxlab.report.writers.bug_reports import require_free
from onnxlab.schema.document import parse_document
from onnxlab.schema.gate import NewAcceptance
from onnxlab.schema.given import given_name
from onnxlab.schema.hosts import HostInfo
from onnxlab.schema.listed_results import ResultPage
from onnxlab.schema.names import NameInfo, RemovedName, Version, VersionPage
from onnxlab.schema.runs import Run, RunPage, RunSummary
from onnxlab.schema.spec import Spec
from onnxlab.schema.suites import SUITE_ID_PREFIX, Suite
from onnxlab.schema.upgrades import NewUpgrade
from onnxlab.scripting.arguments import (
    Model,
    PathLike,
    Report,
    plain,
    showing_hints,
    spec_of,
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


def _id(run: GivenRun) -> str:
    if not isinstance(run_id := run.id if isinstance(run, RunSummary) else run, str) or not run_id:
        raise InputError("not_a_run", f"{run!r:.80} is neither a run nor a run's id.")
    if run_id.strip().startswith(SUITE_ID_PREFIX):
        hint = "Use `Lab.suite`, `accept_suite` or `withdraw_suite`, or give one model's `run`."
        raise InputError("not_a_run", f"{run_id:.80} is the id of a suite, and not of a run.", hint)
    return run_id.strip()


def _suite_id(suite: Suite | str) -> str:
    return suite.id if isinstance(suite, Suite) else str(suite).strip()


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
        folder = folder_to_write(variants_to, "variants_to", wait=wait)
        submit = of_one_model(self._client, "/runs", test_data=test_data)
        run = submit_run(self._client, submit, {"model": model}, wait=wait, **arguments)
        if folder:
            downloading.write_variants(self._client, run, folder)
        return run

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
        folder = folder_to_write(variants_to, "variants_to", wait=wait)
        submit = of_one_model(self._client, "/tunings", test_data=test_data)
        run = submit_run(self._client, submit, {"model": model}, wait=wait, **arguments)
        if folder:
            downloading.write_variants(self._client, run, folder)
        return run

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
        if folder := folder_to_write(output, "output", wait=wait):
            require_free(folder)
        submit = of_one_model(self._client, "/bisections", test_data=test_data)
        run = submit_run(self._client, submit, {"model": model}, wait=wait, **arguments)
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
        return submit_run(self._client, submit, models, wait=wait, **arguments)

    @showing_hints()
    def check(
        self, model: Model = "", *, name: str, wait: bool = True, **arguments: Any
    ) -> ShownRun:
        """Gate a version of a model against its name's baseline. `gate` is the verdict.

        `branch`, `commit`, `pull_request` and `target_branch` say where it comes from. What is not
        given is found as `onnxlab check` finds it: from the CI system's variables, or else git.
        """
        name = given_name(name)
        origin, ancestry = take_commit(arguments)

        def submit(bundles: list[Bundle], spec: Spec, given: SamplePaths) -> Run:
            return submission.submit_check(
                self._client, bundles[0], spec, given, name=name, origin=origin, ancestry=ancestry
            )

        return submit_run(self._client, submit, {"model": model}, wait=wait, **arguments)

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
        origin, ancestry = take_commit(keys)
        listed = suites.read_suite(file := Path(file).expanduser(), spec_of(spec, keys))
        name, report = suites.suite_name(file, name), reporter(progress)
        new = suites.uploaded_suite(self._client, file, listed, name, origin, ancestry)
        suite = suites.check_suite(
            self._client, new, FOLLOW_EVERY_S, lambda _name, check, _left: report(check)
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
        report = reporter(progress)
        return ShownUpgrade.of(
            watching.check_upgrade(
                self._client,
                asked,
                lambda run, _: self._client.follow(run, FOLLOW_EVERY_S, report),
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
        found = self._client.wait(found, FOLLOW_EVERY_S, reporter(progress), timeout_s)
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
    def rename(self, name: str, new: str) -> NameInfo:
        """Rename a name, with all that it has. The former name keeps leading to it."""
        return self._client.rename(given_name(name), given_name(new))

    @showing_hints()
    def archive(self, name: str) -> NameInfo:
        """Hide a name from lists, and stop its watch and its alerts. Nothing is deleted."""
        return self._client.archive(given_name(name))

    @showing_hints()
    def restore(self, name: str) -> NameInfo:
        """Bring an archived name back."""
        return self._client.restore(given_name(name))

    @showing_hints()
    def remove(self, name: str, *, confirm: str) -> RemovedName:
        """Delete a name for good, as an admin. `confirm` is the name again. Its runs stay."""
        return self._client.remove_name(given_name(name), confirm)

    @showing_hints()
    def hosts(self) -> list[HostInfo]:
        """List the hosts that serve the project."""
        return self._client.hosts().hosts
