"""Ways to break a cluster, for the tests and the soak."""

import contextlib
import errno
import os
import signal
import socket
import subprocess
from pathlib import Path

from onnxlab_workers.broker import Sender
from tests.processes import ONNXLAB, PATIENCE_S


@contextlib.contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def flush(redis):
    with redis.connect() as client:
        client.flushall()


def deliver(redis, job_id, host_ids):
    """Offer a job to hosts, with the very message that the lab sends."""
    with contextlib.closing(Sender(redis.url, ca_file=redis.ca_file)) as sender:
        for host_id in host_ids:
            sender.offer(job_id, host_id)


@contextlib.contextmanager
def half_an_upload(cluster, content):
    """Send the first half of an upload, and close the connection when the block ends."""
    request = cluster.api.build_request("POST", "/runs", files={"model": ("cut.onnx", content)})
    headers = "".join(f"{name}: {text}\r\n" for name, text in request.headers.items())
    body = request.read()
    plain = socket.create_connection((request.url.host, request.url.port), PATIENCE_S)
    with cluster.tls.wrap_socket(plain, server_hostname=request.url.host) as connection:
        connection.sendall(f"POST {request.url.path} HTTP/1.1\r\n{headers}\r\n".encode())
        connection.sendall(body[: len(body) // 2])
        yield


class SmallDisk:
    """A real tmpfs on `folder`, in a user namespace, for programs that start through `command`."""

    def __init__(self, folder, megabytes):
        folder.mkdir(parents=True)
        script = f'mount -t tmpfs -o size={megabytes}m tmpfs "$0" && echo mounted && exec cat'
        self._holder = subprocess.Popen(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "a full disk needs user namespaces: unshare -Urm"
        pid = self._holder.pid
        self.command = ("nsenter", f"-t{pid}", "-U", "-m", "--preserve-credentials", ONNXLAB)
        self.from_outside = Path(f"/proc/{pid}/root{folder}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate()

    @contextlib.contextmanager
    def full(self, but_bytes=0):
        path = self.from_outside / "filler"
        with path.open("wb", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(2**20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            os.truncate(path, filler.tell() - but_bytes)
        try:
            yield
        finally:
            path.unlink()
