"""Results across runs, each with what its run knows of it."""

from collections.abc import Iterator
from datetime import datetime

from onnxlab.schema.document import Document
from onnxlab.schema.gate import Outcome
from onnxlab.schema.names import Version
from onnxlab.schema.results import Comparison, Result
from onnxlab.schema.runs import Kind, Run


class ListedResult(Document):
    """A result, with what it takes to read it apart from its run."""

    run: str
    """The id of its run."""
    kind: Kind
    """The kind of that run."""
    created_at: datetime
    """When the run was submitted."""
    outcome: Outcome | None
    """The outcome of the run's gate, if it has one."""
    file_name: str
    """What reports call the model that was measured, or the model of which it is a variant."""
    version: Version | None
    """That model's place in a name's history. For a baseline's result, this is the baseline's."""
    pool: str | None
    """The id of the pool that measured it."""
    cpu: str | None
    """The processor of the host that measured it."""
    method_version: int | None
    """The version of the measuring method. Figures of different versions cannot be compared."""
    recommended: bool
    """Whether it is the answer of a tuning."""
    result: Result
    """The result."""
    comparisons: list[Comparison]
    """The comparisons in which it is the candidate."""


class ResultPage(Document):
    """One page of a list of results."""

    results: list[ListedResult]
    """Those of the newest run first, and a run's results in the order that it has them in."""
    next: str | None
    """Pass it as `before` to get the next page."""


def listed_results(run: Run) -> Iterator[ListedResult]:
    """Yield each result of a run."""
    jobs = {job.id: job for job in run.jobs}
    for result in run.results:
        measured = next((each for each in run.rivals if each.side == result.side), None) or run
        job = jobs[result.job or ""]
        # Not validated, since a newer lab's run may hold a word that this version lacks.
        yield ListedResult.model_construct(
            run=run.id,
            kind=run.kind,
            created_at=run.created_at,
            outcome=run.outcome,
            file_name=measured.model.file_name,
            version=measured.version,
            pool=job.pool,
            cpu=job.environment.host.cpu if job.environment else None,
            method_version=job.environment.method_version if job.environment else None,
            recommended=bool(run.recommended and run.recommended.id == result.id),
            result=result,
            comparisons=[each for each in run.comparisons if each.candidate == result.id],
        )
