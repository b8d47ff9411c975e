"""Puts the lab's parts, the API and the pages together, and serves them from a thread."""

import gc
import logging
import socket
import ssl
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

from onnxlab.errors import UnreachableError
from onnxlab.schema.tokens import Role
from onnxlab_api.access.tokens import register_worker_token
from onnxlab_api.alerts import encryption, outbox
from onnxlab_api.context import Lab
from onnxlab_api.models.files import check_store
from onnxlab_api.runs.reaper import recover_home
from onnxlab_cli.server import settings_checks
from onnxlab_cli.server.lab_parts import attach_lab
from onnxlab_cli.server.listening import is_exposed
from onnxlab_cli.settings import Settings
from onnxlab_db.store import StoreUnavailableError
from onnxlab_workers.broker import Sender

if TYPE_CHECKING:  # A temporary lab seldom needs a web server, which is slow to import.
    from fastapi import FastAPI

_THREAD_TURN_S = 0.0005
_YOUNG_OBJECTS = 20_000

log = logging.getLogger(__name__)


def open_lab(
    settings: Settings,
    *,
    transient: bool = False,
    own_tokens: Mapping[Role, str] = {},
    broker: Sender | None = None,
) -> Lab:
    """Open a lab to serve it. Unless the database is shared, the caller must own the home."""
    if not transient:
        settings_checks.warn_of_misspelt_variables()
        settings_checks.require_named_bucket(settings)
    lab = attach_lab(settings, transient=transient, own_tokens=own_tokens, broker=broker)
    if not lab.database.shared:
        lab.store.drop_unfinished()
        recover_home(lab)
    if settings.broker_url:
        try:
            lab.broker.check()
        except UnreachableError as error:  # It may yet come up, and runs can be queued meanwhile.
            log.warning("%s %s", error.message, error.hint)
    try:
        check_store(lab)
        if lab.store.remote and lab.database.shared:
            settings_checks.require_keys_of_other_replicas(lab)
    except StoreUnavailableError as error:  # Pages and results do without it.
        log.warning("%s %s", error.message, error.hint)
    encryption.reconcile(lab)
    if settings.worker_token:
        register_worker_token(lab, settings.worker_token)
    return lab


@contextmanager
def running(
    app: "FastAPI", listener: socket.socket, tls: ssl.SSLContext | None, **options: Any
) -> Iterator[None]:
    """Serve an app from a thread. `options` are uvicorn's."""
    import uvicorn

    config = uvicorn.Config(
        app,
        ws="none",
        log_config=None,
        timeout_keep_alive=30,
        timeout_graceful_shutdown=1,
        **options,
    )
    config.load()
    config.ssl = tls
    server = uvicorn.Server(config)
    sockets = [listener.dup()]  # uvicorn closes its own, possibly after the caller has gone on.
    thread = threading.Thread(target=server.run, args=(sockets,), name="api", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        # A command's own lab has no other client to see off, and its process is about to end.
        if not app.state.lab.transient:
            thread.join()


@contextmanager
def serving(
    lab: Lab,
    listener: socket.socket,
    tls: ssl.SSLContext | None = None,
    others: Sequence[tuple[socket.socket, ssl.SSLContext | None]] = (),
) -> Iterator[None]:
    """Serve the API and the pages from a thread. `others` are more listeners, each with its TLS."""
    from onnxlab_api.app import create_app

    app = create_app(lab, exposed=is_exposed(listener))
    if not lab.transient:  # Nobody could look at them, and they would slow every command.
        from onnxlab_dashboards.site import add_pages

        add_pages(app)
        # A writer gives up the interpreter for each query, and the others wait until it is back.
        sys.setswitchinterval(_THREAD_TURN_S)
        # Every request waits for a collection, so each is kept small.
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS)
    with closing(lab), ExitStack() as stack:
        if lab.transient:
            stack.callback(outbox.flush, lab)
        stack.enter_context(running(app, listener, tls))
        for other in others:
            stack.enter_context(running(app, *other, lifespan="off"))
        yield
