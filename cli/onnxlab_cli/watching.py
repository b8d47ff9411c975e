"""The requests behind `watch` and `upgrade-check`."""

import contextlib
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from onnxlab.client.connection import OUTAGES
from onnxlab.errors import BusyError, NotFoundError, OnnxlabError, choices_hint
from onnxlab.remote.client import Client, name_path
from onnxlab.report.lab.series import added_by_runs
from onnxlab.schema.document import Notice
from onnxlab.schema.names import Baselines, NameInfo
from onnxlab.schema.runs import NewComparison, Run
from onnxlab.schema.series import NameHistory, SeriesHistory, SeriesPage, UpgradeEntry, WatchRuns
from onnxlab.schema.spec import Spec
from onnxlab_cli.terminal import FOLLOW_EVERY_S, print_note, progress_bars

_RECENT_POINTS = 20
_FOR_ALL = {"wrong_role", "lab_untrusted", *OUTAGES}
"""Refusals that have nothing to do with one baseline."""


def _series_ids(client: Client, name: str) -> Iterator[int]:
    params: dict[str, int] = {}
    while True:
        page = client.lab.ask(SeriesPage, "GET", name_path(name, "series"), params=params)
        yield from (series.id for series in page.series)
        if page.next is None:
            return
        params = {"before": page.next}


def history(
    client: Client, name: str, limit: int, series: int | None = None, before: int | None = None
) -> NameHistory:
    params = {"limit": limit} | ({"before": before} if before else {})
    ids = _series_ids(client, name) if series is None else [series]
    routes = (name_path(name, "series", str(each)) for each in ids)
    found = [client.lab.ask(SeriesHistory, "GET", route, params=params) for route in routes]
    return NameHistory(name=name, histories=found)


class Queued:
    """Runs that one command waits for. If it gives up, as on Ctrl-C, all of them are cancelled."""

    def __init__(self, client: Client, runs: Iterable[Run] = ()) -> None:
        self._client = client
        self.runs = {run.id: run for run in runs}
        self._unanswered: Callable[[], Run] | None = None

    def __enter__(self) -> "Queued":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            return
        with contextlib.suppress(OnnxlabError):
            if self._unanswered:  # It may have arrived, and its key gives the same run again.
                self._keep(self._unanswered())
        with contextlib.suppress(OnnxlabError):
            # The last first, since a cancelled run's host would go on to the next.
            for run in reversed(self._open()):
                print_note(f"Run {run.id} is {self._client.cancel(run.id).state}.")

    def _keep(self, run: Run) -> Run:
        self.runs[run.id] = run
        return run

    def _open(self) -> list[Run]:
        return [run for run in self.runs.values() if not run.ended]

    def _await_first(self) -> None:
        run = self._open()[0]
        print_note(f"Measuring {run.model.file_name}; runs left: {len(self._open())}")
        with progress_bars() as report:
            try:
                self._keep(self._client.follow(run, FOLLOW_EVERY_S, report))
            except KeyboardInterrupt:
                del self.runs[run.id]  # `follow` has cancelled it.
                raise

    def await_all(self) -> None:
        while self._open():
            self._await_first()

    def compare(self, new: NewComparison) -> Run:
        """Submit a comparison. A full queue is waited out, as long as it holds runs of this
        command.
        """
        key = {"Idempotency-Key": uuid.uuid4().hex}
        while True:
            self._unanswered = partial(
                self._client.lab.ask, Run, "POST", "/comparisons", new, headers=key
            )
            try:
                run, self._unanswered = self._keep(self._unanswered()), None
                return run
            except OnnxlabError as error:
                self._unanswered = None
                if not (isinstance(error, BusyError) and self._open()):
                    raise
            self._await_first()


def _watch_runs(client: Client, name: str, **params: bool) -> WatchRuns:
    """Have the lab queue a name's watch runs, and return them once they have ended."""
    found = client.lab.ask(WatchRuns, "POST", name_path(name, "watch", "runs"), params=params)
    with Queued(client, found.runs) as queued:
        queued.await_all()
    return found.model_copy(update={"runs": [*queued.runs.values()]})


def measure_now(client: Client, name: str) -> tuple[WatchRuns, NameHistory]:
    """Measure a name's baselines. Return the runs, and what they have added to its series."""
    ended = _watch_runs(client, name)
    ids = {run.id for run in ended.runs}
    found = added_by_runs(history(client, name, _RECENT_POINTS), ids)
    compared = (event.comparison for each in found.histories for event in each.events)
    if any(each and each.pending and each.run not in ids for each in compared):
        ids |= {run.id for run in _watch_runs(client, name, runtimes_only=True).runs}
        found = added_by_runs(history(client, name, _RECENT_POINTS), ids)
    return ended, found


def _chosen(client: Client, wanted: list[str]) -> list[NameInfo]:
    known = {each.name: each for each in client.names().names}
    for name in wanted:
        if name not in known:
            hint = choices_hint(name, known, "names")
            raise NotFoundError("unknown_name", f"There is no name {name!r}.", hint)
    return [known[name] for name in dict.fromkeys(wanted or known)]


class _ForwardedComparison(NewComparison):
    spec: dict[str, Any]  # type: ignore[assignment]  # It may have keys that only the lab knows.


def _comparison(client: Client, info: NameInfo, branch: Baselines, asked: Spec) -> NewComparison:
    targets = {"on": asked.on, "advisory": []} if asked.on else {}
    own = {"runtimes": asked.runtimes, "priority": "sweep", **targets}
    own |= {"effort": "normal"} if branch.spec.effort == "quick" else {}  # That decides nothing.
    own |= asked.model_dump(include={"effort", "threshold_pct"}, exclude_unset=True)
    checked_with = None if info.real_samples else client.get(branch.baseline.run).real_samples
    specs = {b["target_branch"]: b["spec"] for b in client.name_as_sent(info.name)["baselines"]}
    return _ForwardedComparison(
        model=branch.baseline.model.id,
        file_name=branch.baseline.model.file_name,
        spec=specs[branch.target_branch] | own,
        real_samples=checked_with.files if checked_with else info.real_samples,
    )


def compare_baselines(client: Client, asked: Spec, names: list[str]) -> list[UpgradeEntry]:
    """Compare each name's baselines on two runtimes.

    `asked` has the two runtimes, and whatever else is to replace the policies' keys.
    """
    entries, old = [], (asked.runtimes or [])[0]
    with Queued(client) as queued:
        for info in _chosen(client, names):
            if names and not info.baselines:
                hint = "A check on its target branch makes one."
                none = Notice(code="no_baseline", message="It has no baseline.", hint=hint)
                entries.append(UpgradeEntry(name=info.name, target_branch=None, error=none))
            for branch in info.baselines:
                entries.append(
                    entry := UpgradeEntry(name=info.name, target_branch=branch.target_branch)
                )
                if old not in (branch.spec.runtimes or [old]) and not names:
                    message = f"Skipped, as its policy does not use the runtime {old}."
                    hint = f"--name {info.name} compares it anyway."
                    entry.skipped, entry.error = (
                        True,
                        Notice(code="skipped", message=message, hint=hint),
                    )
                    continue
                try:
                    entry.run = queued.compare(_comparison(client, info, branch, asked))
                except OnnxlabError as error:
                    if error.code in _FOR_ALL or (asked.on and error.code == "no_such_target"):
                        raise
                    entry.error = Notice.of(error)
        queued.await_all()
    for entry in entries:
        entry.run = entry.run and queued.runs[entry.run.id]
    return entries
