"""Assembles the commands, and runs the one that was asked for."""

import gc
import os
import signal
from typing import Annotated, NoReturn

import typer

import onnxlab
from onnxlab_cli import exits
from onnxlab_cli.commands import alerts, channels, data_sets, hosts, names, projects, watch
from onnxlab_cli.commands.audit import audit
from onnxlab_cli.commands.backup import backup, move_store, restore
from onnxlab_cli.commands.bench import bench
from onnxlab_cli.commands.bisect import bisect
from onnxlab_cli.commands.ca import ca
from onnxlab_cli.commands.demo import demo
from onnxlab_cli.commands.diff import diff
from onnxlab_cli.commands.doctor import doctor
from onnxlab_cli.commands.download import download
from onnxlab_cli.commands.export import export
from onnxlab_cli.commands.gate import accept, check, compare
from onnxlab_cli.commands.inspect import inspect
from onnxlab_cli.commands.keys import make_keys
from onnxlab_cli.commands.profile import profile
from onnxlab_cli.commands.report import report
from onnxlab_cli.commands.runs import cancel, runs, show
from onnxlab_cli.commands.runtime import runtime
from onnxlab_cli.commands.serve import serve, up
from onnxlab_cli.commands.token import app as token_app
from onnxlab_cli.commands.trust import app as trust_app
from onnxlab_cli.commands.tune import tune
from onnxlab_cli.commands.upgrade import upgrade_check
from onnxlab_cli.commands.worker import worker

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    bench,
    tune,
    compare,
    check,
    accept,
    bisect,
    inspect,
    diff,
    profile,
    export,
    download,
):
    app.command()(command)
for other in (runs, show, report, cancel, up, serve, worker, doctor, demo):
    app.command()(other)
app.add_typer(watch.app, name="watch")
app.command()(upgrade_check)
app.add_typer(alerts.app, name="alerts")
app.add_typer(channels.app, name="channels")
app.add_typer(names.app, name="names")
app.add_typer(data_sets.app, name="datasets")
app.add_typer(hosts.app, name="hosts")
app.add_typer(token_app, name="token")
app.add_typer(trust_app, name="trust")
app.add_typer(projects.app, name="projects")
app.command()(audit)
app.command()(ca)
app.add_typer(runtime)
app.command()(backup)
app.command()(restore)
app.command()(move_store)
app.command()(make_keys)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"onnxlab {onnxlab.__version__}")
        raise typer.Exit


@app.callback()
def _onnxlab(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Benchmark ONNX models on your own hardware, and never see a misleading number."""


def _run(arguments: list[str] | None) -> int:
    """Run the command and return its status. On its own, Typer would exit with 1 when aborted."""
    try:
        return int(app(arguments, prog_name="onnxlab", standalone_mode=False) or exits.FINE)
    except typer.TyperException as error:
        error.show()  # type: ignore[attr-defined]  # Its usage errors are of a private class.
        return exits.BAD_INPUT


def main(arguments: list[str] | None = None) -> NoReturn:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads would spin beside a probe's.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # It would search every package.
    gc.set_threshold(500_000)  # Importing makes many objects and hardly any garbage.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        exits.run_and_exit(lambda: _run(arguments))
    finally:
        gc.freeze()  # Spares the exit a last collection of everything imported.
