"""How a client recognizes its lab: by the fingerprint of the lab's CA, with which a token ends."""

import hashlib
import re
import ssl
from ipaddress import ip_address
from pathlib import Path

from onnxlab.errors import InputError

SET_CA = "Set ONNXLAB_CA_FILE to the PEM certificate of the CA that signed the lab's."
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----")


def certificates_in(content: bytes) -> list[str]:
    """Return each certificate in a PEM file. Keys and all other text are left out."""
    return [f"{found.decode()}\n" for found in _CERTIFICATE.findall(content)]


def read_ca_file(path: Path) -> str:
    try:
        found = "".join(certificates_in(path.read_bytes()))
        trusting_only(found)
    except (OSError, ValueError) as error:
        message = f"{path} holds no certificate that can be read: {error}"
        raise InputError("invalid_setting", message, SET_CA) from error
    return found


def fingerprint(certificate: str) -> str:
    """Return a certificate's SHA-256, as browsers and openssl show it."""
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest()


def token_suffix(certificate: str) -> str:
    return f"_{fingerprint(certificate)}"


def pin_of(token: str | None) -> str | None:
    """Return the fingerprint of the CA that a token names, if it names one."""
    found = re.fullmatch(r"onnxlab_[0-9a-f]+_([0-9a-f]{64})", token or "")
    return found[1] if found else None


def pinned_in(content: bytes, pin: str | None) -> str | None:
    """Return the one certificate with that fingerprint. Those beside it are not to be trusted."""
    try:
        return next((each for each in certificates_in(content) if fingerprint(each) == pin), None)
    except ValueError:
        return None


def trusting_only(certificates: str, *, any_name: bool = False) -> ssl.SSLContext:
    """Return a TLS context that trusts only these certificates.

    `any_name` is for a lab's own CA. That signs for nobody else, so the address by which the lab
    was reached does not matter.
    """
    if not certificates:  # The system's roots would take their place.
        raise ValueError("there is none in PEM format")
    context = ssl.create_default_context(cadata=certificates)
    context.check_hostname = not any_name
    return context


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
