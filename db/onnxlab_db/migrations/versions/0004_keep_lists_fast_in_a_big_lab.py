"""Keep what lists need where an index can find it"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_INDEXES = (
    ("models", "original_id"),
    ("models", "project_id", "listed", "measured_at"),
    ("runs", "model_id", "created_at"),
    ("runs", "project_id", "state", "created_at"),
    ("versions", "is_baseline"),
    ("versions", "name_id", "id"),
    ("versions", "pinned"),
)
_ASKED = "kind IN ('bench', 'compare', 'tune')"


def _fill() -> None:
    documents = (sa.column(name, sa.JSON) for name in ("manifest", "origin"))
    models = sa.table("models", sa.column("file_name"), sa.column("original_id"), *documents)
    file_name, original = models.c.manifest["graph"], models.c.origin[("original", "id")]
    op.execute(
        models.update().values(file_name=file_name.as_string(), original_id=original.as_string())
    )
    op.execute(
        "UPDATE models SET measured_at = (SELECT max(at) FROM standings WHERE model_id = models.id)"
    )
    op.execute(
        f"UPDATE models SET listed = true WHERE id IN (SELECT model_id FROM runs WHERE {_ASKED} "
        f"UNION SELECT rivals.model_id FROM rivals JOIN runs ON runs.id = run_id WHERE {_ASKED})"
    )
    op.execute(
        "UPDATE versions SET is_baseline = true WHERE id IN (SELECT max(id) FROM versions "
        "WHERE baseline_since IS NOT NULL GROUP BY name_id, target_branch)"
    )
    for key in ("provider", "level", "precision", "batch"):
        op.execute(
            f"INSERT INTO facets SELECT DISTINCT project_id, '{key}', CAST(\"{key}\" AS VARCHAR) "
            f'FROM standings JOIN models ON models.id = model_id WHERE "{key}" IS NOT NULL'
        )


def upgrade() -> None:
    op.add_column("models", sa.Column("file_name", sa.String(), nullable=False, server_default=""))
    op.add_column("models", sa.Column("original_id", sa.String(), nullable=True))
    op.add_column("models", sa.Column("measured_at", sa.DateTime(), nullable=True))
    for table, name in (("models", "listed"), ("versions", "is_baseline")):
        op.add_column(
            table, sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())
        )
    op.create_table(
        "facets",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("value", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("fk_facets_project_id")),
        sa.PrimaryKeyConstraint("project_id", "key", "value", name=op.f("pk_facets")),
    )
    _fill()
    op.drop_index(op.f("ix_runs_model_id"), "runs")
    for table, *columns in _INDEXES:
        op.create_index(op.f("_".join(["ix", table, *columns])), table, columns)
