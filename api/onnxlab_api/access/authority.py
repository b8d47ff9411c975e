"""The lab's own certificate authority (CA), which is made when it is first needed."""

from onnxlab.client import trust
from onnxlab.errors import InputError
from onnxlab_api.access.keys import Keys

FILE_NAME = "authority.pem"


def _make() -> bytes:
    from onnxlab_api.access.certificates import new_authority  # Slow to import.

    return new_authority()


def key_and_certificate(keys: Keys) -> bytes:
    """Return the CA's key and certificate as PEM. One file holds both, so both appear at once."""
    return keys.read_or_make(FILE_NAME, _make)


def damaged(keys: Keys) -> InputError:
    """Return the error for a CA file that cannot be used."""
    message = f"{keys.folder / FILE_NAME} does not hold a CA's certificate and its private key."
    hint = "Put your copy back. If you delete it, the lab makes a new CA, and needs new tokens."
    return InputError("invalid_setting", message, hint)


def certificate(keys: Keys) -> str:
    """Return the CA's certificate as PEM. The certificate is public."""
    try:
        (found,) = trust.certificates_in(key_and_certificate(keys))
        trust.trusting_only(found)
    except (ValueError, OSError) as error:
        raise damaged(keys) from error
    return found


def token_suffix(keys: Keys) -> str:
    """Return the CA's fingerprint, with which a new token ends so that its holder knows the lab."""
    return trust.token_suffix(certificate(keys))
