"""Where a server listens, and the addresses by which it is then known."""

import socket
from typing import NamedTuple

from onnxlab.client.trust import is_loopback
from onnxlab.errors import InputError

LOOPBACK = "127.0.0.1"
_WILDCARDS = {"0.0.0.0": LOOPBACK, "::": "::1"}


class ListenAddress(NamedTuple):
    """The address and ports on which a server is to listen."""

    port: int = 0
    host: str = LOOPBACK
    tls_names: str = ""
    """More names for the lab's own certificate."""
    worker_port: int | None = None
    """A second one, which has the lab's own certificate whatever the first has."""


def is_exposed(listener: socket.socket) -> bool:
    """Whether other machines can reach the listener."""
    return not is_loopback(listener.getsockname()[0])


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


def url_of(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    host = _WILDCARDS.get(host, host)
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def own_address(listener: socket.socket, url: str) -> str:
    """Return the URL that others use. A server that listens everywhere goes by its host name."""
    host, port = listener.getsockname()[:2]
    return f"{url.partition(':')[0]}://{socket.gethostname()}:{port}" if host in _WILDCARDS else url
