import re
import sys
from enum import StrEnum
from typing import Annotated

import typer

from onnxlab.errors import InputError
from onnxlab_cli.flags.options import Format, FormatOption, option

app = typer.Typer(
    rich_markup_mode=None,
    no_args_is_help=True,
    help="Make, list, rotate and revoke tokens: through ONNXLAB_URL if set, else on the database.",
)


class Role(StrEnum):
    VIEWER = "viewer"
    SUBMITTER = "submitter"
    WORKER = "worker"
    ADMIN = "admin"


IdArgument = Annotated[str, typer.Argument(metavar="ID", help="From `onnxlab token list`.")]


def _token_id(text: str) -> str:
    """Refuse what is no token's id, since a secret given by mistake must not travel in a URL."""
    if not re.fullmatch(r"[0-9a-f]{16}", token_id := text.strip().lower()):
        hint = "Give the id that `onnxlab token list` shows, not the token or its name."
        raise InputError("unknown_token_id", "That is not a token's id.", hint)
    return token_id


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
    expires: Annotated[
        str | None, option("TIME", "How long it lasts, such as 90d. Default: never.")
    ] = None,
) -> None:
    """Print a new token, this once. From its first token on, a lab requires them of everyone."""

    from onnxlab.schema.given import from_flags
    from onnxlab.schema.tokens import NewToken
    from onnxlab.schema.wording import local_time
    from onnxlab_cli.administration import administration
    from onnxlab_cli.settings import load_settings

    fields = {"role": role.value, "project": project, "name": name, "advances": advance}
    new = from_flags(NewToken, fields | {"expires": expires})
    with administration() as ring:
        issued = ring.create(new)
    if not (settings := load_settings()).url and not settings.database_url:
        print(f"This token is for the lab in {settings.home}.", file=sys.stderr)
    if issued.new_project:
        print(f"Made the project {issued.project}.", file=sys.stderr)
    if issued.expires_at:
        print(f"It expires at {local_time(issued.expires_at)}.", file=sys.stderr)
    print(issued.token)


@app.command("list")
def list_tokens(form: FormatOption = Format.TABLE) -> None:
    """List tokens, without their secrets."""
    from onnxlab.report.lab.access import tokens_section
    from onnxlab_cli.administration import administration
    from onnxlab_cli.output import print_document

    with administration() as ring:
        found = ring.tokens()
    print_document(found, tokens_section(found), form)


@app.command()
def rotate(
    token_id: IdArgument,
    overlap: Annotated[
        str, option("TIME", "How long the former secret still works; 0 ends it now. Default: 1d.")
    ] = "1d",
    expires: Annotated[
        str | None, option("TIME", "Such as 90d, or never. Default: as long as the former lasted.")
    ] = None,
) -> None:
    """Print a new secret for a token, this once. The token keeps its id, role and hosts."""
    from onnxlab.schema.given import from_flags
    from onnxlab.schema.tokens import Rotation
    from onnxlab.schema.wording import local_time
    from onnxlab_cli.administration import administration

    rotation = from_flags(Rotation, {"overlap": overlap, "expires": expires})
    with administration() as ring:
        rotated = ring.rotate(_token_id(token_id), rotation)
    former, until = rotated.former, local_time(rotated.former.expires_at)
    if former.in_force:
        sooner = f"To end it sooner: onnxlab token revoke {former.id}"
        print(f"The former secret works until {until}. {sooner}", file=sys.stderr)
    else:
        print("The former secret no longer works.", file=sys.stderr)
    if rotated.expires_at:
        print(f"The new one expires at {local_time(rotated.expires_at)}.", file=sys.stderr)
    print(rotated.token)


@app.command()
def revoke(token_id: IdArgument) -> None:
    """Revoke a token. A worker token's hosts go offline, and their jobs are queued again."""
    from onnxlab.report.lab.access import last_admin_warning
    from onnxlab_cli.administration import administration

    token_id = _token_id(token_id)
    with administration() as ring:
        before = ring.tokens().tokens  # The caller may be revoking its own.
        found = ring.revoke(token_id)
    what = f"{found.role} token {found.former_secret_of or found.id} of {found.project}"
    what = f"former secret of the {what}" if found.former_secret_of else what
    print(f"The {what} {'had expired already' if found.expired else 'is revoked'}.")
    if warning := last_admin_warning(found, before):
        print(warning, file=sys.stderr)
