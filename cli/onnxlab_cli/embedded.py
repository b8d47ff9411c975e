"""Finds the lab that a command should use, starting one if there is none."""

import _thread
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from onnxlab.errors import InputError
from onnxlab_cli.home import owner_or_server
from onnxlab_cli.local_worker import LocalWorker
from onnxlab_cli.settings import Settings, load_settings

if TYPE_CHECKING:
    from onnxlab_cli.client import Client

_LOOPBACK = "127.0.0.1"


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        message = f"Cannot listen on port {port}: {error.strerror}."
        raise InputError("port_unavailable", message, "Choose another with --port.") from error
    # Otherwise a reply's body waits 40 ms behind its headers. Accepted sockets inherit it.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def embedded_lab(
    settings: Settings, port: int, *, worker: bool, transient: bool
) -> Iterator[Callable[[], str]]:
    """Run a lab on a home that the caller owns. The function given starts the API, and returns
    its URL. The worker starts up meanwhile: its first request waits in the listener's backlog."""
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(port))
        url = f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
        if worker:
            stack.enter_context(LocalWorker(settings, url, give_up=_thread.interrupt_main))

        def start() -> str:
            from onnxlab_cli.server import open_lab, serving

            stack.enter_context(serving(open_lab(settings, transient=transient), listener))
            return url

        yield start


@contextmanager
def find_lab(settings: Settings, *, worker: bool) -> Iterator[Callable[[], "Client"]]:
    """ONNXLAB_URL, else the server that runs on the home, else a lab for the duration. Call the
    function given, once, for a client; until then a new lab's worker has a head start."""

    def client(url: object) -> "Client":
        from onnxlab_cli.client import Client

        return Client(str(url), settings.token, settings.ca_file)

    with ExitStack() as stack:
        if url := settings.url or stack.enter_context(owner_or_server(settings.home)):
            yield lambda: client(url)
        else:
            start = stack.enter_context(embedded_lab(settings, 0, worker=worker, transient=True))
            yield lambda: client(start())


@contextmanager
def lab_client() -> Iterator["Client"]:
    """For a command that measures nothing."""
    with find_lab(load_settings(), worker=False) as connect:
        yield connect()
