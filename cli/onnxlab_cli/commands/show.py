from typing import Annotated

import typer

from onnxlab_cli.options import Format, FormatOption


def show(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")],
    form: FormatOption = Format.TABLE,
) -> None:
    """Print a stored run again."""
    from onnxlab_cli.client import Client
    from onnxlab_cli.embedded import find_lab
    from onnxlab_cli.output import print_run
    from onnxlab_cli.settings import load_settings

    with find_lab(load_settings(), worker=False) as lab_url:
        found = Client(lab_url()).get(run)
    print_run(found, form)
