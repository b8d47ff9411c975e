"""Prints a run in the format asked for."""

from onnxlab.report.markdown import to_markdown
from onnxlab.report.outline import outline
from onnxlab.report.spreadsheet import to_csv
from onnxlab.runs import Run
from onnxlab_cli.options import Format
from onnxlab_cli.terminal import print_error, print_sections


def print_run(run: Run, form: Format) -> None:
    match form:
        case Format.TABLE:
            print_sections(outline(run))
            print(f"Run {run.id}")
            return
        case Format.JSON:
            print(run.model_dump_json(indent=2))
        case Format.CSV:
            print(to_csv(run), end="")
        case Format.MARKDOWN:
            print(to_markdown(run), end="")
    # Standard output is probably going to a file, so whoever watches is told what went wrong.
    problems = [*(job.error for job in run.jobs), *(result.error for result in run.results)]
    for message, hint in dict.fromkeys((each.message, each.hint) for each in problems if each):
        print_error(message, hint)
