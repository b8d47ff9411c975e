import contextlib
import time
from typing import Annotated

import typer

from onnxlab.errors import InputError
from onnxlab_cli.logs import log_to_stderr

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]
_DEFAULT_PORT = 8000


def _run_lab(port: int, *, worker: bool) -> None:
    from onnxlab_cli.embedded import embedded_lab
    from onnxlab_cli.home import advertised, owner_or_server
    from onnxlab_cli.settings import load_settings

    log_to_stderr()
    settings = load_settings()
    with owner_or_server(settings.home) as other:
        # Replicas may share a home, whose commands then use the first of them.
        if other and (worker or not settings.database_url):
            message = f"A lab is already running on {settings.home}, at {other}."
            raise InputError("lab_running", message, "Use it, or set another ONNXLAB_HOME.")
        with embedded_lab(settings, port, worker=worker, transient=False) as start:
            url = start()
            known = contextlib.nullcontext() if other else advertised(settings.home, url)
            with known, contextlib.suppress(KeyboardInterrupt):
                print(f"onnxlab is at {url}, with its data in {settings.home}", flush=True)
                if not worker:
                    print(f"Runs wait for a worker: ONNXLAB_URL={url} onnxlab worker", flush=True)
                while True:
                    time.sleep(1)


def up(port: Port = _DEFAULT_PORT) -> None:
    """Run the API, the pages and a local worker."""
    _run_lab(port, worker=True)


def serve(port: Port = _DEFAULT_PORT) -> None:
    """Run the API and the pages, without a worker."""
    _run_lab(port, worker=False)
