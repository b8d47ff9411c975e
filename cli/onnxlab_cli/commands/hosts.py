from typing import Annotated

import typer

from onnxlab_cli.flags.options import Format, FormatOption

app = typer.Typer(rich_markup_mode=None)

HostArgument = Annotated[str, typer.Argument(metavar="HOST", help="Its name or id.")]


@app.callback(invoke_without_command=True)
def hosts(context: typer.Context, form: FormatOption = Format.TABLE) -> None:
    """List the lab's hosts, or look at one, or manage it."""
    if not context.invoked_subcommand:
        list_hosts(form)


@app.command("list")
def list_hosts(form: FormatOption = Format.TABLE) -> None:
    """List the hosts, with their states."""
    from onnxlab.report.lab.listings import hosts_section
    from onnxlab_cli.output import print_document
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        found = client.hosts()
    print_document(found, hosts_section(found), form)


@app.command()
def show(host: HostArgument, form: FormatOption = Format.TABLE) -> None:
    """Show a host's hardware, its calibration and its times on the reference suite."""
    from onnxlab.remote.client import path
    from onnxlab.report.lab.hardware import calibration_sections, host_section
    from onnxlab.schema.hosts import HostInfo
    from onnxlab_cli.output import print_document
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        found = client.lab.ask(HostInfo, "GET", path("hosts", host))
    about = host_section(found.name, found.profile, found.runtimes)
    print_document(found, [about, *calibration_sections([found])], form)


@app.command()
def compare(form: FormatOption = Format.TABLE) -> None:
    """Set all hosts side by side, by their peaks and on the reference suite."""
    from onnxlab.report.lab.hardware import calibration_sections
    from onnxlab_cli.output import print_document
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        found = client.hosts()
    print_document(found, calibration_sections(found.hosts), form)


@app.command()
def calibrate(host: HostArgument) -> None:
    """Have a host calibrate and run the reference suite again, when it is next idle."""
    from onnxlab.schema.wording import printable
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        found = client.change_host(host, "calibrate")
    when = "its worker runs again" if found.state == "offline" else "it is idle"
    print(
        f"{printable(found.name)} will do that once {when}. `onnxlab hosts show` has the figures."
    )


def _change(host: str, action: str) -> None:
    from onnxlab.schema.wording import printable
    from onnxlab_cli.server.finding import lab_client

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
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        client.remove_host(host)
    print("The host is forgotten. Its results stay.")


@app.command()
def price(
    host: HostArgument,
    hourly: Annotated[
        str, typer.Argument(metavar="PRICE", help="For an hour, as in 0.40. `none` removes it.")
    ],
) -> None:
    """Say what a host costs, so that the pages can show the cost of inferences."""
    from pydantic import ValidationError

    from onnxlab.errors import InputError
    from onnxlab.remote.client import path
    from onnxlab.schema.hosts import HostInfo, NewPrice
    from onnxlab.schema.wording import printable
    from onnxlab_cli.server.finding import lab_client

    try:
        new = NewPrice.model_validate({} if hourly.lower() == "none" else {"hourly_price": hourly})
    except ValidationError as error:
        hint = "Write a number above 0 with no currency, as in 0.40."
        raise InputError("invalid_price", f"{hourly!r} is no price.", hint) from error
    with lab_client() as client:
        found = client.lab.ask(HostInfo, "PUT", path("hosts", host, "price"), new)
    costs = f"costs {found.hourly_price:g} an hour" if found.hourly_price else "has no price"
    print(f"{printable(found.name)} {costs}.")
