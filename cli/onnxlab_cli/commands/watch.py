from functools import partial
from typing import Annotated

import typer

from onnxlab_cli import exits
from onnxlab_cli.flags.options import Format, FormatOption, option

app = typer.Typer(
    no_args_is_help=True, help="Measure baselines again, to catch a slowdown that no commit made."
)


def _name(text: str) -> str:
    from onnxlab.schema.given import given_name

    return given_name(text)


NameArgument = Annotated[
    str, typer.Argument(metavar="NAME", callback=_name, help="As given to `onnxlab check`.")
]


@app.command("set")
def set_schedule(
    name: NameArgument, every: Annotated[str, option("TIME", "Such as 30m, 6h or 1d.")]
) -> None:
    """Measure a name's baselines on a schedule, starting now."""

    from onnxlab.remote.client import name_path
    from onnxlab.report.lab.series import interval_text
    from onnxlab.schema.given import from_flags
    from onnxlab.schema.series import NewSchedule, Schedule
    from onnxlab.schema.wording import local_time
    from onnxlab_cli.server.finding import lab_client
    from onnxlab_cli.terminal import print_note

    new = from_flags(NewSchedule, {"every": every})
    with lab_client() as client:
        found = client.lab.ask(Schedule, "PUT", name_path(name, "watch"), new)
    when = f"every {interval_text(found.every_s)}, and is next due at {local_time(found.due_at)}"
    print(f"{name} is watched {when}.")
    if found.problem:
        print_note(f"{found.problem.message} {found.problem.hint}")


@app.command()
def off(name: NameArgument) -> None:
    """End a name's schedule. Its history stays."""
    from onnxlab.remote.client import name_path
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        client.lab.send("DELETE", name_path(name, "watch"))
    print(f"{name} has no schedule now.")


@app.command("list")
def list_schedules(form: FormatOption = Format.TABLE) -> None:
    """List the schedules."""
    from onnxlab.report.lab.series import schedules_section
    from onnxlab_cli.output import print_document
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        found = client.schedules()
    print_document(found, schedules_section(found), form)


@app.command()
def now(name: NameArgument, form: FormatOption = Format.TABLE) -> None:
    """Measure a name's baselines now, and say what that shows.

    It also serves as the fresh run that a suspected step waits for. If onnxruntime has changed, it
    compares the new version with the old one. Exit status: 0 measured, 2 bad input, 3 a baseline
    could not be measured.
    """
    from onnxlab_cli.server.finding import find_lab
    from onnxlab_cli.settings import load_settings

    with find_lab(load_settings(), worker=True) as connect:
        from onnxlab.remote import watching
        from onnxlab.report.lab.series import history_rows, history_sections
        from onnxlab_cli.output import print_document
        from onnxlab_cli.terminal import follow_one_of, print_error

        client = connect()
        ended, found = watching.measure_now(client, name, partial(follow_one_of, client))
    sections = history_sections(found) if found.histories else []
    print_document(found, sections, form, history_rows(found))
    runs = [run for run in ended.runs if run.kind == "watch"]  # The series tell of the others.
    errors = [each.error for run in runs for each in run.jobs] + [
        r.error for run in runs for r in run.results
    ]
    for problem in dict.fromkeys((e.message, e.hint) for e in [*ended.problems, *errors] if e):
        print_error(*problem)
    raise typer.Exit(exits.NOT_MEASURED if ended.problems else max(map(exits.status_of, runs)))


@app.command()
def history(
    name: NameArgument,
    series: Annotated[
        int | None, typer.Option(min=1, metavar="ID", help="Only this series. Default: all.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="Points of each series.")] = 20,
    before: Annotated[
        int | None, typer.Option(min=1, metavar="POINT", help="Show older points.")
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Print a name's series: their points, newest first, with events and change points."""
    from onnxlab.remote import watching
    from onnxlab.report.lab.series import history_rows, history_sections
    from onnxlab_cli.output import print_document
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        found = watching.history(client, name, limit, series, before)
    print_document(found, history_sections(found), form, history_rows(found))
