from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxlab.errors import InputError, NotFoundError, listing
from onnxlab_cli.flags.options import Format, RunArgument, option

if TYPE_CHECKING:
    from onnxlab.remote.client import Client
    from onnxlab.schema.profiles import Profile
    from onnxlab.schema.results import Result
    from onnxlab.schema.runs import Run


def _label(result: "Result") -> str:
    return (
        f"{result.id[:8]} ({' '.join(filter(None, [result.side, result.cell]))} on {result.host})"
    )


def _chosen(run: "Run", wanted: str | None, level: str | None) -> "Result":
    from onnxlab_cli.terminal import print_note

    profiled = [result for result in run.results if result.profile]
    if not profiled:
        message = f"The run {run.id} has no profile{'' if run.ended else ' yet'}."
        asked = run.spec.profile
        hint = f"`onnxlab show {run.id}` says why." if asked else "Measure with --profile."
        raise NotFoundError("no_profile", message, hint)
    found = [result for result in profiled if result.id.startswith((wanted or "").strip().lower())]
    found = [result for result in found if not level or result.level == level.strip().lower()]
    if not found:
        hint = f"Its profiles are: {listing(map(_label, profiled))}."
        raise NotFoundError("no_profile", f"The run {run.id} has no such profile.", hint)
    first, *others = sorted(
        found, key=lambda each: (bool(each.variant), not each.fastest, each.side != "candidate")
    )
    if others:
        print_note(f"This is {_label(first)}. --result picks from: {listing(map(_label, others))}.")
    return first


def _save(client: "Client", route: str, found: "Profile", folder: Path) -> None:
    from onnxlab_cli.terminal import print_note

    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in found.files:
            with (
                client.lab.stream("GET", f"{route}/{name}") as reply,
                (folder / name).open("wb") as file,
            ):
                file.writelines(reply.iter_bytes(2**20))
    except OSError as error:
        message = f"Cannot write {error.filename or folder}: {error.strerror}."
        raise InputError("unwritable_file", message, "--save takes a folder.") from error
    print_note(f"Saved in {folder}: {listing(found.files)}.")


def profile(
    run: RunArgument,
    result: Annotated[str | None, option("ID", "Or its start. Default: the fastest.")] = None,
    level: Annotated[
        str | None, option("LEVEL", "Picks the result by its level.", "--level")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many kernels to list.")] = 30,
    save: Annotated[
        Path | None, option("FOLDER", "Download the Perfetto trace and the optimized graph.")
    ] = None,
    form: Annotated[
        Format,
        typer.Option("--format", case_sensitive=False, help="json and csv have every kernel."),
    ] = Format.TABLE,
) -> None:
    """Show where the time went in a run that was measured with --profile."""
    from onnxlab.remote.client import path
    from onnxlab.report.models.node_csv import kernels_to_csv
    from onnxlab.report.runs.memory import peak_sections
    from onnxlab.report.runs.profile import sections
    from onnxlab.schema.profiles import Profile
    from onnxlab_cli.output import print_document
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        chosen = _chosen(client.get(run), result, level)
        found = client.lab.ask(Profile, "GET", route := path("results", chosen.id, "profile"))
        if save:
            _save(client, route, found, save.expanduser())
    if form == Format.CSV:
        print(kernels_to_csv(found.kernels), end="")
    else:
        print_document(found, [*sections(chosen, found, top), *peak_sections(chosen)], form)
