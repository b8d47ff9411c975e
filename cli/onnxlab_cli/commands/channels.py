import sys
from typing import Annotated

import typer

from onnxlab.errors import InputError, UnreachableError, describe_invalid
from onnxlab_cli.flags.options import Format, FormatOption

app = typer.Typer(rich_markup_mode=None)

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The channel's name in the lab.")]
_URL_HELP = "An Apprise URL, or http(s):// for a signed webhook. With -, it is read from stdin."


def _checked(name: str) -> str:
    """Refuse what is no channel's name, without repeating it: it may be a secret URL."""
    from onnxlab.schema.names import checked_plain_name

    try:
        return checked_plain_name(name)
    except ValueError as error:
        hint = "The name comes first, as in: onnxlab channels add team slack://A/B/C"
        raise InputError("invalid_request", f"That is no channel's name: {error}.", hint) from None


@app.callback(invoke_without_command=True, help="List, add, remove or test channels for alerts.")
@app.command("list")
def list_channels(context: typer.Context, form: FormatOption = Format.TABLE) -> None:
    """List the project's channels, without their secrets."""
    if context.invoked_subcommand:  # Options that came before it count as its own.
        context.default_map = {context.invoked_subcommand: context.params}
        return
    from onnxlab.report.lab.alerts import channels_section
    from onnxlab.schema.alerts import ChannelList
    from onnxlab_cli.output import print_document
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        found = client.lab.ask(ChannelList, "GET", "/channels")
    print_document(found, channels_section(found), form)


@app.command()
def add(
    name: NameArgument, url: Annotated[str, typer.Argument(metavar="URL", help=_URL_HELP)]
) -> None:
    """Send the project's alerts to a channel. Prints a webhook's secret, this once."""
    from pydantic import ValidationError

    from onnxlab.schema.alerts import IssuedChannel, NewChannel
    from onnxlab_cli.server.finding import lab_client

    try:
        new = NewChannel(name=_checked(name), url=sys.stdin.read() if url == "-" else url)
    except ValidationError as error:
        message = f"{describe_invalid(error.errors())}."
        raise InputError("invalid_channel", message, _URL_HELP) from None
    with lab_client() as client:
        issued = client.lab.ask(IssuedChannel, "POST", "/channels", new)
    print(f"Added {issued.name}. To try it: onnxlab channels test {issued.name}", file=sys.stderr)
    if issued.secret:
        print(
            "Its messages are signed with this secret, which is not shown again:", file=sys.stderr
        )
        print(issued.secret)


@app.command()
def remove(name: NameArgument) -> None:
    """Forget a channel, and the messages that still wait for it."""
    from onnxlab_cli.server.finding import lab_client

    name = _checked(name)
    with lab_client() as client:
        client.lab.send("DELETE", f"/channels/{name}")
    print(f"Removed {name}.")


@app.command("test")
def send_test(name: NameArgument) -> None:
    """Send a test message now. Exits 3 if it does not arrive."""
    from onnxlab.schema.alerts import ChannelCheck
    from onnxlab_cli.server.finding import lab_client

    name = _checked(name)
    with lab_client() as client:
        trial = client.lab.ask(ChannelCheck, "POST", f"/channels/{name}/test")
    if trial.error:
        hint = "Check that the lab's server can reach it. To change its URL, remove it and add it."
        hint = "" if "ONNXLAB_" in trial.error else hint  # It has named the setting to change.
        raise UnreachableError("not_delivered", f"{name} got no message. {trial.error}", hint)
    print(f"{name} took the test message.")
