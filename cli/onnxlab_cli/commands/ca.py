import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from onnxlab.errors import InputError
from onnxlab_cli.commands.serve import TlsNames

if TYPE_CHECKING:
    from onnxlab_cli.settings import Settings


def _expected(settings: "Settings", fingerprint: str | None) -> str | None:
    from onnxlab.client.trust import pin_of

    if fingerprint is None:
        return pin_of(settings.token) if settings.url else None
    if not re.fullmatch(r"[0-9a-f]{64}", digits := fingerprint.strip().replace(":", "").lower()):
        hint = "Give the 64 hexadecimal digits that the server prints as it starts."
        raise InputError("invalid_fingerprint", "That is not a SHA-256 fingerprint.", hint)
    return digits


def _fetched(settings: "Settings", pin: str | None) -> str:
    from onnxlab.client.connection import Connection
    from onnxlab.client.trust import certificates_in, is_loopback

    lab = Connection(str(settings.url))
    if pin:
        return lab.authority(pin)
    url = urlsplit(lab.url)
    local = url.scheme == "http" and is_loopback(str(url.hostname))  # Nobody can come between.
    found = certificates_in(lab.send("GET", f"{lab.url}/ca.pem")) if local else []
    if len(found) != 1:
        message = "Nothing tells which CA is the lab's: ONNXLAB_TOKEN has no fingerprint."
        hint = "Use a new token, or give --fingerprint what the server prints as it starts."
        raise InputError("no_fingerprint", message, hint)
    return found[0]


def _own(settings: "Settings", pin: str | None, redis: Path | None, tls_names: str) -> str:
    from onnxlab.client.trust import fingerprint
    from onnxlab_api.access import authority
    from onnxlab_cli.server.certificate_files import keep_certificate, known_names, own_addresses
    from onnxlab_cli.server.lab_parts import open_keys

    found = authority.certificate(keys := open_keys(settings))
    if pin and pin != fingerprint(found):
        message = f"The CA in {keys.folder} has another fingerprint."
        raise InputError("wrong_fingerprint", message, "For another lab's, set ONNXLAB_URL.")
    if redis:
        names = known_names(tls_names, urls=(settings.broker_url, settings.broker_public_url))
        keep_certificate(keys, redis, names | own_addresses(), lasting=True)
    return found


def _require_replaceable(settings: "Settings", paths: list[Path]) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("unwritable_file", "--redis and --output name one file.", "Name two.")
    for path in paths:
        special = path.is_symlink() or (path.exists() and not path.is_file())
        if special or path.resolve().parent == settings.keys_folder.resolve():
            message = f"{path} is {'no plain file' if special else 'among the keys of the lab'}."
            raise InputError("unwritable_file", message, "Name another file.")


def ca(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write it to this file.")
    ] = None,
    fingerprint: Annotated[
        str | None, typer.Option(help="The SHA-256 that it must have. Default: the token's.")
    ] = None,
    redis: Annotated[
        Path | None,
        typer.Option(help="Beside the server: also write a key and certificate for Redis here."),
    ] = None,
    tls_names: TlsNames = "",
) -> None:
    """Print the lab's CA, for browsers and curl: that of ONNXLAB_URL if set, else this home's."""
    from onnxlab.client import trust
    from onnxlab_cli.atomic_files import replace_file
    from onnxlab_cli.settings import load_settings

    settings = load_settings()
    if redis and settings.url:
        message = "A certificate for Redis is made with the CA's key, and not through ONNXLAB_URL."
        raise InputError("invalid_setting", message, "Run it beside the server, without that.")
    _require_replaceable(settings, [path for path in (output, redis) if path])
    pin = _expected(settings, fingerprint)
    found = _fetched(settings, pin) if settings.url else _own(settings, pin, redis, tls_names)
    if output:
        replace_file(output, found.encode(), 0o644)
    else:
        print(found, end="")
    whose = settings.url or f"the lab in {settings.home}"
    print(f"The CA of {whose} has the SHA-256 {trust.fingerprint(found)}.", file=sys.stderr)
