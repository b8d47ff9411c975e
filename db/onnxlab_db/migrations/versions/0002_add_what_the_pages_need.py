"""Add sessions, standings, open reading and hosts' prices"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column(
        "projects",
        sa.Column("open_reading", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    op.add_column("hosts", sa.Column("hourly_price", sa.Double(), nullable=True))
    op.create_table(
        "sessions",
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("token_id", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name=op.f("fk_sessions_token_id")),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_sessions")),
    )
    key = ("pool", "inputs", "copies", "setting")
    op.create_table(
        "standings",
        sa.Column("model_id", sa.Integer(), nullable=False),
        *(sa.Column(name, sa.String(), nullable=False) for name in (*key, "provider", "level")),
        sa.Column("method_version", sa.Integer(), nullable=False),
        sa.Column("precision", sa.String(), nullable=True),
        sa.Column("batch", sa.BigInteger(), nullable=True),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("document", sa.JSON(none_as_null=True), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name=op.f("fk_standings_model_id")),
        sa.PrimaryKeyConstraint("model_id", *key, name=op.f("pk_standings")),
    )
