"""Give tokens to people and CI jobs for whom an OpenID Connect issuer vouches"""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "trusts",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("issuer", sa.String(), nullable=False),
        sa.Column("terms", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("last_used_at", sa.DateTime(), nullable=True),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("fk_trusts_project_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_trusts")),
    )
    op.add_column("tokens", sa.Column("person", sa.String(), nullable=True))
    op.add_column("tokens", sa.Column("trust_id", sa.String(), nullable=True))
    op.add_column(
        "tokens",
        sa.Column("in_merge_queue", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
