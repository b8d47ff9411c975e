from pathlib import Path
from typing import Annotated

import typer


def make_keys(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[FOLDER]", help="Default: this lab's ONNXLAB_KEYS.")
    ] = None,
) -> None:
    """Make those of a lab's keys that a folder lacks, so that each replica can be given a copy."""
    from onnxlab.client.trust import fingerprint
    from onnxlab_api.access import authority
    from onnxlab_api.access.keys import Keys
    from onnxlab_api.alerts.encryption import current_key
    from onnxlab_cli.server.lab_parts import open_keys
    from onnxlab_cli.settings import load_settings

    keys = Keys(folder) if folder else open_keys(load_settings())
    channels, _ = current_key(keys)
    found = fingerprint(authority.certificate(keys))
    print(f"{keys.folder} holds {authority.FILE_NAME} and {channels}.")
    print(f"The CA has the SHA-256 {found}. Keep a copy of the folder, which no backup holds.")
