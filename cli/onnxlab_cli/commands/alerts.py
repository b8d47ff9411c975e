from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from onnxlab.errors import InputError
from onnxlab_cli.flags.options import Format, FormatOption

if TYPE_CHECKING:
    from onnxlab.schema.alerts import Alert
    from onnxlab.schema.document import Document

app = typer.Typer(rich_markup_mode=None)


class State(StrEnum):
    OPEN = "open"
    ACKNOWLEDGED = "acknowledged"
    ACCEPTED = "accepted"
    RESOLVED = "resolved"


AlertArgument = Annotated[str, typer.Argument(metavar="ALERT", help="The alert's id.")]


@app.callback(invoke_without_command=True, help="List alerts, or show, ack or accept one.")
@app.command("list")
def list_alerts(
    context: typer.Context,
    state: Annotated[
        list[State] | None, typer.Option(case_sensitive=False, help="Repeatable. Default: all.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Only those of this model name.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=200, help="How many to list.")] = 20,
    before: Annotated[str | None, typer.Option(metavar="ALERT", help="List older ones.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List alerts, the newest first."""
    if context.invoked_subcommand:  # Options that came before it count as its own.
        context.default_map = {context.invoked_subcommand: context.params}
        return
    from onnxlab.report.lab.alerts import alerts_section
    from onnxlab.schema.alerts import AlertPage
    from onnxlab_cli.output import print_document
    from onnxlab_cli.server.finding import lab_client

    states = [each.value for each in state or ()]
    given = {"state": states, "name": name, "limit": limit, "before": before}
    with lab_client() as client:
        params = {key: value for key, value in given.items() if value}
        page = client.lab.ask(AlertPage, "GET", "/alerts", params=params)
    print_document(page, alerts_section(page), form)


def _ask(method: str, alert: str, *action: str, body: "Document | None" = None) -> "Alert":
    from onnxlab.remote.client import path
    from onnxlab.schema.alerts import Alert
    from onnxlab_cli.server.finding import lab_client

    if not alert.strip().isalnum():
        raise InputError(
            "unknown_alert", "That is not an alert's id.", "`onnxlab alerts` has them."
        )
    with lab_client() as client:
        return client.lab.ask(Alert, method, path("alerts", alert, *action), body)


@app.command()
def show(alert: AlertArgument, form: FormatOption = Format.TABLE) -> None:
    """Print an alert, with its findings and deliveries."""
    from onnxlab.report.lab.alerts import alert_section
    from onnxlab_cli.output import print_document

    found = _ask("GET", alert)
    print_document(found, alert_section(found), form)


@app.command()
def ack(alert: AlertArgument) -> None:
    """Say that you are looking into an alert. It still resolves by itself."""
    found = _ask("POST", alert, "acknowledge")
    print(f"Alert {found.id} {'is already' if found.closed else 'is'} {found.state}.")


@app.command()
def accept(
    alert: AlertArgument, reason: Annotated[str, typer.Option(help="Why it is intended.")]
) -> None:
    """Take an alert as the new normal. If a check opened it, that version becomes the baseline."""

    from onnxlab.schema.gate import NewAcceptance
    from onnxlab.schema.given import from_flags

    new = from_flags(NewAcceptance, {"reason": reason})
    found = _ask("POST", alert, "accept", body=new)
    print(f"Alert {found.id} is {found.state}.")
