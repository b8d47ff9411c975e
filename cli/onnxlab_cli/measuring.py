"""The steps that every measuring command takes: submit, follow, report and exit."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

from onnxlab.errors import InputError
from onnxlab_cli import exits
from onnxlab_cli.flags.options import ReportFlags
from onnxlab_cli.reports import Reports

if TYPE_CHECKING:
    from onnxlab.model.bundle import Bundle
    from onnxlab.remote.client import Client
    from onnxlab.schema.runs import Run


def measure(
    models: list[str],
    submit: Callable[["Client", list["Bundle"]], "Run"],
    reporting: ReportFlags,
    also_read: Iterable[Path | None],
    *,
    wait_s: float,
    pipeline: Path | None = None,
    tuning: bool = False,
    download: Callable[["Client", "Run"], None] | None = None,
) -> NoReturn:
    """Open the models, follow the run that `submit` starts, report it, and exit with its status.

    `download` fetches the run's files after the report, while the lab is still there.
    """
    from onnxlab_cli.server.finding import find_lab
    from onnxlab_cli.settings import load_settings

    if not (all(models) or pipeline):
        hint = "Give the path of a model or of its folder, or --pipeline FILE."
        raise InputError("no_model", "No model was given.", hint)
    with find_lab(load_settings(), worker=True, wait_s=wait_s) as connect:
        from onnxlab.model.sources import open_model
        from onnxlab_cli.terminal import FOLLOW_EVERY_S, progress_bars

        reports = Reports(reporting, [*models, pipeline, *also_read])
        if not tuning:
            reports.refuse_tuning_formats()
        with progress_bars() as report:
            with ExitStack() as stack:
                bundles = [stack.enter_context(open_model(model, pipeline)) for model in models]
                run = submit(client := connect(*bundles), bundles)
            run = client.follow(run, FOLLOW_EVERY_S, report)
        if download:
            _report(run, reports, lambda: download(client, run))
    _report(run, reports)


def _report(run: "Run", reports: Reports, then: Callable[[], None] = lambda: None) -> NoReturn:
    with exits.reporting(status := exits.status_of(run)):
        reports.write_all(run)
        then()
    raise typer.Exit(status)
