"""Celery's settings, and the sending side that the API uses.

The database is the only truth. A message says no more than "try to claim this job", and may be
lost or doubled, so the broker's own acknowledgements and redelivery are left unused.
"""

import hashlib
import secrets
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from onnxlab.client import trust
from onnxlab.errors import UnreachableError

if TYPE_CHECKING:
    from celery import Celery

TASK_NAME = "onnxlab.measure_job"
_SQLITE = "onnxlabsql"
_PREFIX = "onnxlab:"
_CA_OPTION = "ssl_ca_data"
"""The key under which a worker's broker URL carries the CA. The name is redis-py's."""
_SENDING = {
    "max_retries": 0,
    "socket_timeout": 2,
    "socket_connect_timeout": 1,
    "max_connections": 64,  # More than the API has threads.
}
LONGEST_REQUEST_S = _SENDING["socket_connect_timeout"] + _SENDING["socket_timeout"]
_CONSUMING = {
    # Otherwise Redis hands a running job's message to another worker after a while.
    "ack_emulation": False,
    "socket_timeout": 10,
    "socket_connect_timeout": 2,
    "socket_keepalive": True,
    "health_check_interval": 25,
}
_CONSUMER_COMMANDS = ("ping", "select", "brpop", "sadd", "llen", "exists", "multi", "exec")


def sqlite_broker_url(path: Path) -> str:
    return f"{_SQLITE}+sqlite:///{quote(str(path))}"


def is_redis(url: str) -> bool:
    return url.startswith(("redis://", "rediss://"))


def with_login(url: str, login: str = "") -> str:
    """Return a Redis URL with its login replaced by `USER:PASSWORD@`, or by nothing."""
    parts = urlsplit(url)
    return parts._replace(netloc=login + parts.netloc.rpartition("@")[2]).geturl()


def with_address(url: str, address: str) -> str:
    """Return a Redis URL with its address replaced by `HOST:PORT`."""
    parts = urlsplit(url)
    return parts._replace(netloc="".join(parts.netloc.rpartition("@")[:2]) + address).geturl()


def queue_name(host_id: str) -> str:
    return f"host.{host_id}"


def _with_ca(url: str, certificates: str) -> str:
    parts = urlsplit(url)
    query = urlencode([*parse_qsl(parts.query), (_CA_OPTION, certificates)])
    return parts._replace(query=query).geturl()


def split_ca(url: str) -> tuple[str, str]:
    """Return a broker's URL without the CA in it, and that CA as PEM, which may be empty."""
    if not url.startswith("rediss://"):
        return url, ""
    parts = urlsplit(url)
    options = dict(parse_qsl(parts.query))
    certificates = options.pop(_CA_OPTION, "")
    return parts._replace(query=urlencode(options)).geturl(), certificates


def _tls_settings(authorities: str, pin: str | None) -> dict[str, Any]:
    if not authorities:  # kombu's own default accepts any certificate.
        return {"broker_use_ssl": {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}}
    only_lab_ca = set(trust.certificates_in(authorities.encode())) == {
        trust.pinned_in(authorities.encode(), pin)
    }
    return {
        "broker_transport": "onnxlab_workers.tls_transport:Transport",
        "broker_use_ssl": {"authorities": authorities, "any_name": only_lab_ca},
    }


def make_app(
    broker_url: str, *, sending: bool = False, ca_file: Path | None = None, pin: str | None = None
) -> "Celery":
    """Return a Celery app for a worker, or with `sending`, for the API.

    Over TLS the app trusts only the CA in the URL and `ca_file`, or with neither, the system's
    roots. `pin` is the fingerprint of the lab's own CA.
    """
    from celery import Celery  # It is slow to import, and a temporary lab does without.
    from kombu.transport import TRANSPORT_ALIASES

    TRANSPORT_ALIASES[_SQLITE] = "onnxlab_workers.sqlite_transport:Transport"
    broker_url, authorities = split_ca(broker_url)
    options: dict[str, Any] = {"connect_args": {"timeout": 30}}
    if is_redis(broker_url):
        options = {"global_keyprefix": _PREFIX, **(_SENDING if sending else _CONSUMING)}
    app = Celery("onnxlab", set_as_current=False, fixups=[])
    app.conf.update(
        # Unlike broker_url, these two cannot be overridden by a stray CELERY_BROKER_URL.
        broker_read_url=broker_url,
        broker_write_url=broker_url,
        broker_transport_options=options,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        task_ignore_result=True,
        task_acks_late=False,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    if broker_url.startswith("rediss://"):
        authorities += trust.read_ca_file(ca_file) if ca_file else ""
        app.conf.update(_tls_settings(authorities, pin))
    return app


class Login(NamedTuple):
    """A host's access to the broker."""

    url: str
    """What a worker connects to."""
    secret_hash: str | None
    """The hash of the password made for this host, for `Sender.admit`. None if none was made."""


class Sender:
    """The API's side of the broker: it offers jobs, and manages the hosts' queues and logins."""

    def __init__(
        self, url: str, public_url: str | None = None, ca_file: Path | None = None
    ) -> None:
        """`public_url` is the broker as workers reach it. A login in it is handed on as it is."""
        self._url = url
        self._public_url = public_url or (with_login(url) if is_redis(url) else url)
        if ca_file and self._public_url.startswith("rediss://"):
            self._public_url = _with_ca(self._public_url, trust.read_ca_file(ca_file))
        self._app = make_app(url, sending=True, ca_file=ca_file)
        self._connection = self._app.connection_for_write()

    def new_login(self, host_id: str) -> Login:
        """Make a password for a host, unless the broker has no logins or a shared one."""
        if not is_redis(self._url) or "@" in self._public_url:
            return Login(self._public_url, None)
        password = secrets.token_hex(24)
        url = with_login(self._public_url, f"{queue_name(host_id)}:{password}@")
        return Login(url, hashlib.sha256(password.encode()).hexdigest())

    def admit(self, host_id: str, secret_hash: str) -> None:
        """Let a host's login take messages from its own queue, and do nothing else.

        Redis forgets this when it restarts, so call it again now and then.
        """
        queue = queue_name(host_id)
        # kombu keeps a list for each band of priorities, behind a separator of two bytes.
        keys = (queue, f"{queue}??[369]", f"_kombu.binding*.{queue}")
        rules = [*(f"~{_PREFIX}{key}" for key in keys), *(f"+{c}" for c in _CONSUMER_COMMANDS)]
        self._command("ACL SETUSER", queue, "reset", "on", f"#{secret_hash}", *rules)

    def expel(self, host_id: str) -> None:
        """Withdraw what `admit` allowed, and close the host's connections."""
        self._command("ACL DELUSER", queue_name(host_id))

    def reset_queue(self, host_id: str) -> None:
        """Create or empty a host's queue.

        On SQLite this also deletes the consumed messages, and spares the API and the worker a race
        to create the queue.
        """
        with self._channel() as channel:
            channel.queue_declare(queue_name(host_id))
            channel.queue_purge(queue_name(host_id))

    def offer(self, job_id: str, host_id: str) -> None:
        """Tell a host to try to claim a job."""
        with self._as_unreachable():
            self._app.send_task(TASK_NAME, [job_id], queue=queue_name(host_id), ignore_result=True)

    def unread(self, host_id: str) -> int:
        """Count the offers that lie in a host's queue."""
        with self._as_unreachable(), self._app.pool.acquire(block=True) as connection:
            return int(connection.default_channel.queue_declare(queue_name(host_id)).message_count)

    def check(self) -> None:
        """Raise an UnreachableError unless the broker answers."""
        if is_redis(self._url):
            return self._command("PING")
        with self._channel():
            return None

    def close(self) -> None:
        self._connection.release()
        self._app.close()

    def _command(self, *words: str) -> None:
        """Send Redis a command. Every heartbeat does, so the connection is kept open."""
        with self._as_unreachable(), self._connection.default_channel.conn_or_acquire() as redis:
            redis.execute_command(*words)

    @contextmanager
    def _channel(self) -> Iterator[Any]:
        with self._as_unreachable(), self._app.connection_for_write() as connection:
            yield connection.default_channel

    @contextmanager
    def _as_unreachable(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # kombu passes on each transport's own kinds.
            message = f"The lab cannot use its broker: {error}"
            hint = "Check Redis, and that the login in ONNXLAB_BROKER_URL may run ACL SETUSER."
            if "CERTIFICATE_VERIFY_FAILED" in message:
                hint = "Set ONNXLAB_CA_FILE to Redis's CA, and use a name that its certificate has."
            raise UnreachableError("broker_unavailable", message, hint) from error


class ThreadSender(Sender):
    """The broker of a temporary lab, whose only worker is a thread of the same process."""

    def __init__(self, offers: SimpleQueue[str | None]) -> None:
        """`offers` takes the ids of the jobs that are offered."""
        self._url = self._public_url = "memory://"
        self._offers = offers

    def expel(self, host_id: str) -> None:
        """Do nothing, as no host has a login here."""

    def reset_queue(self, host_id: str) -> None:
        """Do nothing, as the queue is as new as the worker."""

    def offer(self, job_id: str, host_id: str) -> None:
        self._offers.put(job_id)

    def unread(self, host_id: str) -> int:
        return self._offers.qsize()

    def check(self) -> None:
        """Do nothing, as this broker cannot be away."""

    def close(self) -> None:
        """Do nothing, as nothing is open."""
