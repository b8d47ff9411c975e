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
    """Return the IPv4 address that an IPv6 address stands for, or else the address itself."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_allowed(address: Address, networks: Networks) -> bool:
    """Return whether an address is public, or is in one of the allowed `networks`."""
    address = _unwrapped(address)
    if any(address in network for network in networks):
        return True
    special = address.is_multicast or any(address in network for network in _SPECIAL)
    return address.is_global and not special and (address.version == 4 or address in _IPV6_IN_USE)


def literal(host: str) -> list[Address]:
    """Return the addresses that a host stands for without a DNS look-up, if any."""
    try:
        return [ip_address(host.strip("[]"))]
    except ValueError:
        return _LOOPBACK if host.lower().rstrip(".") == "localhost" else []


def check_literal(host: str, networks: Networks) -> None:
    """Refuse a new channel whose host is a private address that is not allowed.

    A host name may change its address, so names are checked at each connection instead.
    """
    if (found := literal(host)) and not any(is_allowed(each, networks) for each in found):
        message = f"{found[0]} is a private address, which ONNXLAB_CHANNEL_NETWORKS does not allow."
        hint = (
            f"The lab's operator can allow it by starting the server with {found[0]}, or its "
            "range, in ONNXLAB_CHANNEL_NETWORKS."
        )
        raise InputError("channel_not_allowed", message, hint)


@dataclass
class Guard:
    """Checks every connection that one attempt to send a message makes."""

    networks: Networks
    refused: bool = False
    """Whether the latest connection was refused. Libraries hide the guard's error in their own."""

    def check(self, address: str) -> None:
        """Refuse an address with an OSError, so that the host name's next address is tried."""
        try:
            self.refused = not is_allowed(ip_address(address), self.networks)
        except ValueError:  # A host name that has not been looked up.
            self.refused = True
        if self.refused:
            raise PermissionError("Channels may not send to this address.")

    def host_for_proxy(self, host: str, verified: bool) -> str:
        """Check a host's addresses, and return the name or address to ask the proxy for.

        The proxy would look a name up again and might get another answer. So it gets the name only
        if the receiver must prove that name with a certificate.
        """
        if {network.version for network in self.networks if network.prefixlen == 0} == {4, 6}:
            return host
        answers = socket.getaddrinfo(host.encode(), 0, type=socket.SOCK_STREAM)
        found = [str(each[4][0]) for each in answers]
        for address in found:
            self.check(address)
        return host if verified else min(found, key=lambda address: ":" in address)
