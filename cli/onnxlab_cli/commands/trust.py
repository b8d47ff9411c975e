import re
from enum import StrEnum
from typing import Annotated

import typer

from onnxlab.errors import InputError
from onnxlab_cli.flags.options import Format, FormatOption, option

app = typer.Typer(
    rich_markup_mode=None,
    no_args_is_help=True,
    help="Let a repository's CI jobs use the lab with no stored secret, by their identity tokens.",
)


class Platform(StrEnum):
    GITHUB = "github"
    GITLAB = "gitlab"


class Role(StrEnum):
    VIEWER = "viewer"
    SUBMITTER = "submitter"


@app.command()
def add(
    platform: Annotated[Platform, typer.Argument(case_sensitive=False)],
    repository: Annotated[str, typer.Argument(metavar="OWNER/NAME", help="The repository.")],
    repository_id: Annotated[
        str, option("NUMBER", "From `gh api repos/OWNER/NAME --jq .id`, or GitLab's project ID.")
    ],
    project: Annotated[str | None, typer.Option(help="The lab's. Default: your own.")] = None,
    role: Annotated[Role, typer.Option(case_sensitive=False)] = Role.SUBMITTER,
    branches: Annotated[
        list[str] | None,
        option(
            "NAMES", "Those whose jobs may move baselines, as in main,release/*. Default: main."
        ),
    ] = None,
    advance: Annotated[bool, typer.Option(help="Whether any job may move baselines.")] = True,
    claims: Annotated[
        list[str] | None, option("NAME=VALUE", "A claim that jobs must also have. Repeat for more.")
    ] = None,
    issuer: Annotated[
        str | None,
        option("URL", "For a server of your own. Default: github.com's or gitlab.com's."),
    ] = None,
    audience: Annotated[
        str | None, option("URL", "The jobs' ONNXLAB_URL, if it is not ONNXLAB_PUBLIC_URL.")
    ] = None,
    expires: Annotated[str, option("TIME", "How long a job's token lasts. Default: 6h.")] = "6h",
) -> None:
    """Trust a repository's CI jobs. Those of pull requests can never move a baseline."""
    from onnxlab.report.lab.access import trust_text
    from onnxlab.schema.given import from_flags
    from onnxlab.schema.tokens import DEFAULT_PROJECT
    from onnxlab.schema.trusts import NewTrust
    from onnxlab_cli.administration import administration

    fields = {
        "platform": platform.value,
        "repository": repository,
        "repository_id": repository_id,
        "project": project,
        "role": role.value,
        "branches": branches or ["main"],
        "advances": advance,
        "claims": "\n".join(claims or []),
        "issuer": issuer,
        "audience": audience,
        "expires": expires,
    }
    new = from_flags(NewTrust, fields)
    with administration() as ring:
        added = ring.add_trust(new)
    print(f"The project {added.project} has the trust {added.id}: {trust_text(added)}.")
    if added.project != DEFAULT_PROJECT:
        print(f"Its jobs must set ONNXLAB_PROJECT={added.project}, or the action's `project`.")


@app.command("list")
def list_trusts(form: FormatOption = Format.TABLE) -> None:
    """List the repositories whose CI jobs are trusted."""
    from onnxlab.report.lab.access import trusts_section
    from onnxlab_cli.administration import administration
    from onnxlab_cli.output import print_document

    with administration() as ring:
        found = ring.trusts()
    print_document(found, trusts_section(found), form)


@app.command()
def remove(
    trust_id: Annotated[str, typer.Argument(metavar="ID", help="From `onnxlab trust list`.")],
) -> None:
    """Remove a trust, and revoke the tokens that jobs got by it."""
    from onnxlab_cli.administration import administration

    if not re.fullmatch(r"[0-9a-f]{16}", trust_id := trust_id.strip().lower()):
        raise InputError("unknown_trust", "That is not a trust's id.", "See `onnxlab trust list`.")
    with administration() as ring:
        removed = ring.remove_trust(trust_id)
    print(f"Removed the trust of {removed.repository}, and revoked its jobs' tokens.")
