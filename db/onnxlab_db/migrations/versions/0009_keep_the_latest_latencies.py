"""Keep the latest latencies, and index what searches and filters look for"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_INDEXES = (
    ("latest_latencies", "at"),
    ("latest_latencies", "project_id", "at"),
    ("models", "project_id", "file_name", "id"),
    ("rivals", "model_id"),
    ("runs", "project_id", "file_name", "created_at"),
    *(("standings", "method_version", key) for key in ("provider", "level", "precision", "batch")),
)
_FIGURES = ("p50", "p50_low", "p50_high")
_LATEST_RESULTS = """
    SELECT runs.kind, runs.file_name, runs.spec, names.name,
        versions.target_branch, jobs.pool, attempts.ended_at, attempts.environment,
        results.runtime, results.document
    FROM attempts
    JOIN results ON results.attempt_id = attempts.id
    JOIN jobs ON jobs.id = attempts.job_id
    JOIN runs ON runs.id = jobs.run_id
    LEFT JOIN versions AS checks ON checks.run_id = runs.id
    LEFT JOIN watch_runs ON watch_runs.run_id = runs.id
    LEFT JOIN versions ON versions.id = coalesce(checks.id, watch_runs.version_id)
    LEFT JOIN names ON names.id = versions.name_id
    WHERE runs.project_id = :project_id AND attempts.ended_at IS NOT NULL
        AND (runs.kind = 'bench' OR versions.landed)
    ORDER BY attempts.ended_at DESC, attempts.id, results.position
    LIMIT 10000
"""


def _latencies(project_id: int) -> Iterator[dict[str, Any]]:
    """Yield a row for each of the results that a project's scrape read, the newest first."""
    documents = dict.fromkeys(("spec", "environment", "document"), sa.JSON)
    query = sa.text(_LATEST_RESULTS).columns(ended_at=sa.DateTime, **documents)
    for row in op.get_bind().execute(query, {"project_id": project_id}):
        result = row.document
        other_model = result["side"] not in (None, "candidate") or result["variant"]
        options = row.spec["provider_options"] or row.spec["session_options"]
        if other_model or options or result["emulated"] or row.environment["host"].get("emulated"):
            continue
        given = {key: result[key] for key in ("provider", "level", "threads", "copies", "scenario")}
        given |= {"name": row.name, "branch": row.target_branch, "pool": row.pool}
        given |= {"model": row.kind == "bench" and row.file_name, "runtime": row.runtime}
        labels = {key: str(value) for key, value in given.items() if value}
        digest = hashlib.sha256(json.dumps([labels], sort_keys=True).encode()).hexdigest()[:32]
        wrong = (result["outputs"] or {}).get("verdict") == "mismatch"
        latency = {} if wrong else result["latency_ms"] or {}
        key = {"project_id": project_id, "digest": digest, "labels": labels, "at": row.ended_at}
        yield key | {f"{figure}_ms": latency.get(figure) for figure in _FIGURES}


def upgrade() -> None:
    table = op.create_table(
        "latest_latencies",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("labels", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        *(sa.Column(f"{figure}_ms", sa.Double(), nullable=True) for figure in _FIGURES),
        sa.ForeignKeyConstraint(
            ["project_id"], ["projects.id"], name=op.f("fk_latest_latencies_project_id")
        ),
        sa.PrimaryKeyConstraint("project_id", "digest", name=op.f("pk_latest_latencies")),
    )
    for name, *columns in _INDEXES:
        op.create_index(op.f("_".join(["ix", name, *columns])), name, columns)
    for project_id in op.get_bind().scalars(sa.text("SELECT id FROM projects")).all():
        latest: dict[str, dict[str, Any]] = {}
        for row in _latencies(project_id):
            latest.setdefault(row["digest"], row)
        op.bulk_insert(table, [*latest.values()])
