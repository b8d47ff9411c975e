from pathlib import Path
from typing import Annotated

import typer

from onnxlab.errors import InputError
from onnxlab_cli.flags.options import RunArgument


def report(
    run: RunArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: onnxlab-RUN.html."),
    ] = None,
) -> None:
    """Write a run as one HTML file that opens anywhere, to keep as a CI artifact."""
    from onnxlab.remote.client import path
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        found = client.get(run)
        if not found.ended:
            hint = "Write its report once it has ended."
            raise InputError("run_open", f"The run {found.id} is still {found.state}.", hint)
        page = client.lab.send("GET", client.lab.url + path("runs", found.id, "report.html"))
    output = output or Path(f"onnxlab-{found.id}.html")
    try:
        output.write_bytes(page)
    except OSError as error:
        message = f"Cannot write {output}: {error.strerror}."
        raise InputError("unwritable_file", message, "Give another --output.") from error
    print(output)
