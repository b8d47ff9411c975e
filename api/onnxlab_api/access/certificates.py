"""Makes the certificates of the lab's CA and of its servers, as PEM with the private key first."""

import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

_YEAR = timedelta(days=365)
"""A server's certificate is valid from a year before it is made, for boards without a clock, until
a year after. Apple's systems refuse more than 825 days in all."""
_RENEWED_BEFORE = timedelta(days=90)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _alternative(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _draft(
    key: ec.EllipticCurvePrivateKey, name: x509.Name, *, ca: bool
) -> x509.CertificateBuilder:
    """Start a certificate with all that strict verification needs, the default from Python 3.13."""
    usage = x509.KeyUsage(
        digital_signature=not ca,
        key_cert_sign=ca,
        crl_sign=ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .add_extension(x509.BasicConstraints(ca, path_length=0 if ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _as_pem(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> bytes:
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(pem, form, serialization.NoEncryption()) + certificate.public_bytes(
        pem
    )


def new_authority() -> bytes:
    """Make a CA. Tokens hold its fingerprint, so it is valid for longer than any token."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"onnxlab CA {secrets.token_hex(4)}")  # Browsers tell CAs apart by name.
    draft = _draft(key, name, ca=True).issuer_name(name)
    draft = draft.not_valid_before(datetime(2000, 1, 1, tzinfo=UTC))
    draft = draft.not_valid_after(datetime.now(UTC) + 100 * _YEAR)
    return _as_pem(key, draft.sign(key, hashes.SHA256()))


class Issuer:
    """The lab's CA, loaded so that it can sign and verify servers' certificates."""

    def __init__(self, authority: bytes) -> None:
        """Raise ValueError or TypeError unless `authority` is a certificate with its key."""
        self._own = x509.load_pem_x509_certificate(authority)
        key = serialization.load_pem_private_key(authority, None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise TypeError("the key is of another kind")
        if key.public_key() != self._own.public_key():
            raise ValueError("the key is another certificate's")
        self._key = key

    def issue(self, names: Iterable[str], now: datetime, *, lasting: bool = False) -> bytes:
        """Make a key and a certificate for a server with these host names and addresses.

        A `lasting` certificate is valid as long as the CA, which browsers would not accept.
        """
        key = ec.generate_private_key(ec.SECP256R1())
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        alternatives = x509.SubjectAlternativeName(map(_alternative, sorted(names)))
        draft = (
            _draft(key, _name("onnxlab"), ca=False)
            .issuer_name(self._own.subject)
            .not_valid_before(self._own.not_valid_before_utc if lasting else now - _YEAR)
            .not_valid_after(self._own.not_valid_after_utc if lasting else now + _YEAR)
        )
        for extension in (issuer, purpose, alternatives):
            draft = draft.add_extension(extension, critical=False)
        return _as_pem(key, draft.sign(self._key, hashes.SHA256()))

    def still_serves(self, issued: bytes, names: Iterable[str], now: datetime) -> bool:
        """Return whether a certificate is from this CA, has all the names, and needs no renewal."""
        try:
            found = x509.load_pem_x509_certificate(issued)
            found.verify_directly_issued_by(self._own)
        except (ValueError, InvalidSignature):
            return False
        covered = found.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        fresh = found.not_valid_before_utc < now < found.not_valid_after_utc - _RENEWED_BEFORE
        return fresh and set(map(_alternative, names)) <= set(covered)
