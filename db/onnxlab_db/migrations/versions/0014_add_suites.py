"""Keep suites, and how many checks share each one's risk of a false alarm"""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "suites",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("target_branch", sa.String(), nullable=False),
        sa.Column("commit", sa.String(), nullable=True),
        sa.Column("built_commit", sa.String(), nullable=True),
        sa.Column("landed", sa.Boolean(), nullable=False),
        sa.Column("source", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("entries", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("idempotency_key", sa.String(), nullable=True),
        sa.Column("request_digest", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("cancelled_at", sa.DateTime(), nullable=True),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("fk_suites_project_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_suites")),
        sa.UniqueConstraint(
            "project_id", "idempotency_key", name=op.f("uq_suites_project_id_idempotency_key")
        ),
    )
    op.create_index(op.f("ix_suites_commit"), "suites", ["commit"])
    op.create_index(op.f("ix_suites_built_commit"), "suites", ["built_commit"])
    op.create_index(
        op.f("ix_suites_project_id_name_created_at"), "suites", ["project_id", "name", "created_at"]
    )
    op.add_column(
        "versions", sa.Column("risk_shares", sa.Integer(), nullable=False, server_default="1")
    )
