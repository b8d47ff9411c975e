"""Measures a bisection: confirms the slowdown, searches the releases, and explains it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from onnxlab.errors import MeasureError, OnnxlabError, listing
from onnxlab.jobs.bisection import kernels
from onnxlab.jobs.bisection.comparing import (
    BUDGETS,
    Comparer,
    Pair,
    afresh,
    comparison_of,
    share_of,
    step_of,
)
from onnxlab.jobs.bisection.releases import Releases, other_differences
from onnxlab.jobs.bisection.remedies import add_remedies
from onnxlab.jobs.bisection.search import Search
from onnxlab.jobs.bisection.shrinking import add_bug_report
from onnxlab.jobs.failures import failure_as_notice
from onnxlab.jobs.running_job import RunningJob
from onnxlab.schema.bisection import Bisection, Slowdown, Step
from onnxlab.schema.document import Notice
from onnxlab.schema.results import Measurement
from onnxlab.timing.context import Cell
from onnxlab.timing.model_under_test import ModelUnderTest
from onnxlab.timing.summary import measurement_of

_STEP_SHARE = 0.2
"""A range of releases is searched further if it has this share of the whole slowdown."""
_OUTCOMES = {"slower": "found", "inconclusive": "inconclusive"}


@dataclass
class _Bisector:
    """The model's cells on each release, and the comparisons between them."""

    job: RunningJob
    releases: Releases
    model: ModelUnderTest
    """It has no cells of its own until a release is piloted."""
    comparer: Comparer
    cells: dict[str, Cell] = field(default_factory=dict)
    """By release: the piloted cell that is searched."""
    pairs: dict[tuple[str, str], Pair] = field(default_factory=dict)
    """By the names of two releases: their cells, with the rounds that they last shared."""

    def _pilot(self, name: str, like: Cell | None = None) -> list[Cell]:
        """Return a release's cells, or only the one that is like another. Empty if skipped."""
        model, release = self.model, self.releases.by_name[name]
        try:
            runtime = self.releases.runtime_of(name)
        except OnnxlabError as error:
            release.skipped = Notice.of(error)
            return []
        configs = [like.config] if like else self.job.request.settings
        configs = [config.model_copy(update={"runtime": runtime}) for config in configs]
        scenarios = [like.scenario] if like else model.feeds.plan.scenarios
        cells = []
        for scenario in scenarios:
            own = [
                each for each in configs if like or each.copies == "included" or not scenario.loop
            ]
            number = model.feeds.number_of(scenario.name)
            cells += model.add_cells(number, own, self.comparer.budget, self.job.observer)
        if all(errors := [cell.error for cell in cells]):
            release.skipped = Notice.of(next(filter(None, errors)))
            return []
        return cells

    def _first_that_runs(self, names: Iterable[str]) -> tuple[str, list[Cell]]:
        for name in names:
            if cells := self._pilot(name):
                return name, cells
        skipped = [(n, each.skipped) for n, each in self.releases.by_name.items() if each.skipped]
        message = "The model runs on fewer than two of the releases, so none can be compared. "
        message += listing((f"{name}: {why.message}" for name, why in skipped), 2)
        raise MeasureError(
            "nothing_to_compare", message.strip(), skipped[0][1].hint if skipped else ""
        )

    def confirm(self) -> tuple[Step, list[Pair]]:
        """Compare the two ends in every cell. Return the largest slowdown, and all the pairs.

        An end that is skipped gives way to the nearest release that is not.
        """
        names, threshold_pct = [*self.releases.by_name], self.job.request.threshold_pct
        good, before = self._first_that_runs(names)
        bad, after = self._first_that_runs(reversed(names[names.index(good) + 1 :]))
        both = [pair for pair in zip(before, after, strict=True) if not any(c.error for c in pair)]
        pairs = [(afresh(a, tails=True), afresh(b, tails=True)) for a, b in both]
        self.comparer.until_decided(
            f"comparing {good} and {bad}", [[p] for p in pairs], threshold_pct
        )
        if not (timed := [pair for pair in pairs if not any(cell.error for cell in pair)]):
            cells = (*before, *after, *(cell for pair in pairs for cell in pair))
            raise next(cell.error for cell in cells if cell.error)
        steps = {pair: step_of([good, bad], pair, threshold_pct) for pair in timed}

        def rank(pair: Pair) -> tuple[bool, bool, float]:
            verdict = steps[pair].verdict
            return verdict == "slower", verdict == "inconclusive", steps[pair].change_pct

        self.pairs[good, bad] = self.cells[good], self.cells[bad] = worst = max(timed, key=rank)
        return steps[worst], timed

    def compare(self, names: tuple[str, str, str], least_pct: float) -> tuple[Step, Step] | None:
        """Compare a release with one before it and one after it, all in the same rounds."""
        first, middle, last = names
        if middle not in self.cells:
            if not (piloted := self._pilot(middle, like=self.cells[first])):
                return None
            self.cells[middle] = piloted[0]
        a, b, c = (afresh(self.cells[name]) for name in names)
        stage = f"comparing {first}, {middle} and {last}"
        self.comparer.until_decided(stage, [[(a, b), (b, c)]], least_pct)
        if error := b.error or a.error or c.error:
            self.releases.by_name[middle].skipped = Notice.of(error)
            return None
        self.pairs |= {(first, middle): (a, b), (middle, last): (b, c)}
        return step_of(names[:2], (a, b), least_pct), step_of(names[1:], (b, c), least_pct)

    def search(self, found: Bisection) -> None:
        least_pct = share_of(found.whole, _STEP_SHARE, found.whole.threshold_pct)
        search = Search([*self.releases.by_name], lambda *names: self.compare(names, least_pct))
        search.narrow(found.whole)
        found.comparisons += search.comparisons
        found.undecided = search.undecided
        for step in sorted(search.slower, key=lambda step: -step.change_pct):
            found.slowdowns.append(Slowdown(step=step, between=search.between(step)))

    def explain(self, found: Bisection) -> None:
        """Add the kernels, the settings and the bug report. No failure here loses the release."""
        effort, runtimes = self.job.request.effort, self.releases.host.runtimes
        pairs = [self.pairs[each.step.before, each.step.after] for each in found.slowdowns]
        profiles = []
        for slowdown, pair in zip(found.slowdowns, pairs, strict=True):
            slowdown.notes += other_differences(*(runtimes[c.config.runtime].info for c in pair))
            profiles.append(kernels.explain(slowdown, pair, self.model, self.job.observer))
        with failure_as_notice(found.notes.append, "settings_failed", "Trying settings failed."):
            ends = [self.cells[found.whole.before], self.cells[found.whole.after]]
            add_remedies(found, self.comparer, self.model, ends, effort)
        with failure_as_notice(found.notes.append, "no_bug_report", "There is no bug report."):
            if not profiles[0]:
                raise MeasureError("cannot_cut", "There is no profile of a graph to cut by.")
            configs = [cell.config for cell in pairs[0]]
            add_bug_report(found, self.comparer, profiles[0], configs, effort)

    def wrong_outputs(self) -> list[Notice]:
        wrong = [name for name, cell in self.cells.items() if cell.outputs.verdict == "mismatch"]
        message = f"The model's outputs are wrong on {listing(wrong)}, so its speed there may not "
        message += "be one to go by."
        return [Notice(code="wrong_outputs", message=message)] if wrong else []


def measure_bisection(job: RunningJob) -> Measurement:
    """Find the releases at which a model became slower, with the kernels, a remedy and a report."""
    request, observer = job.request, job.observer
    assert request.bisection
    host = replace(job.context.host, runtimes=dict(job.context.host.runtimes))
    job = replace(job, context=replace(job.context, host=host))
    releases = Releases(host, job.releases, observer)
    releases.find(request.bisection, {config.provider for config in request.settings})
    model = ModelUnderTest(job.bundle, job.model, job.plan_feeds(request), [])
    comparer = Comparer(model.context, BUDGETS[request.effort], observer)
    bisector = _Bisector(job, releases, model, comparer)

    whole, pairs = bisector.confirm()
    disturbances = [*comparer.disturbances.values()]
    results = {cell: model.result(cell, disturbances) for pair in pairs for cell in pair}
    searched = bisector.cells[whole.after]
    found = Bisection.model_validate(
        {
            "outcome": _OUTCOMES.get(whole.verdict, "not_slower"),
            "releases": [*releases.by_name.values()],
            "all_published": releases.all_published,
            "config": searched.config,
            "scenario": searched.scenario.name,
            "whole": whole,
            "comparisons": [[whole]],
        }
    )
    if found.outcome == "found":
        bisector.search(found)
        bisector.explain(found)
    found.notes += [*releases.notes, *bisector.wrong_outputs(), *comparer.disturbances.values()]
    comparisons = [comparison_of(pair, request.threshold_pct) for pair in pairs]
    measurement = measurement_of(host, model.feeds.plan, results, comparisons)
    measurement.bisection = found
    return measurement
