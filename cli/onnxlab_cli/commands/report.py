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
    from onnxlab.schema.timings import RawTimings
    from onnxlab_cli.server.embedded import lab_client
    from onnxlab_dashboards.panels.run import charted
    from onnxlab_dashboards.standalone import to_report

    with lab_client() as client:
        found = client.get(run)
        if not found.ended:
            hint = "Write its report once it has ended."
            raise InputError("run_open", f"The run {found.id} is still {found.state}.", hint)
        samples = {
            result: client.lab.ask(RawTimings, "GET", path("results", result, "samples"))
            for result in charted(found)
        }
    output = output or Path(f"onnxlab-{found.id}.html")
    try:
        output.write_text(to_report(found, samples), encoding="utf-8")
    except OSError as error:
        message = f"Cannot write {output}: {error.strerror}."
        raise InputError("unwritable_file", message, "Give another --output.") from error
    print(output)
