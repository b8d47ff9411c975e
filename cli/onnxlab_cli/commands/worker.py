from typing import Annotated

import typer

from onnxlab.errors import InputError
from onnxlab_cli.logs import log_to_stderr


def worker(
    name: Annotated[str | None, typer.Option(help="Default: this machine's host name.")] = None,
) -> None:
    """Measure jobs for the lab at ONNXLAB_URL."""
    from onnxlab_cli.settings import load_settings
    from onnxlab_workers.worker import work

    settings = load_settings()
    if not settings.url:
        hint = "Set it to the address that `onnxlab serve` prints."
        raise InputError("no_lab", "ONNXLAB_URL is not set.", hint)
    log_to_stderr()
    work(str(settings.url), settings.home / "worker", settings.cache_mb * 2**20, name)
