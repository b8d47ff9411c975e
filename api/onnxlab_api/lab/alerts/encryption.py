"""Channels' URLs and secrets, as the database holds them."""

from onnxlab_api.lab.context import Lab


def reconcile(lab: Lab) -> None:
    """At a server's start."""
