import contextlib
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from onnxlab.errors import InputError
from onnxlab_cli.flags.options import Format, option


def _target(path: Path, force: bool) -> Path:
    if path.suffix != ".onnx" or path.is_dir():
        message = f"--output takes a file whose name ends in .onnx, not {path}."
        raise InputError("invalid_flag", message, "For example: --output model.onnx")
    if path.exists() and not force:
        raise InputError("file_exists", f"{path} exists.", "Give another --output, or --force.")
    return path


def export(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A .pt2 archive of torch.export, or MODULE:FACTORY or FILE.py:FACTORY, a function "
            "that returns (module, example inputs).",
        ),
    ],
    output: Annotated[
        Path | None, option("FILE", "Default: the source's name, here.", "--output", "-o")
    ] = None,
    opset: Annotated[
        int | None, typer.Option(metavar="N", min=7, max=99, help="Default: PyTorch's choice.")
    ] = None,
    dynamic: Annotated[
        list[str] | None,
        option("[INPUT:]AXIS=NAME", "An axis whose size may vary, as in 0=batch. Repeatable."),
    ] = None,
    threads: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=1024, help="For both. Default: the physical cores."),
    ] = None,
    effort: Annotated[str, option("EFFORT", "quick, normal (the default) or thorough.")] = "normal",
    no_timing: Annotated[bool, typer.Option("--no-timing", help="Only check outputs.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the file.")] = False,
    form: Annotated[
        Format, option("FORMAT", "table (the default), json or markdown.", "--format")
    ] = Format.TABLE,
) -> None:
    """Turn a PyTorch model into ONNX, check it against PyTorch, and time the two.

    It runs the source's code, here and never on a lab, so give only one that you trust. Exit
    status: 0 fine, 1 the outputs differ from PyTorch's, 2 bad input, 3 not checked or not timed.
    """
    from onnxlab.export.axes import parse_axes
    from onnxlab.export.source_names import default_output, require_torch
    from onnxlab.schema.spec import parse_spec

    if form == Format.CSV:
        raise InputError("invalid_flag", "An export has no CSV form.", "Use --format json.")
    default, axes = default_output(source), parse_axes(dynamic or [])
    path, spec = _target((output or default).expanduser(), force), parse_spec({"effort": effort})
    require_torch()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The exporter or the factory may import it.

    from onnxlab.export.exporting import ExportRequest, export_model
    from onnxlab.report.models.export import export_outline
    from onnxlab_cli.output import print_document
    from onnxlab_cli.terminal import StageNotes

    with contextlib.redirect_stdout(sys.stderr):  # Both may print.
        wish = ExportRequest(source, path, opset, axes, threads, spec.effort, timed=not no_timing)
        found = export_model(wish, StageNotes())
    print_document(found, export_outline(found), form)
    raise typer.Exit(found.exit_status)
