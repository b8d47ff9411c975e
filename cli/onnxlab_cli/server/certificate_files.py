"""Keeps a certificate of the lab's CA in a file, for the names by which this machine is reached."""

import contextlib
import re
import socket
from collections.abc import Iterable
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from onnxlab.errors import InputError
from onnxlab_api.access import authority
from onnxlab_api.access.certificates import Issuer
from onnxlab_api.access.keys import Keys
from onnxlab_cli.atomic_files import replace_file


def _as_certified(name: str) -> str:
    """Return a host's name or address as a certificate spells it, or raise a ValueError."""
    with contextlib.suppress(ValueError):
        return str(ip_address(name.strip("[]").partition("%")[0]))
    encoded = name.removesuffix(".").encode("idna").decode().lower()
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", encoded):
        raise ValueError(name)
    return encoded


def _usable(names: Iterable[str]) -> set[str]:
    found = set()
    for name in names:
        with contextlib.suppress(ValueError):
            found.add(_as_certified(name))
    return found


def known_names(asked: str, *others: str, urls: Iterable[object] = ()) -> set[str]:
    """Return the names to certify: this machine's, those in `urls`, and those of --tls-names."""
    named = asked.replace(",", " ").split()
    if wrong := [name for name in named if not _usable([name])]:
        message = f"{wrong[0]!r} is neither a host's name nor an IP address."
        hint = "Write --tls-names, or ONNXLAB_TLS_NAMES, as in lab.example.com,192.0.2.7."
        raise InputError("invalid_setting", message, hint)
    own = socket.gethostname()
    named += ["localhost", "127.0.0.1", "::1", own, f"{own.partition('.')[0]}.local"]
    named += [socket.getfqdn(), *(urlsplit(str(url)).hostname or "" for url in urls if url)]
    return _usable([*named, *others])


def own_addresses() -> set[str]:
    families = (socket.AF_INET, socket.AF_INET6)
    found = (each for listed in psutil.net_if_addrs().values() for each in listed)
    usable = _usable(each.address for each in found if each.family in families)
    return {address for address in usable if not ip_address(address).is_link_local}


def keep_certificate(keys: Keys, path: Path, names: set[str], *, lasting: bool = False) -> None:
    """Make sure that the file holds a valid certificate for the names.

    One that still serves is left alone, since a browser may have been told to accept it.
    """
    try:
        issuer = Issuer(authority.key_and_certificate(keys))
    except (ValueError, TypeError) as error:
        raise authority.damaged(keys) from error
    now = datetime.now(UTC)
    with contextlib.suppress(OSError):
        if issuer.still_serves(path.read_bytes(), names, now):
            return
    replace_file(path, issuer.issue(names, now, lasting=lasting), 0o600)
