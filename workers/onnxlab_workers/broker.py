"""Celery's settings, and the sending side that the API uses.

The database is the only truth. A message says no more than "try to claim this job", and may be
lost or doubled, so the broker's own acknowledgements and redelivery are left unused.
"""

from pathlib import Path
from urllib.parse import quote

from celery import Celery
from kombu.transport import TRANSPORT_ALIASES

TASK_NAME = "onnxlab.measure_job"
_SQLITE = "onnxlabsql"

TRANSPORT_ALIASES[_SQLITE] = "onnxlab_workers.sqlite_transport:Transport"


def sqlite_broker_url(path: Path) -> str:
    return f"{_SQLITE}+sqlite:///{quote(str(path))}"


def queue_name(host_id: str) -> str:
    return f"host.{host_id}"


def make_app(broker_url: str) -> Celery:
    app = Celery("onnxlab", set_as_current=False, fixups=[])
    app.conf.update(
        # Unlike broker_url, these two cannot be overridden by a stray CELERY_BROKER_URL.
        broker_read_url=broker_url,
        broker_write_url=broker_url,
        broker_transport_options={"connect_args": {"timeout": 30}},
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        task_ignore_result=True,
        task_acks_late=False,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app


class Sender:
    def __init__(self, broker_url: str) -> None:
        self.url = broker_url
        self._app = make_app(broker_url)

    def reset_queue(self, host_id: str) -> None:
        """Create or empty a host's queue. On SQLite that also deletes the consumed messages,
        and spares the API and the worker a race to create it."""
        with self._app.connection_for_write() as connection:
            connection.default_channel.queue_declare(queue_name(host_id))
            connection.default_channel.queue_purge(queue_name(host_id))

    def offer(self, job_id: str, host_id: str) -> None:
        self._app.send_task(TASK_NAME, args=[job_id], queue=queue_name(host_id), ignore_result=True)

    def close(self) -> None:
        self._app.close()
