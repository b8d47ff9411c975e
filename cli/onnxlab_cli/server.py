"""Puts the database, store, broker, API and pages together, and serves them from a thread."""

import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import uvicorn
from sqlalchemy import URL

from onnxlab_api.app import create_app
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.reaper import recover_home
from onnxlab_cli.settings import Settings
from onnxlab_dashboards.pages import add_pages
from onnxlab_db.database import Database
from onnxlab_db.migrate import upgrade
from onnxlab_db.store import Store
from onnxlab_workers.broker import Sender, sqlite_broker_url


def open_lab(settings: Settings, *, transient: bool = False) -> Lab:
    """The caller must own the home."""
    database = Database(URL.create("sqlite", database=str(settings.home / "onnxlab.db")))
    upgrade(database)
    store = Store(settings.home / "files", settings.max_upload_mb * 2**20)
    store.drop_unfinished()
    # A file of its own, since every poll of the broker takes the write lock.
    broker = Sender(sqlite_broker_url(settings.home / "broker.db"))
    lab = Lab(database, store, broker, transient)
    recover_home(lab)
    return lab


@contextmanager
def serving(lab: Lab, listener: socket.socket) -> Iterator[None]:
    app = create_app(lab)
    add_pages(app)
    config = uvicorn.Config(
        app, ws="none", log_config=None, timeout_keep_alive=30, timeout_graceful_shutdown=1
    )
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
