import re
import sys
from enum import StrEnum
from typing import Annotated

import typer

from onnxlab.errors import InputError
from onnxlab_cli.options import Format, FormatOption

app = typer.Typer(
    rich_markup_mode=None,
    no_args_is_help=True,
    help="Make, list and revoke tokens: through ONNXLAB_URL if set, else on the lab's database.",
)


class Role(StrEnum):
    VIEWER = "viewer"
    SUBMITTER = "submitter"
    WORKER = "worker"
    ADMIN = "admin"


@app.command()
def create(
    role: Annotated[Role, typer.Option(case_sensitive=False)],
    project: Annotated[
        str | None, typer.Option(help="Made if it does not exist. Default: your own.")
    ] = None,
    name: Annotated[str, typer.Option(help="Who or what will hold it.")] = "",
    advance: Annotated[
        bool, typer.Option(help="Whether it may move baselines, accept, pin and set policies.")
    ] = True,
) -> None:
    """Print a new token, this once. From its first token on, a lab requires them of everyone."""

    from onnxlab.tokens import NewToken
    from onnxlab_cli.keyring import keyring
    from onnxlab_cli.settings import load_settings
    from onnxlab_cli.spec_flags import from_flags

    fields = {"role": role.value, "project": project, "name": name, "advances": advance}
    new = from_flags(NewToken, fields)
    with keyring() as ring:
        issued = ring.create(new)
    if not (settings := load_settings()).url and not settings.database_url:
        print(f"This token is for the lab in {settings.home}.", file=sys.stderr)
    if issued.new_project:
        print(f"Made the project {issued.project}.", file=sys.stderr)
    print(issued.token)


@app.command("list")
def list_tokens(form: FormatOption = Format.TABLE) -> None:
    """List tokens, without their secrets."""
    from onnxlab.report.access import tokens_section
    from onnxlab_cli.keyring import keyring
    from onnxlab_cli.output import print_document

    with keyring() as ring:
        found = ring.tokens()
    print_document(found, tokens_section(found), form)


@app.command()
def revoke(token_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Revoke a token. A worker token's hosts go offline, and their jobs are queued again."""
    from onnxlab.report.access import last_admin_warning
    from onnxlab_cli.keyring import keyring

    # A token given by mistake must not travel in a URL.
    if not re.fullmatch(r"[0-9a-f]{16}", token_id := token_id.strip().lower()):
        hint = "Give the id that `onnxlab token list` shows, not the token or its name."
        raise InputError("unknown_token_id", "That is not a token's id.", hint)
    with keyring() as ring:
        before = ring.tokens().tokens  # The caller may be revoking its own.
        found = ring.revoke(token_id)
    print(f"The {found.role} token {found.id} of {found.project} is revoked.")
    if warning := last_admin_warning(found, before):
        print(warning, file=sys.stderr)


def projects(form: FormatOption = Format.TABLE) -> None:
    """List projects. `token create --project` makes one."""
    from onnxlab.report.access import projects_section
    from onnxlab_cli.keyring import keyring
    from onnxlab_cli.output import print_document

    with keyring() as ring:
        found = ring.projects()
    print_document(found, projects_section(found), form)
