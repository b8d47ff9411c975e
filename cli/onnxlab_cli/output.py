"""Prints a run or a list in the format asked for."""

import csv
import sys

from onnxlab.document import Document
from onnxlab.report.markdown import sections_to_markdown, to_markdown
from onnxlab.report.outline import Section, Table
from onnxlab.report.run_outline import outline
from onnxlab.report.spreadsheet import inert, to_csv
from onnxlab.runs import Run
from onnxlab_cli.options import Format
from onnxlab_cli.terminal import print_error, print_sections


def print_listing(document: Document, section: Section, form: Format) -> None:
    match form:
        case Format.TABLE:
            print_sections([section])
        case Format.JSON:
            print(document.model_dump_json(indent=2))
        case Format.CSV:
            for table in (part for part in section.parts if isinstance(part, Table)):
                rows = ([*map(inert, row.cells)] for row in table.rows)
                csv.writer(sys.stdout).writerows([table.header, *rows])
        case Format.MARKDOWN:
            print(sections_to_markdown([section]), end="")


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
