import sys
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxlab.errors import InputError, OnnxlabError, listing

if TYPE_CHECKING:
    from onnxlab_cli.settings import Settings
    from onnxlab_db.backup import Outcome
    from onnxlab_db.moving import Moved
    from onnxlab_db.store import Store

FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="A tar file.")]
_PROGRESS_EVERY_S = 10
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


def _require_lab(settings: "Settings") -> None:
    from onnxlab_cli.server.lab_parts import own_database
    from onnxlab_db.backup import BESIDE_SERVER

    if not settings.database_url and not own_database(settings).exists():
        raise InputError("no_lab", f"There is no lab in {settings.home}.", BESIDE_SERVER)


def _report(done: str, outcome: "Outcome") -> None:
    print(f"{done}. Runs: {outcome.runs}. Files: {outcome.files}.")
    _report_losses(outcome)


def _report_losses(outcome: "Outcome | Moved") -> None:
    from onnxlab.schema.wording import printable

    for loss in outcome.losses:
        what = listing(loss.uses, 3) if loss.uses else "a profile's file, or one that no run uses"
        where = f"project {loss.project}, SHA-256 {loss.sha256}"
        print(printable(f"Left out, as it is {loss.fault}: {what} ({where})."))


def _count(outcome: "Outcome | Moved") -> int:
    return len({loss.sha256 for loss in outcome.losses})


def backup(file: FileArgument) -> None:
    """Copy the lab's database and files, but not its keys. Run it beside the server, which may
    be running."""
    from onnxlab_api.alerts.encryption import stored_channels
    from onnxlab_cli.server.home import open_store
    from onnxlab_cli.server.lab_parts import database_as_it_is, open_keys
    from onnxlab_db.backup import back_up

    _require_lab(settings := _local_settings())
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
            f"The backup is incomplete: {store.location} has no whole copy of {_count(outcome)} of "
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
        outcome = backup.restore(database, open_store(settings), file)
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


def _old_store(settings: "Settings", old: str, new: "Store") -> "Store":
    from onnxlab_cli.server.home import open_store
    from onnxlab_cli.settings import store_location

    try:
        location = store_location(old)
    except ValueError as error:
        raise InputError("invalid_store", f"The old store is not valid: {error}.") from error
    if isinstance(location, Path) and not location.is_dir():
        hint = f"Name the folder that has the lab's files now, such as {settings.home / 'files'}."
        raise InputError("invalid_store", f"{location} is no folder.", hint)
    store = open_store(settings, location)
    in_folders = not (store.remote or new.remote)
    if store.folder.samefile(new.folder) if in_folders else store.location == new.location:
        hint = "Set ONNXLAB_STORE to the new one for this command."
        raise InputError("invalid_store", f"{new.location} is the lab's store already.", hint)
    return store


def move_store(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A folder, or s3://BUCKET/PREFIX.")],
    accept_losses: Annotated[
        bool,
        typer.Option(
            "--accept-losses", help="Let the lab use the new store even if it lacks files."
        ),
    ] = False,
) -> None:
    """Copy the lab's files from an old store into ONNXLAB_STORE, and verify each. It deletes
    nothing, and goes on where it stopped if you run it again."""
    from onnxlab_cli.server.home import open_store
    from onnxlab_cli.server.lab_parts import database_as_it_is
    from onnxlab_db import moving

    shown_at = time.monotonic()

    def show_progress(done: int, total: int) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at > _PROGRESS_EVERY_S:
            shown_at = time.monotonic()
            print(f"{done} of {total} files.", file=sys.stderr)

    _require_lab(settings := _local_settings())
    source = _old_store(settings, old, target := open_store(settings))
    with closing(database_as_it_is(settings)) as database:
        moved = moving.move(database, source, target, show_progress, accept_losses=accept_losses)
    print(f"Files in {target.location}: {moved.copied} copied, {moved.there_before} there before.")
    _report_losses(moved)
    if moved.losses and not accept_losses:
        message = f"Neither store has a whole copy of {_count(moved)} of the lab's files."
        hint = "Check that OLD is the lab's store. If they are lost for good, add --accept-losses."
        raise OnnxlabError("move_incomplete", message, hint)
    print(
        f"{source.location} is unchanged. If a server has used it since this command began, stop "
        "that server and run this again. Then give every server the new ONNXLAB_STORE."
    )
