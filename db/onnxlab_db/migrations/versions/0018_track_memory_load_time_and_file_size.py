"""Track peak memory, load time and file size in series, beside the latency"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"

_JSON = sa.JSON(none_as_null=True)
_BATCH = 500
_FIELDS = {
    "peak_memory": ("peak_memory_mb", "memory_range_mb"),
    "load_time": ("load_ms", "load_interval_ms"),
}
_POINTS = f"""
    SELECT points.id, results.document, models.size_bytes
    FROM points
    JOIN runs ON runs.id = points.run_id
    JOIN models ON models.id = runs.model_id
    LEFT JOIN results ON results.id = points.result_id
    WHERE points.id > :after ORDER BY points.id LIMIT {_BATCH}
"""


def _figures(result: dict[str, Any], size_bytes: int) -> dict[str, Any]:
    found = {"file_size": {"value": size_bytes / 2**20, "low": None, "high": None}}
    for key, (figure, interval) in _FIELDS.items():
        if result.get(figure) and result.get("loop") != "decode":
            low, high = result.get(interval) or (None, None)
            found[key] = {"value": result[figure], "low": low, "high": high}
    return found


def _fill_points() -> None:
    points = sa.table("points", sa.column("id"), sa.column("figures", _JSON))
    update = points.update().where(points.c.id == sa.bindparam("point"))
    connection, query, last = op.get_bind(), sa.text(_POINTS).columns(document=sa.JSON), -1
    while rows := connection.execute(query, {"after": last}).all():
        filled = [
            {"point": row.id, "figures": _figures(row.document or {}, row.size_bytes)}
            for row in rows
        ]
        connection.execute(update, filled)
        last = rows[-1].id
    op.execute("UPDATE points SET backfilled = TRUE")


def _take_units_out_of_steps() -> None:
    changes = sa.table("change_points", sa.column("id"), sa.column("step", _JSON))
    connection = op.get_bind()
    for row in connection.execute(sa.select(changes).where(changes.c.step.is_not(None))).all():
        step = row.step and {key.removesuffix("_ms"): value for key, value in row.step.items()}
        connection.execute(changes.update().where(changes.c.id == row.id).values(step=step))
    for side in ("base", "candidate"):
        op.execute(f"ALTER TABLE change_points RENAME COLUMN {side}_ms TO {side}_value")


def upgrade() -> None:
    op.add_column("series", sa.Column("metrics", _JSON, nullable=True))
    op.add_column("points", sa.Column("figures", _JSON, nullable=True))
    op.add_column("points", sa.Column("comparisons", _JSON, nullable=True))
    op.add_column(
        "points", sa.Column("backfilled", sa.Boolean(), server_default=sa.false(), nullable=False)
    )
    op.add_column(
        "change_points",
        sa.Column("metric", sa.String(), server_default="latency_p50", nullable=False),
    )
    _fill_points()
    _take_units_out_of_steps()
