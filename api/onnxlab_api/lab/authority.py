"""The lab's own certificate authority."""

from onnxlab_api.lab.keys import Keys


def token_suffix(keys: Keys) -> str:
    """What a new token carries, so that its holder can recognize the lab."""
    return ""
