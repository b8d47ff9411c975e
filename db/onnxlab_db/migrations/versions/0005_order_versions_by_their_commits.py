"""Order versions by their commits, and let the lab check one again"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_INDEXES = (
    ("name_id", "target_branch", "position"),
    ("name_id", "built_commit"),
    ("recheck_due_at",),
    ("recheck_of_id",),
)


def _fill() -> None:
    """Versions that came with no ancestry stay in the order of their arrival."""
    op.execute("UPDATE versions SET position = id WHERE landed")
    op.execute(
        'UPDATE versions SET built_commit = "commit", approved = baseline_since IS NOT NULL, '
        "previous_id = (SELECT max(earlier.id) FROM versions AS earlier WHERE earlier.landed "
        "AND earlier.name_id = versions.name_id AND earlier.target_branch = versions.target_branch "
        "AND earlier.id < versions.id)"
    )


def upgrade() -> None:
    op.add_column("versions", sa.Column("ancestry", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("versions", sa.Column("built_commit", sa.String(), nullable=True))
    op.add_column("versions", sa.Column("recheck_due_at", sa.DateTime(), nullable=True))
    for name in ("position", "previous_id", "waits_for_id", "recheck_of_id"):
        op.add_column("versions", sa.Column(name, sa.Integer(), nullable=True))
    for table, name in (("versions", "approved"), ("versions", "overtaken"), ("hosts", "busy")):
        op.add_column(
            table, sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())
        )
    _fill()
    for columns in _INDEXES:
        op.create_index(op.f("_".join(["ix", "versions", *columns])), "versions", list(columns))
