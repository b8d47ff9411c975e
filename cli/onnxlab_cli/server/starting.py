"""Starts a whole lab on a home: its listeners, its TLS, its API and its own worker."""

import _thread
import secrets
import ssl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from onnxlab_cli.server.listening import (
    LOOPBACK,
    ListenAddress,
    is_exposed,
    listen,
    own_address,
    url_of,
)
from onnxlab_cli.server.local_worker import LocalWorker
from onnxlab_cli.settings import Settings

if TYPE_CHECKING:
    from onnxlab.schema.tokens import Role
    from onnxlab_api.context import Lab


class Started(NamedTuple):
    """How to reach a lab that has just been started."""

    url: str
    local_url: str
    """For this machine's own use, under a name that no certificate has to cover."""
    token: str
    """An admin's token, which only this process knows."""
    locked: bool
    """Whether the lab requires tokens, and has none yet."""
    fingerprint: str | None
    """The fingerprint of the lab's CA, if the lab shows a certificate from that."""
    joining: str
    """The variables with which a worker joins it."""


def _own_tls(settings: Settings, lab: "Lab", where: ListenAddress) -> tuple[ssl.SSLContext, str]:
    """Return a TLS context with the lab's own certificate, and the fingerprint of its CA."""
    from onnxlab.client.trust import fingerprint
    from onnxlab_api.access.authority import certificate
    from onnxlab_cli.server.certificate_files import known_names
    from onnxlab_cli.server.tls import own_certificate

    urls = (lab.public_url, settings.broker_public_url, settings.broker_url)
    names = known_names(where.tls_names, where.host, urls=urls)
    return own_certificate(lab.keys, settings.home, names), fingerprint(certificate(lab.keys))


def _given_tls(settings: Settings) -> ssl.SSLContext:
    from onnxlab_cli.server.tls import given_certificate

    return given_certificate(settings.tls_cert, settings.tls_key)


@contextmanager
def embedded_lab(
    settings: Settings, where: ListenAddress, *, worker: bool, transient: bool
) -> Iterator[Callable[[], Started]]:
    """Run a lab on a home that the caller owns, and yield the function that starts its API.

    The worker starts up meanwhile: its first request waits in the listener's backlog.
    """
    own_tokens: dict[Role, str] = {"worker": secrets.token_hex(24), "admin": secrets.token_hex(24)}
    with ExitStack() as stack:
        listener = stack.enter_context(listen(where.host, where.port))
        exposed = is_exposed(listener)
        has_given_certificate = not transient and bool(settings.tls_cert or settings.tls_key)
        secure = has_given_certificate or (exposed and not settings.plain_http)
        plain_listener = stack.enter_context(listen(LOOPBACK, 0)) if secure or exposed else None
        worker_listener = where.worker_port and stack.enter_context(
            listen(where.host, where.worker_port)
        )
        url, local_url = (
            url_of(listener, "https" if secure else "http"),
            url_of(plain_listener or listener),
        )
        if worker:
            give_up = _thread.interrupt_main
            # A temporary lab is never idle, so it does not calibrate.
            uncalibrated = settings.model_copy(update={"calibrate_on_joining": False})
            stack.enter_context(
                LocalWorker(
                    uncalibrated if transient else settings,
                    local_url,
                    own_tokens["worker"],
                    give_up,
                    exposed=exposed,
                )
            )

        def start() -> Started:
            from onnxlab_api.access.permissions import has_tokens
            from onnxlab_api.models.parsers import check_confinement
            from onnxlab_cli.server.serving import open_lab, serving

            lab = open_lab(settings, transient=transient, own_tokens=own_tokens)
            if exposed:
                check_confinement(lab, exposed=True)
            if not (lab.public_url or transient):
                lab = replace(lab, public_url=own_address(listener, url))
            lab_tls = fingerprint = None
            if worker_listener or (secure and not has_given_certificate):
                lab_tls, fingerprint = _own_tls(settings, lab, where)
            main_tls = (
                _given_tls(settings) if has_given_certificate else lab_tls if secure else None
            )
            others = [
                (each, tls)
                for each, tls in ((plain_listener, None), (worker_listener, lab_tls))
                if each
            ]
            stack.enter_context(serving(lab, listener, main_tls, others))
            with lab.database.read() as session:
                tokens = has_tokens(session)
            joining = f"ONNXLAB_URL={lab.public_url if exposed else url}"
            joining += " ONNXLAB_TOKEN=..." * (exposed or tokens)
            locked = exposed and not tokens
            return Started(url, local_url, own_tokens["admin"], locked, fingerprint, joining)

        yield start
