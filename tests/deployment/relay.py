"""A way to a server on loopback that a test can cut, since SeaweedFS is slow to start again."""

import contextlib
import socket
import socketserver
import threading


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay = self.server
        with socket.create_connection(("127.0.0.1", relay.target)) as onward:
            ends = self.request, onward
            back = threading.Thread(target=self._pass, args=(*ends[::-1], True), daemon=True)
            back.start()
            self._pass(*ends, False)
            back.join()

    def _pass(self, source, sink, is_reply):
        relay = self.server
        with contextlib.suppress(OSError):
            while (chunk := source.recv(2**16)) and not relay.down:
                if not (chunk := relay.change_reply(chunk) if is_reply else chunk):
                    break
                relay.received += len(chunk) * is_reply
                sink.sendall(chunk)
        for each in (source, sink):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


class Relay(socketserver.ThreadingTCPServer):
    """While `down`, it ends each connection. So it does where `change_reply` returns nothing."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target, self.url = target, f"http://127.0.0.1:{self.server_address[1]}"
        self.down, self.received, self.change_reply = False, 0, lambda chunk: chunk
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
