"""Let names be renamed and archived, and have a public badge"""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column("names", sa.Column("archived_at", sa.DateTime(), nullable=True))
    op.add_column("names", sa.Column("badge_key", sa.String(), nullable=True))
    op.create_index(op.f("ix_names_badge_key"), "names", ["badge_key"], unique=True)
    op.create_table(
        "former_names",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("name_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["project_id"], ["projects.id"], name=op.f("fk_former_names_project_id")
        ),
        sa.ForeignKeyConstraint(["name_id"], ["names.id"], name=op.f("fk_former_names_name_id")),
        sa.PrimaryKeyConstraint("project_id", "name", name=op.f("pk_former_names")),
    )
    op.create_index(op.f("ix_former_names_name_id"), "former_names", ["name_id"])
