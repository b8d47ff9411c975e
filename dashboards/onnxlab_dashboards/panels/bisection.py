"""A bisection's panels: the sections of its report, and the link to its bug report."""

from collections.abc import Iterator

from onnxlab.report.cells import href
from onnxlab.report.runs import bisection
from onnxlab.schema.runs import Job, Run
from onnxlab_dashboards.view import Link, Links, Panel


def panels(run: Run, job: Job, key: str) -> Iterator[Panel]:
    url = href("api", "v1", *bisection.bug_report_path(run, job))
    download = Links([Link("Download the model, its script and the text", url)])
    kept = job.bisection and job.bisection.bug_report and job.bisection.bug_report.archive
    for number, section in enumerate(bisection.sections(run, job), 1):
        links = [download] if kept and section.title == bisection.BUG_REPORT_TITLE else []
        yield Panel(f"{key}-bisection{number}", section.title, [*section.parts, *links])
