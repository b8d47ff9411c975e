import contextlib
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from onnxlab.errors import InputError
from onnxlab_cli.server.logs import log_to_stderr

if TYPE_CHECKING:
    from onnxlab_cli.settings import Settings

log = logging.getLogger(__name__)

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]
Host = Annotated[
    str,
    typer.Option(
        metavar="ADDRESS", help="0.0.0.0 for all. Beyond loopback it has TLS, and needs tokens."
    ),
]
TlsNames = Annotated[
    str,
    typer.Option(
        metavar="NAME,...",
        envvar="ONNXLAB_TLS_NAMES",
        help="More names and addresses for the certificate that the lab makes.",
    ),
]
WorkerPort = Annotated[
    int | None,
    typer.Option(min=1, max=65535, help="A second port, always with the lab's own certificate."),
]
PlainRedis = Annotated[
    bool,
    typer.Option(
        "--plain-redis",
        envvar="ONNXLAB_PLAIN_REDIS",
        help="Let other machines' workers reach Redis without TLS.",
    ),
]
DEFAULT_PORT = 8000
DEFAULT_HOST = "127.0.0.1"
_FIRST_TOKEN = "It needs tokens and has none. Beside it, run: onnxlab token create --role admin"


def _data_places(settings: "Settings") -> str:
    if not (settings.database_url or settings.store):
        return f"its data in {settings.home}"
    database = "ONNXLAB_DATABASE_URL" if settings.database_url else settings.home
    return f"its database at {database} and its files in {settings.store or settings.home}"


def _require_private_broker(settings: "Settings") -> None:
    """Refuse a Redis without TLS whose logins would cross the network in the clear."""
    from onnxlab.client.trust import is_loopback

    broker = urlsplit(settings.broker_url and (settings.broker_public_url or settings.broker_url))
    if broker.scheme == "redis" and not is_loopback(str(broker.hostname)):
        message = f"Workers would reach Redis at {broker.hostname!s} without TLS."
        hint = (
            "`onnxlab ca --redis FILE` makes it a certificate, for a rediss:// URL; see "
            "docs/tls.md. To do without, set ONNXLAB_PLAIN_REDIS=1."
        )
        raise InputError("plain_redis", message, hint)


def run_lab(
    settings: "Settings",
    port: int,
    host: str,
    tls_names: str = "",
    worker_port: int | None = None,
    *,
    worker: bool,
) -> None:
    from onnxlab_cli.server.home import advertised, owner_or_server
    from onnxlab_cli.server.listening import ListenAddress
    from onnxlab_cli.server.starting import embedded_lab

    where = ListenAddress(port, host, tls_names, worker_port)
    log_to_stderr()
    with owner_or_server(settings.home) as other:
        # Replicas may share a home, whose commands then use the first of them.
        if other and (worker or not settings.database_url):
            message = f"A lab is already running on {settings.home}, at {other}."
            raise InputError("lab_running", message, "Use it, or set another ONNXLAB_HOME.")
        with embedded_lab(settings, where, worker=worker, transient=False) as start:
            lab = start()
            known = contextlib.nullcontext() if other else advertised(settings.home, lab.local_url)
            with known, contextlib.suppress(KeyboardInterrupt):
                say = log.info if settings.log_format == "json" else partial(print, flush=True)
                say(f"onnxlab is at {lab.url}, with {_data_places(settings)}")
                if lab.locked:
                    say(_FIRST_TOKEN)
                if lab.fingerprint:
                    say(f"Its CA, which `onnxlab ca` prints, has the SHA-256 {lab.fingerprint}")
                if not worker:
                    say(f"Runs wait for a worker: {lab.joining} onnxlab worker")
                while True:
                    time.sleep(1)


def _command(*, worker: bool, about: str) -> Callable[..., None]:
    def command(
        port: Port = DEFAULT_PORT,
        host: Host = DEFAULT_HOST,
        tls_names: TlsNames = "",
        worker_port: WorkerPort = None,
        plain_redis: PlainRedis = False,
    ) -> None:
        from onnxlab_cli.settings import load_settings

        settings = load_settings()
        if not plain_redis:
            _require_private_broker(settings)
        run_lab(settings, port, host, tls_names, worker_port, worker=worker)

    command.__name__, command.__doc__ = "up" if worker else "serve", about
    return command


up = _command(worker=True, about="Run the API, the pages and a local worker.")
serve = _command(worker=False, about="Run the API and the pages, without a worker.")
