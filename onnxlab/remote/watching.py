"""The requests behind a name's history, its watch runs and an upgrade check."""

import contextlib
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Self

from onnxlab.errors import OnnxlabError
from onnxlab.remote.client import Client, name_path
from onnxlab.report.lab.series import added_by_runs
from onnxlab.schema.runs import Run
from onnxlab.schema.series import (
    ChangePoint,
    MetricHistory,
    NameHistory,
    SeriesHistory,
    SeriesPage,
    WatchRuns,
)
from onnxlab.schema.upgrades import NewUpgrade, Upgrade

Follow = Callable[[Run, int], Run]
"""Waits for a run as `Client.follow` does. It is also told how many runs are left."""

_RECENT_POINTS = 20


def series_ids(client: Client, name: str) -> Iterator[int]:
    pages = client.pages_by_age(SeriesPage, name_path(name, "series"))
    return (series.id for page in pages for series in page.series)


def history(
    client: Client, name: str, limit: int, series: int | None = None, before: int | None = None
) -> NameHistory:
    params = {"limit": limit} | ({"before": before} if before else {})
    ids = series_ids(client, name) if series is None else [series]
    routes = (name_path(name, "series", str(each)) for each in ids)
    found = [client.lab.ask(SeriesHistory, "GET", route, params=params) for route in routes]
    return NameHistory(name=name, histories=found)


def _steps(pages: Iterable[SeriesHistory | MetricHistory]) -> list[ChangePoint]:
    """Join pages' change points. The first page also has the unsettled ones of later pages."""
    return [*{step.id: step for page in pages for step in page.change_points}.values()]


def whole_history(client: Client, name: str) -> NameHistory:
    """Return a name's series, each with all its pages joined."""
    histories = []
    for series in series_ids(client, name):
        route = name_path(name, "series", str(series))
        pages = [*client.pages_by_age(SeriesHistory, route, limit=1000)]
        parts = [each for page in pages for each in page.metrics]
        metrics = [
            each.model_copy(update={"change_points": _steps(p for p in parts if p.metric == key)})
            for key, each in {each.metric: each for each in parts}.items()
        ]
        joined = {
            "points": [point for page in pages for point in page.points],
            "events": [event for page in pages for event in page.events],
            "change_points": _steps(pages),
            "metrics": metrics,
            "next": None,
        }
        histories.append(pages[0].model_copy(update=joined))
    return NameHistory(name=name, histories=histories)


class Queued:
    """Runs that one caller waits for. If it gives up, as on Ctrl-C, all of them are cancelled."""

    def __init__(self, client: Client, follow: Follow, runs: Iterable[Run] = ()) -> None:
        self._client, self._follow = client, follow
        self.runs = {run.id: run for run in runs}
        self._unanswered: Callable[[], Upgrade] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            return
        with contextlib.suppress(OnnxlabError):
            if self._unanswered and kind is KeyboardInterrupt:
                self.ask(self._unanswered)  # It may have arrived, and its key gives the same runs.
        with contextlib.suppress(OnnxlabError):
            # The last first, since a cancelled run's host would go on to the next.
            for run in reversed(self._open()):
                print(f"Run {run.id} is {self._client.cancel(run.id).state}.", file=sys.stderr)

    def _open(self) -> list[Run]:
        return [run for run in self.runs.values() if not run.ended]

    def ask(self, request: Callable[[], Upgrade]) -> Upgrade:
        """Make a request that queues runs and is safe to repeat, and take on those runs."""
        self._unanswered = request
        upgrade, self._unanswered = request(), None
        self.runs |= {run.id: run for run in upgrade.runs}
        return upgrade

    def await_all(self) -> None:
        while left := self._open():
            try:
                self.runs[left[0].id] = self._follow(left[0], len(left))
            except KeyboardInterrupt:
                del self.runs[left[0].id]  # It has been cancelled.
                raise


def _watch_runs(client: Client, name: str, follow: Follow, **params: bool) -> WatchRuns:
    """Have the lab queue a name's watch runs, and return them once they have ended."""
    found = client.lab.ask(WatchRuns, "POST", name_path(name, "watch", "runs"), params=params)
    with Queued(client, follow, found.runs) as queued:
        queued.await_all()
    return found.model_copy(update={"runs": [*queued.runs.values()]})


def measure_now(client: Client, name: str, follow: Follow) -> tuple[WatchRuns, NameHistory]:
    """Measure a name's baselines. Return the runs, and what they have added to its series."""
    ended = _watch_runs(client, name, follow)
    ids = {run.id for run in ended.runs}
    found = added_by_runs(history(client, name, _RECENT_POINTS), ids)
    compared = (event.comparison for each in found.histories for event in each.events)
    if any(each and each.pending and each.run not in ids for each in compared):
        ids |= {run.id for run in _watch_runs(client, name, follow, runtimes_only=True).runs}
        found = added_by_runs(history(client, name, _RECENT_POINTS), ids)
    return ended, found


def check_upgrade(client: Client, new: NewUpgrade, follow: Follow) -> Upgrade:
    """Have the lab compare its baselines on two runtimes, and wait for the outcome."""
    request = partial(client.advance_upgrade, new, uuid.uuid4().hex)
    with Queued(client, follow) as queued:
        while (upgrade := queued.ask(request)).outcome is None:
            queued.await_all()
    return upgrade
