"""Let runs be searched, and keep every file name of a model and the times of a change point"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_LISTING = ["project_id", "created_at", "id", "model_id", "kind", "state", "failed", "file_name"]
_NO_FIGURE = (
    "NOT EXISTS (SELECT 1 FROM results JOIN attempts ON attempts.id = results.attempt_id "
    "JOIN jobs ON jobs.id = attempts.job_id WHERE jobs.run_id = runs.id AND results.state = 'ok')"
)


def _fill() -> None:
    runs = sa.table("runs", sa.column("state"), sa.column("failed"), sa.column("gate", sa.JSON))
    stopped = runs.c.gate["outcome"].as_string().in_(["fail", "error"])
    done_badly = (runs.c.state == "done") & sa.or_(stopped, sa.text(_NO_FIGURE))
    op.execute(runs.update().where((runs.c.state == "failed") | done_badly).values(failed=True))
    op.execute(
        "INSERT INTO file_names SELECT model_id, runs.file_name, min(runs.created_at) FROM runs "
        "JOIN models ON models.id = model_id WHERE runs.file_name != models.file_name "
        "GROUP BY model_id, runs.file_name"
    )
    names = ["base_ms", "candidate_ms", "interleaved"]
    changes = sa.table("change_points", sa.column("step", sa.JSON), *map(sa.column, names))
    before, after = (changes.c.step[key].as_float() for key in ("before_ms", "after_ms"))
    of_steps = changes.update().where(changes.c.interleaved == sa.false())
    op.execute(of_steps.values(base_ms=before, candidate_ms=after))


def _prepare_standings() -> None:
    for table, column in (
        ("runs", sa.Column("repeat_of_id", sa.String())),
        ("standings", sa.Column("disturbed_run_id", sa.String())),
        ("standings", sa.Column("repeat_at", sa.DateTime())),
    ):
        op.add_column(table, column)
        op.create_index(op.f(f"ix_{table}_{column.name}"), table, [column.name])
    # These batches were guessed from shapes, so some are the length of a sequence.
    op.execute("UPDATE standings SET batch = NULL")
    op.execute("DELETE FROM facets WHERE key = 'batch'")


def upgrade() -> None:
    _prepare_standings()
    op.add_column("attempts", sa.Column("provisional_trials", sa.JSON(none_as_null=True)))
    op.add_column(
        "runs", sa.Column("failed", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_table(
        "file_names",
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("file_name", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name=op.f("fk_file_names_model_id")),
        sa.PrimaryKeyConstraint("model_id", "file_name", name=op.f("pk_file_names")),
    )
    op.add_column("change_points", sa.Column("base_ms", sa.Double(), nullable=True))
    op.add_column("change_points", sa.Column("candidate_ms", sa.Double(), nullable=True))
    _fill()
    op.drop_index(op.f("ix_runs_project_id_created_at_id"), "runs")
    op.create_index("ix_runs_listing", "runs", _LISTING)
    op.create_index(op.f("ix_versions_commit"), "versions", ["commit"])
    op.create_index(op.f("ix_watch_runs_version_id"), "watch_runs", ["version_id"])
