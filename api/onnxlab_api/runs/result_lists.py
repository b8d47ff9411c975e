"""Lists results across runs, by the filters of the list of runs."""

from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from onnxlab.schema.listed_results import ListedResult, ResultPage, listed_results
from onnxlab.schema.manifest import ModelRef
from onnxlab.schema.run_filter import RunFilter
from onnxlab_api.context import Lab
from onnxlab_api.runs import documents, search
from onnxlab_api.runs.service import find_result
from onnxlab_db.tables import AttemptRow, JobRow, ReferenceRow, RunRow, VersionRow
from onnxlab_db.tables.series import WatchRunRow

_RUNS_AT_A_TIME = 10


def _loaded(session: Session, ids: list[str], host: str) -> Sequence[RunRow]:
    """Read runs in a few queries, and without the jobs that can have no result of that host.

    A tuning's answer depends on all its jobs.
    """
    tunings = select(RunRow.id).where(RunRow.id.in_(ids), RunRow.kind == "tune")
    of_host = JobRow.attempts.any(AttemptRow.host_name == host) | JobRow.run_id.in_(tunings)
    jobs = RunRow.jobs.and_(of_host) if host else RunRow.jobs
    query = select(RunRow).where(RunRow.id.in_(ids))
    query = query.order_by(RunRow.created_at.desc(), RunRow.id.desc()).options(
        selectinload(jobs)
        .selectinload(JobRow.attempts)
        .options(selectinload(AttemptRow.results), selectinload(AttemptRow.comparisons)),
        selectinload(RunRow.version),
        selectinload(RunRow.rivals).joinedload(ReferenceRow.version).joinedload(VersionRow.run),
    )
    return session.scalars(query).all()


def _is_called(model: ModelRef, text: str) -> bool:
    return text == model.file_name or (text.startswith("sha256:") and model.id.startswith(text))


def _of_run(session: Session, row: RunRow, wanted: RunFilter) -> Iterator[ListedResult]:
    """Yield a run's results, without those of another host or model than was asked for."""
    run = documents.run(session, row)
    if row.kind in ("watch", "compare") and (watched := session.get(WatchRunRow, row.id)):
        run.version = documents.version(watched.version)
    others = set()
    if _is_called(run.model, wanted.model):
        others = {each.side for each in run.rivals if not _is_called(each.model, wanted.model)}
    for each in listed_results(run):
        if each.result.side not in others and wanted.host in ("", each.result.host):
            yield each


def _newest_first(
    session: Session, project_id: int, wanted: RunFilter, before: str | None
) -> Iterator[ListedResult]:
    measured = select(JobRow.id).where(JobRow.run_id == RunRow.id, JobRow.state == "done")
    ways = [way & measured.exists() for way in search.alternatives(session, project_id, wanted)]
    last: RunRow | None = None
    if before:
        last = find_result(session, project_id, before).attempt.job.run
        same_run = _of_run(session, last, wanted)
        yield from islice(dropwhile(lambda each: each.result.id != before, same_run), 1, None)
    while ids := search.newest(session, ways, _RUNS_AT_A_TIME, last):
        for last in _loaded(session, ids, wanted.host):
            yield from _of_run(session, last, wanted)
        if len(ids) < _RUNS_AT_A_TIME:
            return


def list_results(
    lab: Lab, project_id: int, limit: int, before: str | None, wanted: RunFilter
) -> ResultPage:
    with lab.database.read() as session:
        found = [*islice(_newest_first(session, project_id, wanted, before), limit + 1)]
    more = found[limit - 1].result.id if found[limit:] else None
    return ResultPage(results=found[:limit], next=more)
