from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxlab.errors import InputError, OnnxlabError

if TYPE_CHECKING:
    from onnxlab_cli.settings import Settings

FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="A tar file.")]
_BESIDE = "Run it beside the server, with its ONNXLAB_HOME, _DATABASE_URL and _STORE."


def _local_settings() -> "Settings":
    from onnxlab_cli.settings import load_settings

    settings = load_settings()
    if settings.url:  # The home may hold some other lab, which would pass for that one.
        message = "This works on a lab's database and store, and not through ONNXLAB_URL."
        raise InputError("not_beside_lab", message, f"Unset it. {_BESIDE}")
    return settings


def backup(file: FileArgument) -> None:
    """Copy the lab's database and files. Run it beside the server, which may be running."""
    from onnxlab_cli.parts import open_database, open_store, own_database
    from onnxlab_db.backup import back_up

    settings = _local_settings()
    if not settings.database_url and not own_database(settings).exists():
        raise InputError("no_lab", f"There is no lab in {settings.home}.", _BESIDE)
    with closing(open_database(settings)) as database:
        index = back_up(database, store := open_store(settings), file)
    print(f"Backed up to {file}. Runs: {index.runs}. Files: {len(index.files)}.")
    if index.absent_files:
        message = f"{index.absent_files} of the lab's files are not in {store.folder}."
        raise OnnxlabError("backup_incomplete", f"The backup is incomplete: {message}", _BESIDE)


def restore(file: FileArgument) -> None:
    """Fill an empty lab from a backup, on SQLite or PostgreSQL, whichever it came from."""
    from onnxlab_cli.parts import open_database, open_store
    from onnxlab_db import backup

    settings = _local_settings()
    with closing(open_database(settings)) as database:
        index = backup.restore(database, open_store(settings).folder, file)
    place = f"the database {database.url.database}"
    print(f"Restored into {place}. Runs: {index.runs}. Files: {len(index.files)}.")
    if index.absent_files:
        print(f"The backup lacked {index.absent_files} of its lab's files. Upload those again.")
