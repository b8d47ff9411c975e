from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxlab.errors import InputError, OnnxlabError, listing

if TYPE_CHECKING:
    from onnxlab_cli.settings import Settings
    from onnxlab_db.backup import Outcome

FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="A tar file.")]
_MEND = (
    "Upload each again in its project, with `onnxlab bench` or PUT /api/v1/files/SHA256. Runs "
    "and results are whole, but a name cannot be checked while its baseline's file is lost."
)


def _local_settings() -> "Settings":
    from onnxlab_cli.settings import load_settings
    from onnxlab_db.backup import BESIDE_SERVER

    settings = load_settings()
    if settings.url:  # The home may hold some other lab, which would pass for that one.
        message = "This works on a lab's database and store, and not through ONNXLAB_URL."
        raise InputError("not_beside_lab", message, f"Unset it. {BESIDE_SERVER}")
    return settings


def _report(done: str, outcome: "Outcome") -> None:
    from onnxlab.schema.wording import printable

    print(f"{done}. Runs: {outcome.runs}. Files: {outcome.files}.")
    for loss in outcome.losses:
        what = listing(loss.uses, 3) if loss.uses else "a profile's file, or one that no run uses"
        where = f"project {loss.project}, SHA-256 {loss.sha256}"
        print(printable(f"Left out, as it is {loss.fault}: {what} ({where})."))


def _count(outcome: "Outcome") -> int:
    return len({loss.sha256 for loss in outcome.losses})


def backup(file: FileArgument) -> None:
    """Copy the lab's database and files, but not its keys. Run it beside the server, which may
    be running."""
    from onnxlab_api.alerts.encryption import stored_channels
    from onnxlab_cli.server.home import open_store
    from onnxlab_cli.server.lab_parts import database_as_it_is, open_keys, own_database
    from onnxlab_db.backup import BESIDE_SERVER, back_up

    settings = _local_settings()
    if not settings.database_url and not own_database(settings).exists():
        raise InputError("no_lab", f"There is no lab in {settings.home}.", BESIDE_SERVER)
    with closing(database_as_it_is(settings)) as database:
        outcome = back_up(database, store := open_store(settings), file)
        channels = stored_channels(database)
    _report(f"Backed up to {file}", outcome)
    print(
        f"The lab's keys are not in it. Keep a copy of {open_keys(settings).folder} apart from "
        "it: that folder holds the key to the channels, and the lab's CA if it has one."
    )
    if any(channel.is_clear for channel in channels):
        print(
            "The backup holds channels' URLs and secrets in the clear, as an earlier onnxlab "
            "stored them. The lab encrypts them when it next starts."
        )
    if outcome.losses:
        message = (
            f"The backup is incomplete: {store.folder} has no whole copy of {_count(outcome)} of "
            "the lab's files. Everything else is in it."
        )
        hint = _MEND if outcome.files else f"{_MEND} Check also that ONNXLAB_STORE is the server's."
        raise OnnxlabError("backup_incomplete", message, hint)


def restore(file: FileArgument) -> None:
    """Fill an empty lab from a backup, on SQLite or PostgreSQL, whichever it came from."""
    from onnxlab_api.alerts.encryption import describe_disabled
    from onnxlab_cli.server.home import open_store
    from onnxlab_cli.server.lab_parts import database_as_it_is, open_keys
    from onnxlab_db import backup

    settings = _local_settings()
    with closing(database_as_it_is(settings)) as database:
        outcome = backup.restore(database, open_store(settings).folder, file)
        disabled = describe_disabled(database, keys := open_keys(settings))
    _report(f"Restored into the database {database.url.database}", outcome)
    for line in disabled:
        print(line)
    if disabled:
        print(
            f"No backup holds keys. Copy the files of the old lab's keys folder to {keys.folder}."
        )
    lacking = f"The lab lacks {_count(outcome)} of its files. Everything else was restored."
    if any(loss.fault == backup.DAMAGED_IN_BACKUP for loss in outcome.losses):
        raise OnnxlabError("restore_incomplete", lacking, _MEND)
    if outcome.losses:  # The backup said so when it was made, and all that it holds is restored.
        print(lacking, _MEND)
