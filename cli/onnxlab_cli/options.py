"""Options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"


FormatOption = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="json is the API's run document.")
]
ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="An .onnx, .ort or text model, a folder, a zip or tar, or hf://OWNER/REPO/FILE.",
    ),
]
