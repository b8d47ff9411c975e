"""Finds slips in the settings with which a server would start, and then lose files or callers."""

import difflib
import logging
import os

from onnxlab.client.trust import fingerprint
from onnxlab.errors import InputError
from onnxlab_api.access import authority
from onnxlab_api.context import Lab
from onnxlab_cli.settings import Settings

log = logging.getLogger(__name__)

_PREFIX = "ONNXLAB_"
_CA_OBJECT = "onnxlab-ca-fingerprint"


def warn_of_misspelt_variables() -> None:
    """Name each variable that is nearly a setting. Others may be a script's or a cluster's own."""
    known = [name.upper() for name in Settings.model_fields]
    for variable in sorted(os.environ):
        name = variable.upper().removeprefix(_PREFIX)
        if variable.upper().startswith(_PREFIX) and name not in known:
            for meant in difflib.get_close_matches(name, known, n=1, cutoff=0.8):
                log.warning("%s is no setting. Did you mean %s%s?", variable, _PREFIX, meant)


def require_named_bucket(settings: Settings) -> None:
    """Refuse a bucket's server with no bucket, as uploads would go to a disk that nobody keeps."""
    if settings.s3_endpoint and not isinstance(settings.store, str):
        message = "ONNXLAB_S3_ENDPOINT is set, but ONNXLAB_STORE names no bucket."
        hint = "Set it to s3://BUCKET/PREFIX. To keep the files in a folder, unset the endpoint."
        raise InputError("invalid_setting", message, hint)


def require_keys_of_other_replicas(lab: Lab) -> None:
    """Refuse another CA than the one with which a server first used the bucket.

    Workers and commands would trust only some of the replicas.
    """
    own = fingerprint(authority.certificate(lab.keys))
    if lab.store.first_note(_CA_OBJECT, own) != own:
        message = (
            f"{lab.keys.folder} has another CA than the lab's servers have used with "
            f"{lab.store.location}. Every replica must have the same keys."
        )
        hint = (
            "Set ONNXLAB_KEYS to a copy of their keys folder. If you have replaced the CA on "
            f"purpose, stop them and delete the object {lab.store.location}/{_CA_OBJECT}."
        )
        raise InputError("other_keys", message, hint)
