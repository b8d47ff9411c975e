"""The formats in which a run can be written, by the commands and the API alike."""

from typing import Literal

from onnxlab.errors import InputError
from onnxlab.report.runs.kinds import report_of
from onnxlab.report.runs.load_csv import to_load_csv
from onnxlab.report.runs.recommended_settings import to_python, to_spec
from onnxlab.report.writers.junit import to_junit
from onnxlab.report.writers.markdown import to_markdown
from onnxlab.report.writers.run_csv import to_csv
from onnxlab.report.writers.trackers import to_bencher, to_github_benchmark
from onnxlab.schema.runs import Run

ReportFormat = Literal[
    "json",
    "text",
    "markdown",
    "csv",
    "load-csv",
    "junit",
    "bencher",
    "bencher-all",
    "github-benchmark",
    "github-benchmark-all",
    "python",
    "spec",
]
FORMATS: dict[ReportFormat, str] = {
    "json": "application/json",
    "text": "text/plain",
    "markdown": "text/markdown",
    "csv": "text/csv",
    "load-csv": "text/csv",
    "junit": "application/xml",
    "bencher": "application/json",
    "bencher-all": "application/json",
    "github-benchmark": "application/json",
    "github-benchmark-all": "application/json",
    "python": "text/x-python",
    "spec": "application/toml",
}
"""The media type of each format."""


def require_tuning(form: ReportFormat, *, tuning: bool) -> None:
    """Raise `InputError` if a format gives recommended settings and the run recommends none."""
    if form in ("python", "spec") and not tuning:
        message = f"The format {form} gives recommended settings, which only a tuning has."
        raise InputError("not_a_tuning", message, "Run `onnxlab tune MODEL`.")


def render(run: Run, form: ReportFormat) -> str:
    """Return the report on a run in one of the `FORMATS`."""
    require_tuning(form, tuning=report_of(run.kind).recommends)
    match form:
        case "json":
            return run.model_dump_json(indent=2, warnings=False) + "\n"
        case "text":
            from onnxlab.report.writers.terminal import to_text  # A server seldom needs Rich.

            return to_text(run)
        case "markdown":
            return to_markdown(run)
        case "csv":
            return to_csv(run)
        case "load-csv":
            return to_load_csv(run)
        case "junit":
            return to_junit(run)
        case "bencher" | "bencher-all":
            return to_bencher(run, all_metrics=form == "bencher-all")
        case "github-benchmark" | "github-benchmark-all":
            return to_github_benchmark(run, all_metrics=form == "github-benchmark-all")
        case "python":
            return to_python(run)
        case "spec":
            return to_spec(run)
