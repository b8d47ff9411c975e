"""Brings a database up to date.

For developers, `python -m onnxlab_db.migrate check` fails if the migrations and the tables
disagree, and `python -m onnxlab_db.migrate new "what changes"` drafts the migration that mends it.
"""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, inspect, text

from onnxlab.errors import InputError
from onnxlab_db.database import Database
from onnxlab_db.tables import Base

if TYPE_CHECKING:
    from alembic.config import Config

_FOLDER = Path(__file__).with_name("migrations")


def revisions() -> list[str]:
    """Return the known revisions in order. A migration's file name starts with its number."""
    return sorted(path.name[:4] for path in _FOLDER.glob("versions/[0-9]*.py"))


def latest_revision() -> str:
    return revisions()[-1]


def _config(connection: Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    return config


def upgrade_to(connection: Connection, revision: str) -> None:
    from alembic import command  # Alembic is slow to import, and most starts do not need it.

    command.upgrade(_config(connection), revision)


def table_names(revision: str) -> set[str]:
    """Return the lab's tables in that schema. A database may hold other programs' tables too."""
    with closing(Database("sqlite://")) as database, database.write() as session:
        upgrade_to(session.connection(), revision)
        return set(inspect(session.connection()).get_table_names()) - {"alembic_version"}


def start_over(connection: Connection, revision: str) -> None:
    """Replace the lab's tables, if it has any, with empty ones of that schema."""
    Base.metadata.drop_all(connection)
    connection.execute(text("DROP TABLE IF EXISTS alembic_version"))
    upgrade_to(connection, revision)


def current_revision(connection: Connection) -> str | None:
    """Return the database's revision, or None if it holds no lab. An unknown one is refused."""
    current: str | None = None
    if inspect(connection).has_table("alembic_version"):
        current = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if current not in (None, *revisions()):
        message = f"The database has schema {current}, written by a newer onnxlab."
        hint = "Upgrade onnxlab, or point ONNXLAB_HOME at another folder."
        raise InputError("newer_schema", message, hint)
    return current


def upgrade(database: Database) -> None:
    """Migrate a database to the latest schema, in one transaction."""
    with database.write() as session:
        if current_revision(session.connection()) != latest_revision():
            upgrade_to(session.connection(), latest_revision())


def _develop(action: str, message: str = "") -> None:
    from alembic import command

    database = Database("sqlite://")
    with database.write() as session:
        config = _config(session.connection())
        command.upgrade(config, "head")
        if action == "new":
            revision = f"{len(revisions()) + 1:04}"
            command.revision(config, message, autogenerate=True, rev_id=revision)
        else:
            command.check(config)


if __name__ == "__main__":
    _develop(*sys.argv[1:])
