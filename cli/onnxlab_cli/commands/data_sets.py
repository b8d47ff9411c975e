from typing import Annotated

import typer

from onnxlab_cli.flags.groups import SampleFlags
from onnxlab_cli.flags.options import Format, FormatOption, with_flag_groups

app = typer.Typer(rich_markup_mode=None)

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="As given to --dataset.")]


def _route(name: str) -> str:
    from onnxlab.remote.client import path
    from onnxlab.schema.given import given_name
    from onnxlab.schema.names import checked_plain_name

    return path("datasets", given_name(name, checked_plain_name))


@app.callback(invoke_without_command=True)
def data_sets(context: typer.Context, form: FormatOption = Format.TABLE) -> None:
    """List the data sets that the lab keeps under names, or add or remove one."""
    if not context.invoked_subcommand:
        list_data_sets(form)


@app.command("list")
def list_data_sets(form: FormatOption = Format.TABLE) -> None:
    """List the data sets."""
    from onnxlab.report.lab.names import data_sets_table
    from onnxlab.report.sections import listing_section
    from onnxlab.schema.samples import DataSetList
    from onnxlab_cli.output import print_document
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        found = client.lab.ask(DataSetList, "GET", "/datasets")
    print_document(found, listing_section("Data sets", data_sets_table(found)), form)


@app.command()
@with_flag_groups
def add(name: NameArgument, *, samples: SampleFlags) -> None:
    """Store samples and their labels under a name, in place of any that it had."""
    from onnxlab.remote.submission import upload_samples
    from onnxlab.schema.samples import SampleFiles, StoredDataSet
    from onnxlab.schema.wording import size_text
    from onnxlab_cli.server.finding import lab_client

    route, given = _route(name), samples.paths()
    with lab_client() as client:
        files = upload_samples(client, given) or SampleFiles()
        stored = client.lab.ask(StoredDataSet, "PUT", route, files)
    print(f"Stored {size_text(stored.size_bytes)}. Use them with --dataset {stored.name}.")


@app.command()
def remove(name: NameArgument) -> None:
    """Forget a data set that no policy uses."""
    from onnxlab.schema.samples import StoredDataSet
    from onnxlab_cli.server.finding import lab_client

    with lab_client() as client:
        print(f"Removed {client.lab.ask(StoredDataSet, 'DELETE', _route(name)).name}.")
