from typing import Annotated

import typer

from onnxlab_cli.options import Format, FormatOption, ReportFlags, RunArgument, with_flag_groups


def runs(
    limit: Annotated[int, typer.Option(min=1, max=200, help="How many to list.")] = 20,
    before: Annotated[str | None, typer.Option(metavar="RUN", help="List older ones.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List runs, the newest first."""
    from onnxlab.report.listings import runs_section
    from onnxlab_cli.embedded import lab_client
    from onnxlab_cli.output import print_document

    with lab_client() as client:
        page = client.runs(limit, before)
    print_document(page, runs_section(page), form)


@with_flag_groups
def show(run: RunArgument, reporting: ReportFlags) -> None:
    """Print a stored run again."""
    from onnxlab_cli.embedded import lab_client
    from onnxlab_cli.reports import Reports

    reports = Reports(reporting)
    with lab_client() as client:
        found = client.get(run)
    reports.give(found)


def cancel(run: RunArgument) -> None:
    """Cancel a run. One that has ended stays as it is."""
    from onnxlab_cli.embedded import lab_client

    with lab_client() as client:
        found = client.cancel(run)
    ended = "is" if found.state == "cancelled" else "had already ended, and stays"
    print(f"Run {found.id} {ended} {found.state}.")
