"""Note which files a bucket has lost, so that no transaction has to ask the bucket"""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("files", sa.Column("fault", sa.String(), nullable=True))
