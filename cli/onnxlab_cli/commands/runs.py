from typing import Annotated

import typer

from onnxlab_cli.flags.options import (
    Format,
    FormatOption,
    ReportFlags,
    RunArgument,
    option,
    with_flag_groups,
)


def runs(
    *,
    search: Annotated[
        str | None,
        option("TEXT", "A part of a name or a file name, or the start of a commit or an id."),
    ] = None,
    name: Annotated[str | None, option("NAME", "Its checks and watch runs.", "--name")] = None,
    model: Annotated[str | None, option("MODEL", "A name, a file name or a model's id.")] = None,
    kind: Annotated[
        str | None, option("WORD", "bench, compare, check, watch, tune or bisect.")
    ] = None,
    host: Annotated[
        str | None, option("HOST", "The name of a host that worked on it.", "--host")
    ] = None,
    state: Annotated[
        str | None, option("WORD", "open, queued, running, done, failed or cancelled.")
    ] = None,
    since: Annotated[str | None, option("DATE", "Submitted then or later: 2026-03-02.")] = None,
    until: Annotated[str | None, option("DATE", "Submitted then or earlier.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=200, help="How many to list.")] = 20,
    before: Annotated[str | None, typer.Option(metavar="RUN", help="List older ones.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List runs, the newest first.

    --state failed includes the runs that measured nothing or failed their gate.
    """
    from onnxlab.report.lab.listings import runs_section
    from onnxlab.schema.given import from_flags
    from onnxlab.schema.run_filter import RunFilter
    from onnxlab_cli.output import print_document
    from onnxlab_cli.server.finding import lab_client

    flags = {"search": search, "name": name, "model": model, "kind": kind, "host": host}
    flags |= {"state": state, "since": since, "until": until}
    given = {key: value for key, value in flags.items() if value}
    wanted = from_flags(RunFilter, given)
    with lab_client() as client:
        page = client.runs(limit, before, wanted)
    print_document(page, runs_section(page, filtered=bool(given)), form)


@with_flag_groups
def show(run: RunArgument, reporting: ReportFlags) -> None:
    """Print a stored run or suite again."""
    from onnxlab.remote.suites import get_suite
    from onnxlab.schema.suites import SUITE_ID_PREFIX
    from onnxlab_cli.reports import Reports
    from onnxlab_cli.server.finding import lab_client

    reports = Reports(reporting)
    if is_suite := run.startswith(SUITE_ID_PREFIX):
        reports.require_suite_formats()
    with lab_client() as client:
        found = get_suite(client, run) if is_suite else client.get(run)
    reports.write_all(found)


def cancel(run: RunArgument) -> None:
    """Cancel a run, or all the checks of a suite. One that has ended stays as it is."""
    from onnxlab.remote.suites import cancel_suite
    from onnxlab.schema.suites import SUITE_ID_PREFIX
    from onnxlab_cli.server.finding import lab_client

    is_suite = run.startswith(SUITE_ID_PREFIX)
    with lab_client() as client:
        found = cancel_suite(client, run) if is_suite else client.cancel(run)
    ended = "is" if found.state == "cancelled" else "had already ended, and stays"
    print(f"{'Suite' if is_suite else 'Run'} {found.id} {ended} {found.state}.")
