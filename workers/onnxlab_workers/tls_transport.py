"""kombu's Redis transport, for a broker whose CA is known.

redis-py would trust the system's roots as well, so that any of them could vouch for the broker. It
takes no SSL context of the caller's, so this overrides the private method that makes one.
"""

import socket
from typing import Any

from kombu.transport import redis as kombu_redis
from redis import SSLConnection

from onnxlab.client.trust import trusting_only


class _Connection(SSLConnection):
    def __init__(self, authorities: str, any_name: bool, **options: Any) -> None:
        super().__init__(**options)
        self._context = trusting_only(authorities, any_name=any_name)

    def _wrap_socket_with_ssl(self, sock: socket.socket) -> socket.socket:
        sock.settimeout(self.socket_connect_timeout)
        secured = self._context.wrap_socket(sock, server_hostname=self.host)
        secured.settimeout(self.socket_timeout)
        return secured


class _Channel(kombu_redis.Channel):
    connection_class_ssl: Any = _Connection


class Transport(kombu_redis.Transport):
    Channel = _Channel
