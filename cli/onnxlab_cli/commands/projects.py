from typing import Annotated

import typer

from onnxlab.errors import InputError
from onnxlab_cli.flags.options import Format, FormatOption, option

app = typer.Typer(rich_markup_mode=None)

ProjectArgument = Annotated[str, typer.Argument(metavar="PROJECT", help="The project's name.")]


def _name(text: str) -> str:
    from onnxlab.schema.tokens import project_name

    try:
        return project_name(text)
    except ValueError as error:
        message = f"{text[:120]!r} cannot be a project's name: {error}."
        raise InputError("invalid_name", message, "For example: vision") from error


@app.callback(invoke_without_command=True, help="List projects, or create, prune or remove one.")
@app.command("list")
def list_projects(context: typer.Context, form: FormatOption = Format.TABLE) -> None:
    """List projects, with what each has in the store."""
    if context.invoked_subcommand:  # Options that came before it count as its own.
        context.default_map = {context.invoked_subcommand: context.params}
        return
    from onnxlab.report.lab.access import projects_section
    from onnxlab_cli.administration import administration
    from onnxlab_cli.output import print_document

    with administration() as ring:
        found = ring.projects()
    print_document(found, projects_section(found), form)


@app.command()
def create(project: ProjectArgument) -> None:
    """Make a project. `token create --project` also makes one."""
    from onnxlab_cli.administration import administration

    with administration() as ring:
        print(f"Made the project {ring.create_project(_name(project)).name}.")


@app.command()
def prune(
    project: ProjectArgument,
    unused: Annotated[str, option("TIME", "How long nobody has used them, such as 30d.")],
) -> None:
    """Remove a project's unused files for good, to free room in its share of the store. Results
    stay, and so do the files of baselines, pins, kept models and open runs."""
    from onnxlab.report.lab.access import pruned_text
    from onnxlab.schema.given import from_flags
    from onnxlab.schema.tokens import Pruning
    from onnxlab_cli.administration import administration

    pruning = from_flags(Pruning, {"unused": unused})
    with administration() as ring:
        print(pruned_text(ring.prune(_name(project), pruning)))


@app.command()
def remove(project: ProjectArgument) -> None:
    """Remove an empty project, and revoke its tokens."""
    from onnxlab.schema.wording import counted
    from onnxlab_cli.administration import administration

    with administration() as ring:
        removed = ring.remove_project(_name(project))
    revoked = f", and revoked {counted(removed.revoked_tokens, 'token')}"
    print(f"Removed the project {removed.name}{revoked * bool(removed.revoked_tokens)}.")
