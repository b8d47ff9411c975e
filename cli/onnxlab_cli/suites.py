"""The steps of `onnxlab check --suite`: read, submit, follow, report and exit."""

from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import typer

from onnxlab.remote.suites import check_suite, paths_in, read_suite, suite_name, uploaded_suite
from onnxlab.schema.ancestry import Ancestry
from onnxlab.schema.names import Origin
from onnxlab.schema.runs import Run
from onnxlab.schema.spec import Spec
from onnxlab.schema.wording import counted
from onnxlab_cli import exits
from onnxlab_cli.flags.options import ReportFlags
from onnxlab_cli.reports import Reports
from onnxlab_cli.server.finding import find_lab
from onnxlab_cli.settings import load_settings
from onnxlab_cli.terminal import FOLLOW_EVERY_S, print_note, progress_bars


def _announcing(show: Callable[[Run], None]) -> Callable[[str, Run, int], None]:
    """Return a function that shows a check's progress, and first says which model's it is."""
    announced: set[str] = set()

    def report(name: str, check: Run, left: int) -> None:
        if name not in announced:
            print_note(f"Checking {name}; {counted(left, 'model')} left.")
            announced.add(name)
        show(check)

    return report


def run_suite(
    file: Path,
    name: str | None,
    flags: Spec,
    origin: Origin,
    ancestry: Ancestry,
    reporting: ReportFlags,
    spec_file: Path | None,
) -> NoReturn:
    """Check the models of a suite's file, report on them, and exit with the suite's status."""
    listed = read_suite(file, flags)
    name = suite_name(file, name)
    reports = Reports(reporting, [file, spec_file, *paths_in(file, listed)])
    reports.require_suite_formats()
    with (
        find_lab(load_settings(), worker=True, wait_s=flags.wait_s) as connect,
        progress_bars() as show,
    ):
        new = uploaded_suite(client := connect(), file, listed, name, origin, ancestry)
        suite = check_suite(client, new, FOLLOW_EVERY_S, _announcing(show))
    with exits.reporting(status := suite.exit_status or exits.FINE):
        reports.write_all(suite)
    raise typer.Exit(status)
