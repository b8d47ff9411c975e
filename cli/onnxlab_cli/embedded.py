"""Finds the lab that a command should use, starting one if there is none."""

import _thread
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from onnxlab.errors import InputError
from onnxlab.locks import DEFAULT_WAIT_S
from onnxlab_cli.home import owner_or_server
from onnxlab_cli.local_worker import LocalWorker
from onnxlab_cli.settings import Settings, load_settings

if TYPE_CHECKING:
    from onnxlab.tokens import Role
    from onnxlab_cli.client import Client

_LOOPBACK = "127.0.0.1"
_WILDCARDS = {"0.0.0.0": _LOOPBACK, "::": "::1"}


class Started(NamedTuple):
    url: str
    local_url: str
    """For this machine's own use, under a name that no certificate has to cover."""
    token: str
    """An admin's, which only this process knows."""
    locked: bool
    """It requires tokens, and has none yet."""


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host.strip("[]"), port), family=family, dualstack_ipv6=host.strip("[]") == "::"
        )
    except (OSError, TypeError, ValueError) as error:
        message = f"Cannot listen on port {port} of {host}: {getattr(error, 'strerror', error)}."
        hint = "Choose a free --port, and for --host an address of this machine, or 0.0.0.0."
        raise InputError("port_unavailable", message, hint) from error
    # Otherwise a reply's body waits 40 ms behind its headers. Accepted sockets inherit it.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    host = _WILDCARDS.get(host, host)
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _own_address(listener: socket.socket, url: str) -> str:
    """A server that listens everywhere goes by the machine's name."""
    host, port = listener.getsockname()[:2]
    return f"{url.partition(':')[0]}://{socket.gethostname()}:{port}" if host in _WILDCARDS else url


@contextmanager
def embedded_lab(
    settings: Settings, port: int, host: str = _LOOPBACK, *, worker: bool, transient: bool
) -> Iterator[Callable[[], Started]]:
    """Run a lab on a home that the caller owns. The function given starts the API. The worker
    starts up meanwhile: its first request waits in the listener's backlog."""
    own: dict[Role, str] = {"worker": secrets.token_hex(24), "admin": secrets.token_hex(24)}
    tls = (None, None) if transient else (settings.tls_cert, settings.tls_key)
    with ExitStack() as stack:
        listener = stack.enter_context(listen(host, port))
        plain = stack.enter_context(listen(_LOOPBACK, 0)) if any(tls) else None
        url, local_url = _url(listener, "https" if plain else "http"), _url(plain or listener)
        if worker:
            give_up = _thread.interrupt_main
            # A command's own lab has no idle time.
            brief = settings.model_copy(update={"calibrate_on_joining": False})
            stack.enter_context(
                LocalWorker(brief if transient else settings, local_url, own["worker"], give_up)
            )

        def start() -> Started:
            from onnxlab_api.lab.access import has_tokens
            from onnxlab_cli.server import is_exposed, open_lab, serving

            lab = open_lab(settings, transient=transient, own_tokens=own)
            if not (lab.public_url or transient):
                lab = replace(lab, public_url=_own_address(listener, url))
            stack.enter_context(serving(lab, listener, tls, plain))
            with lab.database.read() as session:
                locked = is_exposed(listener) and not has_tokens(session)
            return Started(url, local_url, own["admin"], locked)

        yield start


@contextmanager
def find_lab(
    settings: Settings, *, worker: bool, wait_s: float = DEFAULT_WAIT_S
) -> Iterator[Callable[[], "Client"]]:
    """ONNXLAB_URL, else the server that runs on the home, else a lab for the duration. Call the
    function given, once, for a client; until then a new lab's worker has a head start."""

    def client(url: object, own_token: str | None = None) -> "Client":
        from onnxlab_cli.client import Client

        return Client(str(url), settings.token or own_token, settings.ca_file)

    with ExitStack() as stack:
        if url := settings.url or stack.enter_context(owner_or_server(settings.home, wait_s)):
            yield lambda: client(url)
        else:
            start = stack.enter_context(embedded_lab(settings, 0, worker=worker, transient=True))
            yield lambda: client((lab := start()).url, lab.token)


@contextmanager
def lab_client() -> Iterator["Client"]:
    """For a command that measures nothing."""
    with find_lab(load_settings(), worker=False) as connect:
        yield connect()
