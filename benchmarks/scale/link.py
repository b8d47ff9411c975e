"""A proxy on loopback that delays PostgreSQL's replies, as a network would."""

import contextlib
import multiprocessing
import socket
import threading
import time


def _forward(source: socket.socket, target: socket.socket, delay_s: float) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(2**18):
            if delay_s:
                time.sleep(delay_s)
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def _serve(listener: socket.socket, port: int, delay_s: float) -> None:
    while True:
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for source, target, delay in ((client, server, 0), (server, client, delay_s)):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_forward, args=(source, target, delay), daemon=True).start()


@contextlib.contextmanager
def delayed(url: str, port: int, delay_ms: float):
    """Yield a URL of the same database, with `delay_ms` added to each round trip."""
    if not delay_ms:
        yield url
        return
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = multiprocessing.Process(target=_serve, args=(listener, port, delay_ms / 1000))
        proxy.start()
        try:
            yield url.replace(f":{port}/", f":{listener.getsockname()[1]}/")
        finally:
            proxy.kill()
            proxy.join()
