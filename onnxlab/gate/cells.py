"""Arranges a run's results as the candidate's cells, each with what it was compared with."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from onnxlab.schema.gate import Outcome, Reason
from onnxlab.schema.metrics import COMPARED_METRICS, Estimate
from onnxlab.schema.results import LATENCY, ComparedMetric, Comparison, ReferenceSide, Result
from onnxlab.schema.runs import Job, Run


def cell_key(pool: str | None, result: Result) -> str:
    """Return the name of a cell on a pool, which is the same from run to run."""
    return f"{pool}/{result.cell}"


def ratio_of(comparison: Comparison) -> Estimate:
    """Return a comparison's change as the ratio of candidate to base, with its interval."""
    low, high = (
        None if bound is None else 1 + bound / 100
        for bound in (comparison.change_low_pct, comparison.change_high_pct)
    )
    return Estimate(1 + (comparison.change_pct or 0) / 100, low, high)


def is_no_slower(comparison: Comparison) -> bool:
    """Return whether a comparison rules out a slowdown past the threshold, whatever its verdict."""
    high = comparison.change_high_pct
    return comparison.verdict == "faster" or (high is not None and high <= comparison.threshold_pct)


def is_of_model(metric: ComparedMetric | None) -> bool:
    """Return whether a metric belongs to the model, whatever runs it."""
    return metric in COMPARED_METRICS and COMPARED_METRICS[metric].of_model is not None


@dataclass(frozen=True)
class GatedCell:
    """One of the candidate's results, within its run and job."""

    run: Run
    job: Job
    result: Result
    """The candidate's result."""
    landed: bool = False
    """Whether the candidate is on the target branch, and so answers for what it inherits too."""

    @property
    def label(self) -> str:
        result = self.result
        text = result.config.label(runtime=result.runtime.name != "default", copies=True)
        text += "" if result.scenario == "default" else f", {result.scenario}"
        return f"{text}, on {result.host}"

    @property
    def emulated(self) -> bool:
        """Whether the candidate or its base was timed under an emulator."""
        return any(each.emulated for each in (self.result, *self.counterparts("base")))

    def counterparts(self, side: ReferenceSide) -> list[Result]:
        """Return the results on that side that this cell was, or could be, compared with."""
        ours, paired = self.result, self.comparison(side)
        if paired and paired.base:
            return [theirs for theirs in self.run.results if theirs.id == paired.base]
        may_differ = ["runtime"] if self.run.old_runtime else []
        return [
            theirs
            for theirs in self.run.results
            if (theirs.job, theirs.side) == (ours.job, side)
            and all(axis.field in may_differ for axis in theirs.config.differences(ours.config))
            and (theirs.scenario == ours.scenario or theirs.scenario.startswith(f"{side}: "))
        ]

    def comparison(
        self, side: ReferenceSide, metric: ComparedMetric = LATENCY
    ) -> Comparison | None:
        """Return this cell's comparison with the reference on that side, if there is one."""
        wanted = self.result.id, side, metric
        found = (c for c in self.run.comparisons if (c.candidate, c.against, c.metric) == wanted)
        return next(found, None)

    def own_step(self, metric: ComparedMetric = LATENCY) -> Comparison | None:
        """Return its comparison with the version that it was built on."""
        return self.comparison("head" if self.counterparts("head") else "base", metric)

    def comparison_for(
        self, reason: Reason, side: ReferenceSide | None = None
    ) -> Comparison | None:
        """Return the comparison that a reason rests on, or that of its metric with another side."""
        return self.comparison(side or reason.against or "base", reason.metric or LATENCY)

    def is_copy_of(self, side: ReferenceSide) -> bool:
        """Return whether a check's candidate has the very bytes of the reference on that side."""
        same = (
            each.side == side and each.model.id == self.run.model.id for each in self.run.rivals
        )
        return self.run.kind == "check" and any(same)

    def reason(self, effect: Outcome, code: str, text: str, hint: str = "", **more: Any) -> Reason:
        """Return a reason about this cell.

        Its message starts with the cell's label, unless it would be the same in any cell.
        """
        of_model = is_of_model(more.get("metric"))
        return Reason(
            effect=effect,
            code=code,
            message=text[0].upper() + text[1:] if of_model else f"{self.label}: {text}",
            hint=hint,
            job=self.job.id,
            result=self.result.id,
            cell=cell_key(self.job.pool, self.result),
            **more,
        )


def gated_cells(run: Run, job: Job, *, landed: bool = False) -> Iterator[GatedCell]:
    """Yield the candidate's cells in one job."""
    for result in run.results:
        if (result.job, result.side) == (job.id, "candidate"):
            yield GatedCell(run, job, result, landed)


def cells_by_key(run: Run) -> dict[str | None, GatedCell]:
    """Return the candidate's cells in all of a run's jobs, by their `cell_key`."""
    cells = (cell for job in run.jobs for cell in gated_cells(run, job))
    return {cell_key(cell.job.pool, cell.result): cell for cell in cells}
