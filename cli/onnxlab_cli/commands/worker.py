from typing import Annotated

import typer

from onnxlab.errors import InputError
from onnxlab_cli.logs import log_to_stderr


def worker(
    name: Annotated[str | None, typer.Option(help="Default: this machine's host name.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="For targets to select it by.")
    ] = None,
) -> None:
    """Measure jobs for the lab at ONNXLAB_URL, with ONNXLAB_TOKEN."""
    from onnxlab.targets import parse_labels
    from onnxlab_cli.settings import load_settings
    from onnxlab_workers.worker import Post, work

    settings = load_settings()
    if not settings.url:
        hint = "Set it to the address that `onnxlab serve` prints."
        raise InputError("no_lab", "ONNXLAB_URL is not set.", hint)
    log_to_stderr()
    where = str(settings.url), settings.home / "worker", settings.cache_mb * 2**20
    labels = parse_labels([settings.labels, *(label or [])])
    access = settings.token, settings.ca_file, settings.broker_address
    work(Post(*where, name or settings.name, labels, *access, settings.calibrate_on_joining))
