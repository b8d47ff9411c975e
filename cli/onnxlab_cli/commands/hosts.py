from typing import Annotated

import typer

from onnxlab_cli.options import Format, FormatOption

app = typer.Typer(rich_markup_mode=None)

HostArgument = Annotated[str, typer.Argument(metavar="HOST", help="Its name or id.")]


@app.callback(invoke_without_command=True)
def hosts(context: typer.Context, form: FormatOption = Format.TABLE) -> None:
    """List the lab's hosts, or drain, resume or remove one."""
    if context.invoked_subcommand:
        return
    from onnxlab.report.listings import hosts_section
    from onnxlab_cli.embedded import lab_client
    from onnxlab_cli.output import print_listing

    with lab_client() as client:
        found = client.hosts()
    print_listing(found, hosts_section(found), form)


def _change(host: str, action: str) -> None:
    from onnxlab.report.wording import printable
    from onnxlab_cli.embedded import lab_client

    with lab_client() as client:
        found = client.change_host(host, action)
    print(f"{printable(found.name)} is {found.state}.")


@app.command()
def drain(host: HostArgument) -> None:
    """Let a host finish its job, and give it no other."""
    _change(host, "drain")


@app.command()
def resume(host: HostArgument) -> None:
    """Give a drained host jobs again."""
    _change(host, "resume")


@app.command()
def remove(host: HostArgument) -> None:
    """Forget an offline host, so that targets no longer wait for it. Its results stay."""
    from onnxlab_cli.embedded import lab_client

    with lab_client() as client:
        client.remove_host(host)
