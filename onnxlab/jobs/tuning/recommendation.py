"""Chooses among the pools' winners."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxlab.schema.results import Result
from onnxlab.schema.runs import Job, Run
from onnxlab.schema.spec import tightest
from onnxlab.schema.targets import traits
from onnxlab.schema.tuning import Finalist, Tuning


class Winner(NamedTuple):
    job: Job
    tuning: Tuning
    finalist: Finalist
    result: Result

    @property
    def score(self) -> float | None:
        """Lower is better. None if it cannot be set against other hosts'."""
        result, finalist = self.result, self.finalist
        if result.emulated or not (result.latency_ms and finalist.items_per_s):
            return None
        return {
            "latency": result.latency_ms.p50,
            "throughput": 1 / finalist.items_per_s,
            "memory": memory_mb(result),
            "cost": finalist.cost_per_million,
        }[self.tuning.objective]


def memory_mb(result: Result) -> float | None:
    """The peak, with what it holds on a GPU."""
    on_gpu = result.gpu.memory_mb if result.gpu else None
    return result.peak_memory_mb and result.peak_memory_mb + (on_gpu or 0)


def limits_for(run: Run, job: Job, result: Result) -> dict[str, float]:
    """The tightest of the run's budgets that apply to one of a job's results."""
    assert job.environment
    host = traits(result.host, job.environment.host, job.labels)
    budgets = (each for each in run.spec.budgets if each.covers_host(host))
    return tightest(each for each in budgets if each.covers_cell(result.provider, result.scenario))


def _winners(run: Run) -> Iterator[Winner]:
    results = {result.id: result for result in run.results}
    for job in run.jobs:
        if job.tuning and job.tuning.winner:
            yield Winner(job, job.tuning, job.tuning.finalists[0], results[job.tuning.winner])


def winners(run: Run) -> list[Winner]:
    """The best first. One that surely keeps the budgets comes before one that may, and then
    one that was undisturbed before one that was not."""

    def order(each: Winner) -> tuple[bool, bool, bool, float]:
        unsure = each.finalist.fitness != "fit"
        return each.score is None, unsure, each.result.disturbed, each.score or 0

    return sorted(_winners(run), key=order)


def best_of(run: Run) -> Winner | None:
    """None until every pool has answered."""
    return next((each for each in winners(run) if each.score and run.state == "done"), None)


def with_recommendation(run: Run) -> Run:
    best = best_of(run)
    run.recommended = best.result if best else None
    return run
