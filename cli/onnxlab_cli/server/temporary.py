"""The lab that a command runs in its own process, when it finds no server.

Its rules and its worker's task are those of any lab. Only the way between them differs: requests
are function calls, and offers go to a thread. Each part is started before the next is imported, so
that the job's process, the examination of the host and the lab all load side by side.
"""

import functools
import logging
import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Protocol

from onnxlab.errors import MeasureError, OnnxlabError
from onnxlab_cli.server.home import open_store
from onnxlab_cli.server.listening import LOOPBACK, listen, url_of
from onnxlab_cli.settings import Settings

if TYPE_CHECKING:
    from onnxlab.host.confinement.process import ConfinedProcess
    from onnxlab.model.bundle import Bundle
    from onnxlab.remote.client import Client
    from onnxlab.schema.tokens import Role
    from onnxlab_workers.thread_worker import ThreadWorker

_WORKER_LOGGERS = ("onnxlab_workers", "onnxlab.jobs", "onnxlab.runtimes")


class Connect(Protocol):
    def __call__(self, *uploads: "Bundle") -> "Client":
        """Return a client for the lab, which may get ready for the models that it will be sent."""


def _log_worker_to(path: Path, stack: ExitStack) -> None:
    handler = stack.enter_context(closing(logging.FileHandler(path, "w", "utf-8")))
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    for logger in map(logging.getLogger, _WORKER_LOGGERS):
        logger.addHandler(handler)
        stack.callback(logger.removeHandler, handler)


@contextmanager
def _as_worker_failure() -> Iterator[None]:
    """Word an error as the host's, since it is no fault of the command's input."""
    try:
        yield
    except OnnxlabError as error:
        message = f"The local worker cannot start. {error.message}"
        raise MeasureError("worker_failed", message, error.hint) from error


def _start_worker(settings: Settings, url: str, stack: ExitStack) -> "ThreadWorker":
    from onnxlab.jobs.spare_process import spare_process

    spare = stack.enter_context(spare_process())

    from onnxlab_workers.joining import WorkerOptions
    from onnxlab_workers.thread_worker import ThreadWorker

    _log_worker_to(settings.home / "worker.log", stack)
    sizes = settings.cache_mb * 2**20, settings.job_disk_mb * 2**20
    options = WorkerOptions(
        url,
        settings.home / "worker",
        *sizes,
        allow_unconfined=True,
        release_bytes=settings.release_bytes(own_machine=True),
    )
    with _as_worker_failure():
        return stack.enter_context(ThreadWorker(options, spare))


def _start_parsers(
    settings: Settings, uploads: Iterable["Bundle"], stack: ExitStack
) -> list["ConfinedProcess"]:
    """Start a parser for each model that is new to the lab."""
    from onnxlab.model.sandbox import spare_reader

    graphs = {each.manifest.files[each.manifest.graph].sha256 for each in uploads}
    store = open_store(settings)
    return [stack.enter_context(spare_reader()) for each in graphs if not store.may_have(each)]


@contextmanager
def temporary_lab(settings: Settings, *, worker: bool) -> Iterator[Connect]:
    """Run a lab on a home that the caller owns, and yield a function that opens it for a client."""
    tokens: dict[Role, str] = {"worker": secrets.token_hex(24), "admin": secrets.token_hex(24)}
    with ExitStack() as stack:
        url = url_of(listener := stack.enter_context(listen(LOOPBACK, 0)))
        own_worker = _start_worker(settings, url, stack) if worker else None

        def connect(*uploads: "Bundle") -> "Client":
            parsers = _start_parsers(settings, uploads, stack)

            import httpx

            from onnxlab.client.connection import Connection
            from onnxlab.remote.client import Client
            from onnxlab_api.alerts import outbox
            from onnxlab_api.direct import DirectTransport
            from onnxlab_api.periodic_tasks import running_periodic_tasks
            from onnxlab_cli.server.serving import open_lab, running
            from onnxlab_workers.broker import ThreadSender

            broker = ThreadSender(own_worker.offers if own_worker else SimpleQueue())
            lab = open_lab(settings, transient=True, own_tokens=tokens, broker=broker)
            stack.enter_context(closing(lab))
            lab.parser_queue.spares += parsers
            stack.callback(outbox.flush, lab)
            stack.enter_context(running_periodic_tasks(lab))
            web = stack.enter_context(ExitStack())

            @functools.cache
            def web_server() -> httpx.BaseTransport:
                from onnxlab_api.app import create_app

                app = create_app(lab, exposed=False)
                web.enter_context(running(app, listener, None, lifespan="off"))
                return web.enter_context(httpx.HTTPTransport(verify=False))  # It has no TLS.

            transport = DirectTransport(lab, web_server)
            if own_worker:
                stack.callback(own_worker.stop)  # While the lab is still open.
                with _as_worker_failure():
                    own_worker.join(Connection(url, tokens["worker"], transport=transport))
            return Client(url, settings.token or tokens["admin"], transport=transport)

        yield connect
