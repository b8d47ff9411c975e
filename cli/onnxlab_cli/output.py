"""Prints a document in the format asked for."""

from collections.abc import Iterable

from onnxlab.report.sections import Section
from onnxlab.report.table import Table
from onnxlab.report.writers.csv_text import rows_to_csv
from onnxlab.report.writers.markdown import sections_to_markdown
from onnxlab.report.writers.terminal import write_sections
from onnxlab.schema.document import Document
from onnxlab_cli.flags.options import Format


def _rows_in(sections: list[Section]) -> Iterable[Iterable[object]]:
    tables = (part for each in sections for part in each.parts if isinstance(part, Table))
    return (row for table in tables for row in table.as_text())


def print_document(
    document: Document,
    shown: Section | Iterable[Section],
    form: Format,
    rows: Iterable[Iterable[object]] | None = None,
) -> None:
    """Print a document as a report, or as JSON. CSV has `rows`, or else the report's tables."""
    sections = [shown] if isinstance(shown, Section) else [*shown]
    match form:
        case Format.TABLE:
            write_sections(sections)
        case Format.JSON:
            print(document.model_dump_json(indent=2, warnings=False))
        case Format.CSV:
            print(rows_to_csv(_rows_in(sections) if rows is None else rows), end="")
        case Format.MARKDOWN:
            print(sections_to_markdown(sections), end="")
