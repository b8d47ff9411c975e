"""The addresses to which a channel may send: public ones, and those that the operator allowed."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from onnxlab.errors import InputError

Address = IPv4Address | IPv6Address
Networks = Sequence[IPv4Network | IPv6Network]

_IPV6_IN_USE = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Some releases of Python take these for global. The first is Azure's service for its own machines.
_SPECIAL = [ip_network(each) for each in ("168.63.129.16", "192.0.0.0/24", "3fff::/20")]
_LOOPBACK: list[Address] = [IPv4Address("127.0.0.1"), IPv6Address("::1")]


def _unwrapped(address: Address) -> Address:
    """An IPv6 address may stand for an IPv4 one."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_allowed(address: Address, networks: Networks) -> bool:
    address = _unwrapped(address)
    if any(address in network for network in networks):
        return True
    special = address.is_multicast or any(address in network for network in _SPECIAL)
    return address.is_global and not special and (address.version == 4 or address in _IPV6_IN_USE)


def literal(host: str) -> list[Address]:
    """What a host stands for without being looked up."""
    try:
        return [ip_address(host.strip("[]"))]
    except ValueError:
        return _LOOPBACK if host.lower().rstrip(".") == "localhost" else []


def check_literal(host: str, networks: Networks) -> None:
    """For a new channel. A name may change its address, so that is judged at each connection."""
    if (found := literal(host)) and not any(is_allowed(each, networks) for each in found):
        message = f"{found[0]} is a private address, which ONNXLAB_CHANNEL_NETWORKS does not allow."
        hint = (
            f"The lab's operator can allow it by starting the server with {found[0]}, or its "
            "range, in ONNXLAB_CHANNEL_NETWORKS."
        )
        raise InputError("channel_not_allowed", message, hint)


@dataclass
class Guard:
    """Applies the rule to the connections of one attempt."""

    networks: Networks
    refused: bool = False
    """Whether it refused the latest one. Libraries bury its error in theirs."""

    def check(self, address: str) -> None:
        """It raises an OSError, so that a name's next address is tried."""
        try:
            self.refused = not is_allowed(ip_address(address), self.networks)
        except ValueError:  # It is yet to be looked up.
            self.refused = True
        if self.refused:
            raise PermissionError("Channels may not send to this address.")

    def host_for_proxy(self, host: str, verified: bool) -> str:
        """What to ask the operator's proxy for. It would look a name up anew, and might get
        another answer, so it gets the name only if the receiver must prove it by a certificate."""
        if {network.version for network in self.networks if network.prefixlen == 0} == {4, 6}:
            return host
        answers = socket.getaddrinfo(host.encode(), 0, type=socket.SOCK_STREAM)
        found = [str(each[4][0]) for each in answers]
        for address in found:
            self.check(address)
        return host if verified else min(found, key=lambda address: ":" in address)
