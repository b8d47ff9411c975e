"""Finds the lab that a command should use, starting one if there is none."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from onnxlab.installation import require_server
from onnxlab.schema.spec import DEFAULT_WAIT_S
from onnxlab_cli.settings import Settings, load_settings

if TYPE_CHECKING:
    from onnxlab.remote.client import Client
    from onnxlab_cli.server.temporary import Connect


@contextmanager
def find_lab(
    settings: Settings, *, worker: bool, wait_s: float = DEFAULT_WAIT_S
) -> Iterator["Connect"]:
    """Find the lab to use, and yield a function that returns a client for it.

    That is the lab at ONNXLAB_URL, or else the server that runs on the home, or else one that is
    started for the duration. Call the function once. Until then, a new lab's worker has a head
    start.
    """

    def client(url: object, own_token: str | None = None) -> "Client":
        from onnxlab.remote.client import Client

        return Client(str(url), settings.token or own_token, settings.ca_file)

    if settings.url:
        yield lambda *_: client(settings.url)
        return
    require_server()
    from onnxlab_cli.server.home import owner_or_server
    from onnxlab_cli.server.listening import ListenAddress
    from onnxlab_cli.server.starting import embedded_lab
    from onnxlab_cli.server.temporary import temporary_lab

    with ExitStack() as stack:
        if url := stack.enter_context(owner_or_server(settings.home, wait_s)):
            yield lambda *_: client(url)
        elif settings.database_url or settings.broker_url:
            # Other servers and hosts may share these, and they reach a worker through its broker.
            own = embedded_lab(settings, ListenAddress(), worker=worker, transient=True)
            start = stack.enter_context(own)
            yield lambda *_: client((lab := start()).url, lab.token)
        else:
            yield stack.enter_context(temporary_lab(settings, worker=worker))


@contextmanager
def lab_client() -> Iterator["Client"]:
    """Yield a client for a command that measures nothing, and so needs no worker."""
    with find_lab(load_settings(), worker=False) as connect:
        yield connect()
