"""Add variants and tunings"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for table, name in (("attempts", "variants"), ("attempts", "tuning"), ("models", "origin")):
        op.add_column(table, sa.Column(name, sa.JSON(none_as_null=True), nullable=True))
