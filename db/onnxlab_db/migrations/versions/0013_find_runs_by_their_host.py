"""Find runs by the host that measured them"""

from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_index("ix_attempts_of_host", "attempts", ["host_name", "job_id"])
