"""Finds the lab that a script means, from its arguments and the commands' settings."""

import contextlib
import os
from pathlib import Path

from onnxlab.client.settings import ClientSettings, address_file, read_settings
from onnxlab.errors import InputError
from onnxlab.installation import require_server
from onnxlab.remote.client import Client


def _server_on(home: Path) -> str | None:
    """Return the URL of the `onnxlab up` or `serve` that runs on a home, if one does."""
    require_server()
    if not address_file(home).exists():
        return None
    from onnxlab.host.locks import FolderLock

    with FolderLock(home) as lock, contextlib.suppress(FileNotFoundError):
        if not lock.try_acquire():  # Otherwise a server that was killed has left the file.
            return address_file(home).read_text()
    return None


def client_for(
    url: str | None, token: str | None, ca_file: str | os.PathLike[str] | None
) -> Client:
    """Return a client for the lab at `url`, at ONNXLAB_URL or on the home, in that order.

    The environment's tokens and CA belong to ONNXLAB_URL, so no other lab gets them.
    """
    given = {"url": url, "token": token, "ca_file": ca_file and Path(ca_file).expanduser()}
    given = {key: value for key, value in given.items() if value is not None}
    # An empty token also keeps a CI job's identity token from being offered.
    without_secrets = {"token": "", "ca_file": None}
    usual_url = read_settings(ClientSettings, **without_secrets).url
    settings = read_settings(ClientSettings, **without_secrets | given)
    if usual_url in (None, settings.url):
        settings = read_settings(ClientSettings, **given)
    if not (found := settings.url or _server_on(settings.home)):
        message = "No lab was given, ONNXLAB_URL is not set, and no `onnxlab up` runs here."
        hint = "Give the lab's URL, or start one. `onnxlab.bench` measures without a lab."
        raise InputError("no_lab", message, hint)
    return Client(str(found), settings.token, settings.ca_file)
