"""The formats in which a suite can be written, by the commands and the API alike."""

import html
import io
from collections.abc import Iterator
from typing import IO, Literal, get_args
from xml.etree.ElementTree import Element

from onnxlab.report import cells
from onnxlab.report.runs.kinds import outline
from onnxlab.report.suites import summary
from onnxlab.report.writers import junit, markdown
from onnxlab.report.writers.csv_text import table_to_csv
from onnxlab.report.writers.trackers import to_bencher, to_github_benchmark
from onnxlab.schema.runs import Run
from onnxlab.schema.suites import Suite, SuiteModel

SuiteFormat = Literal[
    "json",
    "text",
    "markdown",
    "csv",
    "junit",
    "bencher",
    "bencher-all",
    "github-benchmark",
    "github-benchmark-all",
]
SUITE_FORMATS: tuple[SuiteFormat, ...] = get_args(SuiteFormat)
_MOST_REPORTS_AS_TEXT = 3


def suite_marker(name: str) -> str:
    """Return the hidden first line of a suite's report, by which its comment is found again."""
    return f"<!-- onnxlab suite: {name} -->\n"


def _failed_checks(suite: Suite) -> Iterator[tuple[str, Run]]:
    return ((each.name, each.check) for each in suite.models if each.check and each.exit_status)


def _foot(suite: Suite) -> str:
    foot = f"Suite `{suite.id}`"
    if suite.lab_url and suite.commit:
        url = suite.lab_url + cells.commit_page_url(suite.commit)
        foot += f" · {markdown.link('This commit in the lab', url)}"
    return f"\n{foot}\n"


def _to_markdown(suite: Suite) -> str:
    """Write the summary and then, as far as a comment has room, each failed check's report."""
    sections = summary.sections(suite)
    text = markdown.fitted(sections, suite.lab_url)
    for name, check in _failed_checks(suite):
        report = markdown.sections_to_markdown(each for each in outline(check) if not each.folded)
        title = f"<summary>The report on {html.escape(name)}</summary>"
        longer = f"{text}\n<details>{title}\n\n{report}\n</details>\n"
        if len(longer.encode()) > markdown.MAX_BYTES:
            break
        text = longer
    return suite_marker(suite.name) + text + _foot(suite)


def write_suite(suite: Suite, file: IO[str] | None = None) -> None:
    """Write the summary and the reports on the worst few models, to standard output or a file."""
    from onnxlab.report.writers.terminal import write_sections  # A server seldom needs Rich.

    write_sections(summary.sections(suite), file)
    for _, check in [*_failed_checks(suite)][:_MOST_REPORTS_AS_TEXT]:
        write_sections((each for each in outline(check) if not each.folded), file)
    print(f"Suite {suite.id}", file=file)


def _junit_of(suite: Suite, model: SuiteModel) -> Iterator[Element]:
    """Yield a model's part of the JUnit file, whose cases are named as in its own check's."""
    more = [model.note.message] if model.note else []
    more += [suite.lab_url + cells.href("runs", model.run)] if suite.lab_url and model.run else []
    if model.check:
        yield from junit.elements_of(model.check, more)
    elif summary.is_untouched(model):
        lines = ["Unchanged, and not measured.", *more]
        yield junit.element_of(model.name, [junit.Case("outcome", None, lines)])
    else:
        lines = [*summary.problems(model)] or ["The suite has not ended."]
        yield junit.element_of(model.name, [junit.Case("outcome", "error", lines)])


def render_suite(suite: Suite, form: SuiteFormat) -> str:
    """Return the report on a suite in one of the `SUITE_FORMATS`."""
    match form:
        case "json":
            return suite.model_dump_json(indent=2, warnings=False) + "\n"
        case "text":
            write_suite(suite, text := io.StringIO())
            return text.getvalue()
        case "markdown":
            return _to_markdown(suite)
        case "csv":
            return table_to_csv(summary.table_of(suite.models))
        case "junit":
            parts = (part for model in suite.models for part in _junit_of(suite, model))
            return junit.document(f"onnxlab suite {suite.name}", parts)
        case "bencher" | "bencher-all":
            return to_bencher(*suite.own_checks, all_metrics=form.endswith("-all"))
        case "github-benchmark" | "github-benchmark-all":
            return to_github_benchmark(*suite.own_checks, all_metrics=form.endswith("-all"))
