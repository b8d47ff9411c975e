"""Note the former name under which a check was submitted"""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.add_column("versions", sa.Column("sent_as", sa.String(), nullable=True))
