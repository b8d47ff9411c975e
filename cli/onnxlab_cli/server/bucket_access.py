"""Reads from the settings how to reach a bucket, and refuses what would be unsafe."""

import ssl

from onnxlab.client.trust import is_loopback
from onnxlab.errors import InputError
from onnxlab_cli.settings import Settings
from onnxlab_db.bucket import Access


def _invalid(message: str, hint: str) -> InputError:
    return InputError("invalid_setting", message, hint)


def _login(settings: Settings) -> tuple[str, str] | None:
    key_id, secret = settings.s3_access_key_id, settings.s3_secret_access_key
    if key_id and secret:
        return key_id, secret
    if settings.s3_cloud_credentials and not (key_id or secret):
        return None
    hint = (
        "Set both ONNXLAB_S3_ACCESS_KEY_ID and ONNXLAB_S3_SECRET_ACCESS_KEY. To use the role of "
        "this machine or pod instead, set neither, and ONNXLAB_S3_CLOUD_CREDENTIALS=1."
    )
    raise _invalid("The lab has no access key for its bucket.", hint)


def bucket_access(settings: Settings) -> Access:
    """Return how to reach the bucket. Neither its server nor its credentials are ever guessed."""
    if not (endpoint := settings.s3_endpoint):
        hint = "Set it to the bucket's server, such as https://s3.eu-west-1.amazonaws.com."
        raise _invalid("A store in a bucket needs ONNXLAB_S3_ENDPOINT.", hint)
    private = endpoint.scheme == "https" or is_loopback(str(endpoint.host).strip("[]"))
    if not (private or settings.s3_plain_http):
        hint = (
            "Write ONNXLAB_S3_ENDPOINT with https://. To do without, set ONNXLAB_S3_PLAIN_HTTP=1."
        )
        raise _invalid(f"Models would cross the network to {endpoint.host} without TLS.", hint)
    if settings.s3_ca_file:
        try:
            ssl.create_default_context(cafile=settings.s3_ca_file)
        except OSError as error:
            message = f"{settings.s3_ca_file} holds no certificate that can be read."
            raise _invalid(message, "Set ONNXLAB_S3_CA_FILE to a PEM file.") from error
    url = str(endpoint).rstrip("/")
    return Access(url, settings.s3_region, _login(settings), settings.s3_ca_file)
