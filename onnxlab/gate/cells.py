"""A run's results, arranged as each of the candidate's cells with what it was held against."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from onnxlab.schema.gate import Outcome, Reason
from onnxlab.schema.metrics import Estimate
from onnxlab.schema.results import ComparedMetric, Comparison, Result, RivalSide
from onnxlab.schema.runs import Job, Run


def cell_key(pool: str | None, result: Result) -> str:
    return f"{pool}/{result.cell}"


def ratio_of(comparison: Comparison) -> Estimate:
    low, high = (
        None if bound is None else 1 + bound / 100
        for bound in (comparison.change_low_pct, comparison.change_high_pct)
    )
    return Estimate(1 + (comparison.change_pct or 0) / 100, low, high)


def is_no_slower(comparison: Comparison) -> bool:
    """An interval that ends within the threshold rules out a slowdown, whatever else it leaves."""
    high = comparison.change_high_pct
    return comparison.verdict == "faster" or (high is not None and high <= comparison.threshold_pct)


@dataclass(frozen=True)
class GatedCell:
    run: Run
    job: Job
    result: Result
    """The candidate's."""
    landed: bool = False
    """It is on the target branch, so that what the branch has is not somebody else's."""

    @property
    def label(self) -> str:
        result = self.result
        text = result.config.label(runtime=result.runtime.name != "default", copies=True)
        text += "" if result.scenario == "default" else f", {result.scenario}"
        return f"{text}, on {result.host}"

    @property
    def emulated(self) -> bool:
        """Whether it or its base was timed under an emulator."""
        return any(each.emulated for each in (self.result, *self.counterparts("base")))

    def counterparts(self, side: RivalSide) -> list[Result]:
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
        self, side: RivalSide, metric: ComparedMetric = "latency_p50"
    ) -> Comparison | None:
        wanted = self.result.id, side, metric
        found = (c for c in self.run.comparisons if (c.candidate, c.against, c.metric) == wanted)
        return next(found, None)

    @property
    def own_step(self) -> Comparison | None:
        """Its latency against that of the version it was built on."""
        return self.comparison("head" if self.counterparts("head") else "base")

    def is_copy_of(self, side: RivalSide) -> bool:
        """Whether a check's candidate has the very bytes of that reference."""
        same = (
            each.side == side and each.model.id == self.run.model.id for each in self.run.rivals
        )
        return self.run.kind == "check" and any(same)

    def reason(self, effect: Outcome, code: str, text: str, hint: str = "", **more: Any) -> Reason:
        return Reason(
            effect=effect,
            code=code,
            message=f"{self.label}: {text}",
            hint=hint,
            job=self.job.id,
            result=self.result.id,
            cell=cell_key(self.job.pool, self.result),
            **more,
        )


def gated_cells(run: Run, job: Job, *, landed: bool = False) -> Iterator[GatedCell]:
    for result in run.results:
        if (result.job, result.side) == (job.id, "candidate"):
            yield GatedCell(run, job, result, landed)


def cells_by_key(run: Run) -> dict[str | None, GatedCell]:
    """Return the candidate's cells in all of a run's jobs, by their `cell_key`."""
    cells = (cell for job in run.jobs for cell in gated_cells(run, job))
    return {cell_key(cell.job.pool, cell.result): cell for cell in cells}
