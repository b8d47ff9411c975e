from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxlab_cli.flags.options import Format, FormatOption

if TYPE_CHECKING:
    from onnxlab.schema.runtimes import RuntimeInfo

runtime = typer.Typer(
    name="runtime",
    help="Manage this host's runtimes: Python environments with one onnxruntime each.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
_RESTART = "A worker that is running sees this once it is restarted."


def _worker_folder() -> Path:
    from onnxlab_cli.settings import load_settings

    return load_settings().home / "worker"


def _print(infos: "list[RuntimeInfo]", form: Format = Format.TABLE) -> None:
    from onnxlab.report.lab.runtimes import RuntimeList, runtimes_section
    from onnxlab_cli.output import print_document

    print_document(RuntimeList(runtimes=infos), runtimes_section(infos), form)


@runtime.command()
def add(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="cuda, tensorrt, openvino, webgpu, qnn or dml; with an option, any name.",
        ),
    ],
    package: Annotated[
        list[str] | None,
        typer.Option(metavar="SPEC", help="What to install, as in onnxruntime==1.28.0."),
    ] = None,
    python: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="An interpreter that has onnxruntime, or to install --package for."
        ),
    ] = None,
    custom_ops: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIBRARY",
            help="Custom operators: a shared library, or a module such as onnxruntime_extensions.",
        ),
    ] = None,
    replace: Annotated[
        bool,
        typer.Option("--replace", help="Replace a runtime of that name. Watches compare the two."),
    ] = False,
) -> None:
    """Add a runtime, and try each of its providers.

    One that is named after a provider must run it. The name `default` replaces the worker's own
    Python, or gives it --custom-ops.
    """
    from onnxlab.runtimes.installer import add_runtime
    from onnxlab_cli.terminal import print_note

    folder = _worker_folder()
    _print([add_runtime(folder, name, package or [], python, custom_ops or [], replace=replace)])
    print_note(_RESTART)


@runtime.command("list")
def list_runtimes(form: FormatOption = Format.TABLE) -> None:
    """List the runtimes, the providers that they run, and why others do not."""
    from onnxlab.runtimes.kept import with_previous
    from onnxlab.runtimes.measuring_host import discover_runtimes

    runtimes = discover_runtimes(folder := _worker_folder())
    described = with_previous(folder, runtimes)
    _print([described[name].info for name in runtimes], form)


@runtime.command()
def check(name: Annotated[str, typer.Argument(metavar="NAME")]) -> None:
    """Fail unless a runtime starts and, if it is named after a provider, runs that provider."""
    from onnxlab.runtimes.installer import check_runtime

    _print([check_runtime(_worker_folder(), name)])


@runtime.command()
def remove(name: Annotated[str, typer.Argument(metavar="NAME")]) -> None:
    """Remove a runtime, and the environment that was built for it.

    NAME@VERSION removes only the previous version that the host has kept of it.
    """
    from onnxlab.runtimes.installer import remove_runtime
    from onnxlab_cli.terminal import print_note

    remove_runtime(_worker_folder(), name)
    print_note(f"Removed {name}. {_RESTART}")
