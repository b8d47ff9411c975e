"""Puts the database, store, broker, API and pages together, and serves them from a thread."""

import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path

import uvicorn
from sqlalchemy import URL

from onnxlab.errors import InputError
from onnxlab_api.app import create_app
from onnxlab_api.lab.context import Lab, Periods
from onnxlab_api.lab.reaper import recover_home
from onnxlab_cli.settings import Settings
from onnxlab_dashboards.pages import add_pages
from onnxlab_db.database import Database
from onnxlab_db.migrate import upgrade
from onnxlab_db.store import Store
from onnxlab_workers.broker import Sender, sqlite_broker_url

_ABANDONED_UPLOAD_S = 24 * 3600


def open_database(settings: Settings) -> Database:
    own = URL.create("sqlite", database=str(settings.home / "onnxlab.db"))
    database = Database(settings.database_url or own)
    upgrade(database)
    return database


def open_lab(settings: Settings, *, transient: bool = False) -> Lab:
    """Unless the database is shared, the caller must own the home."""
    database = open_database(settings)
    store = Store(settings.store or settings.home / "files", settings.max_upload_mb * 2**20)
    store.drop_unfinished(older_than_s=_ABANDONED_UPLOAD_S if database.shared else 0)
    # A file of its own, since every poll of the broker takes the write lock.
    broker_url = settings.broker_url or sqlite_broker_url(settings.home / "broker.db")
    broker = Sender(broker_url, settings.broker_public_url, settings.ca_file)
    periods = Periods(timedelta(seconds=settings.lease_s))
    lab = Lab(database, store, broker, transient, periods, settings.max_queued_jobs)
    if not database.shared:
        recover_home(lab)
    return lab


@contextmanager
def serving(
    lab: Lab, listener: socket.socket, tls: tuple[Path | None, Path | None] = (None, None)
) -> Iterator[None]:
    """`tls` is a certificate and its key."""
    app = create_app(lab)
    add_pages(app)
    config = uvicorn.Config(
        app,
        ws="none",
        log_config=None,
        timeout_keep_alive=30,
        timeout_graceful_shutdown=1,
        ssl_certfile=tls[0],
        ssl_keyfile=tls[1],
    )
    try:
        config.load()
    except OSError as error:
        message = f"The TLS certificate and key cannot be used: {error}"
        hint = "Set ONNXLAB_TLS_CERT and ONNXLAB_TLS_KEY to a matching pair of PEM files."
        raise InputError("invalid_setting", message, hint) from error
    server = uvicorn.Server(config)
    sockets = [listener.dup()]  # uvicorn closes its own, possibly after the caller has gone on.
    thread = threading.Thread(target=server.run, args=(sockets,), name="api", daemon=True)
    with closing(lab):
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            # A command's own lab has no other client to see off, and its process is about to end.
            if not lab.transient:
                thread.join()
