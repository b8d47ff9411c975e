"""The lab's own certificate authority. It is made when it is first needed."""

from onnxlab.client import trust
from onnxlab.errors import InputError
from onnxlab_api.access.keys import Keys

FILE_NAME = "authority.pem"


def _make() -> bytes:
    from onnxlab_api.access.certificates import new_authority  # Slow to import.

    return new_authority()


def key_and_certificate(keys: Keys) -> bytes:
    """They are in one file, so that they come into being together."""
    return keys.read_or_make(FILE_NAME, _make)


def damaged(keys: Keys) -> InputError:
    message = f"{keys.folder / FILE_NAME} does not hold a CA's certificate and its private key."
    hint = "Put your copy back. If you delete it, the lab makes a new CA, and needs new tokens."
    return InputError("invalid_setting", message, hint)


def certificate(keys: Keys) -> str:
    """As PEM. It is no secret."""
    try:
        (found,) = trust.certificates_in(key_and_certificate(keys))
        trust.trusting_only(found)
    except (ValueError, OSError) as error:
        raise damaged(keys) from error
    return found


def token_suffix(keys: Keys) -> str:
    """What a new token carries, so that its holder can recognize the lab."""
    return trust.token_suffix(certificate(keys))
