"""Prints a list in the format asked for."""

import csv
import sys

from onnxlab.document import Document
from onnxlab.report.markdown import sections_to_markdown
from onnxlab.report.outline import Section, Table
from onnxlab.report.spreadsheet import inert
from onnxlab_cli.options import Format
from onnxlab_cli.terminal import print_sections


def print_listing(document: Document, shown: Section | list[Section], form: Format) -> None:
    sections = shown if isinstance(shown, list) else [shown]
    match form:
        case Format.TABLE:
            print_sections(sections)
        case Format.JSON:
            print(document.model_dump_json(indent=2))
        case Format.CSV:
            for table in (
                part for each in sections for part in each.parts if isinstance(part, Table)
            ):
                rows = ([*map(inert, row.cells)] for row in table.rows)
                csv.writer(sys.stdout).writerows([table.header, *rows])
        case Format.MARKDOWN:
            print(sections_to_markdown(sections), end="")
