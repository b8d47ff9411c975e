"""Keep what a bisection found"""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.add_column("attempts", sa.Column("bisection", sa.JSON(none_as_null=True), nullable=True))
