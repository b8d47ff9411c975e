from typing import Annotated

import typer

from onnxlab.errors import InputError
from onnxlab_cli.server.logs import log_to_stderr


def worker(
    name: Annotated[str | None, typer.Option(help="Default: this machine's host name.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="For targets to select it by.")
    ] = None,
) -> None:
    """Measure jobs for the lab at ONNXLAB_URL, with ONNXLAB_TOKEN."""
    from onnxlab.schema.targets import parse_labels
    from onnxlab_cli.settings import load_settings
    from onnxlab_workers.joining import WorkerOptions
    from onnxlab_workers.worker import run_worker

    settings = load_settings()
    if not settings.url:
        hint = "Set it to the address that `onnxlab serve` prints."
        raise InputError("no_lab", "ONNXLAB_URL is not set.", hint)
    log_to_stderr()
    options = WorkerOptions(
        url=str(settings.url),
        folder=settings.home / "worker",
        cache_bytes=settings.cache_mb * 2**20,
        job_disk_bytes=settings.job_disk_mb * 2**20,
        name=name or settings.name,
        labels=parse_labels([settings.labels, *(label or [])]),
        token=settings.token,
        ca_file=settings.ca_file,
        broker_address=settings.broker_address,
        calibrates_on_joining=settings.calibrate_on_joining,
        allow_unconfined=settings.allow_unconfined,
        release_bytes=settings.release_bytes(own_machine=False),
    )
    run_worker(options)
