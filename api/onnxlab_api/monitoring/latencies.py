"""Keeps the latest latency of each of Prometheus' time series, so that a scrape reads no result."""

from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from onnxlab.schema.config import AXIS_FIELDS
from onnxlab.schema.results import Measurement, Result
from onnxlab_api.context import Lab
from onnxlab_api.watch.identity import hashed
from onnxlab_db.database import now, upsert
from onnxlab_db.tables import JobRow, Json, LatestLatencyRow, NameRow, RunRow
from onnxlab_db.tables.series import WatchRunRow

MAX_AGE = timedelta(days=30)
"""A series that has not been measured for this long is no longer reported."""
LABELS = ("name", "branch", "model", "pool", *AXIS_FIELDS, "scenario")
FIGURES = {
    "p50": "The median latency in the series' latest result.",
    "p50_low": "The low end of its 95% interval.",
    "p50_high": "The high end of its 95% interval.",
}
_NAME = LatestLatencyRow.labels["name"].as_string()
OF_ARCHIVED_NAME = (
    select(NameRow.id)
    .where(NameRow.project_id == LatestLatencyRow.project_id, NameRow.name == _NAME)
    .where(NameRow.archived_at.is_not(None))
    .exists()
)


def _run_labels(session: Session, run: RunRow) -> dict[str, str] | None:
    """Return the labels of a benchmark or of a landed version's run. Other runs have no series."""
    if run.kind == "bench":
        return {"model": run.file_name}
    version = run.version
    if run.kind == "watch" and (watch := session.get(WatchRunRow, run.id)):
        version = watch.version
    if not (version and version.landed):
        return None
    return {"name": version.name.name, "branch": version.target_branch}


def _row(result: Result, of_job: Json) -> Json:
    cell = {key: getattr(result, key) for key in (*AXIS_FIELDS, "scenario")}
    given = of_job | cell | {"runtime": result.runtime.name}
    labels = {key: str(value) for key, value in given.items() if value}
    latency = None if result.wrong else result.latency_ms
    figures = {f"{key}_ms": latency and getattr(latency, key) for key in FIGURES}
    return {"digest": hashed(labels), "labels": labels, **figures}


def record(session: Session, job: JobRow, found: Measurement) -> None:
    """Store the latencies of a job that is done.

    References, variants, emulators and custom options are left out. No label tells those from a
    plain measurement, whose series they would distort.
    """
    run = job.run
    options = run.spec["provider_options"] or run.spec["session_options"]
    if options or found.environment.host.emulated or not (labels := _run_labels(session, run)):
        return
    rows = {}
    for result in reversed(found.results):  # Of two with the same labels, the first is kept.
        if result.side in (None, "candidate") and not (result.variant or result.emulated):
            row = _row(result, labels | {"pool": job.pool})
            rows[row["digest"]] = row | {"project_id": run.project_id, "at": now(session)}
    insert = upsert(session, LatestLatencyRow)
    newer = insert.on_conflict_do_update(
        index_elements=["project_id", "digest"],
        set_={column: insert.excluded[column] for column in ("at", *(f"{f}_ms" for f in FIGURES))},
        where=LatestLatencyRow.at <= insert.excluded.at,
    )
    if rows:
        session.connection().execute(newer, [rows[digest] for digest in sorted(rows)])


def rename(session: Session, project_id: int, former: str, name: str) -> None:
    """Label a name's latencies with its new name. Where both have a series, the later one stays."""
    query = select(LatestLatencyRow).filter_by(project_id=project_id).where(former == _NAME)
    for row in session.scalars(query).all():
        labels = row.labels | {"name": name}
        other = session.get(LatestLatencyRow, (project_id, hashed(labels)))
        if other and other.at >= row.at:
            session.delete(row)
            continue
        if other:
            session.delete(other)
            session.flush()
        row.labels, row.digest = labels, hashed(labels)


def forget_name(session: Session, project_id: int, name: str) -> None:
    of_name = delete(LatestLatencyRow).filter_by(project_id=project_id).where(name == _NAME)
    session.execute(of_name, execution_options={"synchronize_session": False})


def forget_old(lab: Lab) -> None:
    """Delete the latencies that are too old to be reported. Their results stay."""
    with lab.database.write() as session:
        session.execute(
            delete(LatestLatencyRow).where(LatestLatencyRow.at < now(session) - MAX_AGE)
        )
