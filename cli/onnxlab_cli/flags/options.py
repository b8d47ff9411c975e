"""Options that several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Lets a command take a dataclass of options as one parameter, which Typer cannot."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation
        for name, each in own.items()
        if dataclasses.is_dataclass(each.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [
        member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name in own
        for member in members.get(name, {name: own[name]}).values()
    ]

    @functools.wraps(command)
    def flattened(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{key: values.pop(key) for key in members[name]})
        command(**values)

    vars(flattened)["__signature__"] = inspect.Signature(flat)
    flattened.__annotations__ = {each.name: each.annotation for each in flat}
    return flattened


FormatOption = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="json is the API's document.")
]
ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="An .onnx, .ort or text model, a folder, a zip or tar, or hf://OWNER/REPO/FILE.",
    ),
]
MeasuredModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="An .onnx, .ort or text model, a folder, a zip or tar, a pipeline's file, or "
        "hf://OWNER/REPO/FILE.",
        show_default=False,
    ),
]
PipelineOption = Annotated[
    Path | None,
    option("FILE", "Several models to time as one. MODEL, if given, is the folder that has them."),
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
ExpectedOption = Annotated[
    list[Path] | None, option("PATH", "The samples' right outputs: .npz, .npy or output_K.pb.")
]
NoTestDataOption = Annotated[
    bool, typer.Option("--no-test-data", help="Ignore test_data_set_N beside the model.")
]


@dataclasses.dataclass(frozen=True)
class ReportFlags:
    form: Annotated[
        str,
        option(
            "FORMAT",
            "text (the default), json (the API's run document), markdown, csv, junit, bencher or "
            "github-benchmark. With -all, those two have memory, load time and file size too. "
            "Of load tests, also load-csv. Of a tuning, also python or spec.",
            "--format",
        ),
    ] = "text"
    report: Annotated[
        list[str] | None, option("FORMAT=FILE", "Also write a file, as in junit=onnxlab.xml.")
    ] = None
