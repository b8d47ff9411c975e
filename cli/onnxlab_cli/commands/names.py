import json
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnxlab.errors import InputError, NotFoundError
from onnxlab_cli.flags.groups import GateFlags, QualityFlags, SampleFlags, SpecFlags
from onnxlab_cli.flags.options import Format, FormatOption, option, with_flag_groups

if TYPE_CHECKING:
    from onnxlab.remote.client import Client
    from onnxlab.schema.names import NameInfo

app = typer.Typer(rich_markup_mode=None)

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="As given to check --name.")]
TargetOption = Annotated[
    str | None, option("BRANCH", "Default: the only one that has a baseline, else main.")
]
ArchivedOption = Annotated[bool, typer.Option("--archived", help="List the archived ones instead.")]


def _route(name: str, *rest: str) -> str:
    from onnxlab.remote.client import name_path
    from onnxlab.schema.given import given_name

    return name_path(given_name(name), *rest)


def _get(client: "Client", name: str) -> "NameInfo":
    from onnxlab.schema.names import NameInfo

    return client.lab.ask(NameInfo, "GET", _route(name))


def _print(info: "NameInfo", form: Format) -> None:
    from onnxlab.report.lab.names import name_section
    from onnxlab_cli.output import print_document

    print_document(info, name_section(info), form)


@app.callback(invoke_without_command=True)
def names(
    context: typer.Context, form: FormatOption = Format.TABLE, archived: ArchivedOption = False
) -> None:
    """List the names that checks use, or manage one with its policy and baselines."""
    if not context.invoked_subcommand:
        list_names(form, archived)


@app.command("list")
def list_names(form: FormatOption = Format.TABLE, archived: ArchivedOption = False) -> None:
    """List names, with their baselines."""
    from onnxlab.report.lab.names import names_section
    from onnxlab_cli.output import print_document
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        found = client.names(archived=archived)
    print_document(found, names_section(found, archived=archived), form)


@app.command()
def show(name: NameArgument, form: FormatOption = Format.TABLE) -> None:
    """Show a name's baselines and policy."""
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        info = _get(client, name)
    _print(info, form)


@app.command()
def versions(
    name: NameArgument,
    limit: Annotated[int, typer.Option(min=1, max=200, help="How many to list.")] = 20,
    before: Annotated[str | None, option("RUN", "List older ones.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List the versions that were checked under a name, the newest first."""
    from onnxlab.report.lab.names import versions_section
    from onnxlab.schema.names import VersionPage
    from onnxlab_cli.output import print_document
    from onnxlab_cli.server.finding import lab_client

    params = {"limit": limit} | ({"before": before} if before else {})
    with lab_client() as client:
        page = client.lab.ask(VersionPage, "GET", _route(name, "versions"), params=params)
    print_document(page, versions_section(page), form)


def _existing(client: "Client", name: str) -> "NameInfo | None":
    try:
        return _get(client, name)
    except NotFoundError:
        return None


@app.command()
@with_flag_groups
def policy(
    name: NameArgument,
    *,
    gate: GateFlags,
    flags: SpecFlags,
    samples: SampleFlags,
    quality: QualityFlags,
    clear: Annotated[
        bool, typer.Option("--clear", help="First drop every key, and the real samples.")
    ] = False,
) -> None:
    """Print a name's policy as a spec file, or set it.

    Flags change their own keys, --spec replaces all keys, and --inputs or --dataset the samples.
    """
    from onnxlab.remote.submission import upload_samples
    from onnxlab.report.lab.names import samples_text
    from onnxlab.schema.names import NameInfo
    from onnxlab.schema.spec import laid_over
    from onnxlab_cli.server.finding import lab_client
    from onnxlab_cli.terminal import print_note

    keys = flags.spec(gate, quality).model_dump(mode="json", exclude_unset=True)
    given, names_data_set = samples.paths(), "dataset" in keys
    with lab_client() as client:
        if keys or given or clear or flags.spec_file:
            old = None if clear else _existing(client, name)
            if old and not flags.spec_file:
                keys = laid_over(client.name_as_sent(old.name)["policy"], keys)
            if given and not names_data_set:  # Each of the two replaces the other.
                keys.pop("dataset", None)
            kept = old.real_samples if old and not names_data_set else None
            real = upload_samples(client, given) or kept
            files = real.model_dump(mode="json") if real else None
            new: dict[str, object] = {"policy": keys, "real_samples": files}
            if old and old.revision:
                new["revision"] = old.revision
            info = client.lab.ask(NameInfo, "PUT", _route(name, "policy"), json=new)
        else:
            info = _get(client, name)
        shown = client.name_as_sent(info.name)["policy"]
    print(json.dumps(shown, indent=2, ensure_ascii=False))
    if info.real_samples:
        print_note(samples_text(info.real_samples))


def _target(client: "Client", name: str, given: str | None) -> dict[str, Any]:
    """Return the part of a request that names the target branch. It is empty for the default."""
    if given:
        return {"target_branch": given}
    baselines = _get(client, name).baselines
    return {"target_branch": baselines[0].target_branch} if len(baselines) == 1 else {}


@app.command()
def pin(
    name: NameArgument,
    run: Annotated[
        str | None, typer.Argument(metavar="RUN", help="A check. Default: the baseline's.")
    ] = None,
    target_branch: TargetOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Hold every check against one version as well, so that small steps cannot add up."""
    from onnxlab.schema.given import from_flags
    from onnxlab.schema.names import NewPin
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        new = from_flags(NewPin, {"run": run, **_target(client, name, target_branch)})
        client.lab.send("PUT", _route(name, "pin"), new)
        info = _get(client, name)
    _print(info, form)


@app.command()
def unpin(
    name: NameArgument, target_branch: TargetOption = None, form: FormatOption = Format.TABLE
) -> None:
    """Hold checks against the baseline alone again."""
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        client.lab.send("DELETE", _route(name, "pin"), params=_target(client, name, target_branch))
        info = _get(client, name)
    _print(info, form)


@app.command()
def rename(
    name: NameArgument, new: Annotated[str, typer.Argument(metavar="NEW", help="The new name.")]
) -> None:
    """Rename a name, with its history, baselines, policy, series, alerts and schedule."""
    from onnxlab.schema.given import given_name
    from onnxlab_cli.server.finding import lab_client

    name, new = given_name(name), given_name(new)
    with lab_client() as client:
        info = client.rename(name, new)
    former = name in info.former_names
    print(f"Its name is now {info.name}." + f" Checks of {name} count for it." * former)


@app.command()
def archive(name: NameArgument) -> None:
    """Hide a name from lists, and stop its watch and its alerts. Nothing is deleted."""
    from onnxlab.schema.given import given_name
    from onnxlab_cli.server.finding import lab_client

    name = given_name(name)
    with lab_client() as client:
        archived = client.archive(name).name
    print(f"Archived {archived}. `onnxlab names restore {archived}` brings it back.")


@app.command()
def restore(name: NameArgument) -> None:
    """Bring an archived name back."""
    from onnxlab.schema.given import given_name
    from onnxlab_cli.server.finding import lab_client

    name = given_name(name)
    with lab_client() as client:
        print(f"{client.restore(name).name} is in use.")


def _confirmation(name: str) -> str:
    if not (sys.stdin and sys.stdin.isatty()):
        message = f"Removing {name} cannot be undone, so it needs a confirmation."
        hint = f"Add --yes. `onnxlab names archive {name}` would only hide it."
        raise InputError("not_confirmed", message, hint)
    question = "This deletes its versions, baselines, policy, series and alerts for good. "
    return str(typer.prompt(f"{question}Type {name} to go on", err=True))


@app.command()
def remove(
    name: NameArgument,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for a confirmation.")] = False,
) -> None:
    """Delete a name for good, as an admin. Its runs stay. A former name is only forgotten."""
    from onnxlab.report.lab.names import removal_text
    from onnxlab.schema.given import given_name
    from onnxlab_cli.server.finding import lab_client

    name = given_name(name)
    confirmation = name if yes else _confirmation(name)
    with lab_client() as client:
        print(removal_text(client.remove_name(name, confirmation)))


_PUBLIC_HELP = "As an admin: give the badge an address that needs no token, or end that address."


@app.command()
def badge(
    name: NameArgument,
    public: Annotated[bool | None, typer.Option("--public/--private", help=_PUBLIC_HELP)] = None,
    target_branch: TargetOption = None,
) -> None:
    """Print the Markdown of a name's status badge, for a README."""
    from onnxlab.report.badge import badge_markdown
    from onnxlab_cli.server.finding import lab_client
    from onnxlab_cli.settings import load_settings
    from onnxlab_cli.terminal import print_note

    with lab_client() as client:
        if public is not None:
            client.lab.send("PUT" if public else "DELETE", _route(name, "badge"))
        info = _get(client, name)
    settings = load_settings()
    if not (url := settings.public_url or settings.url):
        print_note("Put the lab's address in place of LAB, or set ONNXLAB_PUBLIC_URL.")
    print(badge_markdown(str(url or "LAB").rstrip("/"), info, target_branch))
    if not info.public_badge:
        print_note("Only those who may read the project can see it. --public changes that.")
