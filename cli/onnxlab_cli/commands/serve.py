import contextlib
import logging
import time
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from onnxlab.errors import InputError
from onnxlab_cli.logs import log_to_stderr

if TYPE_CHECKING:
    from onnxlab_cli.settings import Settings

log = logging.getLogger(__name__)

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]
Host = Annotated[
    str, typer.Option(metavar="ADDRESS", help="0.0.0.0 for all. Beyond loopback it needs tokens.")
]
DEFAULT_PORT = 8000
DEFAULT_HOST = "127.0.0.1"
_FIRST_TOKEN = "It needs tokens and has none. Beside it, run: onnxlab token create --role admin"


def _data_places(settings: "Settings") -> str:
    if not (settings.database_url or settings.store):
        return f"its data in {settings.home}"
    database = "ONNXLAB_DATABASE_URL" if settings.database_url else settings.home
    return f"its database at {database} and its files in {settings.store or settings.home}"


def run_lab(settings: "Settings", port: int, host: str, *, worker: bool) -> None:
    from onnxlab_cli.embedded import embedded_lab
    from onnxlab_cli.home import advertised, owner_or_server

    log_to_stderr()
    with owner_or_server(settings.home) as other:
        # Replicas may share a home, whose commands then use the first of them.
        if other and (worker or not settings.database_url):
            message = f"A lab is already running on {settings.home}, at {other}."
            raise InputError("lab_running", message, "Use it, or set another ONNXLAB_HOME.")
        with embedded_lab(settings, port, host, worker=worker, transient=False) as start:
            lab = start()
            known = contextlib.nullcontext() if other else advertised(settings.home, lab.local_url)
            with known, contextlib.suppress(KeyboardInterrupt):
                say = log.info if settings.log_format == "json" else partial(print, flush=True)
                say(f"onnxlab is at {lab.url}, with {_data_places(settings)}")
                if lab.locked:
                    say(_FIRST_TOKEN)
                if not worker:
                    say(f"Runs wait for a worker: ONNXLAB_URL={lab.url} onnxlab worker")
                while True:
                    time.sleep(1)


def up(port: Port = DEFAULT_PORT, host: Host = DEFAULT_HOST) -> None:
    """Run the API, the pages and a local worker."""
    from onnxlab_cli.settings import load_settings

    run_lab(load_settings(), port, host, worker=True)


def serve(port: Port = DEFAULT_PORT, host: Host = DEFAULT_HOST) -> None:
    """Run the API and the pages, without a worker."""
    from onnxlab_cli.settings import load_settings

    run_lab(load_settings(), port, host, worker=False)
