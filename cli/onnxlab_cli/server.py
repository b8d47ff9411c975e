"""Puts the lab's parts, the API and the pages together, and serves them from a thread."""

import gc
import ipaddress
import logging
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI

from onnxlab.errors import InputError, UnreachableError
from onnxlab.tokens import Role
from onnxlab_api.app import create_app
from onnxlab_api.lab.alerts import encryption, outbox
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.reaper import recover_home
from onnxlab_api.lab.tokens import register_worker_token
from onnxlab_cli.parts import attach_lab
from onnxlab_cli.settings import Settings

_THREAD_TURN_S = 0.0005
_YOUNG_OBJECTS = 20_000
_SET_PAIR = "Set ONNXLAB_TLS_CERT and ONNXLAB_TLS_KEY to a matching pair of PEM files."

log = logging.getLogger(__name__)


def open_lab(
    settings: Settings, *, transient: bool = False, own_tokens: Mapping[Role, str] = {}
) -> Lab:
    """Unless the database is shared, the caller must own the home."""
    lab = attach_lab(settings, transient=transient, own_tokens=own_tokens)
    if not lab.database.shared:
        lab.store.drop_unfinished()
        recover_home(lab)
    if settings.broker_url:
        try:
            lab.broker.check()
        except UnreachableError as error:  # It may yet come up, and runs can be queued meanwhile.
            log.warning("%s %s", error.message, error.hint)
    encryption.reconcile(lab)
    if settings.worker_token:
        register_worker_token(lab, settings.worker_token)
    return lab


def is_exposed(listener: socket.socket) -> bool:
    return not ipaddress.ip_address(listener.getsockname()[0]).is_loopback


@contextmanager
def _running(app: FastAPI, listener: socket.socket, **options: Any) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        ws="none",
        log_config=None,
        timeout_keep_alive=30,
        timeout_graceful_shutdown=1,
        **options,
    )
    try:
        config.load()
    except OSError as error:
        message = f"The TLS certificate and key cannot be used: {error}"
        raise InputError("invalid_setting", message, _SET_PAIR) from error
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
    tls: tuple[Path | None, Path | None] = (None, None),
    plain: socket.socket | None = None,
) -> Iterator[None]:
    """`tls` is a certificate and its key. `plain` is a second listener, which does without them."""
    if tls[1] and not tls[0]:
        raise InputError("invalid_setting", "The TLS key has no certificate.", _SET_PAIR)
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
        stack.enter_context(_running(app, listener, ssl_certfile=tls[0], ssl_keyfile=tls[1]))
        if plain:
            stack.enter_context(_running(app, plain, lifespan="off"))
        yield
